"""explore.independent: whether each action dimension, and each environment, gets a draw of its own."""

from __future__ import annotations

from itertools import combinations, pairwise

import numpy as np
from gymnasium import spaces

from rlconform.checks.reading.choices import Choice, choices_since
from rlconform.checks.reading.off_policy import OffPolicy, is_critic
from rlconform.checks.reading.run import Run
from rlconform.checks.sheet import Sheet
from rlconform.evidence.replay import Replay

_SURE = 5.5  # standard errors: 31 signs that all agree
_FEWEST_DRAWS = 32
_MOST_PASSES = 128
_SHARED = 0.75  # of the signs agree; a shared draw does so even where a third of the actions are random
_ROUNDING = 1e-5  # of an action
_SHIFTS = ("add", "sub", "normal", "addcmul")

Draws = list[np.ndarray]  # (environments, dimensions) for each pass, NaN where unknown


def check(run: Run, sheet: Sheet, reading: OffPolicy | None = None) -> None:
    """`reading`: of an algorithm with a deterministic actor, whose noise may be added outside torch."""
    if isinstance(run.action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        sheet.inapplicable("explore.independent", "the actions are discrete, and no noise is added to them")
        return
    groups = [group[-_MOST_PASSES:] for group in choices_since(run, 0)]
    found = [_on_tape(run, group) for group in groups]
    found += [_by_difference(reading, group) for group in groups if reading and not any(found)]
    draws = max(found, key=len, default=[])
    if run.action_size == 1 and groups and all(len(c.steps) == 1 for group in groups for c in group):
        sheet.inapplicable("explore.independent", "one number is drawn at a time")
    elif sum(map(len, draws)) < _FEWEST_DRAWS:
        sheet.unchecked("explore.independent", "too little noise was seen being added to the policy's output")
    else:
        _judge(run, draws, sheet)


def _judge(run: Run, draws: Draws, sheet: Sheet) -> None:
    rows, at = np.concatenate(draws), run.stepped_at
    neighbours = [pair for draw in draws for pair in pairwise(draw)]
    across = np.array(neighbours).transpose(1, 0, 2).reshape(2, -1) if neighbours else np.zeros((2, 0))
    # Where environments share a draw, their rows are not further evidence on the dimensions.
    if shared_rows := _tied(*across) > 0:
        rows = np.array([draw[0] for draw in draws])
    pairs = list(combinations(range(rows.shape[1]), 2))
    for first, second in pairs:
        if _tied(rows[:, first], rows[:, second]):
            agreeing, count = _agreement(rows[:, first], rows[:, second])
            message = (
                f"the noise on action dimensions {first} and {second} goes the "
                f"{'same' if 2 * agreeing > count else 'opposite'} way in "
                f"{max(agreeing, count - agreeing)} of {count} draws"
            )
            one_draw = all(_tied(rows[:, 0], column) > 0 for column in rows.T)
            diagnosis = "This matches drawing one number and adding it to every dimension." * one_draw
            sheet.failed("explore.independent", message, diagnosis, at)
    if shared_rows:
        message = "the noise of parallel environments goes the same way in {} of {} draws"
        diagnosis = "This matches drawing noise of one action's shape for all of them."
        sheet.failed(
            "explore.independent", message.format(*_agreement(*across)), diagnosis, at, advisory=True
        )
    counts = [_agreement(rows[:, first], rows[:, second])[1] for first, second in pairs]
    if min(counts + [_agreement(*across)[1]] * bool(neighbours), default=0) < _FEWEST_DRAWS:
        sheet.unchecked("explore.independent", "too few draws were seen on some dimension or environment")
    else:
        what = ["action dimensions"] * bool(pairs) + ["environments"] * bool(neighbours)
        sheet.passed("explore.independent", f"in {len(rows)} draws, no two {' or '.join(what)} go together")


def _agreement(one: np.ndarray, other: np.ndarray) -> tuple[int, int]:
    """How many signs agree, and of how many. A sign is blind to each dimension's own scale."""
    products = np.nan_to_num(one * other)
    return int((products > 0).sum()), int((products != 0).sum())


def _tied(one: np.ndarray, other: np.ndarray) -> int:
    """1 if two streams of noise go together, −1 if they oppose each other, otherwise 0."""
    agreeing, count = _agreement(one, other)
    lead = 2 * agreeing - count
    sure = abs(lead) > _SURE * np.sqrt(count) and abs(lead) >= (2 * _SHARED - 1) * count
    return int(np.sign(lead)) if sure else 0


def _on_tape(run: Run, choices: list[Choice]) -> Draws:
    """What each new normal draw adds to the policy's output, so that a process's memory is left out."""
    draws = []
    for choice in choices:
        for node in choice.call.head.descendants or ():
            noises = [n for n in node.origins if n.kind == "noise" and n.name.startswith("randn")]
            if noises and node.name in _SHIFTS and node.value.size == len(choice.steps) * run.action_size:
                replay = Replay([node.ref], noises)
                centre = {n: np.zeros(n.value.shape) for n in noises}
                draws.append(choice.of_rows(replay.values({})[0] - replay.values(centre)[0]))
                break
    return [draw for draw in draws if draw is not None]


def _by_difference(reading: OffPolicy, choices: list[Choice]) -> Draws:
    """How the gap between each action and the actor's own changed, which hides a process's memory."""
    run, mapping = reading.run, reading.action_map
    if mapping is None or not reading.actor_passes:
        return []
    actor = reading.actor_passes[0]
    if actor.calls[0].width != choices[0].call.width or is_critic(run, choices[0].call):
        return []
    outputs = np.concatenate([choice.call.table(choice.call.head.value)[0] for choice in choices])
    steps = np.concatenate([choice.steps for choice in choices])
    actions = run.experience.action[steps]
    gaps = actions - mapping.to_env(actor.greedy(outputs))
    gaps[steps < 0] = np.nan
    low, high = run.bounds or (-np.inf, np.inf)
    clipped = np.isclose(actions, low) | np.isclose(actions, high)
    starts = np.cumsum([0, *(len(choice.steps) for choice in choices)])
    draws = []
    for earlier, later in pairwise(np.arange(*span) for span in pairwise(starts)):
        if len(earlier) == len(later):
            change = gaps[later] - gaps[earlier]
            # One clip leaves the direction of a change to be seen, and two do not.
            seen = (np.abs(change) > _ROUNDING * mapping.scale) & ~(clipped[earlier] & clipped[later])
            draws += [np.where(seen, change, np.nan)] * bool(seen.any())
    return draws
