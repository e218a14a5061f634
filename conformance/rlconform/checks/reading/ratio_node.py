"""Finds the probability ratio in a loss's arithmetic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rlconform.checks.reading.run import Run, loss_calls
from rlconform.evidence.graph import Node, Ref, calls_behind, upstream
from rlconform.evidence.recording import Backward


class Ratio(NamedTuple):
    nodes: list[Node]
    clamped: bool
    logarithmic: bool


def reached_by_gradient(backward: Backward) -> list[Node]:
    """The arithmetic between a loss and the heads and weights that it trains."""
    trained = set(backward.gradients)
    behind = upstream(
        (loss.node for loss in backward.losses), stop=lambda node: trained.isdisjoint(node.origins)
    )
    return [node for node in behind if not trained.isdisjoint(node.origins)]


def broadcasts(backward: Backward, rows: int) -> bool:
    """Whether a row and a column met in the loss, and made a square."""
    return rows > 1 and any(
        node.function and node.value.shape.count(rows) > 1 for node in reached_by_gradient(backward)
    )


def find_ratio(run: Run, backward: Backward) -> Ratio | None:
    behind = [node for node in reached_by_gradient(backward) if node.function]
    rows = [len(run.obs(call)) for call in loss_calls(backward) if run.rows(call)]
    clamped = [node.inputs[0].node for node in behind if node.name == "clamp" and _straddles_one(node)]
    logged = set(
        upstream((node for node in behind if node.name == "log"), stop=lambda n: n.time <= behind[0].time)
    )
    possible = [
        node
        for node in behind
        if node.name in ("exp", "div") and node not in logged and node.value.size in rows
        if any(calls_behind(node))
    ]
    candidates = (
        [_unweighted(node) for node in clamped if any(calls_behind(node))]
        or [node for node in possible if np.median(np.abs(node.value - 1)) < 0.25]
        or [node for node in possible if node.name == "exp" and _is_quotient(node)]
    )
    if not candidates or not rows:
        return None
    ratio = candidates[-1]
    logarithmic = ratio.name == "exp" and ratio.inputs[0].node.value.size == ratio.value.size
    if logarithmic:
        ratio = ratio.inputs[0].node
        while ratio.name == "clamp":
            ratio, clamped = ratio.inputs[0].node, [ratio]
    alike = (node for node in behind if node.name == ratio.name and node.origins == ratio.origins)
    twins = [
        node
        for node in alike
        if node.inputs[0].node is ratio.inputs[0].node and np.array_equal(node.value, ratio.value)
    ]
    return Ratio(twins or [ratio], bool(clamped), logarithmic)


def _unweighted(clamped: Node) -> Node:
    """The ratio itself, where it was multiplied by something before the clamp."""
    node = clamped
    while node.name in ("mul", "neg") and len(learned := _learned(node)) == 1:
        node = learned[0].node
        if _is_quotient(node):
            return node
    return clamped


def _is_quotient(node: Node) -> bool:
    """Whether each row's learned number is set against a stored one, as p / q or exp(log p − log q)."""
    if node.name == "exp":
        node = node.inputs[0].node
        if node.name != "sub":
            return False
    elif node.name != "div":
        return False
    return len(_learned(node)) == 1 and [ref.value.size for ref in node.inputs] == [node.value.size] * 2


def _learned(node: Node) -> list[Ref]:
    return [ref for ref in node.inputs if ref.carries_gradient and any(calls_behind(ref.node))]


def _straddles_one(clamp: Node) -> bool:
    limits = [float(np.mean(limit.value)) if isinstance(limit, Ref) else limit for limit in clamp.args[1:3]]
    return len(limits) == 2 and None not in limits and 0.3 < min(limits) < 1 < max(limits) < 2
