"""A run that computes its probability ratios and never steps its policy, so that no loss holds them."""

from dataclasses import dataclass

import numpy as np

from rlconform.evidence.graph import Call, Node
from rlconform.evidence.source import located
from rlconform.facts.run import RecordedRun
from rlconform.facts.tolerances import BATCHED
from rlconform.findings import Location

_FEWEST_ROWS = 8
_FEWEST_ROUNDS = 3  # a value network may be given a head start


@dataclass(frozen=True)
class Stalled:
    after: str  # how far each update gets: a `ratio` that is not 1, the `objective`, or `nothing` more
    furthest: float  # of the ratios, from 1
    at: Location


def stalled_of(run: RecordedRun) -> Stalled | None:
    """exp(log π − old log π) over a batch, from a network that no optimiser ever moves."""
    if len({step.steps_before for step in run.recording.optimiser_steps}) < _FEWEST_ROUNDS:
        return None
    for call in (c for c in run.calls if c.trainable and len(c.outputs) >= _FEWEST_ROWS and run.rows(c)):
        if ratio := next((node for node in call.head.descendants or () if _is_ratio(node, call)), None):
            if run.steps_moving(call.weights[-2:]):
                return None
            furthest = float(ratio.value.ravel()[np.abs(ratio.value - 1).argmax()])
            later = {node.name for node in call.head.descendants or () if node.time > ratio.time}
            after = "objective" if later & {"minimum", "maximum", "where"} else "nothing"
            return Stalled(
                "ratio" if abs(furthest - 1) > BATCHED else after,
                furthest,
                located("Ratio computed", ratio.line),
            )
    return None


def _is_ratio(node: Node, call: Call) -> bool:
    if node.name != "exp" or (difference := node.inputs[0].node).name != "sub":
        return False
    return (
        sum(call.head not in r.node.origins and r.value.size == len(call.outputs) for r in difference.inputs)
        == 1
    )
