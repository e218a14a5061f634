"""The gradient that reaches the actor, against the full derivative of its objective, on every row."""

from __future__ import annotations

import numpy as np
import torch

from rlconform.checks.reading.off_policy import ActorUpdate, OffPolicy
from rlconform.checks.reading.policy_pass import PolicyPass
from rlconform.checks.reading.run import has_gradient
from rlconform.checks.sheet import Sheet, count_of
from rlconform.evidence.graph import Call, Node, Ref, calls_behind
from rlconform.evidence.replay import Replay

Terms = list[tuple[Ref, np.ndarray | float]]  # values, each with the loss's slope at it

_OF_ROW, _OF_LARGEST = 2e-3, 1e-4  # the tolerance, as parts of a row's gradient and of the largest element


def check(
    reading: OffPolicy,
    update: ActorUpdate,
    policy: PolicyPass,
    slope: np.ndarray | None,
    sheet: Sheet,
    at: str,
) -> None:
    """`slope` is the loss's gradient at log π, where that term is sound."""
    backward, calls, log_prob = update.backward, update.valuation.calls, update.valuation.log_prob

    def fail(clause: str, message: str, diagnosis: str) -> None:
        sheet.failed(clause, message, f"This matches {diagnosis}.", at)

    chosen = [(call, entry) for call in calls for entry in call.inputs if any(calls_behind(entry.ref.node))]
    if not all(entry in call.jacobians for call, entry in chosen):
        cause = "detaching the action" + ", or `sample()` in place of `rsample()`" * bool(policy.noises)
        fail("actor.objective", "no gradient flows from Q back through the action", cause)
        return
    if sheet.algorithm == "sac" and slope is None:
        sheet.unchecked("actor.objective", "cannot be judged in full while actor.entropy fails")
        return
    value = _value_terms(update)
    entropy: Terms = [(log_prob.ref, slope)] if log_prob and slope is not None else []
    if any(call.batch_statistics for call in calls) and len(update.valuation.values) > 1:
        # The critics mix the rows, so their slope at each action is not known. Both sides get the same one.
        real = _derivative(policy, [*value, *zip(backward.losses, backward.seeds, strict=True)], cut=True)
    else:
        real = _by_row(policy, backward.gradients)
    wrong = _disagrees(policy, real, value + entropy)
    if wrong.any():
        if not _disagrees(policy, real, entropy).any():
            fail("actor.objective", "the actor's gradient holds nothing from Q", "detaching the action")
        elif entropy and not _disagrees(policy, real - _derivative(policy, entropy, cut=True), value).any():
            fail("actor.entropy", "part of log π's gradient is cut off", "detaching a value inside log π")
        else:
            rows = count_of(wrong, np.ones(len(wrong), dtype=bool))
            sheet.unexplained(
                "actor.objective", f"on {rows} rows the actor's gradient is not its objective's", at
            )
    elif _other_passes(reading, update, policy):
        message = "the actor's loss has another term, on a second pass of the policy"
        sheet.unexplained("actor.objective", message, at)
    else:
        message = "the actor's gradient is that of the online critic's value, through the action"
        sheet.passed("actor.objective", message)
        if entropy:
            sheet.passed("actor.entropy", "the actor's gradient is that of mean(α·log π − Q)")


def _value_terms(update: ActorUpdate) -> Terms:
    """The critics' inputs, each with the slope that the loss has there by way of Q."""
    terms: Terms = []
    for call in update.valuation.calls:
        pulled = call.members(update.backward.gradients.get(call.head, np.zeros(call.head.value.shape)))
        for entry, jacobian in call.jacobians.items():
            weights = pulled.reshape(len(pulled), *[1] * (jacobian.ndim - 3), -1, 1)
            terms.append((entry.ref, (jacobian * weights).sum(0)))
    return terms


def _derivative(
    policy: PolicyPass, terms: Terms, *, cut: bool = False, dtype: torch.dtype = torch.float64
) -> np.ndarray:
    """At the policy's outputs. Every `detach` is ignored, unless `cut`."""
    replay = Replay([ref for ref, _ in terms], policy.heads, stop_gradients=cut, dtype=dtype)
    return _by_row(policy, replay.gradients({}, [slope for _, slope in terms]))


def _by_row(policy: PolicyPass, gradients: dict[Node, np.ndarray]) -> np.ndarray:
    parts = [
        call.table(gradients.get(call.head, np.zeros(call.head.value.shape)))[0] for call in policy.calls
    ]
    return np.concatenate(parts, axis=1)


def _disagrees(policy: PolicyPass, real: np.ndarray, terms: Terms) -> np.ndarray:
    """For each row. Where tanh saturates float32 loses 1 − tanh², and a replay in it shows by how much."""
    exact = _derivative(policy, terms)
    errors = np.linalg.norm(real - exact, axis=1)
    allowed = _OF_ROW * np.linalg.norm(exact, axis=1) + _OF_LARGEST * np.abs(exact).max()
    if (errors > allowed).any():
        allowed += 2 * np.linalg.norm(_derivative(policy, terms, dtype=torch.float32) - exact, axis=1)
    return np.asarray(~(errors <= allowed))


def _other_passes(reading: OffPolicy, update: ActorUpdate, policy: PolicyPass) -> list[Call]:
    """Those of the policy that gradient also reaches. One that chose a′ is target.no-gradient's concern."""
    backward, networks = update.backward, {call.network for call in policy.calls}
    targets = (u.bootstrap.policy for u in reading.critic_updates if u.backward is backward and u.bootstrap)
    known = [call for one in (policy, *targets) if one for call in one.calls]
    reached = (head.call for head in backward.gradients if head.call and has_gradient(backward, head))
    return [call for call in reached if call.network in networks and call not in known]
