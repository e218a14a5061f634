"""The closed list of legitimate variants. Each is inferred from behaviour, printed, and never a failure."""

from dataclasses import dataclass

_OFF_POLICY = ("sac", "td3", "ddpg", "crr")
_ALL = (*_OFF_POLICY, "ppo")


@dataclass(frozen=True)
class Dialect:
    id: str
    algorithms: tuple[str, ...]
    variants: tuple[str, ...]
    statement: str
    source: str


DIALECTS: tuple[Dialect, ...] = (
    Dialect(
        "critic-loss",
        _ALL,
        ("mse", "half-mse", "huber", "scaled-mse"),
        "The regression loss of one critic. A mean over two twins halves "
        "it; `scaled-mse` is any other factor.",
        "SAC eq. 5 (half); TD3 algorithm 1; Mnih et al. 2015 (error clipping)",
    ),
    Dialect(
        "batch-reduction",
        _OFF_POLICY,
        ("mean", "sum"),
        "Whether the critic loss is averaged or summed over the batch.",
        "DDPG algorithm 1; a sum only rescales the step",
    ),
    Dialect(
        "critic-penalty",
        _OFF_POLICY,
        ("none", "weights", "conservative"),
        "A weight penalty inside the critic loss, or a conservative term; pin the dialect to declare it.",
        "DDPG section 7; Kumar et al. 2020 (CQL)",
    ),
    Dialect(
        "critics",
        _OFF_POLICY,
        ("one", "two", "ensemble"),
        "How many critics are trained. SAC and TD3 need at least two.",
        "TD3 section 4.2; Chen et al. 2021 (REDQ)",
    ),
    Dialect(
        "bootstrap",
        _OFF_POLICY,
        ("one-step", "n-step", "value-network"),
        "What the target bootstraps from: the next state, a later one, or SAC's separate value network.",
        "Barth-Maron et al. 2018 (D4PG); Haarnoja et al. 2018a, eq. 5 and 8",
    ),
    Dialect(
        "target-dropout",
        _OFF_POLICY,
        ("off", "on"),
        "Whether dropout is left on in the target networks.",
        "Hiraoka et al. 2022 (DroQ), algorithm 2",
    ),
    Dialect(
        "truncated-rows",
        _OFF_POLICY,
        ("kept", "dropped"),
        "A row cut by a time limit bootstraps, or is never trained on.",
        "Pardo et al. 2018, section 3",
    ),
    Dialect(
        "observations",
        _ALL,
        ("raw", "normalised"),
        "Whether networks see observations as emitted.",
        "Andrychowicz et al. 2021, section 3.3",
    ),
    Dialect(
        "rewards",
        _ALL,
        ("raw", "affine", "normalised"),
        "Rewards as emitted, under a fixed positive scale and shift, or divided by a running deviation.",
        "Haarnoja et al. 2018a, section 5.2; Engstrom et al. 2020, section 3",
    ),
    Dialect(
        "step-order",
        ("sac", "td3", "ddpg", "crr"),
        (
            "critic-actor",
            "actor-critic",
            "together",
            "temperature-critic-actor",
            "temperature-actor-critic",
            "critic-temperature-actor",
            "critic-actor-temperature",
            "actor-temperature-critic",
            "actor-critic-temperature",
        ),
        "The order of the steps within one update.",
        "SAC algorithm 1 lists the steps without making one depend on another",
    ),
    Dialect(
        "actor-schedule",
        ("sac",),
        ("every-step", "delayed"),
        "Whether SAC's actor is stepped with every critic step.",
        "TD3 section 5.2, as CleanRL applies it to SAC",
    ),
    Dialect(
        "temperature-loss",
        ("sac",),
        ("log-alpha", "alpha", "fixed"),
        "The temperature's loss multiplies log α or α; or α is not learned.",
        "SAC eq. 18; the authors' softlearning has used both",
    ),
    Dialect(
        "tanh-term",
        ("sac",),
        ("exact", "epsilon", "unsquashed"),
        "log(1 − tanh²) exactly, with an epsilon of at most 1e-6 inside the logarithm, or no squashing.",
        "SAC appendix C, eq. 26",
    ),
    Dialect(
        "action-scale-term",
        ("sac",),
        ("absent", "present"),
        "Whether log π includes the constant that maps [−1, 1] onto the action range.",
        "SAC appendix C: a change of variables",
    ),
    Dialect(
        "log-std",
        ("sac",),
        ("clamped", "tanh-rescaled", "softplus"),
        "How the network's output becomes a standard deviation.",
        "The authors' sac and softlearning; Spinning Up",
    ),
    Dialect(
        "policy-family",
        ("ppo",),
        ("gaussian", "beta", "discrete", "hybrid"),
        "The distribution that actions are sampled from.",
        "PPO section 6.1; Chou et al. 2017 (Beta)",
    ),
    Dialect(
        "clip-limits",
        ("ppo",),
        ("equal", "unequal"),
        "Whether the ratio is clipped as far below 1 as above it.",
        "PPO eq. 7; Yu et al. 2025 (DAPO), section 3.1",
    ),
    Dialect(
        "value-target",
        ("ppo",),
        ("gae", "reward-to-go", "one-step", "normalised"),
        "Advantages plus values, the discounted reward-to-go, r + γ·V(s′), or one of them rescaled.",
        "PPO eq. 9 leaves the target open; GAE eq. 28; Andrychowicz et al. 2021, section 3.3",
    ),
    Dialect(
        "value-clip",
        ("ppo",),
        ("none", "plain", "pessimistic"),
        "The change of V is not clipped, is clipped, or the larger of both losses is taken.",
        "Engstrom et al. 2020, section 3",
    ),
    Dialect(
        "advantage-normalisation",
        ("ppo",),
        ("none", "batch", "minibatch"),
        "Where advantages are standardised, by either deviation and with an epsilon of at most 1e-4.",
        "Andrychowicz et al. 2021, section 3.3",
    ),
    Dialect(
        "advantage-refresh",
        ("ppo",),
        ("once", "each-epoch"),
        "Whether advantages are recomputed from the newer values before each epoch.",
        "Andrychowicz et al. 2021, section 3.5",
    ),
    Dialect(
        "advantage-twins",
        ("crr",),
        ("min", "mean", "single"),
        "How the twins are joined in CRR's advantage.",
        "CRR section 3.2 has one critic; libraries join twins either way",
    ),
)
