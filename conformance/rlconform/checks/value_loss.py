"""ppo.value: the value loss and its clip."""

from __future__ import annotations

import numpy as np

from rlconform.checks.critic import regression_fault
from rlconform.checks.reading.fitting import edge
from rlconform.checks.reading.on_policy import Round, ValueUpdate, differently_written
from rlconform.checks.reading.ratio_node import broadcasts, reached_by_gradient
from rlconform.checks.reading.regression import Regression
from rlconform.checks.reading.run import has_gradient
from rlconform.checks.reading.steps import climbs
from rlconform.checks.sheet import Sheet, close, loss_at, matching, number

_CLAUSE = "ppo.value"
_ITSELF = "clipping V itself, not its change"
_DISTANCES = (0.003, 0.03, 0.13, 0.27, 0.55, 1.3, 4.1, 17.0)


def check(rounds: list[Round], sheet: Sheet) -> None:
    trained = [current for current in rounds if current.value_updates]
    if not trained:
        if any(True for _ in rounds[0].value_tables()):
            sheet.failed(
                _CLAUSE,
                "values are computed, and no loss gives the value network a gradient",
                at=loss_at(rounds[0].minibatches[0].backward.place),
            )
        sheet.unchecked(_CLAUSE, "no value network was seen")
        return
    # In the first minibatch V still equals the old V, so a later one shows which of the two a clip uses.
    usual = trained[0].first_value_epoch[:2][-1]
    round_of = {update: current for current in trained for update in current.value_updates}
    # The usual one comes last, so that it is the one measured.
    for update in reversed(differently_written([usual, *round_of])):
        _check_one(round_of[update], update, sheet)
    networks = {call.network for update in round_of for call in (update.call, *update.others)}
    if len(networks) > 1:
        sheet.unchecked(
            _CLAUSE, f"{len(networks)} value networks are trained, and only one of them was judged"
        )


def _check_one(current: Round, update: ValueUpdate, sheet: Sheet) -> None:
    run = current.run
    at, obs = loss_at(update.backward.place), run.obs(update.call)
    old = update.old_values(next(current.value_tables(), np.full(len(run.experience.observations), np.nan)))
    regression = Regression(update.pull, old)  # no clip is at work at the old values
    fault = _fault(update, regression, old)
    clip = None if fault else _clip(update, regression, old)
    if clip is None and not fault:
        fault = regression_fault(regression, "V")
    if fault:
        sheet.failed(_CLAUSE, *fault, at)
        return
    if not _clip_holds(update, regression, old, clip, sheet, at):
        return
    minibatch = update.minibatch if update.minibatch and update.minibatch.one_ratio_per_row else None
    told = run.told.get("value_coef") if minibatch else None
    curvature = float(np.median(regression.curvature[regression.trained]))
    weight = curvature / (minibatch.row_weight if minibatch else 1 / len(obs))
    sheet.measured("value_weight", weight / 2)
    huber = clip is None and regression.shape == "huber"
    form = (
        "mse" if close(weight, 2 * (told or 1)) else "half-mse" if close(weight, told or 1) else "scaled-mse"
    )
    sheet.dialect["critic-loss"] = "huber" if huber else form
    if told and form == "scaled-mse" and not huber:
        sheet.failed(
            _CLAUSE,
            f"the value coefficient was set to {told}, and the squared error "
            f"is weighted by {number(weight / 2)}",
            at=at,
        )
    elif run.recording.optimiser_steps and (
        not run.steps_moving(update.call.weights[-1:]) or climbs(run, update.call.weights[-2:])
    ):
        sheet.failed(_CLAUSE, "no optimiser step moves the value network down its loss", at=at)
    sheet.passed(_CLAUSE, "each V(s) is pulled towards its own row's target")


def _fault(update: ValueUpdate, regression: Regression, old: np.ndarray) -> tuple[str, str] | None:
    minibatch, trained = update.minibatch, regression.trained
    if minibatch:
        pulls = [update.pull_with(minibatch.given(ratio))(old) for ratio in (1.0, 1.01)]
        if np.abs(pulls[0] - pulls[1]).max() > 1e-9:
            return (
                "the policy's objective sends gradient into V",
                "This matches advantages that were not detached.",
            )
    if any(
        other.network == update.call.network
        and not update.run.same_rows(other, update.call)
        and has_gradient(update.backward, other.head)
        for other in update.others
    ):
        return (
            "the loss sends gradient into V of other observations",
            "This matches a target that was not detached.",
        )
    if trained.sum() > 4 and np.ptp(regression.target[trained]) < 1e-6:
        return (
            "every row's V is pulled towards the same target",
            matching({"subtracting shapes (B,) and (B, 1)": broadcasts(update.backward, old.shape[1])}),
        )
    if (regression.curvature < 0).any():
        return "the loss pushes V away from its target", "This matches a flipped sign."
    for distance in (-_DISTANCES[-1], _DISTANCES[-1]):
        shift = np.nan_to_num(np.abs(Regression(update.pull, old + distance).target - regression.target))
        if (moved := shift > 1e-3).any():
            by_old = np.allclose(shift[moved], np.abs(old[moved]), atol=1e-4)
            return (
                f"where a row's V stands moves its target, by up to {number(shift.max())}",
                matching({"a value clip that does not add the old V back to the clipped change": by_old}),
            )
    counted = update.run.steps(update.call) >= 0
    if minibatch and minibatch.one_ratio_per_row and len(counted) == len(minibatch.obs):
        counted &= np.isfinite(minibatch.advantages)
    still = counted & (update.pull(old)[0] == 0) & (update.pull(old + 1e-4)[0] == 0)
    if still.any():
        diagnosis = matching({_ITSELF: _clamps_the_value(update)})
        return f"{int(still.sum())} of {int(counted.sum())} rows get no gradient at the old V", diagnosis
    return None


def _clamps_the_value(update: ValueUpdate) -> bool:
    clamps = (node for node in reached_by_gradient(update.backward) if node.name == "clamp")
    return any(node.inputs[0].node is update.call.head and len(node.inputs) == 1 for node in clamps)


def _with_old_value(update: ValueUpdate, regression: Regression) -> np.ndarray:
    """Of a normalised row that was not identified, the V that it is clipped around is unknown."""
    return np.asarray(regression.trained & (update.run.obs(update.call) >= 0))


def _clip(update: ValueUpdate, regression: Regression, old: np.ndarray) -> float | None:
    """The change of V beyond which a row's gradient first vanishes, on the way to its target."""
    towards = np.sign(regression.target - old)
    far = _with_old_value(update, regression) & (np.abs(regression.target - old) > 1e-3)

    def stopped(distance: float) -> bool:
        return bool((update.pull(np.where(far, old + towards * distance, old))[far] == 0).any())

    first = next((distance for distance in _DISTANCES if stopped(distance)), None)
    return None if first is None else edge(stopped, first)


def _clip_holds(
    update: ValueUpdate, regression: Regression, old: np.ndarray, clip: float | None, sheet: Sheet, at: str
) -> bool:
    told, rows = update.run.told, _with_old_value(update, regression)
    if clip is None:
        if told.get("value_clip"):
            sheet.failed(
                _CLAUSE,
                f"the value clip was set to {told['value_clip']}, and V's change is not clipped",
                at=at,
            )
        sheet.dialect["value-clip"] = "none"
        return True
    forms, optimistic = {"plain": True, "pessimistic": True}, True
    for change in (side * distance for distance in _DISTANCES for side in (-1, 1)):
        flat = (update.pull(old + change) == 0)[rows]
        errors = (
            np.abs(old + change - regression.target),
            np.abs(old + np.clip(change, -clip, clip) - regression.target),
        )
        forms["plain"] &= bool((flat == (abs(change) > clip)).all())
        forms["pessimistic"] &= bool((flat == ((abs(change) > clip) & (errors[1] > errors[0])[rows])).all())
        optimistic &= bool((flat == ((abs(change) > clip) & (errors[1] < errors[0])[rows])).all())
    form = next((name for name, holds in forms.items() if holds), None)
    if form is None and (rows_seen := update.run.rows(update.call)) and not rows_seen.exact and not told:
        sheet.unchecked(
            _CLAUSE, "V is clipped around values that were normalised anew, which cannot be followed"
        )
    elif form is None:
        sheet.failed(
            _CLAUSE,
            "the loss is clipped, but not to the old V ± a range, plainly or pessimistically",
            matching(
                {_ITSELF: _clamps_the_value(update), "taking the smaller of the two losses": optimistic}
            ),
            at,
        )
    elif told.get("value_clip") and not close(clip, told["value_clip"]):
        sheet.failed(
            _CLAUSE,
            f"the value clip was set to {told['value_clip']}, and V's change is clipped at {number(clip)}",
            at=at,
        )
    else:
        sheet.dialect["value-clip"] = form
        sheet.measured("value_clip", clip)
        return True
    return False
