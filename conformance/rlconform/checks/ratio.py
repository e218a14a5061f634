"""ppo.ratio: each trained row's ratio against the density that its action was drawn from."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.collection import Collection, Passes
from rlconform.checks.reading.on_policy import Minibatch
from rlconform.checks.reading.ratio_node import reached_by_gradient
from rlconform.checks.reading.ratio_rows import RatioFunction, RatioRows, comparable
from rlconform.checks.reading.run import lookup
from rlconform.checks.sheet import Sheet, count_of, example, loss_at, matching, number

UNREAD = "the distribution that actions are drawn from could not be read"
_FEWEST_DRAWS = 12
_OFF_ONE = 1e-3  # of a first log-ratio; a batch and a single row round differently


def check(collections: list[Collection], sheet: Sheet) -> None:
    minibatches = [minibatch for collection in collections for minibatch in collection.round.minibatches]
    run, line = collections[0].run, minibatches[0].ratios[0].line
    at = f"Ratio computed at {line}." if line else loss_at(minibatches[0].backward.place)
    if run.action_size == 1:
        sheet.inapplicable("policy.sum-dims", "actions have one dimension")
    if misshapen := next((each for each in minibatches if not each.one_ratio_per_row), None):
        _shape(misshapen, sheet, at)
        return
    _against_draws(collections, sheet, at)
    if not sheet.broken("ppo.ratio", "policy.sum-dims", "data.transition"):
        _same_scaling(collections, sheet, at)
        for collection in collections:
            _starts_at_one(collection, sheet, at)


def _shape(minibatch: Minibatch, sheet: Sheet, at: str) -> None:
    rows, ratios = len(minibatch.obs), len(minibatch.ratio)
    per_dimension = ratios == rows * minibatch.run.action_size != rows**2
    guesses = {
        "a missing sum over action dimensions": per_dimension,
        "subtracting shapes (B,) and (B, 1)": ratios == rows**2,
    }
    message = f"{rows} rows give ratios of shape {minibatch.ratios[0].value.shape}"
    sheet.failed("policy.sum-dims" if per_dimension else "ppo.ratio", message, matching(guesses), at)
    sheet.unchecked("ppo.ratio ppo.clip ppo.entropy", "there is not one ratio for each row")


def _against_draws(collections: list[Collection], sheet: Sheet, at: str) -> None:
    size, drawn, anew = collections[0].run.action_size, 0, False
    clauses = "ppo.ratio policy.sum-dims" if size > 1 else "ppo.ratio"
    for collection in (each for each in collections if each.sampler):
        if not all(comparable(minibatch, collection) for minibatch in collection.round.minibatches):
            sheet.unchecked(clauses, "the ratio and the actions do not come from like outputs and weights")
            return
        rows = RatioRows(collection, collection.acting)
        if rows.not_one.any() and (passes := _normalised_anew(collection)):
            again = RatioRows(collection, passes)
            rows, anew = (rows, anew) if again.not_one.any() else (again, True)
        if rows.not_one.any() or rows.moves_wrongly.any():
            _fail(rows, sheet, at)
            return
        if collection.undrawn:
            sheet.unchecked(
                "ppo.ratio", f"the actions of {collection.undrawn} rows were not seen being drawn"
            )
        drawn += len(collection.steps)
    if drawn < _FEWEST_DRAWS:
        sheet.unchecked(clauses, f"only {drawn} actions were seen being drawn" if drawn else UNREAD)
        return
    old = (
        "that of the collecting weights on observations normalised anew"
        if anew
        else "the collecting policy's"
    )
    sheet.passed("ppo.ratio", f"on {drawn} rows the ratio is π(a|s) over {old}, for the sampled action")
    if size > 1:
        sheet.passed("policy.sum-dims", f"log π sums over {size} action dimensions")


def _normalised_anew(collection: Collection) -> list[Passes] | None:
    """The policy's last passes before training, if they were given other numbers than it acted on."""
    passes = [Passes(collection.round, call, acting=False) for call in collection.round.minibatches[0].calls]
    return passes if _differ(passes[0].inputs, collection.acting[0].inputs).any() else None


def _differ(inputs: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray((np.abs(inputs - others) > 1e-6 * (1 + np.abs(others))).any(1))


def _fail(rows: RatioRows, sheet: Sheet, at: str) -> None:
    size, first = rows.collection.run.action_size, rows.collection.round.minibatches[0]
    if (wrong := rows.moves_wrongly).any():
        message = (
            "log ρ does not follow log π of the sampled action on "
            f"{count_of(wrong, np.isfinite(rows.expected))} rows when the policy's outputs move; "
            f"{example(wrong, rows.expected, rows.at_nudged - rows.at_old)}"
        )
    else:
        wrong = rows.not_one
        message = (
            f"at the collecting policy's own outputs, log ρ is not 0 on {count_of(wrong, wrong | True)} "
            f"rows; {example(wrong, np.zeros(len(wrong)), rows.at_old)}"
        )
    clause, diagnosis = "policy.sum-dims", ""
    if _mixes_rows(first):
        message = "one row's log π depends on other rows"
        diagnosis = "This matches a sum over the batch, after an action lost its last axis."
    elif size > 1 and rows.reproduced_by(rows.expected / size):
        diagnosis = "This matches a mean over action dimensions in place of a sum."
    elif neighbour := _scored_neighbour(rows):
        clause, message = "data.transition", f"each row scores the action of {neighbour}"
        diagnosis = "This matches arrays that are stored out of step."
    else:
        clause, diagnosis = "ppo.ratio", matching(_guesses(rows))
    sheet.failed(clause, message, diagnosis, at)
    sheet.unchecked("ppo.ratio", f"cannot be judged while {clause} fails")


def _guesses(rows: RatioRows) -> dict[str, bool]:
    collection, drawn = rows.collection, np.isfinite(rows.expected)
    taken = collection.run.experience.action[collection.steps]
    gaussian = collection.sampler and [part.kind for part in collection.sampler.parts] == ["gaussian"]
    return {
        "the old probability over the new one": rows.reproduced_by(-rows.expected),
        "recomputing the old probability with the present policy": bool(
            len(collection.round.minibatches) > 1
            and not rows.moves_wrongly.any()
            and not rows.not_one[0]
            and (np.abs(rows.trained) <= rows.precision).all()
        ),
        "a difference of log-probabilities without `exp`": not collection.round.minibatches[0].logarithmic
        and np.allclose(rows.unlogged[drawn], rows.expected[drawn], rtol=2e-3, atol=rows.precision),
        "scoring the clipped action in place of the sampled one": bool(
            gaussian and taken.shape == collection.drawn[0].shape and _scores(rows, [taken])
        ),
    }


def _scores(
    rows: RatioRows, actions: list[np.ndarray], known: np.ndarray | bool = True, *olds: np.ndarray
) -> bool:
    """Whether the ratios are those of other actions, over their own old log π or the sampled one's."""
    new = np.where(known, rows.new_log_prob(actions), np.nan)
    usual = (rows.old_log_prob(each) for each in (actions, rows.collection.drawn))
    return any(rows.reproduced_by(new - old) for old in (*usual, *olds))


def _scored_neighbour(rows: RatioRows) -> str:
    collection, experience = rows.collection, rows.collection.run.experience
    neighbours = {
        "the step before": experience.step_to[experience.obs],
        "the step after": experience.following,
    }
    for name, others in neighbours.items():
        actions = [drawn[collection.position(others[collection.steps])] for drawn in collection.drawn]
        known = (collection.position(others[rows.steps]) >= 0) & np.isfinite(rows.expected)
        theirs = rows.old_log_prob(collection.drawn, others[rows.steps])
        if known.sum() >= _FEWEST_DRAWS and _scores(rows, actions, known, theirs):
            return name
    return ""


def _mixes_rows(minibatch: Minibatch) -> bool:
    rows = len(minibatch.obs)
    return rows > 4 and any(
        node.name == "sum"
        and node.inputs[0].layout.shape.count(rows) > 1
        and node.time < minibatch.ratios[0].time
        for node in reached_by_gradient(minibatch.backward)
    )


def _same_scaling(collections: list[Collection], sheet: Sheet, at: str) -> None:
    """A normaliser may start as the identity, so one round proves nothing."""
    kinds = {
        (each.acting[0].exact, rows.exact)
        for each in collections[1:]
        if np.isfinite(each.acting[0].outputs).any()
        and (rows := each.run.rows(each.round.minibatches[0].calls[0]))
    }
    for acted, trained in (("raw", "normalised"), ("normalised", "raw")):
        if kinds == {(acted == "raw", trained == "raw")}:
            sheet.failed(
                "ppo.ratio",
                f"the policy acts on {acted} observations, and is trained on {trained} ones",
                at=at,
            )


def _starts_at_one(collection: Collection, sheet: Sheet, at: str) -> None:
    current, run = collection.round, collection.run
    minibatch = current.minibatches[0]
    call, steps, rows = minibatch.calls[0], minibatch.steps, run.rows(minibatch.calls[0])
    moving = run.steps_moving([*call.weights, *minibatch.free_weights])
    if rows is None or any(current.start < step.time < minibatch.backward.time for step in moving):
        return  # a value loss came first, and moved a shared layer: the ratio is no longer due to be 1
    acted_on = collection.acting[0].inputs[steps]
    collected = lookup(run.experience.time, steps) > current.collected_since
    collected &= np.isfinite(acted_on[:, 0]) | (rows.exact and collection.acting[0].exact)
    off = np.abs(minibatch.log_ratio)
    wrong = collected & ~(off <= _OFF_ONE + RatioFunction(minibatch).rounding())
    if not wrong.any():
        return
    low, high = (number(bound) for bound in np.quantile(minibatch.ratio[collected], (0, 1)))
    message = (
        f"before any step the ratio should be 1, and is not on {count_of(wrong, collected)} rows: "
        f"it runs from {low} to {high}"
    )
    renormalised = bool(_differ(rows.seen.value, acted_on)[wrong].all())
    guesses = {
        "dropout or batch statistics in the policy": call.training_mode,
        "an input normaliser that moves between collecting and training": renormalised,
        "collecting with a copy of the policy that is out of date": collection.sampler
        and collection.sampler.calls[0].network != call.network,
    }
    sheet.failed(
        "ppo.ratio", message, matching(guesses), at, advisory=renormalised and not call.training_mode
    )
