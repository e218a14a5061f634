"""state.resume, state.device and state.seed: what an agent keeps."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlconform.crashes import raise_if_own
from rlconform.errors import describe_exception
from rlconform.findings import Finding
from rlconform.spec import algorithms_with
from rlconform.subject import Arrays, Role, Unsupported
from rlconform.trials.ledger import random_rows
from rlconform.trials.runs import SMALL, LedgerRun, first_difference
from rlconform.trials.steps import LoggedStep, copy
from rlconform.trials.trial import Subject, Unseen, trial

# Large steps, so that a target lags visibly and a lost moment changes the next step.
_LIVELY: dict[str, Any] = {
    "learning_rate": 0.01,
    "tau": 0.1,
    "policy_delay": 2,
    "rollout_steps": SMALL["batch_size"],
}
_STRETCH = 20  # three rounds
_UPDATES = 3  # compared after each save: an odd number, so that the next save has the other parity
_UNSEEDED = {
    "observation": "This matches an environment whose first `reset` gets no seed.",
    "action": "This matches an unseeded `action_space.sample`, exploration noise or initial network.",
    "weights": "This matches building the networks before seeding torch.",
    "": "This matches unseeded sampling of rows, or unseeded noise in the update.",
}

Weights = Mapping[Role, Sequence[Tensor]]


class _Update(NamedTuple):
    batch: Arrays
    steps: list[LoggedStep]
    weights: Weights  # afterwards


class _Lost(Exception):
    """Part of the agent's state did not survive."""

    def __init__(self, message: str, diagnosis: str = "") -> None:
        super().__init__(message)
        self.diagnosis = diagnosis


class _OutOfPhase(Exception):
    """The loaded agent takes its delayed steps in other updates. That is harmless, and ends a comparison."""


@trial("state.resume", algorithms_with("observations"))
def resume(subject: Subject) -> Iterator[Finding]:
    subject.require("save", "load")
    saved, learners = _trained(subject)
    compared = 0
    try:
        # A lost count of updates shows at one parity, and only the other lets the rest be compared.
        for _ in range(_LIVELY["policy_delay"]):
            loaded = _reloaded(saved)
            _require_kept(_weights(saved), _weights(loaded), "loading")
            if not (uninterrupted := _uninterrupted(saved)):
                break
            try:
                compared += _compare_updates(uninterrupted, loaded)
            except _OutOfPhase as shift:
                diagnosis = "This matches losing the count of updates, on which a delay depends."
                yield Finding("state.resume", "fail", str(shift), diagnosis, advisory=True)
        _require_learning(loaded, learners, "loading", history=not compared and _has_history(saved.steps))
    except _Lost as lost:
        yield Finding("state.resume", "fail", str(lost), lost.diagnosis)
        return
    if compared:
        message = f"after loading, {compared} optimiser steps equalled the uninterrupted agent's"
    elif learners:
        message = f"loading kept {', '.join(_weights(saved))} and the optimisers' moments"
    else:
        raise Unsupported("the adapter has neither `update` nor `parameters` to compare two agents by")
    yield Finding("state.resume", "pass", f"{message}, and learning went on")


def _trained(subject: Subject) -> tuple[LedgerRun, list[Role]]:
    """An agent some way into training, and the roles that every such stretch of training moves."""
    run = LedgerRun(subject, _LIVELY)
    start = _weights(run)
    run.learn(_STRETCH).require_training()
    syncs_often = "target_period" in run.read or "policy_delay" in run.read
    return run, [role for role in _moved(start, _weights(run)) if syncs_often or "target" not in role]


def _reloaded(saved: LedgerRun) -> LedgerRun:
    subject = saved.subject
    loaded = LedgerRun(subject, {**saved.options, "seed": subject.seed + 1}, entropy=1)
    with tempfile.TemporaryDirectory() as folder:
        saved.agent.save(Path(folder))
        loaded.agent.load(Path(folder))
    return loaded


def _weights(run: LedgerRun) -> Weights:
    """A copy of every role's tensors; empty if the adapter does not show them."""
    try:
        return {role: [copy(tensor) for tensor in tensors] for role, tensors in run.roles().items()}
    except Unsupported:
        return {}


def _moved(before: Weights, after: Weights, tolerance: float = 1e-7) -> list[Role]:
    def same(a: Tensor, b: Tensor) -> bool:
        return a.shape == b.shape and torch.allclose(a, b, rtol=1e-6, atol=tolerance, equal_nan=True)

    return [role for role in before if role not in after or not all(map(same, before[role], after[role]))]


def _require_kept(before: Weights, after: Weights, event: str) -> None:
    if not (changed := _moved(before, after)):
        return
    if all(role.startswith("target") for role in changed):
        raise _Lost(f"{event} changed {', '.join(changed)}", "This matches leaving the targets out.")
    if changed[0] in ("log_alpha", "alpha") and changed[0] in after:
        old, new = (float(weights[changed[0]][0]) for weights in (before, after))
        message = f"{event} changed {changed[0]} from {old:.4f} to {new:.4f}"
        raise _Lost(message, "This matches making the temperature anew, at its first value.")
    raise _Lost(f"{event} changed {', '.join(changed)}")


def _uninterrupted(saved: LedgerRun) -> list[_Update]:
    """The next updates of the agent that was saved; none if the adapter has no `update`."""
    if not hasattr(saved.agent, "update"):
        return []
    batches = (_batch(saved, seed=saved.subject.seed + number) for number in range(1, _UPDATES + 1))
    try:
        return [_Update(batch, saved.update(batch, noise=0.5), _weights(saved)) for batch in batches]
    except Unsupported:
        return []


def _compare_updates(uninterrupted: list[_Update], loaded: LedgerRun) -> int:
    """Give the loaded agent the same batches and noise. Returns how many optimiser steps agreed."""
    compared = 0
    for number, (batch, ours, weights) in enumerate(uninterrupted, start=1):
        try:
            theirs = loaded.update(batch, noise=0.5)
        except Exception as error:
            raise_if_own(error)
            raise _Lost(f"update {number} after loading raised {describe_exception(error)}") from error
        if len(ours) != len(theirs):
            raise _OutOfPhase(
                f"update {number} after loading took {len(theirs)} optimiser steps; "
                f"the uninterrupted agent's took {len(ours)}"
            )
        for expected, seen in zip(ours, theirs, strict=True):
            _compare_steps(expected, seen, f"in update {number} after loading")
        if apart := _moved(weights, _weights(loaded), tolerance=1e-4):
            raise _Lost(f"update {number} after loading left {', '.join(apart)} unlike the saved agent's")
        compared += len(ours)
    return compared


def _batch(run: LedgerRun, seed: int) -> Arrays:
    rows = dict(random_rows(run.action_space, SMALL["batch_size"], seed))
    if run.subject.has("rollouts"):
        noise = np.random.default_rng(seed).normal(size=(3, SMALL["batch_size"])).astype(np.float32)
        rows |= {"value": noise[0], "advantage": noise[1], "value_target": noise[0] + noise[1]}
        rows["log_prob"] = 0.1 * noise[2] - 2.2  # about that of a fresh policy, so few ratios are clipped
    return rows


def _compare_steps(expected: LoggedStep, seen: LoggedStep, when: str) -> None:
    def flat(step: LoggedStep, part: str) -> Tensor:
        return torch.cat([getattr(stepped, part).flatten() for stepped in step.tensors])

    if not expected.tensors:
        return
    what = "the temperature" if flat(expected, "before").numel() == 1 else "a network"
    if [each.before.shape for each in expected.tensors] != [each.before.shape for each in seen.tensors]:
        raise _Lost(
            f"{when}, the optimiser of {what} found no gradient on some of its tensors",
            "This matches loading into a new tensor while the optimiser holds the old one.",
        )
    if (error := _relative_error(flat(expected, "before"), flat(seen, "before"))) > 1e-3:
        raise _Lost(f"{when}, {what} started {error:.1%} away from the uninterrupted agent's")
    if (error := _relative_error(flat(expected, "gradient"), flat(seen, "gradient"))) > 1e-3:
        raise _Lost(
            f"{when}, the gradient of {what} was {error:.1%} off the uninterrupted agent's",
            "Something that the loss reads, such as a target, a coefficient or a statistic, was not kept.",
        )
    if _has_history([expected]) and not _has_history([seen]):
        raise _Lost(
            f"{when}, the optimiser of {what} had lost its moments",
            "This matches leaving that optimiser out of the checkpoint.",
        )
    moves = [flat(step, "after") - flat(step, "before") for step in (expected, seen)]
    if (error := _relative_error(*moves)) > 1e-2:
        raise _Lost(f"{when}, the same gradient moved {what} {error:.1%} off the uninterrupted agent's step")


def _relative_error(expected: Tensor, seen: Tensor) -> float:
    if not expected.isfinite().all():
        raise Unseen("the uninterrupted agent's own update is not finite")
    return float(((seen - expected).norm() / expected.norm().clamp(min=1e-12)).nan_to_num(nan=torch.inf))


def _has_history(steps: Sequence[LoggedStep]) -> bool:
    return any(stepped.has_history for step in steps for stepped in step.tensors)


def _require_learning(run: LedgerRun, learners: Sequence[Role], event: str, history: bool) -> None:
    """What learned before `event` learns after it; with `history`, from its optimiser's moments."""
    before, done = _weights(run), len(run.steps)
    try:
        run.learn(_STRETCH)
    except Unsupported:
        raise
    except Exception as error:
        raise_if_own(error)
        raise _Lost(f"learning after {event} raised {describe_exception(error)}") from error
    steps = run.steps[done:]
    if not steps:
        raise _Lost(f"no optimiser stepped in {_STRETCH} steps after {event}")
    if stuck := [role for role in learners if role not in _moved(before, _weights(run))]:
        raise _Lost(
            f"{', '.join(stuck)} stopped learning after {event}",
            "This matches replacing a tensor while its optimiser holds the old one.",
        )
    firsts = {id(step.optimizer): step for step in reversed(steps) if step.tensors}.values()
    if history and not all(_has_history([step]) for step in firsts):
        raise _Lost(f"an optimiser had lost its moments after {event}", "This matches making it anew.")


@trial("state.device", algorithms_with("observations"))
def device(subject: Subject) -> Iterator[Finding]:
    subject.require("to", "parameters")
    run, learners = _trained(subject)
    gpu = torch.cuda.is_available()
    try:
        try:
            for target in [torch.device("cuda", 0)] if gpu else [torch.float64, torch.float32]:
                _move(run, target)
        except Unsupported as reason:
            # A move to where it already is can expose a fault, but proves nothing.
            _move(run, torch.device("cpu"))
            if gpu:
                raise
            raise Unseen(f"{reason}; there is no GPU here") from reason
        _require_learning(run, learners, "the move", history=_has_history(run.steps))
    except _Lost as lost:
        yield Finding("state.device", "fail", str(lost), lost.diagnosis)
        return
    move = "a move to the GPU" if gpu else "with no GPU here, a move to float64 and back"
    yield Finding("state.device", "pass", f"{move} kept every role and optimiser, and learning went on")


def _move(run: LedgerRun, target: torch.device | torch.dtype) -> None:
    before = _weights(run)
    run.agent.to(target)
    _require_kept(before, _weights(run), f"a move to {target}")
    roles = run.roles()
    if left := [role for role in roles if any(target not in (t.device, t.dtype) for t in roles[role])]:
        raise _Lost(f"a move to {target} left {', '.join(left)} behind")


@trial("state.seed", algorithms_with("observations"))
def seeding(subject: Subject) -> Iterator[Finding]:
    options: dict[str, Any] = {"device": "cuda:0"} if torch.cuda.is_available() else {}
    try:
        first = LedgerRun(subject, {**options, "num_envs": 1 if subject.has("dataset") else 2})
    except Unsupported:
        first = LedgerRun(subject)
    first.learn_rounds(2).require_training()
    if "seed" not in first.read:
        raise Unsupported("the adapter does not pass on `seed`")
    # Every generator outside the subject starts elsewhere, as it would in another process.
    again = LedgerRun(subject, first.options, entropy=1).learn_rounds(2)
    if where := first_difference(first, again):
        suspect = next(cause for sign, cause in _UNSEEDED.items() if sign in where)
        yield Finding("state.seed", "fail", f"two runs with one seed differ, first in {where}", suspect)
        return
    other = LedgerRun(subject, {**first.options, "seed": subject.seed + 1}).learn_rounds(2)
    if first_difference(first, other) is None:
        message = f"seeds {subject.seed} and {subject.seed + 1} gave identical runs"
        yield Finding("state.seed", "fail", message, "This matches a constant in place of the seed.")
        return
    message = "one seed gave one run, to the last bit, and another seed gave another"
    envs = first.training_envs if "num_envs" in first.read else []
    if len(envs) == 2:
        if envs[0].entries[0].reward == envs[1].entries[0].reward:
            message = "two parallel environments drew the same random numbers"
            yield Finding("state.seed", "fail", message, "This matches giving each the same seed.")
            return
        message += "; parallel environments differ"
    yield Finding("state.seed", "pass", message)
