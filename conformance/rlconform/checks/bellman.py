"""target.bellman: the discount and the rewards in each row's target."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from rlconform.checks.endings import check_terminal, check_truncation
from rlconform.checks.reading.bootstrap import Explanation, Lesson
from rlconform.checks.reading.rewards import clip_diagnosis, displacements, drifts_like_normalisation
from rlconform.checks.reading.run import Run, lookup
from rlconform.checks.reading.target_rows import Rows, gamma_of
from rlconform.checks.reading.variety import of_each_kind
from rlconform.checks.return_clip import check_clip
from rlconform.checks.sheet import Sheet, apart, close, count_of, example, loss_at, matching, number
from rlconform.evidence.graph import upstream

_CLAUSES = "target.bellman target.terminal target.truncation target.clip"
_SCHEDULE_STEP = 0.01  # of γ, from one update to the next


def check(run: Run, lessons: list[Lesson], sheet: Sheet) -> Rows | None:
    """The rows, where their targets could be taken apart."""
    readable = [lesson for lesson in lessons if lesson.readable]
    explained = [(lesson, lesson.explanation) for lesson in readable if lesson.explanation]
    rows = Rows(explained) if len(explained) > 0.6 * len(readable) else None
    sound = (
        rows
        and np.abs([e.reward_weights[0] for _, e in explained]).max() > 1e-4
        and not (rows.differs_from(rows.reward + rows.bootstrap) & rows.ordinary).any()
    )
    odd = [lesson for lesson in readable if not lesson.explanation]
    # A broadcast gives every row one target, which leaves nothing to solve for.
    suspects = [lesson for lesson in lessons if not (sound and lesson.readable and lesson.explanation)]
    if any(_broadcast(lesson, sheet) for lesson in of_each_kind(suspects)):
        sheet.unchecked(_CLAUSES, "rows are mixed by a broadcast, so no row has a target of its own")
        return None
    if readable and _minimum_of_batch(readable[0], rows, sheet):
        sheet.unchecked(_CLAUSES, "no row bootstraps from its own next value")
        return None
    if not readable or {one.critic for one in lessons} - {one.critic for one in readable}:
        sheet.unchecked(_CLAUSES, "no batch held enough distinct, identifiable rows to solve for the target")
        return None
    at = readable[0].update.location
    if rows is None:
        _unexplained(odd, readable, sheet)
        return None
    gamma = float(np.median([gamma_of(*pair) for pair in explained]))
    if _discount_varies(run, explained, sheet) or _discounts_disagree(explained, gamma, sheet, at):
        sheet.unchecked(_CLAUSES, "the target has no one discount")
        return None
    if not _discount_holds(run, rows, gamma, readable[0], sheet, at):
        # Noted too, so that a known fault of the discount does not hide it.
        if (scale := float(np.median([e.reward_weights[0] for _, e in explained]))) < -1e-4:
            sheet.failed("target.bellman", f"the target weights the reward by {number(scale)}", at=at)
        sheet.unchecked(_CLAUSES, "rows in mid-episode do not bootstrap as they should")
        return None
    check_clip(run, rows, sheet, at)
    if not _rewards_hold(run, rows, explained, gamma, sheet, at):
        sheet.unchecked(_CLAUSES, "the rewards in the target are not those of its rows")
        return None
    if sheet.dialect.get("rewards") == "normalised":
        odd = [lesson for lesson in odd if lesson.readable_without_rewards]
    if odd:
        _unexplained(odd, readable, sheet)
        return None
    check_terminal(rows, sheet, at)
    check_truncation(run, rows, lessons, sheet, at)
    return rows


def check_value_targets(lessons: list[Lesson], sheet: Sheet) -> None:
    """SAC's separate value network learns the soft value at its own row's observation, and nothing else."""
    for lesson in (lesson for lesson in lessons if lesson.readable):
        update, found = lesson.update, lesson.explanation
        if found is None or update.bootstrap is None or not found.fit.explained.all():
            message = "the value network's target is no weighted sum of the critics' values and log π"
            sheet.unexplained("target.bellman", message, update.location)
        elif not all(update.run.same_rows(call, update.predictions[0]) for call in update.bootstrap.calls):
            message = "the value network learns the critics' values of other observations than its own"
            sheet.failed("target.bellman", message, at=update.location)
        elif lesson.contradicts(discount=1.0):
            message = f"the value network's target weights Q by {apart(found.discount, 1)[0]}, not by 1"
            sheet.failed("target.bellman", message, at=update.location)


def _unexplained(odd: list[Lesson], readable: list[Lesson], sheet: Sheet) -> None:
    message = (
        f"in {len(odd)} of {len(readable)} batches the target is no weighted sum of "
        "the row's reward, the next values and log π"
    )
    sheet.unexplained("target.bellman", message, odd[0].update.location)
    sheet.unchecked(_CLAUSES, "the target could not be taken apart")


def _broadcast(lesson: Lesson, sheet: Sheet) -> bool:
    size, update = len(lesson.target), lesson.update
    predictions = {call.head for call in update.predictions}
    for node in upstream(loss.node for loss in update.backward.losses):
        if any(part.layout.shape.count(size) > 1 for part in (node.ref, *node.inputs)):
            of_prediction = bool(node.origins & predictions)
            whole = any(
                r.layout.shape.count(size) > 1
                and 0 not in r.layout.strides
                and not r.node.origins & predictions
                for r in node.inputs
            )
            sheet.failed(
                "critic.loss" if of_prediction and not whole else "target.bellman",
                f"a batch of {size} rows became a {size} × {size} table, so "
                "each row is mixed with every other",
                f"This matches combining shapes ({size},) and ({size}, 1).",
                f"The shapes meet at {node.line}." if node.line else loss_at(update.backward.place),
            )
            return True
    return False


def _minimum_of_batch(lesson: Lesson, rows: Rows | None, sheet: Sheet) -> bool:
    if rows and np.median(np.abs(rows.value)) > rows.tolerance.max():
        return False
    behind = upstream(loss.node for loss in lesson.update.backward.losses)
    if not any(node.name in ("min", "amin") and node.value.size == 1 for node in behind):
        return False
    diagnosis = "This matches a minimum over the whole batch."
    sheet.failed("target.twin-min", "every row bootstraps from one number", diagnosis, lesson.update.location)
    return True


def _discount_varies(run: Run, explained: list[tuple[Lesson, Explanation]], sheet: Sheet) -> bool:
    """Each batch of each critic is fitted on its own, so they must be seen to agree."""
    usual = float(np.quantile([found.discount for _, found in explained], 0.5, method="higher"))
    others = [pair for pair in explained if pair[0].contradicts(usual)]
    if not others:
        return False
    lesson, furthest = max(others, key=lambda pair: abs(pair[1].discount - usual))
    seen, expected = apart(round(furthest.discount, 6), round(usual, 6))
    message = (
        f"the next value is weighted by {expected} in {len(explained) - len(others)} of {len(explained)} "
        f"batches, and by {seen} in another"
    )
    discounts = np.array([found.discount for _, found in explained])
    # A schedule may be meant. It moves γ a little at a time, and one way.
    steps = np.diff(discounts) * np.sign(discounts[-1] - discounts[0])
    scheduled = not run.told and discounts.min() > 0 and -1e-4 < steps.min() <= steps.max() < _SCHEDULE_STEP
    sheet.failed("target.bellman", message, at=lesson.update.location, advisory=bool(scheduled))
    return not scheduled


def _discounts_disagree(
    explained: list[tuple[Lesson, Explanation]], gamma: float, sheet: Sheet, at: str
) -> bool:
    """An n-step target shows γ twice: from one reward to the next, and as γⁿ on the value."""
    n = explained[0][0].n
    exact = [e for _, e in explained if e.fit.explained.all() and e.reward_weights[0] > 1e-4]
    if n == 1 or len(exact) < 0.6 * len(explained) or abs(gamma) ** n < 1e-4:
        return False
    weights = np.median([e.reward_weights / e.reward_weights[0] for e in exact], axis=0)
    if np.allclose(weights, gamma ** np.arange(n), atol=5e-4):
        return False
    guesses = {
        "discounting n steps by γ alone": close(gamma**n, weights[1], 1e-4),
        "summing the rewards without a discount": np.allclose(weights, 1, atol=1e-4),
        "an exponent that is off by one": any(close(gamma**n, weights[1] ** k, 1e-4) for k in (n - 1, n + 1)),
    }
    message = (
        f"the {n} rewards are weighted by {', '.join(map(number, weights))} and the next value by "
        f"{number(gamma**n)}, which are not the powers of one γ"
    )
    sheet.failed("target.bellman", message, matching(guesses), at)
    return True


def _discount_holds(run: Run, rows: Rows, gamma: float, lesson: Lesson, sheet: Sheet, at: str) -> bool:
    told = run.told.get("gamma")
    if abs(gamma) ** lesson.n < 1e-4 and told != 0:
        if (rows.differs_from(rows.reward) & rows.terminated).sum() > 0.9 * rows.terminated.sum() and (
            (rows.given == 0).any() and np.ptp(rows.reward[rows.given == 0]) < rows.tolerance.max()
        ):
            sheet.failed(
                "target.terminal",
                "only terminated rows bootstrap; every other row has target = reward",
                "This matches multiplying by `done` in place of `1 − done`.",
                at,
            )
        else:
            sheet.measured("gamma", 0.0)
            sheet.failed("target.bellman", "the target does not depend on its row's next value: γ = 0", at=at)
        return False
    sheet.measured("gamma", gamma)
    if not 0 <= gamma <= 1 + 1e-4:
        diagnosis = "This matches subtracting the next value." if gamma < 0 else ""
        sheet.failed(
            "target.bellman",
            f"the next value is weighted by {apart(gamma, 1)[0]}, which is no discount",
            diagnosis,
            at,
        )
    elif told is not None and not close(gamma, told, 3e-4):
        guesses = {
            1.0: "leaving γ out",
            told**2: "applying γ twice",
            told ** (1 / lesson.n): "discounting n steps by γ alone",
        }
        diagnosis = matching({name: close(gamma, value) for value, name in guesses.items()})
        sheet.failed(
            "target.bellman",
            f"γ was set to {told}, and the target discounts by {apart(gamma, told)[0]}",
            diagnosis,
            at,
        )
    elif told is None and close(gamma, 1, 1e-5):
        sheet.failed(
            "target.bellman",
            "the next value is not discounted: γ = 1",
            "This matches leaving γ out.",
            at,
            advisory=True,
        )
    return gamma >= 0


def _rewards_hold(
    run: Run, rows: Rows, explained: list[tuple[Lesson, Explanation]], gamma: float, sheet: Sheet, at: str
) -> bool:
    scales = np.array([explanation.reward_weights[0] for _, explanation in explained])
    offsets = np.array([explanation.offset for _, explanation in explained])
    expected, used = rows.reward + rows.bootstrap, rows.target - rows.bootstrap
    wrong, among, tolerance = rows.differs_from(expected), rows.ordinary, rows.tolerance.max()
    scale, n = float(np.quantile(scales, 0.5, method="higher")), explained[0][0].n
    if (wrong & among).any():
        free = among & (rows.target > rows.limits[0] + tolerance) & (rows.target < rows.limits[1] - tolerance)
        if drifts_like_normalisation(run, rows.steps[free], rows.given[free], used[free], tolerance):
            sheet.dialect["rewards"] = "normalised"
            rows.forget_reward_scale()
            sheet.passed("target.bellman", f"y = r/σ + γ·V(s′) with a running σ, on {int(among.sum())} rows")
            return True
        return _explain_wrong_rewards(run, rows, expected, n, sheet, at)
    rewarded = np.array([lesson.shows_reward for lesson, _ in explained])
    steady = (
        np.abs(scales[rewarded] - scale).max(initial=0) < 1e-3 * abs(scale) + tolerance
        and np.ptp(offsets) < 4 * tolerance
    )
    told = run.told.get("reward_scale")
    if steady:
        sheet.measured("reward_scale", scale)
    shifted = np.abs(offsets).max() > 4 * tolerance and not explained[0][0].update.conservative
    sheet.dialect["rewards"] = (
        "normalised" if not steady else "affine" if shifted or not close(scale, told or 1) else "raw"
    )
    if scale < 1e-6:
        what = "leaves the reward out" if scale > -1e-6 else f"weights the reward by {number(scale)}"
        sheet.failed("target.bellman", f"the target {what}", at=at)
        return False
    if (lost := rewarded & (scales < 1e-3 * scale)).any():
        what = "subtracts the reward" if scales[lost].max() < -1e-3 * scale else "does not add the reward"
        message = f"in {lost.sum()} of {len(lost)} batches the target {what}"
        sheet.failed("target.bellman", message, at=explained[lost.argmax()][0].update.location)
        return False
    if not steady and (twins := _twins_disagree(explained)):
        message = "on one batch, one critic's target weights the reward by {}, and another's by {}"
        sheet.failed("target.bellman", message.format(*apart(*twins)), at=at)
        return False
    if close(scale, gamma * (told or 1), 1e-4) and not close(gamma, 1):
        sheet.failed(
            "target.bellman",
            f"the reward is discounted too, by {number(gamma)}",
            "This matches y = γ·(r + V(s′)).",
            at,
        )
    elif told is not None and steady and not close(scale, told):
        sheet.failed(
            "target.bellman",
            f"the reward scale was set to {told}, and the target uses {number(scale)}",
            at=at,
        )
    sheet.passed(
        "target.bellman",
        f"y = {number(scale)}·r + {number(gamma)}·V(s′) on all {int(among.sum())} mid-episode rows",
    )
    return True


def _twins_disagree(explained: list[tuple[Lesson, Explanation]]) -> tuple[float, float] | None:
    """A normaliser changes the rewards' scale between batches, never between the critics of one."""
    for (one, first), (other, second) in pairwise(explained):
        scales = first.reward_weights[0], second.reward_weights[0]
        if (
            np.array_equal(one.update.steps, other.update.steps)
            and one.critic != other.critic
            and not close(*scales)
        ):
            return scales
    return None


def _explain_wrong_rewards(run: Run, rows: Rows, expected: np.ndarray, n: int, sheet: Sheet, at: str) -> bool:
    if sheet.broken("critic.loss"):
        return False  # the rows are read from where the critic is regressed
    among, tolerance = rows.ordinary, rows.tolerance.max()
    wrong, used = rows.differs_from(expected) & among, rows.target - rows.bootstrap
    seen = f"{count_of(wrong, among)} mid-episode rows; {example(wrong, expected, rows.target)}"
    if (np.abs(rows.target - rows.reward)[wrong] < tolerance).mean() > 0.9:
        message = f"the target is the reward alone on {seen}"
        sheet.failed(
            "data.transition",
            message,
            "This matches done flags stored out of step with their rows.",
            run.stepped_at,
        )
        return False
    own = displacements(run, rows.steps)
    shifted = [
        d.description
        for d in own
        if (np.abs(used - d.rewards)[among & np.isfinite(d.rewards)] < tolerance).mean() > 0.9
    ]
    rewards = np.unique(run.experience.reward)
    nearest = rewards[np.abs(used[wrong][:200, None] - rewards[:4000]).argmin(1)]
    if n > 1 and (np.abs(used - lookup(run.experience.reward, rows.steps, 0))[among] < tolerance).all():
        sheet.failed(
            "data.transition",
            f"rows pair one step's reward with the observation {n} steps later",
            at=run.stepped_at,
        )
    elif diagnosis := clip_diagnosis(rows.given[among], used[among], tolerance):
        sheet.failed("target.bellman", f"the target is not scale·r + γ·V(s′) on {seen}", diagnosis, at)
    elif (np.abs(used - used.round())[among] < tolerance).all():
        message = f"rewards reach the target as whole numbers on {seen}"
        sheet.failed(
            "data.transition", message, "This matches storing rewards in an integer array.", run.stepped_at
        )
    elif shifted or (
        (np.abs(nearest - used[wrong][:200]) < tolerance).mean() > 0.9 and np.ptp(np.abs(nearest)) > 0
    ):
        diagnosis = f"This matches storing the reward of {shifted[0]}." if shifted else ""
        sheet.failed(
            "data.transition", f"the reward belongs to another step on {seen}", diagnosis, run.stepped_at
        )
    else:
        sheet.unexplained("target.bellman", f"the target is not scale·r + γ·V(s′) on {seen}", at)
    return False
