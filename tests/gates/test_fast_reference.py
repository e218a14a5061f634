"""The batched reference does, for each seed, what the plain one does."""

import io
import platform

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from rlreference import datasets, fast, hybrid, sac
from rlreference.buffers import Transitions
from rlreference.building import build
from rlreference.fast import native
from rlreference.fast.adam import Adam
from rlreference.fast.environments import Transitions as Rows
from rlreference.fast.graphs import Graphed
from rlreference.fast.native import calls
from rlreference.fast.stack import Stack, initialise_uniform

GPUS = ["cuda", *(["cuda:1"] if torch.cuda.device_count() > 1 else [])]
NATIVE = pytest.mark.skipif(native.library() is None, reason="needs a C compiler")
BACKENDS = [
    ("cpu", "auto"),
    ("cpu", "eager"),
    *(pytest.param(gpu, "eager", marks=pytest.mark.gpu) for gpu in GPUS),
]

BOX = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))
DICT = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3), c=spaces.MultiBinary(2))
HIDDEN, ROWS, SEEDS = (24, 7), 10, [3, 4, 5]
SHARED = {"hidden": HIDDEN, "gamma": 0.9, "learning_rate": 1e-2}
OFF_POLICY = {**SHARED, "tau": 0.3, "reward_scale": 2.0}
QUICK = {"batch_size": ROWS, "warmup_steps": 20, "train_every": 5, "gradient_steps": 2, "rollout_steps": 20}


class Wandering(gymnasium.Env):
    """Short episodes that end both ways, with a reward that depends on the action."""

    observation_space = spaces.Box(-np.inf, np.inf, (5,))

    def __init__(self, action_space=BOX):
        self.action_space = action_space
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=5).astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        reward = spaces.flatten(self.action_space, action)[0] + self.np_random.normal()
        terminated, truncated = self.np_random.random(2) < 0.2
        return self.reset()[0], reward, bool(terminated), bool(truncated), {}


def population_of(algorithm, seeds=SEEDS, space=BOX, device="cpu", backend="auto", envs=None, **options):
    envs = envs or [Wandering(space) for _ in seeds]
    settings = fast.Settings(**{**SHARED, **QUICK, "buffer_size": 50, **options})
    population = getattr(fast, algorithm.upper())(envs, seeds, settings, device, backend)
    if algorithm == "crr":
        population.use_dataset(datasets.generate(Wandering(), 50))
    return population


def plain_agent(algorithm, space=BOX, **options):
    return build(
        algorithm, lambda: Wandering(space), minibatch_size=ROWS, activation=nn.ReLU, **options
    ).agent


def paired(stack, networks, seed):
    """Each of the seed's tensors, with the plain networks' tensor that plays the same part."""
    for copy, network in enumerate(networks):
        linear = [layer for layer in network if isinstance(layer, nn.Linear)]
        for (weight, bias), layer in zip(stack.layers(), linear, strict=True):
            yield weight[copy, seed], layer.weight.detach()
            yield bias[copy, seed], layer.bias.detach()


def assert_all_close(pairs):
    for batched, plain in pairs:
        torch.testing.assert_close(batched.cpu(), plain, rtol=1e-3, atol=2e-4)


def follow_plain_updates(algorithm, options, device, backend, monkeypatch):
    population = population_of(algorithm, device=device, backend=backend, **OFF_POLICY, **options)
    if algorithm != "crr":
        population.learn(QUICK["warmup_steps"])
    agent, seed = plain_agent(algorithm, **OFF_POLICY, **options), 1
    pairs = [
        *paired(population.actor, [agent.actor.net], seed),
        *paired(population.critic, agent.critics.members, seed),
        *paired(population.target_critic, agent.target_critics.members, seed),
    ]
    if algorithm == "sac":
        pairs.append((population.log_alpha.detach()[0, seed, 0], agent.temperature.log_alpha.detach()))
    else:
        pairs += paired(population.target_actor, [agent.target_actor.net], seed)
    for batched, plain in pairs:
        plain.copy_(batched)
    start = population.actor.weights.detach().clone()

    update = population._update

    def update_both(indices, noise, **flags):
        rows = Rows(*(column[seed].cpu() for column in population.batch(indices)))
        draws = iter(noise[:, seed].cpu())
        with monkeypatch.context() as patch:
            patch.setattr(torch, "randn_like", lambda like: next(draws))
            agent.update(Transitions(**rows._asdict()))
        update(indices, noise, **flags)

    population._update = update_both
    (population.learn if algorithm == "crr" else population.train)(10)
    assert agent.updates == 10
    assert (population.actor.weights - start).abs().max() > 0.02
    assert_all_close(pairs)


@pytest.mark.parametrize(("device", "backend"), BACKENDS)
@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("sac", {"alpha": 0.5}),
        ("sac", {"alpha": 0.5, "learn_alpha": False}),
        ("sac", {"target_entropy": 5.0}),
        ("td3", {"policy_delay": 2, "target_noise": 0.4}),
        ("ddpg", {}),
        ("crr", {"target_period": 2}),
        (
            "crr",
            {"target_period": 1, "weight": "exp", "advantage": "max", "temperature": 0.1, "max_weight": 1.1},
        ),
    ],
)
def test_off_policy_updates_are_the_plain_ones(algorithm, options, device, backend, monkeypatch):
    follow_plain_updates(algorithm, options, device, backend, monkeypatch)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", ["cpu", *(pytest.param(gpu, marks=pytest.mark.gpu) for gpu in GPUS)])
def test_compiled_updates_are_the_plain_ones(device, monkeypatch):
    if device == "cpu":
        # Tracing is what this code could break; generating C++ for the trace would take a minute.
        compile_ = torch.compile
        monkeypatch.setattr(torch, "compile", lambda loss, **how: compile_(loss, backend="aot_eager", **how))
    follow_plain_updates("sac", {"alpha": 0.5}, device, "compile", monkeypatch)


@pytest.mark.parametrize(("device", "backend"), BACKENDS)
@pytest.mark.parametrize("space", [BOX, DICT])
def test_ppo_updates_are_the_plain_ones(space, device, backend):
    options = {**SHARED, "rollout_steps": ROWS, "epochs": 6, "entropy_coef": 0.1, "max_grad_norm": 0.5}
    population = population_of("ppo", space=space, device=device, backend=backend, **options)
    agent, seed = plain_agent("ppo", space, **options), 2
    pairs = [
        *paired(population.actor, [agent.actor.net], seed),
        *paired(population.value, [agent.critic.net], seed),
        (population.log_std.detach()[0, seed], agent.actor.log_std.detach()),
    ]
    for batched, plain in pairs:
        plain.copy_(batched)

    rollout = population._collect()
    own = Transitions(**{name: column[seed, None].cpu() for name, column in rollout._asdict().items()})
    agent.update(agent.appraise(own, torch.ones(1, ROWS, dtype=torch.bool)))
    population.train(rollout)
    assert population.log_std.abs().min() > 1e-3
    assert_all_close(pairs)


@pytest.mark.parametrize(("device", "backend"), BACKENDS)
def test_a2c_updates_are_the_plain_ones(device, backend):
    options = {**SHARED, "rollout_steps": ROWS, "entropy_coef": 0.1, "max_grad_norm": 0.5, "gae_lambda": 0.8}
    population, seed = population_of("a2c", space=DICT, device=device, backend=backend, **options), 2
    agent = build("a2c", Wandering(DICT), activation=nn.ReLU, normalise_advantages=True, **options).agent
    pairs = [
        *paired(population.actor, [agent.actor.net], seed),
        *paired(population.value, [agent.critic.net], seed),
    ]
    for batched, plain in pairs:
        plain.copy_(batched)

    for _ in range(3):
        rollout = population._collect()
        own = Transitions(**{name: column[seed, None].cpu() for name, column in rollout._asdict().items()})
        agent.update(agent.appraise(own, torch.ones(1, ROWS, dtype=torch.bool)))
        population.train(rollout)
    assert population.log_std.abs().min() > 1e-3
    assert_all_close(pairs)


@pytest.mark.parametrize(("device", "backend"), BACKENDS)
def test_dqn_updates_are_the_plain_ones(device, backend):
    space, options, seed = spaces.Discrete(3, start=1), {**OFF_POLICY, "target_period": 3}, 1
    population = population_of("dqn", space=space, device=device, backend=backend, **options)
    population.learn(QUICK["warmup_steps"])
    agent = plain_agent("dqn", space, **options)
    pairs = [
        *paired(population.actor, agent.critics.members, seed),
        *paired(population.target_critic, agent.target_critics.members, seed),
    ]
    for batched, plain in pairs:
        plain.copy_(batched)
    update, start = population._update, population.target_critic.weights.clone()

    def update_both(indices, **flags):
        agent.update(Transitions(*(column[seed].cpu() for column in batch_of(indices))))
        update(indices, **flags)

    def batch_of(indices):
        rows = population.batch(indices)
        return rows.obs, rows.action, rows.reward, rows.next_obs, rows.terminated, rows.truncated

    population._update = update_both
    population.train(10)
    assert (population.target_critic.weights - start).abs().max() > 0.02
    assert_all_close(pairs)


def test_dqn_explores_by_epsilon_and_a_seed_that_diverges_gives_no_action():
    envs = [Wandering(spaces.Discrete(4)) for _ in range(2)]
    population = population_of("dqn", [0, 1], envs=envs, warmup_steps=0, train_every=2000, epsilon=0.4)
    weight, bias = population.actor.layers()[-1]
    weight.zero_()
    bias[0] = torch.tensor([[0.0, 0, 1, 0], [torch.nan] * 4])
    population.learn(1500)
    assert np.bincount(envs[0].actions) / 1500 == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.04)
    assert [np.isfinite(action).all() for action in population.act(np.zeros((2, 5)))] == [True, False]


def test_ppo_samples_each_part_from_its_distribution():
    env = Wandering(DICT)
    population = population_of("ppo", [0], envs=[env], rollout_steps=2000)
    weight, bias = population.actor.layers()[-1]
    weight.zero_()
    bias[:] = torch.tensor([0.2, -0.1, *np.log([0.6, 0.3, 0.1]), np.log(4), 0.0])
    population.log_std.detach()[:] = torch.tensor([0.1, 0.2]).log()
    population._collect()
    drawn = hybrid.flatten(DICT, {key: np.array([action[key] for action in env.actions]) for key in DICT})
    assert drawn[:, :2].mean(0) == pytest.approx([0.2, -0.1], abs=0.02)
    assert drawn[:, :2].std(0) == pytest.approx([0.1, 0.2], rel=0.06)
    assert np.bincount(drawn[:, 2].astype(int)) / 2000 == pytest.approx([0.6, 0.3, 0.1], abs=0.04)
    assert drawn[:, 3:].mean(0) == pytest.approx([0.8, 0.5], abs=0.04)


def test_replay_keeps_each_seeds_latest_steps():
    envs = [Wandering(), Wandering()]
    population = population_of("ddpg", [0, 1], envs=envs, buffer_size=8, warmup_steps=21)
    population.learn(21)
    batch = population.batch(population.replay.choose(population._training_streams, 21, 1, 200)[0])
    for seed, env in enumerate(envs):
        stored = (1 + 2 * batch.action[seed, :, 0]).unique()
        assert stored.tolist() == pytest.approx(sorted(action[0] for action in env.actions[-8:]), abs=1e-5)


ALGORITHMS = ["sac", "td3", "ddpg", "ppo", "crr"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_seed_trains_alike_alone_or_beside_one_that_diverges(algorithm):
    alone, crowded = population_of(algorithm, [4], epochs=2), population_of(algorithm, [3, 4, 5], epochs=2)
    crowded.actor.weights.detach()[:, 0] = torch.nan
    alone.learn(40)
    crowded.learn(20)
    crowded.learn(20)
    torch.testing.assert_close(crowded.actor.weights[:, 1], alone.actor.weights[:, 0], rtol=1e-3, atol=1e-4)
    assert not torch.allclose(crowded.actor.weights[:, 1], crowded.actor.weights[:, 2], atol=1e-2)
    assert [np.isfinite(action).all() for action in crowded.act(np.zeros((3, 5)))] == [False, True, True]


@pytest.mark.parametrize("algorithm", ["sac", "td3", "crr"])
def test_a_restored_population_makes_the_same_next_updates(algorithm):
    saved, restored, file = population_of(algorithm), population_of(algorithm, [7, 8, 9]), io.BytesIO()
    saved.learn(65)
    torch.save(saved.state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for population in saved, restored:
        (population.learn if algorithm == "crr" else population.train)(3)
    assert restored.steps == saved.steps
    assert torch.equal(restored.actor.weights, saved.actor.weights)
    assert torch.equal(restored.target_critic.weights, saved.target_critic.weights)


def test_a_checkpoint_keeps_its_layout():
    population = population_of("sac")
    population.learn(25)
    actor, alpha, critic = (1, 3, 992), (1, 3, 1), (2, 3, 1056)
    layout = [*[actor, alpha] * 3, (), (), *[critic] * 3, (), actor, critic, (25, 3, 15)]
    assert [tensor.shape for tensor in population.state_dict()["tensors"]] == layout


@pytest.mark.gpu
@pytest.mark.parametrize("algorithm", ["sac", "td3", "crr"])
def test_a_run_that_is_restored_on_a_gpu_goes_on_as_on_the_cpu(algorithm):
    on_cpu, on_gpu = (population_of(algorithm, device=each, learning_rate=1e-3) for each in ("cpu", "cuda"))
    on_gpu.learn(65)
    on_cpu.learn(45)
    on_gpu.load_state_dict(on_cpu.state_dict())
    for population in on_cpu, on_gpu:
        (population.learn if algorithm == "crr" else population.train)(25)
    assert_all_close([(on_gpu.actor.weights, on_cpu.actor.weights)])


@pytest.mark.gpu
def test_a_capture_survives_the_collection_of_an_earlier_population():
    earlier, total = [population_of("ddpg", device="cuda")], torch.zeros(1, device="cuda")
    earlier[0].learn(40)

    def step(x):
        if torch.cuda.is_current_stream_capturing():
            earlier.clear()
            _ = [[] for _ in range(1_000_000)]  # enough to set off a full collection
        total.add_(x)

    graphed = Graphed(step, total.device)
    for _ in range(6):
        graphed(torch.ones_like(total))
    assert total.item() == 6 and not earlier


@NATIVE
@pytest.mark.parametrize("algorithm", ["sac", "td3", "crr"])
def test_a_seeds_updates_round_alike_in_any_population(algorithm):
    alone, crowded = (population_of(algorithm, seeds) for seeds in ([60], range(61)))
    for population in alone, crowded:
        population.learn(QUICK["warmup_steps"])
        (population.learn if algorithm == "crr" else population.train)(5)
    assert torch.equal(crowded.actor.weights[:, -1], alone.actor.weights[:, 0])


def test_replayed_updates_go_through_the_plain_loss(monkeypatch):
    true_loss = sac.actor_loss
    monkeypatch.setattr(sac, "actor_loss", lambda *arguments: 0 * true_loss(*arguments))
    population = population_of("sac")
    start = population.actor.weights.detach().clone()
    population.learn(40)
    assert population.updates == 8
    assert torch.equal(population.actor.weights, start)


def test_crr_learns_from_its_latest_dataset():
    population, dataset = population_of("crr"), datasets.generate(Wandering(), 50)
    population.learn(2)
    population.use_dataset({**dataset, "reward": np.full(50, np.nan)})
    population.learn(1)
    assert population.critic.weights.isnan().any()


def forget_the_build():
    calls.library.cache_clear()
    calls.address.cache_clear()


def test_without_a_compiler_updates_are_the_plain_ones(request, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    request.addfinalizer(forget_the_build)
    forget_the_build()
    assert native.library() is None
    follow_plain_updates("sac", {"alpha": 0.5}, "cpu", "auto", monkeypatch)


@pytest.fixture(scope="module", params=["this processor", "no-avx512f", "no-avx"])
def each_vector_width(request):
    if request.param == "this processor":
        yield
        return
    if platform.machine() != "x86_64":
        pytest.skip("needs x86")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "_FLAGS", (*calls._FLAGS, f"-m{request.param}"))
        forget_the_build()
        assert native.library() is not None
        yield
    forget_the_build()


def gradient_of(function):
    def gradient(x, y):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x), x, y)[0]

    return gradient


OPERATIONS = {
    "arithmetic": lambda x, y: (1 - x).sub(y, alpha=2) * -y / 3,
    "powers": lambda x, y: torch.stack([x**2, x**1, x**3, 2**y]),
    "exp": lambda x, y: x.exp(),
    "tanh": lambda x, y: x.tanh(),
    "softplus": lambda x, y: torch.stack([nn.functional.softplus(x, beta) for beta in (1, 2)]),
    "clamp": lambda x, y: torch.cat([x.clamp(-1, 2), x.clamp(min=0), x.clamp(max=0), x.clamp(max=y)], 1),
    "lerp": lambda x, y: torch.stack([y.clone().lerp_(y.abs(), weight) for weight in (0.1, 0.7, 1.0)]),
    "comparisons": lambda x, y: torch.stack([x < y, x <= 0, x == x, x >= 0, (x > y).logical_and(y)], -1),
    "choices": lambda x, y: torch.where(x.bool(), y, 0.0).masked_fill_(x > y, 2),
    "layouts": lambda x, y: (
        torch.cat([x[:, 1:, ::2] * y[:, :1, :1], x[:, 1:].flip(0), y[:, :-1, :1]], -1).mT + 1
    ),
    "sums": lambda x, y: torch.cat([y.abs().sum((0, 2)), y.abs().mean(1).flatten(), y.abs().sum()[None]]),
    "counts": lambda x, y: (x > y).sum(0, keepdim=True),
    "minimum": lambda x, y: torch.cat([x.amin(0).flatten(), x.amin(-1).flatten()]),
    "large integers": lambda x, y: (x > y).long() + (2**24 + 1),
    "two results": lambda x, y: torch.mul(*y.max(-1)),
    "out=": lambda x, y: torch.add(x, y, out=torch.empty_like(x)),
    "accumulation": lambda x, y: torch.zeros_like(x).add_(y),
    "gradient of tanh": gradient_of(lambda x: (x / 100).clamp(-1, 1).tanh()),
    "gradient of softplus": gradient_of(nn.functional.softplus),
    "gradient of a tied minimum": gradient_of(lambda x: torch.stack([x, x.clamp(max=1)]).amin(0)),
}


@NATIVE
@pytest.mark.usefixtures("each_vector_width")
@pytest.mark.parametrize("name", OPERATIONS)
def test_replayed_operations_agree_with_torch(name):
    results, random = [], torch.Generator().manual_seed(0)
    recorded = native.Recorded(lambda x, y: results.append(OPERATIONS[name](x, y)))
    for shape in [(2, 3, 5)] * 2 + [(3, 29, 32)] * 2:  # recorded, then replayed
        x, y = torch.randn(2, *shape, generator=random)
        x *= 10 ** torch.empty(shape).uniform_(-6, 2, generator=random)
        extremes = torch.tensor([0, torch.nan, torch.inf, -torch.inf, 88.5, 89, -87, -200])
        x.view(-1)[torch.randperm(x.numel(), generator=random)[: len(extremes)]] = extremes
        recorded(x, y)
        rtol, atol = (1e-6, 1e-37) if results[-1].is_floating_point() else (0, 0)
        torch.testing.assert_close(results[-1], OPERATIONS[name](x, y), rtol=rtol, atol=atol, equal_nan=True)
    assert len(results) == 2


@NATIVE
@pytest.mark.usefixtures("each_vector_width")
def test_replayed_adam_agrees_with_torch():
    def descent():
        weights = torch.ones(1, 3, 7, requires_grad=True)
        adam = Adam([weights], lr=0.1, eps=1e-3)
        return adam, lambda slope: adam.descend(weights * slope)

    (replayed, step), (plain, plain_step) = descent(), descent()
    recorded = native.Recorded(step)
    for slope in torch.randn(20, 3, 7, generator=torch.Generator().manual_seed(0)) * torch.logspace(-6, 0, 7):
        recorded(slope)
        plain_step(slope)
    torch.testing.assert_close(replayed.tensors(), plain.tensors())


@NATIVE
def test_an_update_that_branches_on_a_tensor_is_refused():
    with pytest.raises(RuntimeError, match="cannot be replayed"):
        native.Recorded(lambda x: x.neg_() if x.sum() > 0 else x)(torch.ones(3))


@NATIVE
@pytest.mark.usefixtures("each_vector_width")
@pytest.mark.parametrize("widths", [(10, 32, 32, 1), (23, 112, 200, 12), (3, 7, 2), (70, 16, 33), (4, 2)])
@pytest.mark.parametrize("rows", [1, 5, 13, 64])
def test_native_kernels_agree_with_torch(widths, rows):
    stack = Stack.zeros(widths, copies=2, seeds=3, device=torch.device("cpu"), use_native=True)
    initialise_uniform(stack, [np.random.default_rng(seed) for seed in range(3)])
    random = torch.Generator().manual_seed(0)
    x = torch.randn(3, rows, widths[0], generator=random, requires_grad=True)
    d_y = torch.randn(2, 3, rows, widths[-1], generator=random)
    d_y[0, 0] = d_y[0, 1, ::2] = d_y[1, 1, :, -1] = 0  # rows with no gradient are skipped
    results = [
        (
            each(x),
            *torch.autograd.grad(each(x), [x, each.weights], d_y),
            *torch.autograd.grad(each.frozen(x), x, d_y),
        )
        for each in (stack, Stack(widths, stack.weights, use_native=False))
    ]
    torch.testing.assert_close(*results)


@NATIVE
@pytest.mark.parametrize("x", [torch.zeros(2, 4, 5), torch.zeros(3, 4, 6), torch.zeros(3, 4, 5).double()])
def test_native_kernels_refuse_inputs_that_they_would_misread(x):
    with pytest.raises(ValueError, match="expected float32 inputs"):
        population_of("ddpg").actor(x)
