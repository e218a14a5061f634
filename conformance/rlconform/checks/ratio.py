"""ppo.ratio, and what PPO's sampling code shows of its policy and actions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlconform.checks.reading.action_map import rows_explained
from rlconform.checks.reading.on_policy import Minibatch, Round, reached_by_gradient
from rlconform.checks.reading.run import Run, lookup
from rlconform.checks.reading.sampler import Sampler
from rlconform.checks.sheet import Sheet, count_of, example, loss_at, matching, number
from rlconform.checks.spread import check_range

_ROWS = 14  # of a minibatch; each needs its own replay
_UNREAD = "the distribution that actions are drawn from could not be read"


@dataclass(frozen=True)
class Draw:
    round: Round
    row: int  # in the minibatch
    step: int
    sampler: Sampler
    acting_row: int
    drawn: list[np.ndarray]


def draws_of(current: Round, minibatch: Minibatch) -> list[Draw]:
    draws: list[Draw] = []
    for row, step in enumerate(minibatch.steps.tolist()):
        if len(draws) < _ROWS and (found := current.sampler(step)):
            draws.append(Draw(current, row, step, *found))
    return draws


def check(rounds: list[Round], sheet: Sheet) -> Sampler | None:
    """Returns the sampling code, where it could be read."""
    run, first = rounds[0].run, rounds[0].minibatches[0]
    line = first.ratios[0].line
    at = f"Ratio computed at {line}." if line else loss_at(first.backward.place)
    chosen = [
        (current, m)
        for current in rounds[:2]
        for m in dict.fromkeys([current.minibatches[0], current.minibatches[-1]])
    ]
    draws = {minibatch: draws_of(current, minibatch) for current, minibatch in chosen}
    every = [draw for found in draws.values() for draw in found]
    if not first.one_ratio_per_row:
        per_dimension = len(first.ratio) == len(first.obs) * run.action_size != len(first.obs) ** 2
        clause, diagnosis = (
            ("policy.sum-dims", "a missing sum over action dimensions")
            if per_dimension
            else ("ppo.ratio", "subtracting shapes (B,) and (B, 1)")
        )
        sheet.failed(
            clause,
            f"{len(first.obs)} rows give ratios of shape {first.ratios[0].value.shape}",
            f"This matches {diagnosis}.",
            at,
        )
        sheet.unchecked("ppo.ratio ppo.clip ppo.entropy", "there is not one ratio for each row")
    else:
        _against_sampler(run, draws, sheet, at)
        for current in rounds[:2]:
            _starts_at_one(current, draws[current.minibatches[0]], sheet, at)
    if run.action_size == 1:
        sheet.inapplicable("policy.sum-dims", "actions have one dimension")
    if every:
        _actions(run, every, sheet)
        _policy(every[0], sheet)
    else:
        sheet.unchecked("ppo.ratio policy.squash policy.sum-dims policy.std-range data.transition", _UNREAD)
    return every[0].sampler if every else None


def _log_ratio(minibatch: Minibatch, draw: Draw, drawn: list[np.ndarray]) -> float:
    sampler = draw.sampler
    outputs = [call.table(call.head.value)[0, draw.row].astype(float) for call in minibatch.calls]
    # The collecting policy may be a copy, so its free weights are matched by order.
    weights = dict(zip(sampler.weights, minibatch.free_weights.values(), strict=True))
    return sampler.log_prob(drawn, outputs, weights) - sampler.log_prob(
        drawn, sampler.outputs(draw.acting_row)
    )


def _comparable(minibatch: Minibatch, sampler: Sampler) -> bool:
    same_heads = [call.width for call in minibatch.calls] == [call.width for call in sampler.calls]
    return same_heads and len(sampler.weights) == len(minibatch.free_weights)


def _against_sampler(run: Run, draws: dict[Minibatch, list[Draw]], sheet: Sheet, at: str) -> None:
    pairs = [(m, draw) for m, found in draws.items() for draw in found if _comparable(m, draw.sampler)]
    if not pairs:
        sheet.unchecked("ppo.ratio policy.sum-dims", _UNREAD)
        return
    seen = np.log([minibatch.ratio[draw.row] for minibatch, draw in pairs])
    expected = np.array([_log_ratio(minibatch, draw, draw.drawn) for minibatch, draw in pairs])
    tolerance, size = 1e-5 * (2 + run.action_size), run.action_size

    def differs(values: np.ndarray) -> np.ndarray:
        return np.asarray(~(np.abs(seen - values) <= tolerance + 2e-3 * np.abs(values)))

    wrong = differs(expected)
    if not wrong.any():
        if (np.abs(expected) > 10 * tolerance).sum() < 3:
            sheet.unchecked(
                "ppo.ratio policy.sum-dims", "the policy moved too little for a wrong ratio to show"
            )
            return
        sheet.passed(
            "ppo.ratio",
            f"on {len(pairs)} rows the ratio is π(a|s) over the collecting policy's, for the sampled action",
        )
        if size > 1:
            sheet.passed("policy.sum-dims", f"log π sums over {size} action dimensions")
        return
    if _normaliser_moved(run, pairs) and np.abs(np.log(next(iter(draws)).ratio)).max() < tolerance:
        sheet.unchecked(
            "ppo.ratio", "observations are normalised anew for training, and the old probabilities with them"
        )
        return
    message = (
        f"the ratio is not π/π_old of the sampled action on {count_of(wrong, wrong | True)} "
        f"rows; {example(wrong, np.exp(expected), np.exp(seen))}"
    )
    if _mixes_rows(pairs[0][0]):
        sheet.failed(
            "policy.sum-dims",
            "one row's log π depends on other rows",
            "This matches a sum over the batch, after an action lost its last axis.",
            at,
        )
        sheet.unchecked("ppo.ratio", "cannot be judged while policy.sum-dims fails")
        return
    if size > 1 and not differs(expected / size).any():
        sheet.failed(
            "policy.sum-dims", message, "This matches a mean over action dimensions in place of a sum.", at
        )
        sheet.unchecked("ppo.ratio", "cannot be judged while policy.sum-dims fails")
        return
    if neighbour := _scored_neighbour(run, pairs, differs):
        message = f"each row scores the action of {neighbour}"
        sheet.failed("data.transition", message, "This matches arrays that are stored out of step.", at)
        sheet.unchecked("ppo.ratio", "cannot be judged while data.transition fails")
        return
    received = run.experience.action[[draw.step for _, draw in pairs]]
    clipped = np.array(
        [
            len(d.drawn) == 1 and not np.allclose(d.drawn[0], a, atol=1e-5)
            for (_, d), a in zip(pairs, received, strict=True)
        ]
    )
    guesses = {
        "the old probability over the new one": not differs(-expected).any(),
        "recomputing the old probability with the present policy": not differs(0 * expected).any(),
        "a difference of log-probabilities without `exp`": np.allclose(
            np.exp(seen[np.isfinite(seen)]), expected[np.isfinite(seen)], atol=tolerance
        ),
        "scoring the clipped action in place of the sampled one": not clipped.all() and clipped[wrong].all(),
    }
    sheet.failed(
        "ppo.ratio",
        message,
        matching(guesses),
        at,
    )


def _scored_neighbour(
    run: Run, pairs: list[tuple[Minibatch, Draw]], differs: Callable[[np.ndarray], np.ndarray]
) -> str:
    """The step whose action explains the ratios, with the old log π of that action or of the row's own."""
    experience, steps = run.experience, np.array([draw.step for _, draw in pairs])
    neighbours = {
        "the step before": lookup(experience.step_to, lookup(experience.obs, steps)),
        "the step after": lookup(experience.following, steps),
    }
    for name, others in neighbours.items():
        log_ratios = np.full((2, len(pairs)), np.nan)
        for index, ((minibatch, draw), other) in enumerate(zip(pairs, others.tolist(), strict=True)):
            if found := draw.round.sampler(other):
                outputs = draw.sampler.outputs(draw.acting_row)
                old, own = (draw.sampler.log_prob(drawn, outputs) for drawn in (found[2], draw.drawn))
                log_ratios[:, index] = _log_ratio(minibatch, draw, found[2]) + np.array([0, old - own])
        known = np.isfinite(log_ratios[0])
        if known.sum() >= _ROWS and any(not differs(guess)[known].any() for guess in log_ratios):
            return name
    return ""


def _mixes_rows(minibatch: Minibatch) -> bool:
    rows = len(minibatch.obs)
    return rows > 4 and any(
        node.name == "sum" and node.inputs[0].layout.shape.count(rows) > 1
        for node in reached_by_gradient(minibatch.backward)
    )


def _normaliser_moved(run: Run, pairs: list[tuple[Minibatch, Draw]]) -> bool:
    for minibatch, draw in pairs:
        now, then = run.rows(minibatch.calls[0]), run.rows(draw.sampler.calls[0])
        if (
            now
            and then
            and not np.allclose(now.seen.value[draw.row], then.seen.value[draw.acting_row], atol=1e-6)
        ):
            return True
    return False


def _starts_at_one(current: Round, draws: list[Draw], sheet: Sheet, at: str) -> None:
    run, minibatch = current.run, current.minibatches[0]
    if sheet.broken("ppo.ratio", "policy.sum-dims") or _normaliser_moved(
        run, [(minibatch, draw) for draw in draws]
    ):
        return
    earlier = [
        step
        for step in run.steps_moving(minibatch.calls[0].weights)
        if current.start < step.time < minibatch.backward.time
    ]
    collected_now = run.experience.time[minibatch.steps] > current.collected_since
    wrong = (np.abs(minibatch.ratio - 1) > 1e-3) & (minibatch.steps >= 0) & collected_now
    if wrong.any() and not earlier and (draws or ((rows := run.rows(minibatch.calls[0])) and rows.exact)):
        message = (
            "before any step the ratio should be 1, and is up to "
            f"{number(minibatch.ratio[np.abs(minibatch.ratio - 1).argmax()])} on {int(wrong.sum())} of "
            f"{len(wrong)} rows"
        )
        dropout = minibatch.calls[0].training_mode
        diagnosis = (
            "dropout or batch statistics in the policy"
            if dropout
            else "collecting with a copy of the policy that is out of date"
        )
        sheet.failed("ppo.ratio", message, f"This matches {diagnosis}.", at)


def _actions(run: Run, draws: list[Draw], sheet: Sheet) -> None:
    """The action that is scored must be the one that was carried out."""
    draws = list({draw.step: draw for draw in draws}.values())
    parts = draws[0].sampler.parts
    own = np.array(
        [
            np.concatenate(
                [d[::2] if p.kind == "beta" else d for p, d in zip(parts, draw.drawn, strict=True)]
            )
            for draw in draws
        ],
        dtype=float,
    )
    received = run.experience.action[[draw.step for draw in draws]]
    if own.shape != received.shape or len({part.continuous for part in parts}) > 1 or len(draws) < 12:
        sheet.unchecked("data.transition", "too few sampled actions could be set beside those taken")
        return
    if not parts[0].continuous:
        same = (own == received - getattr(run.action_space, "start", 0)).all(1)
    else:
        same = rows_explained((own, np.tanh(own), np.tanh(np.tanh(own))), received, run.bounds)
        same |= _clipped_short(own, received, run)
    if same.all():
        sheet.passed(
            "data.transition", "each trained row holds the observation, action and reward of one step"
        )
    else:
        message = (
            f"on {int((~same).sum())} of {len(same)} rows the action taken is not the one sampled; for "
            f"one, {np.round(own[~same][0], 3)} was sampled and {np.round(received[~same][0], 3)} taken"
        )
        sheet.failed("data.transition", message, at=run.stepped_at)


def _clipped_short(own: np.ndarray, received: np.ndarray, run: Run) -> bool:
    """Clipping to other bounds than the space's is a matter for data.action-scale."""
    order = np.argsort(own, axis=0)
    rises = np.diff(np.take_along_axis(received, order, axis=0), axis=0) >= -1e-6
    return bool(rises.all() and run.bounds is not None and np.ptp(received, axis=0).any())


def _policy(draw: Draw, sheet: Sheet) -> None:
    sampler = draw.sampler
    kinds = {part.kind if part.continuous else "discrete" for part in sampler.parts}
    sheet.dialect["policy-family"] = kinds.pop() if len(kinds) == 1 else "hybrid"
    sheet.inapplicable("policy.squash", "a tanh term would cancel in PPO's ratio")
    gaussians = [i for i, part in enumerate(sampler.parts) if part.kind == "gaussian"]
    if not gaussians:
        sheet.inapplicable("policy.std-range", "the policy is not Gaussian")
        return

    def std(output: float) -> np.ndarray:
        outputs = [np.full(call.width, float(output)) for call in sampler.calls]
        return sampler.at(outputs)[gaussians[0]].parameters[1].numpy()

    check_range(std, sheet, "", from_network=not np.allclose(std(0), std(-1)))
