"""Training that turned NaN or infinite: where that began."""

from dataclasses import dataclass

import numpy as np

from rlconform.evidence.graph import upstream
from rlconform.evidence.recording import Backward, Recording
from rlconform.facts.dataflow import behind

_SOURCES = {"head": "a network's output", "weight": "a weight", "data": "its data", "noise": "its noise"}


@dataclass(frozen=True)
class Divergence:
    time: int
    account: str


def first_divergence(recording: Recording) -> Divergence | None:
    return min([*_in_losses(recording), *_in_weights(recording)], key=lambda each: each.time, default=None)


def is_lost(backward: Backward) -> bool:
    return not all(_is_finite(loss.value) for loss in backward.losses)


def _in_losses(recording: Recording) -> list[Divergence]:
    for count, backward in enumerate(recording.backwards, start=1):
        if is_lost(backward):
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


def blank_lost_numbers(backward: Backward) -> None:
    """So that the loss can be read for its roles. log π is judged by replay, on numbers of our choosing."""
    for node in behind(backward):
        if not _is_finite(node.value):
            node.value = np.nan_to_num(node.value, posinf=0, neginf=0)


def _is_finite(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all())
