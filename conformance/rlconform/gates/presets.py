"""What a gate asks of a subject: the task, the step budget and the hyperparameters.

In `ppo-hybrid` a Discrete `motor` can only pull or only push, and a Box `force` of the other sign is lost.
`crr` learns from about 10,000 steps of a noisy balancing controller whose force is reversed 62% of the time.
An evaluation's starting states depend only on the seed. `sac-classic` reads α through `parameters`.
"""

from typing import Annotated, Any, Literal

import msgspec

from rlconform.errors import UsageError, unknown
from rlconform.spec import ALGORITHMS, has_trait

# A gate is calibrated on the batched reference, which has these.
GATED = ("sac", "td3", "ddpg", "ppo", "crr", "dqn", "a2c")
MAX_STEPS = 100_000_000
_Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_STEPS)]
_Positive = Annotated[float, msgspec.Meta(gt=0)]
_NonNegative = Annotated[float, msgspec.Meta(ge=0)]
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]

# The fields of `subject.Config` that the batched reference has too, with the values that each may take.
OPTIONS: dict[str, Any] = {
    "hidden": Annotated[
        list[Annotated[int, msgspec.Meta(ge=1, le=4096)]], msgspec.Meta(min_length=1, max_length=8)
    ],
    **dict.fromkeys(("batch_size", "train_every", "gradient_steps", "buffer_size", "policy_delay"), _Count),
    **dict.fromkeys(("rollout_steps", "epochs", "target_period", "action_samples"), _Count),
    **dict.fromkeys(("learning_rate", "reward_scale", "alpha", "clip_range", "max_grad_norm"), _Positive),
    **dict.fromkeys(("temperature", "max_weight"), _Positive),
    **dict.fromkeys(("exploration_noise", "target_noise", "target_noise_clip"), _NonNegative),
    **dict.fromkeys(("entropy_coef", "value_coef"), _NonNegative),
    **dict.fromkeys(("gamma", "tau", "gae_lambda", "epsilon"), _Fraction),
    "warmup_steps": Annotated[int, msgspec.Meta(ge=0)],
    "learn_alpha": bool,
    "target_entropy": float,
    "weight": Literal["bin", "exp"],
    "advantage": Literal["mean", "max"],
}


class Preset(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    algorithm: str
    task: str
    steps: _Count  # of the environment; offline, gradient steps
    options: dict[str, Any]  # fields of `subject.Config`
    episode_steps: _Count | None = None  # None: the task's own time limit
    hybrid: bool = False  # the task stands behind `environments.OneWayMotors`
    normalise: bool = False  # the suite normalises observations and rewards
    dataset: str | None = None  # CRR's .npz file; None: `datasets.mixed_quality`
    curve_points: _Count = 5
    long: bool = False  # measured and checkpointed, with no calibrated threshold
    published: tuple[float, float] | None = (
        None  # CleanRL's mean training return at 1M steps, and its deviation
    )

    def __post_init__(self) -> None:
        if self.algorithm not in GATED:
            raise ValueError(f"{self.algorithm!r} is no algorithm with gates")
        for name, value in self.options.items():
            if name not in OPTIONS:
                raise ValueError(f"{name!r} is no option of a gate")
            msgspec.convert(value, OPTIONS[name])

    @property
    def offline(self) -> bool:
        return has_trait(self.algorithm, "dataset")


_SMALL = {"hidden": [32, 32], "batch_size": 64, "gamma": 0.99}
_OFF_POLICY = {
    **_SMALL,
    "learning_rate": 3e-3,
    "tau": 0.05,
    "warmup_steps": 500,
    "train_every": 100,
    "gradient_steps": 100,
    "buffer_size": 10_000,
}
_PPO = {
    **_SMALL,
    "learning_rate": 3e-3,
    "rollout_steps": 500,
    "batch_size": 100,
    "epochs": 10,
    "max_grad_norm": 0.5,
}

_SINGLE, _DOUBLE = "InvertedPendulum-v5", "InvertedDoublePendulum-v5"
# DDPG's actor saturates for good in about one seed in five at SAC's settings.
_DDPG = {**_OFF_POLICY, "learning_rate": 7e-4, "gamma": 0.95, "warmup_steps": 1000, "exploration_noise": 0.3}
_CRR = {
    **_SMALL,
    "learning_rate": 1e-3,
    "batch_size": 128,
    "gamma": 0.98,
    "tau": 0.05,
    "weight": "exp",
    "temperature": 0.5,
}

# Every library has hard copies, and can count their period if a round is one update.
_DQN = {
    **_SMALL,
    "learning_rate": 2e-3,
    "gamma": 0.98,
    "tau": 1.0,
    "target_period": 50,
    "warmup_steps": 500,
    "train_every": 2,
    "gradient_steps": 1,
    "buffer_size": 10_000,
    "epsilon": 0.2,
}
_A2C = {"hidden": [32, 32], "gamma": 0.98, "learning_rate": 2e-3, "rollout_steps": 64, "max_grad_norm": 0.5}

GATES = (
    Preset(name="sac", algorithm="sac", task=_DOUBLE, steps=6500, episode_steps=100, options=_OFF_POLICY),
    Preset(name="td3", algorithm="td3", task=_SINGLE, steps=7000, episode_steps=200, options=_OFF_POLICY),
    Preset(name="ddpg", algorithm="ddpg", task=_DOUBLE, steps=8000, episode_steps=100, options=_DDPG),
    Preset(name="ppo", algorithm="ppo", task=_SINGLE, steps=15_000, episode_steps=300, options=_PPO),
    Preset(
        name="ppo-hybrid",
        algorithm="ppo",
        task=_SINGLE,
        steps=15_000,
        episode_steps=300,
        options=_PPO,
        hybrid=True,
    ),
    Preset(name="crr", algorithm="crr", task=_SINGLE, steps=1500, episode_steps=100, options=_CRR),
    Preset(name="dqn", algorithm="dqn", task="CartPole-v1", steps=6000, episode_steps=200, options=_DQN),
    Preset(name="a2c", algorithm="a2c", task="CartPole-v1", steps=16_000, episode_steps=200, options=_A2C),
)

# garage's test of SAC: one seed must pass this return, and α must have moved.
CLASSIC_THRESHOLD = 80.0
CLASSIC = Preset(
    name="sac-classic",
    algorithm="sac",
    task=_DOUBLE,
    steps=1000 + 24 * 200,
    episode_steps=100,
    options={**_OFF_POLICY, "learning_rate": 3e-4, "tau": 0.005, "warmup_steps": 1000, "train_every": 200},
    curve_points=1,
)

_LONG_OPTIONS: dict[str, dict[str, Any]] = {
    "sac": {
        "hidden": [256, 256],
        "batch_size": 256,
        "learning_rate": 3e-4,
        "tau": 0.005,
        "warmup_steps": 10_000,
        "train_every": 50,
        "gradient_steps": 50,
        "buffer_size": 1_000_000,
    },
    "ppo": {
        "hidden": [64, 64],
        "batch_size": 64,
        "learning_rate": 3e-4,
        "rollout_steps": 2048,
        "epochs": 10,
        "max_grad_norm": 0.5,
    },
}
_PUBLISHED = {
    ("sac", "HalfCheetah"): (9635, 1424),
    ("sac", "Hopper"): (2310, 343),
    ("sac", "Walker2d"): (3591, 911),
    ("ppo", "HalfCheetah"): (1443, 46),
    ("ppo", "Hopper"): (2383, 272),
    ("ppo", "Walker2d"): (2288, 572),
}
_LONG = (
    *(
        Preset(
            name=f"{algorithm}-{body.lower()}",
            algorithm=algorithm,
            task=f"{body}-v5",
            steps=1_000_000,
            options=_LONG_OPTIONS[algorithm],
            normalise=has_trait(algorithm, "rollouts"),
            curve_points=20,
            long=True,
            published=published,
        )
        for (algorithm, body), published in _PUBLISHED.items()
    ),
    Preset(
        name="sac-mountaincar",
        algorithm="sac",
        task="MountainCarContinuous-v0",
        steps=100_000,
        options={**_LONG_OPTIONS["sac"], "hidden": [64, 64], "batch_size": 64},
        curve_points=10,
        long=True,
    ),
)

PRESETS = {preset.name: preset for preset in (*GATES, CLASSIC, *_LONG)}


def _require_gate(algorithm: str) -> None:
    if algorithm in ALGORITHMS and algorithm not in GATED:
        raise UsageError(
            f"{algorithm} has no gate; only {', '.join(GATED)} have one. "
            f"`rlconform check --algo {algorithm}` and `rlconform audit` judge its equations."
        )


def preset_named(name: str) -> Preset:
    _require_gate(name.lower())
    if name.lower() not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return PRESETS[name.lower()]


def preset_for(algorithm: str, task: str | None) -> Preset:
    """The algorithm's gate, or its preset for `task`."""
    _require_gate(algorithm)
    by_task = {preset.task: preset for preset in reversed(PRESETS.values()) if preset.algorithm == algorithm}
    if task is None:
        return PRESETS[algorithm]
    for known, preset in by_task.items():
        if task.lower() == known.lower():
            return preset
    raise UsageError(
        f"{algorithm} has no preset for the task {task!r}, only for {', '.join(reversed(by_task))}. "
        f"`rlconform calibrate --algo {algorithm} --task TASK --out FILE` makes one, for --calibration FILE."
    )
