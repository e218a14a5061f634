"""critic.loss and critic.all-trained."""

from __future__ import annotations

import numpy as np

from rlconform.checks.learning import learning_fault
from rlconform.checks.reading.off_policy import CriticUpdate, OffPolicy
from rlconform.checks.reading.regression import Regression
from rlconform.checks.reading.run import lookup
from rlconform.checks.reading.variety import of_each_kind
from rlconform.checks.sheet import Sheet, close, loss_at, matching
from rlconform.evidence.graph import calls_behind

_SELDOM = 4  # times fewer turns than its twin; twins that are picked at random stay far closer


def _loss_dialect(regression: Regression, rows: int) -> tuple[str, str]:
    """The form of a regression loss, and how it reduces the batch."""
    curvature = float(np.median(regression.curvature[regression.trained]))
    summed = rows >= 16 and any(close(curvature, value) for value in (0.5, 1, 2))
    factor = curvature if summed else curvature * rows
    squares = "mse" if close(factor, 2) else "half-mse" if close(factor, 1) else "scaled-mse"
    return "huber" if regression.shape == "huber" else squares, "sum" if summed else "mean"


def regression_fault(regression: Regression, what: str) -> tuple[str, str] | None:
    """What keeps a loss from being a squared or Huber error of each output alone, with its diagnosis."""
    if (regression.curvature < 0).any():
        flipped = (regression.curvature <= 0).all(1).any()
        return f"the loss pushes {what} away from its target", matching({"a flipped sign": flipped})
    pull = regression.pull
    values = pull.observed + np.random.default_rng(0).normal(size=pull.observed.shape)
    if len(values) > 1 and regression.coupled(axis=0):
        joins = {"minimum": values.min(0), "maximum": values.max(0), "mean or sum": values.mean(0)}
        guesses = {
            f"regressing the twins' {name}": _alike(pull(values).sum(0), pull(0 * values + joined).sum(0))
            for name, joined in joins.items()
        }
        return "one critic's gradient depends on the other's prediction", matching(guesses)
    if regression.coupled(axis=1):
        near, far = pull(values), pull(10 * values)
        guesses = {
            "reducing over the batch before squaring": _alike(near, near[:, :1]),
            "the root of the mean squared error": _alike(*np.linalg.norm([near, far], axis=(1, 2))),
        }
        return "one row's gradient depends on other rows' errors", matching(guesses)
    if regression.shape == "other":
        flat = np.allclose(
            *(np.abs(regression.pull(np.nan_to_num(regression.target) + d)) for d in (0.01, 3))
        )
        return (
            "the loss is neither a squared error nor Huber's",
            "This matches an absolute error." if flat else "",
        )
    return None


def _alike(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.allclose(one, other, rtol=1e-6, atol=1e-12))


def check(reading: OffPolicy, sheet: Sheet) -> None:
    _loss(reading, sheet)
    for update in of_each_kind(reading.value_updates):
        if fault := regression_fault(update.regression, "V"):
            sheet.failed("critic.loss", *fault, loss_at(update.backward.place))
    _all_trained(reading, sheet)


def _loss(reading: OffPolicy, sheet: Sheet) -> None:
    run = reading.run
    studied = of_each_kind(reading.critic_updates)
    for update in reading.critic_updates:
        at, regression, rows = loss_at(update.backward.place), update.regression, len(update.steps)
        if update in studied and not update.fixed and not regression.pull.agrees_with_autograd():
            sheet.unchecked(
                "critic.loss", "the loss has a hand-written backward pass, which cannot be replayed"
            )
            return
        pulled = np.isfinite(update.targets)
        ignored = ~pulled[pulled.any(1)].all(0) & (update.steps >= 0)
        ignored &= ~lookup(run.experience.truncated, update.steps, False)
        extra = (
            run.choices and update.predictions[0].width > 1 and regression.trained.sum() > update.targets.size
        )
        if any(any(calls_behind(entry.ref.node)) for call in update.predictions for entry in call.inputs):
            sheet.failed(
                "critic.loss", "the critic is regressed at the policy's action, not at the row's own", at=at
            )
        elif update in studied and _regressed_at_next_state(reading, update):
            sheet.failed(
                "critic.loss",
                "the critic is regressed at s′, not at s",
                "This matches passing `next_obs` where `obs` was meant.",
                at,
            )
        elif extra:
            sheet.unexplained(
                "critic.loss", "the loss also moves the values of actions that were not taken", at
            )
        elif (update in studied or (regression.curvature < 0).any()) and (
            fault := regression_fault(regression, "Q")
        ):
            sheet.failed("critic.loss", *fault, at)
        elif ignored.any():
            ended = lookup(run.experience.terminated, update.steps, False)[ignored].all()
            diagnosis = "This matches masking the loss, not the next value, at termination." if ended else ""
            sheet.failed("critic.loss", f"{int(ignored.sum())} of {rows} rows get no gradient", diagnosis, at)
        elif update in studied:
            sheet.dialect["critic-loss"], sheet.dialect["batch-reduction"] = _loss_dialect(regression, rows)
            penalised = any(head.call and not head.call.inputs for head in update.backward.gradients)
            sheet.dialect["critic-penalty"] = (
                "conservative" if update.conservative else "weights" if penalised else "none"
            )
            sheet.measured("batch_size", rows)
            sheet.passed("critic.loss", "each Q(s, a) is pulled towards its own row's target alone")


def _regressed_at_next_state(reading: OffPolicy, update: CriticUpdate) -> bool:
    """The actor, trained on the same batch, shows which observation is the row's own."""
    # A delayed actor shares only some of the critic's batches.
    actor_time = next((u.backward.time for u in reading.actor_updates), update.backward.time)
    update = next((u for u in reversed(reading.critic_updates) if u.backward.time <= actor_time), update)
    run, obs = reading.run, reading.run.obs(update.predictions[0])
    calls = run.calls_between(update.backward.time, update.backward.time + 400)
    earlier = (
        lookup(run.experience.next_obs, run.steps(call)) for call in calls if len(run.obs(call)) == len(obs)
    )
    return any((after == obs).mean() > 0.9 for after in earlier)


def _all_trained(reading: OffPolicy, sheet: Sheet) -> None:
    run, updates = reading.run, [*reading.critic_updates, *reading.value_updates]
    at, regressed = loss_at(updates[0].backward.place), reading.count(reading.critics)
    valuations = [update.bootstrap for update in updates if update.bootstrap]
    valuations += [update.valuation for update in reading.actor_updates if sheet.algorithm != "crr"]
    used = max([regressed, *(reading.count(valuation.calls) for valuation in valuations)])
    sheet.dialect["critics"] = {1: "one", 2: "two"}.get(used, "ensemble")
    if not run.recording.optimiser_steps:
        sheet.unchecked("critic.all-trained", "no torch optimiser was stepped")
        return
    turns = _turns(reading)
    if (trained := int(np.count_nonzero(turns))) < used:
        sheet.failed(
            "critic.all-trained", f"{used} critics are used, and the loss regresses {trained}", at=at
        )
    elif _SELDOM * (turns.min() + 1) < turns.max():
        message = f"one critic is regressed {turns.max()} times, and another {turns.min()}"
        sheet.failed("critic.all-trained", message, at=at)
    networks = {f"critic {n}": c for n, c in enumerate(reading.critics, start=1)}
    if reading.value_updates:
        networks["the value network"] = reading.value_updates[0].predictions[0]
    clock = max((run.steps_moving(call.weights) for call in networks.values()), key=len)
    for name, call in networks.items():
        if fault := learning_fault(run, name, call.weights, (update.backward for update in updates), clock):
            sheet.failed("critic.all-trained", *fault, at)
    which = f"all {regressed} critics are" if regressed > 1 else "the critic is"
    sheet.passed("critic.all-trained", f"{which} regressed and stepped")


def _turns(reading: OffPolicy) -> np.ndarray:
    """In how many losses each critic is pulled towards a target."""
    calls = [call for update in reading.critic_updates for call in update.predictions]
    pulled = np.concatenate([np.isfinite(update.targets).any(1) for update in reading.critic_updates])
    return np.bincount(reading.identities(calls), pulled).astype(int)
