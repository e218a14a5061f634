"""config.effect: change one option at a time, and expect its documented effect.

Options that enter a formula (γ, τ, α, clip ranges and the like) are judged under that formula's clause.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch

from rlconform.crashes import raise_if_own
from rlconform.errors import describe_exception
from rlconform.findings import Finding
from rlconform.spec import algorithms_with
from rlconform.subject import Role, Unsupported
from rlconform.trials.ledger import EPISODE_STEPS, OBS_WIDTH
from rlconform.trials.runs import SMALL, LedgerRun, first_difference
from rlconform.trials.steps import LoggedStep, Stepped, first_step_of
from rlconform.trials.trial import Subject, Unseen, trial

CLAUSE = "config.effect"
_IGNORED = "This matches an option that is accepted and then ignored."
_LONGEST_WARMUP = 10_100  # past the longest default in the spec

Network = Literal["actor", "critic"]
_ROLES: Mapping[Network, tuple[Role, ...]] = {"actor": ("actor",), "critic": ("critic1", "critic2")}


class NoEffect(Exception):
    """An option lacks its documented effect. `ignored`: it has no effect at all."""

    def __init__(self, message: str, ignored: bool) -> None:
        super().__init__(message)
        self.ignored = ignored


class Bench:
    """Runs of one subject that differ from its baseline in the options given."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.baseline = self.run(2)

    def build(self, **options: Any) -> LedgerRun:
        try:
            return LedgerRun(self.subject, options)
        except (ValueError, AssertionError, NotImplementedError) as refusal:
            raise_if_own(refusal)
            if not options:
                raise
            raise Unsupported(f"the library refuses the value ({describe_exception(refusal)})") from refusal

    def run(self, rounds: int = 1, /, **options: Any) -> LedgerRun:
        return self.build(**options).learn_rounds(rounds)

    @cached_property
    def _repeatable(self) -> bool:
        return first_difference(self.baseline, self.run(2)) is None

    def require_repeatable(self) -> None:
        if not self._repeatable:
            raise Unseen("two runs differ even with the same options")


Effect = Callable[[Bench, str], None]


def changes_the_run(value: Any, **context: Any) -> Effect:
    """For an option whose exact effect the spec leaves to the library."""

    def expect(bench: Bench, option: str) -> None:
        bench.require_repeatable()
        before = bench.run(2, **context) if context else bench.baseline
        if first_difference(before, bench.run(2, **{**context, option: value})) is None:
            default = context.get(option, bench.baseline.read[option])
            raise NoEffect(f"{option}={value} and {default} gave identical actions and updates", True)

    return expect


def hidden(bench: Bench, option: str) -> None:
    matrices = [
        {size for stepped in step.tensors if stepped.tensor.ndim > 1 for size in stepped.tensor.shape}
        for step in bench.run(hidden=(11, 13)).steps
    ]
    networks = [sizes for sizes in matrices if max(sizes, default=0) >= OBS_WIDTH]
    if not networks:
        raise Unseen("no weight matrix was stepped")
    for sizes in networks:
        if not {11, 13} <= sizes:
            raise NoEffect(f"hidden=(11, 13) gave a network with the widths {sorted(sizes)}", True)


def learning_rate(bench: Bench, option: str) -> None:
    requested = 0.0123
    run = bench.run(**{option: requested})
    if option == "learning_rate":
        firsts = {id(step.optimizer): step for step in reversed(run.steps)}.values()
        # A temperature's optimiser may have a rate of its own.
        weights = [stepped for step in firsts for stepped in step.tensors if stepped.tensor.ndim > 1]
        expected = [("a network", stepped, requested) for stepped in weights]
    else:
        expected = [
            (f"the {network}", stepped, requested if network == "critic" else SMALL["learning_rate"])
            for network in _ROLES
            for _, stepped in _first_steps(run, network)
        ]
    if not expected or any("lr" not in stepped.settings for _, stepped, _ in expected):
        raise Unseen("no optimiser with a learning rate was seen")
    for name, stepped, rate in expected:
        if abs((seen := float(stepped.settings["lr"])) - rate) > 0.01 * rate:
            raise NoEffect(
                f"with {option}={requested}, {name} took its first step at {seen:g}", rate == requested
            )


def _per_network(value: Any, has_effect: Callable[[LoggedStep, Stepped], bool], effect: str) -> Effect:
    """An option that each network has: it must act on its own network and on no other."""

    def expect(bench: Bench, option: str) -> None:
        own, setting = option.split("_", 1)
        chosen: tuple[str, ...] = (own,)
        try:
            run = bench.run(**{option: value})
        except Unsupported:  # perhaps the library has one setting for both
            chosen = tuple(_ROLES)
            run = bench.run(**{f"{network}_{setting}": value for network in chosen})
        for network in _ROLES:
            for step, stepped in _first_steps(run, network):
                if network == own and not has_effect(step, stepped):
                    raise NoEffect(f"with {option}={value}, the {network}'s step had no {effect}", True)
                if network not in chosen and has_effect(step, stepped):
                    raise NoEffect(f"{option}={value} gave the {network}'s step {effect} too", False)

    return expect


def _first_steps(run: LedgerRun, network: Network) -> list[tuple[LoggedStep, Stepped]]:
    roles = run.roles()
    weights = [roles[role][0] for role in _ROLES[network] if role in roles]
    steps = [(first_step_of(weight, run.steps), weight) for weight in weights]
    found = [(step, stepped) for step, weight in steps if step and (stepped := step.holding(weight))]
    if not found:
        raise Unseen(f"the {network} was not stepped")
    return found


_DECAY = 100.0


def _decays(step: LoggedStep, stepped: Stepped) -> bool:
    """By the optimiser, or by a penalty in the loss, which at this size turns the gradient to the weights."""
    alignment = torch.cosine_similarity(stepped.gradient.flatten(), stepped.before.flatten(), dim=0)
    return stepped.settings.get("weight_decay") == _DECAY or bool(alignment > 0.9)


def _is_sgd(step: LoggedStep, stepped: Stepped) -> bool:
    return isinstance(step.optimizer, torch.optim.SGD)


def gradient_steps(bench: Bench, option: str) -> None:
    usual = _first_round(bench.baseline)[1]
    if (seen := _first_round(bench.run(gradient_steps=3))[1]) != 3 * usual:
        raise NoEffect(f"gradient_steps=3 gave {seen} updates a round, and 1 gave {usual}", seen == usual)
    try:
        idle = bench.build(gradient_steps=0).learn_rounds(1, most_steps=20)
    except Exception as error:  # a library need not allow zero, so long as it does not train in silence
        raise_if_own(error)
        return
    if idle.steps:
        raise NoEffect(f"gradient_steps=0 still trained, after {idle.steps[0].clock} steps", False)


def epochs(bench: Bench, option: str) -> None:
    usual = _first_round(bench.baseline)[1]
    if (seen := _first_round(bench.run(epochs=3))[1]) != 3 * usual:
        raise NoEffect(f"epochs=3 gave {seen} optimiser steps a rollout, and 1 gave {usual}", seen == usual)


def _first_round(run: LedgerRun) -> tuple[int, int]:
    """When training began, and with how many updates."""
    return next(iter(run.rounds.items()), (len(run.entries), 0))


def warmup_steps(bench: Bench, option: str) -> None:
    usual, seen = _first_round(bench.baseline)[0], _first_round(bench.run(warmup_steps=24))[0]
    # A library may collect whole episodes.
    if abs((seen - usual) - (24 - SMALL[option])) > EPISODE_STEPS:
        raise NoEffect(
            f"training began after {seen} steps with warmup_steps=24, and after {usual} with {SMALL[option]}",
            seen == usual,
        )


def _fixed_start(bench: Bench) -> int | None:
    """For a subject that did not train in a short run: the step at which it starts whatever its warm-up."""
    if not bench.subject.has("replay") or "warmup_steps" not in bench.baseline.read:
        return None
    patient = bench.build().learn_until_stepped(_LONGEST_WARMUP)
    if not patient.steps:
        return None
    start = patient.steps[0].clock
    longer = bench.build(warmup_steps=2 * start, buffer_size=4 * start).learn_until_stepped(2 * start)
    return start if longer.steps and longer.steps[0].clock == start else None


def train_every(bench: Bench, option: str) -> None:
    seldom = bench.run(2, train_every=12)
    if seldom.options[option] != 12:
        raise Unsupported("the library trains after every step")
    usual, seen = (np.diff(list(run.rounds)) for run in (bench.baseline, seldom))
    if not len(usual):
        raise Unseen("only one round of training was seen")
    if not len(seen):
        raise NoEffect("train_every=12 gave no second round of training in 48 steps", False)
    if abs((seen[0] - usual[0]) - (12 - SMALL[option])) >= EPISODE_STEPS:
        raise NoEffect(
            f"rounds of training were {seen[0]} steps apart with train_every=12, "
            f"and {usual[0]} apart with {SMALL[option]}",
            seen[0] == usual[0],
        )


def buffer_size(bench: Bench, option: str) -> None:
    """Two sizes in turn, since a mutable default carries the first one over to the next agent."""
    for size in (12, 28):
        run = bench.build(buffer_size=size, train_every=20).learn(48)
        oldest = _oldest_row(run.require_training())
        # A library that drops rows, at time limits or in n-step tails, holds older ones.
        if not size // 4 < oldest <= 2 * size + EPISODE_STEPS:
            raise NoEffect(
                f"with buffer_size={size}, the oldest row trained on was {oldest} steps old", oldest > size
            )


def _oldest_row(run: LedgerRun) -> int:
    ages = []
    for step in run.steps:
        latest = {int(entry.obs.argmax()): row for row, entry in enumerate(run.entries[: step.clock])}
        for stepped in step.tensors:
            if stepped.gradient.ndim > 1 and stepped.gradient.shape[-1] >= OBS_WIDTH:
                used = stepped.gradient.flatten(end_dim=-2)[:, :OBS_WIDTH].abs().sum(0) > 0
                if used.sum() > OBS_WIDTH // 2:
                    raise Unseen("a gradient does not show which rows were sampled")
                ages += [step.clock - row for lit, row in latest.items() if used[lit]]
    if not ages:
        raise Unseen("a gradient does not show which rows were sampled")
    return max(ages)


def num_envs(bench: Bench, option: str) -> None:
    run = bench.run(num_envs=2)
    if len(run.training_envs) < 2:
        raise NoEffect("with num_envs=2, one environment was stepped", True)


def exploration_noise(bench: Bench, option: str) -> None:
    bench.require_repeatable()
    quiet, noisy = (
        bench.build(exploration_noise=size, train_every=24).learn(48).entries[16:48] for size in (0.0, 0.2)
    )
    noise = np.array([a.action - b.action for a, b in zip(noisy, quiet, strict=True)])
    size = float(np.sqrt(np.mean(noise**2)))
    # Over 64 draws the root mean square has a standard error of 9%.
    if not 0.09 < size < 0.36:
        raise NoEffect(f"exploration_noise=0.2 moved actions by {size:.3f} (root mean square)", size == 0)


EFFECTS: Mapping[str, tuple[tuple[str, ...], Effect]] = {  # the traits of whatever has the option
    "hidden": ((), hidden),
    "learning_rate": ((), learning_rate),
    # Enough rows that some error is over 1: below that, Huber's loss is a squared one.
    "critic_loss": ((), changes_the_run("huber", critic_loss="squared", batch_size=32, warmup_steps=32)),
    "num_envs": (("environment",), num_envs),
    "sde_period": (("environment", "stochastic"), changes_the_run(3, sde_period=1)),
    "critic_learning_rate": (("action-values", "actor"), learning_rate),
    "actor_weight_decay": (("action-values", "actor"), _per_network(_DECAY, _decays, "weight decay")),
    "critic_weight_decay": (("action-values", "actor"), _per_network(_DECAY, _decays, "weight decay")),
    "actor_optimizer": (("action-values", "actor"), _per_network("sgd", _is_sgd, "plain gradient descent")),
    "critic_optimizer": (("action-values", "actor"), _per_network("sgd", _is_sgd, "plain gradient descent")),
    "batch_norm": (("action-values",), changes_the_run(True)),
    "dropout": (("action-values",), changes_the_run(0.5)),
    "warmup_steps": (("replay",), warmup_steps),
    "train_every": (("replay",), train_every),
    "gradient_steps": (("replay",), gradient_steps),
    "buffer_size": (("replay",), buffer_size),
    # A large entropy term would put every error on the flank of Huber's loss, where targets do not show.
    "n_step": (("replay",), changes_the_run(3, alpha=0.05)),
    # An entropy that no policy has drives α up, into its ceiling.
    "max_alpha": (
        ("temperature",),
        changes_the_run(0.505, alpha=0.5, target_entropy=10.0, learning_rate=0.05),
    ),
    "exploration_noise": (("deterministic",), exploration_noise),
    "noise_process": (("deterministic",), changes_the_run("ornstein-uhlenbeck")),
    "max_action": (("deterministic",), changes_the_run(1e-4)),
    "baseline": (("monte-carlo",), changes_the_run(False)),
    "twin_critics": (("dataset",), changes_the_run(False)),
    "recurrent": (("rollouts",), changes_the_run(True)),
    "epochs": (("ratio",), epochs),
    "normalise_advantages": (("rollouts",), changes_the_run(False)),
    "value_clip": (("ratio",), changes_the_run(1e-4, learning_rate=0.01, epochs=2)),
}


@trial(CLAUSE, algorithms_with("observations"))
def effects(subject: Subject) -> Iterator[Finding]:
    bench = Bench(subject)
    if not bench.baseline.steps and (start := _fixed_start(bench)):
        message = (
            f"training began after {start} steps with warmup_steps={SMALL['warmup_steps']} and {2 * start}"
        )
        yield Finding(CLAUSE, "fail", message, _IGNORED)
        return
    bench.baseline.require_training()
    effective, untried = [], []
    whole = True
    for option, (needs, expect) in EFFECTS.items():
        if not all(map(subject.has, needs)) or option not in bench.baseline.read:
            continue
        try:
            expect(bench, option)
        except Unsupported as reason:
            untried.append(f"{option} ({reason})")
            whole &= not reason.applies
        except NoEffect as fault:
            yield Finding(CLAUSE, "fail", str(fault), _IGNORED if fault.ignored else "")
        except Exception as error:
            raise_if_own(error)
            yield Finding(CLAUSE, "error", f"changing {option} raised {describe_exception(error)}")
        else:
            effective.append(option)
    not_tried = f"not tried: {'; '.join(untried)}" if untried else ""
    if effective:
        message = f"each had its effect: {', '.join(effective)}; {not_tried}".removesuffix("; ")
        yield Finding(CLAUSE, "pass" if whole else "unchecked", message)
    else:
        message = not_tried or "the adapter passes on none of the options tried"
        yield Finding(CLAUSE, "inapplicable" if whole else "unchecked", message)
