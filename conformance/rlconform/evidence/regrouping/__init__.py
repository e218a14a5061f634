"""Rewrites a loss's arithmetic so that each role is one call on one batch of rows.

The passes of a loop become one, and one pass over s and s′ together becomes two. A wide output whose atoms
have a support, or meet each other in pairs, is a distribution of returns. It is split into its value, which
the usual clauses judge, and the rest, for `distribution.*`.
"""

from rlconform.evidence.graph import Ref, calls_behind
from rlconform.evidence.regrouping.folding import Folding, loops_among
from rlconform.evidence.regrouping.halving import Halving, joint_among
from rlconform.evidence.regrouping.maker import Gradients, Maker
from rlconform.evidence.regrouping.trimming import trimmed, unmasked_rows

__all__ = ["Maker", "regrouped"]


def regrouped(make: Maker, losses: list[Ref], gradients: Gradients) -> tuple[list[Ref], Gradients]:
    calls = list(dict.fromkeys(c for loss in losses for c in calls_behind(loss.node) if c.from_layer))
    if loops := loops_among(calls, gradients, make.steps):
        return Folding(make, loops, gradients).rewrite(losses)
    if joint := joint_among(calls, losses, gradients):
        return Halving(make, joint, gradients).rewrite(losses)
    if masked := {call: rows for call in calls if (rows := unmasked_rows(call, gradients)) is not None}:
        return trimmed(make, masked, losses, gradients)
    return losses, gradients
