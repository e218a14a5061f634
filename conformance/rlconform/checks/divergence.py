"""Training that turned NaN or infinite: where that began, and the clauses that can say why."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlconform.checks import minibatches, squashed_policy
from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.on_policy import rounds_of
from rlconform.checks.reading.run import Run
from rlconform.checks.sheet import Sheet
from rlconform.evidence.graph import upstream
from rlconform.evidence.recording import Backward, Recording
from rlconform.findings import Judgement

_SOURCES = {"head": "a network's output", "weight": "a weight", "data": "its data", "noise": "its noise"}


@dataclass(frozen=True)
class Divergence:
    time: int
    account: str


def first_divergence(recording: Recording) -> Divergence | None:
    return min([*_in_losses(recording), *_in_weights(recording)], key=lambda each: each.time, default=None)


def _in_losses(recording: Recording) -> list[Divergence]:
    for count, backward in enumerate(recording.backwards, start=1):
        if not all(_is_finite(loss.value) for loss in backward.losses):
            sources = upstream((loss.node for loss in backward.losses), stop=lambda n: _is_finite(n.value))
            first = next(node for node in sources if not _is_finite(node.value))
            line = first.line or backward.place.line
            source = _SOURCES.get(first.kind, f"`{first.name}`") + (f" at {line}" if line else "")
            account = f"the loss of backward pass {count} is NaN or infinite, beginning with {source}"
            return [Divergence(backward.time, account)]
    return []


def _in_weights(recording: Recording) -> list[Divergence]:
    """A finite loss can have a gradient that is not, and most passes are not taped."""
    for count, step in enumerate(recording.optimiser_steps, start=1):
        if not all(_is_finite(step.after[weight]) for weight in step.gradients):
            at = f", at {step.place.line}," if step.place.line else ""
            return [Divergence(step.time, f"optimiser step {count}{at} left weights NaN or infinite")]
    return []


def culprit(run: Run, algorithm: str | None) -> Judgement | None:
    """Failures in a `run` that ends with its divergence, of the checks that need none of the lost numbers."""
    sheets = []
    if algorithm in (None, "ppo") and not run.recording.log.offline:
        sheets.append(sheet := Sheet("ppo"))
        minibatches.lone_row_breaks(rounds_of(run), sheet)
    if algorithm in (None, "sac") and run.recording.backwards:
        _blank_lost_numbers(run.recording.backwards[-1])
        sheets.append(sheet := Sheet("sac"))
        squashed_policy.check(OffPolicy(run), sheet)
    for judgement in (sheet.judgement() for sheet in sheets):
        if failures := [finding for finding in judgement.findings if finding.verdict == "fail"]:
            return Judgement(judgement.algorithm, failures)
    return None


def _blank_lost_numbers(backward: Backward) -> None:
    """So that the loss can be read for its roles. log π is judged by replay, on numbers of our choosing."""
    for node in upstream(loss.node for loss in backward.losses):
        if not _is_finite(node.value):
            node.value = np.nan_to_num(node.value, posinf=0, neginf=0)


def _is_finite(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all())
