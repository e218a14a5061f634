"""Exploration."""

from itertools import combinations, pairwise

import numpy as np

from rlconform.checks.compare import number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, inapplicable, measured, passed, unchecked
from rlconform.facts import Facts, NotApplicable, NotSeen
from rlconform.facts.exploration import (
    FEWEST_ACTIONS,
    Draws,
    Noise,
    acting_passes,
    draws_by_difference,
    draws_on_tape,
)
from rlconform.facts.tolerances import DOUBTFUL, STORED, SURE
from rlconform.findings import Location

_ALL_AGREE = 5.5  # standard errors: 31 signs that all agree
_FEWEST_DRAWS = 32
_SHARED = 0.75  # of the signs agree; a shared draw does so even where a third of the actions are random
_SHAPE_ERROR = 0.35  # of a deviation over its mean, from a few dozen draws


@check("explore.noise", after=("data.action-scale", "policy.acts", "actor.objective"))
def noise(facts: Facts) -> Notes:
    facts.require_environment()
    found, requested, at = facts.noise, facts.options.get("exploration_noise"), facts.run.stepped_at
    if found.seen < FEWEST_ACTIONS:
        raise NotSeen("the trained actor chose too few of the actions seen")
    if found.measurable:
        yield from _mean(found, at)
    elif len(found.steps):
        yield unchecked("too few of the actor's actions had noise")
    elif requested:
        yield failed(f"the noise was set to {requested}, and {found.seen} actions had none", at=at)
    elif facts.options or any(
        call.training_mode and facts.networks.is_actor(call) for call in facts.run.calls
    ):
        yield inapplicable("the actor's actions reach the environment without noise")
    else:  # it may be meant, or be noise on the actor's own weights
        yield failed(
            f"all {found.seen} actions were the deterministic actor's own, with no noise to explore by",
            at=at,
            advisory=True,
        )


def _mean(found: Noise, at: Location) -> Notes:
    values = found.values
    yield measured("exploration_noise", float(f"{np.sqrt(np.square(values).mean()):.2g}"))
    yield measured("noise_process", "ornstein-uhlenbeck" if found.correlated else "independent")
    if found.bias > SURE:
        shape = np.nan if found.correlated else float(np.median(values.std(0) / values.mean(0)))
        uniform = values.min() > -STORED and (found.correlated or abs(shape * 3**0.5 - 1) < _SHAPE_ERROR)
        faults = {
            "a uniform draw from [0, 1) in place of a normal one": uniform,
            "passing the noise's scale as its mean": abs(shape - 1) < _SHAPE_ERROR,
        }
        yield failed(
            f"over {len(values)} actions the noise has mean {np.round(values.mean(0), 3)}, in half ranges",
            faults,
            at,
        )
    elif found.follows_action:
        message = "the noise is drawn towards the actor's previous action, so its mean is not zero"
        yield failed(message, "adding the action into the noise process's own state, in place", at)
    elif found.bias > DOUBTFUL:
        yield unchecked("the noise may not have mean zero; too few actions were seen to tell")
    else:
        yield passed(
            f"the noise on {len(values)} actions has mean {number(values.mean())}, within chance of zero"
        )


@check("explore.independent")
def independent(facts: Facts) -> Notes:
    facts.require_environment()
    run = facts.run
    if run.discrete:
        raise NotApplicable("the actions are discrete, and no noise is added to them")
    groups = acting_passes(run)
    if (
        run.action_size == 1
        and groups
        and all(len(choice.steps) == 1 for group in groups for choice in group)
    ):
        raise NotApplicable("one number is drawn at a time")
    found = [draws_on_tape(run, group) for group in groups]
    if facts.has("deterministic") and not any(found):  # its noise may be added outside torch
        found = [draws_by_difference(facts.networks, group) for group in groups]
    if sum(map(len, draws := max(found, key=len, default=[]))) < _FEWEST_DRAWS:
        raise NotSeen("too little noise was seen being added to the policy's output")
    yield from _signs(draws, run.stepped_at)


def _signs(draws: Draws, at: Location) -> Notes:
    neighbours = [pair for draw in draws for pair in pairwise(draw)]
    across = np.array(neighbours).transpose(1, 0, 2).reshape(2, -1) if neighbours else np.zeros((2, 0))
    # Where environments share a draw, their rows are not further evidence on the dimensions.
    shared = _tied(*across) > 0
    columns = (np.array([draw[0] for draw in draws]) if shared else np.concatenate(draws)).T
    pairs = {(a, b): _agreement(columns[a], columns[b]) for a, b in combinations(range(len(columns)), 2)}
    for (first, second), (agreeing, count) in pairs.items():
        if _tied(columns[first], columns[second]):
            message = (
                f"the noise on action dimensions {first} and {second} goes the "
                f"{'same' if 2 * agreeing > count else 'opposite'} way in "
                f"{max(agreeing, count - agreeing)} of {count} draws"
            )
            yield failed(
                message,
                {
                    "drawing one number and adding it to every dimension": all(
                        _tied(columns[0], c) > 0 for c in columns
                    )
                },
                at,
            )
    if shared:
        message = "the noise of parallel environments goes the same way in {} of {} draws".format(
            *_agreement(*across)
        )
        yield failed(message, "drawing noise of one action's shape for all of them", at, advisory=True)
    counts = [count for _, count in pairs.values()] + [_agreement(*across)[1]] * bool(neighbours)
    if min(counts, default=0) < _FEWEST_DRAWS:
        raise NotSeen("too few draws were seen on some dimension or environment")
    what = ["action dimensions"] * bool(pairs) + ["environments"] * bool(neighbours)
    yield passed(f"in {columns.shape[1]} draws, no two {' or '.join(what)} go together")


def _agreement(one: np.ndarray, other: np.ndarray) -> tuple[int, int]:
    """How many signs agree, and of how many. A sign is blind to each dimension's own scale."""
    products = np.nan_to_num(one * other)
    return int((products > 0).sum()), int((products != 0).sum())


def _tied(one: np.ndarray, other: np.ndarray) -> int:
    """1 if two streams of noise go together, −1 if they oppose each other, otherwise 0."""
    agreeing, count = _agreement(one, other)
    lead = 2 * agreeing - count
    return (
        int(np.sign(lead))
        if abs(lead) > _ALL_AGREE * np.sqrt(count) and abs(lead) >= (2 * _SHARED - 1) * count
        else 0
    )
