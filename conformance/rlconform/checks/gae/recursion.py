"""gae.recursion: the discounts in the advantages, and the equation of each mid-episode row."""

import numpy as np

from rlconform.checks.compare import Comparison, number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, measured, passed, unchecked, unexplained
from rlconform.facts import Facts
from rlconform.facts.advantages import Estimate, Unread
from rlconform.facts.alignment import affine
from rlconform.facts.rewards import reward_clip
from rlconform.facts.tolerances import FITTED, SETTING, close

_FEWEST_TARGETS = 5


def compare_rows(estimate: Estimate, among: np.ndarray, bootstrap: str, trace: bool = False) -> Comparison:
    rows = estimate.boundaries
    return Comparison(rows.seen, rows.due(bootstrap, trace), rows.tolerance + rows.drift, among)


def stray_weights(facts: Facts, estimate: Estimate) -> str:
    """The alignment's flaw, unless a wrong clip or faulty episode ends explain it."""
    if estimate.of_targets_only and estimate.boundaries.ends_wrongly:
        return ""
    flaw = estimate.alignment.flaw
    return flaw if facts.advantages.slopes_are_advantages or flaw == "one advantage" else ""


@check("gae.recursion", after=("data.transition", "pg.objective"))
def recursion(facts: Facts) -> Notes:
    if facts.advantages.unread:
        yield from _unread(facts.advantages.unread)
    for estimate in facts.advantages:
        if not estimate.of_targets_only:
            yield from _parameters(facts, estimate)
        if estimate.discounts and not estimate.of_targets_only:
            yield from _rows(estimate)
        yield from _in_the_loss(facts, estimate)
    if any(estimate.boundaries.normalised for estimate in facts.advantages):
        yield dialect("rewards", "normalised")


def _unread(unread: Unread) -> Notes:
    if unread.flaw == "zero":
        yield failed(f"the advantage is zero on all {unread.rows.sum()} mid-episode rows", at=unread.at)
    elif unread.flaw == "other":
        yield failed("the advantages do not follow A = δ + γλ·A′", unread.detail, unread.at)
    elif unread.flaw == "unknown":
        yield unexplained(
            f"no γ and λ make A = δ + γλ·A′ hold on the {unread.rows.sum()} mid-episode rows", unread.at
        )


def _parameters(facts: Facts, estimate: Estimate) -> Notes:
    options, gamma, scale = facts.options, estimate.recursion.gamma, estimate.recursion.reward_scale
    lam = round(estimate.recursion.trace / gamma, 6) if abs(gamma) > FITTED else 0.0
    yield measured("gamma", gamma)
    yield measured("gae_lambda", lam)
    seen = f"the advantages follow γ = {number(gamma)} and λ = {number(lam)}"
    its_gamma, its_lambda = options.get("gamma", gamma), options.get("gae_lambda", lam)
    if scale < FITTED:
        yield failed(
            f"the reward enters the advantage with weight {number(round(scale, 6))}", at=estimate.at()
        )
    elif not (FITTED < gamma < 1 + FITTED and -FITTED < lam < 1 + FITTED):
        yield failed(f"{seen}, which are no discounts", at=estimate.at())
    elif not close(gamma, its_gamma) or abs(lam - its_lambda) > SETTING:
        pairs = {
            "a trace that decays by λ alone": (its_gamma, its_lambda / its_gamma),
            "leaving λ out": (its_gamma, 1),
            "swapping γ and λ": (its_lambda, its_gamma),
            "leaving γ out of δ": (1, its_gamma * its_lambda),
            "one-step errors without a trace": (its_gamma, 0),
        }
        faults = {name: np.allclose(pair, (gamma, lam), atol=SETTING) for name, pair in pairs.items()}
        yield failed(
            f"γ and λ were set to {number(its_gamma)} and {number(its_lambda)}, and {seen}",
            faults,
            estimate.at(),
        )
    elif "gamma" not in options and close(gamma, 1, FITTED):
        yield failed("V(s′) is not discounted in δ: γ = 1", "leaving γ out", estimate.at(), advisory=True)
    elif (
        "gae_lambda" not in options and abs(lam) < SETTING and facts.has("ratio")
    ):  # one step is an actor-critic's own
        message = "each advantage is its own δ, and no later one reaches it: λ = 0"
        yield failed(message, "one-step errors without a trace", estimate.at(), advisory=True)


def _rows(estimate: Estimate) -> Notes:
    rows, recursion = estimate.boundaries, estimate.recursion
    if rows.cut_short:
        yield unchecked("cannot be judged while gae.episode-cut fails")
    elif rows.wrong.any():
        limit = reward_clip(
            estimate.rollout.reward[rows.inner], rows.rewards_used[rows.inner], rows.tolerance
        )
        faults = {
            "a backward loop whose range leaves rows out": np.abs(rows.seen[rows.wrong]).max()
            <= rows.tolerance,
            f"clipping rewards to ±{number(limit or 0)}": limit,
        }
        message = f"A ≠ δ + γλ·A′ on {compare_rows(estimate, rows.inner, 'final', True).rows('mid-episode')}"
        yield (
            failed(message, faults, estimate.at())
            if any(faults.values())
            else unexplained(message, estimate.at())
        )
        return
    else:
        if not rows.normalised:
            yield dialect(
                "rewards",
                "raw" if close(recursion.reward_scale, 1) and not recursion.reward_offset else "affine",
            )
            yield measured("reward_scale", recursion.reward_scale)
        yield passed(f"A = δ + γλ·A′ on all {rows.inner.sum()} mid-episode rows")
    if estimate.carries_over:
        message = (
            "an earlier rollout flows into "
            f"{compare_rows(estimate, rows.interrupted.rows, 'final').rows('last')}"
        )
        yield failed(message, "a running advantage that is not set to zero for each rollout", estimate.at())


def _in_the_loss(facts: Facts, estimate: Estimate) -> Notes:
    alignment, flaw = estimate.alignment, stray_weights(facts, estimate)
    if flaw == "negated":
        yield failed(
            f"{alignment.when}the advantages in the loss have the wrong sign",
            "V − R in place of R − V",
            estimate.used_at,
        )
    elif flaw == "unknown" and alignment.stray:
        rows, used = alignment.rows(*alignment.stray)
        targets = estimate.rollout.targets[rows]
        returns = np.isfinite(targets).sum() >= _FEWEST_TARGETS and (affine(targets, used) or [0])[0] > 0
        message = (
            f"{alignment.when}the advantages in the policy's loss are not δ "
            "summed along time with one decay γλ"
        )
        yield failed(
            message, {"using the returns, with no baseline, as advantages": returns}, estimate.used_at
        )
