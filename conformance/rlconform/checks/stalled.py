"""A PPO that computes its ratios and never steps its policy, so that there is no policy loss to read."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.run import Run
from rlconform.checks.sheet import Sheet, number
from rlconform.evidence.graph import Call, Node

_FEWEST_ROWS = 8
_FEWEST_ROUNDS = 3  # a value network may be given a head start


def unused_ratio(run: Run) -> tuple[Call, Node] | None:
    """exp(log π − old log π) over a batch, from a network that no optimiser ever moves."""
    if len({step.steps_before for step in run.recording.optimiser_steps}) < _FEWEST_ROUNDS:
        return None
    for call in run.calls:
        rows = call.table(call.head.value).shape[1]
        if rows < _FEWEST_ROWS or not call.trainable or not run.rows(call):
            continue
        for node in call.head.descendants or ():
            if node.name == "exp" and _is_difference_from_stored(node.inputs[0].node, call, rows):
                return None if run.steps_moving(call.weights[-2:]) else (call, node)
    return None


def _is_difference_from_stored(node: Node, call: Call, rows: int) -> bool:
    stored = [ref for ref in node.inputs if call.head not in ref.node.origins and ref.value.size == rows]
    return node.name == "sub" and len(stored) == 1


def check(call: Call, ratio: Node, sheet: Sheet) -> None:
    at, off = f"Ratio computed at {ratio.line}." if ratio.line else "", np.abs(ratio.value.ravel() - 1)
    after = (node for node in call.head.descendants or () if node.time > ratio.time)
    if off.max() > 1e-3:
        clause = "ppo.ratio"
        message = (
            f"before any step the ratio should be 1, and is {number(ratio.value.ravel()[off.argmax()])} "
            "on one row; the policy is never stepped"
        )
    elif any(node.name in ("minimum", "maximum", "where") for node in after):
        clause, message = "ppo.clip", "the clipped objective is computed, and the policy is never stepped"
    else:
        clause, message = "ppo.kl-stop", "each update ends before the policy's first step, at a KL of 0"
    sheet.failed(clause, message, at=at)
    sheet.unchecked("data optim policy gae ppo", "the policy is never stepped")
