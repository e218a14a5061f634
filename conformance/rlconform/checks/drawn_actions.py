"""What PPO's sampling code shows of its policy, and whether its draws are the actions taken."""

from __future__ import annotations

import numpy as np

from rlconform.checks.ratio import UNREAD
from rlconform.checks.reading.action_map import rows_explained
from rlconform.checks.reading.collection import Collection
from rlconform.checks.reading.run import Run
from rlconform.checks.reading.sampler import Sampler
from rlconform.checks.sheet import Sheet
from rlconform.checks.spread import check_range

_FEWEST_DRAWS = 12


def check(collections: list[Collection], sheet: Sheet) -> Sampler | None:
    """Returns the sampling code, where it could be read."""
    read = [collection for collection in collections if collection.sampler]
    if not read or not (sampler := read[0].sampler):
        sheet.unchecked("policy.squash policy.std-range data.transition", UNREAD)
        return None
    _policy(sampler, sheet)
    own, run = [_actions(collection) for collection in read], read[0].run
    steps = np.concatenate([collection.steps for collection in read])
    if {each.shape[1] for each in own} != {run.action_size}:
        sheet.unchecked("data.transition", "the numbers drawn at a step are not one for each action column")
    elif len(steps) < _FEWEST_DRAWS:
        sheet.unchecked("data.transition", "too few sampled actions could be set beside those taken")
    else:
        _taken(run, sampler, np.concatenate(own), run.experience.action[steps], sheet)
    return sampler


def _actions(collection: Collection) -> np.ndarray:
    assert collection.sampler is not None
    parts = zip(collection.sampler.parts, collection.drawn, strict=True)
    return np.hstack([drawn[:, ::2] if part.kind == "beta" else drawn for part, drawn in parts]).astype(float)


def _taken(run: Run, sampler: Sampler, own: np.ndarray, received: np.ndarray, sheet: Sheet) -> None:
    """The action that is scored must be the one that was carried out."""
    continuous = {part.continuous for part in sampler.parts}
    if continuous == {False}:
        same = (own == received - getattr(run.action_space, "start", 0)).all(1)
    elif continuous == {True}:
        same = rows_explained((own, np.tanh(own), np.tanh(np.tanh(own))), received, run.bounds)
        # Clipping to other bounds than the space's is a matter for data.action-scale.
        same |= all(map(_rises_with, own.T, received.T))
    else:  # the parts may be drawn in another order than the space's
        same = np.full(len(own), all(any(_rises_with(x, y) for x in own.T) for y in received.T))
    if same.all():
        sheet.passed(
            "data.transition", "each trained row holds the observation, action and reward of one step"
        )
    else:
        row = np.where(same, -1, np.abs(own - received).max(1)).argmax()
        message = (
            f"on {int((~same).sum())} of {len(same)} rows the action taken is not the one sampled; for "
            f"one, {np.round(own[row], 3)} was sampled and {np.round(received[row], 3)} taken"
        )
        sheet.failed("data.transition", message, at=run.stepped_at)


def _rises_with(own: np.ndarray, received: np.ndarray) -> bool:
    order = np.argsort(own)
    steps, rises = np.diff(own[order]), np.diff(received[order])
    return bool(
        (rises >= -1e-6).all() and (rises[steps == 0] <= 1e-6).all() and (rises.any() or not steps.any())
    )


def _policy(sampler: Sampler, sheet: Sheet) -> None:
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
