"""gae.normalise: what is done to advantages between GAE and the loss."""

from __future__ import annotations

import numpy as np

from rlconform.checks.alignment import Alignment, Weighting
from rlconform.checks.reading.on_policy import Minibatch, Round
from rlconform.checks.sheet import Sheet, close, number

_CLAUSE = "gae.normalise"
_LARGEST_EPSILON = 1e-4
_FEWEST_ROWS = 5


def _is_standardised(used: np.ndarray, scale: float, shift: float) -> bool:
    """Deviation 1, biased or not, short by at most the epsilon; and either centred or not shifted."""
    shortfall = _LARGEST_EPSILON * scale + 1e-4
    unit = any(-1e-4 < 1 - used.std(ddof=ddof) < shortfall for ddof in (0, 1))
    return unit and min(abs(used.mean()), abs(shift)) < 1e-3


def _used(*minibatches: Minibatch) -> np.ndarray:
    used = np.concatenate([minibatch.advantages for minibatch in minibatches])
    return used[np.isfinite(used)]


def check_normalisation(alignment: Alignment, sheet: Sheet, at: str) -> None:
    for current, weightings in alignment.weightings.items():
        if large := [each for each in weightings if len(_used(each.minibatch)) >= _FEWEST_ROWS]:
            _check_round(alignment, current, large, sheet, at)


def _check_round(
    alignment: Alignment, current: Round, weightings: list[Weighting], sheet: Sheet, at: str
) -> None:
    rollout, reward_scale = alignment.rollout, alignment.errors.recursion.reward_scale
    odd = [w for w in weightings if not _is_standardised(_used(w.minibatch), w.scale, w.shift)]
    scale, shift = weightings[0].scale, weightings[0].shift
    common = all(
        np.allclose((w.scale, w.shift), (scale, shift), atol=1e-3 * scale)
        for w in weightings
        if not w.renewed
    )
    whole = _used(*current.first_epoch)
    roughly = (
        not current.whole
        and abs(whole.std() - 1) < 4 / np.sqrt(len(whole))
        and (abs(shift) > 1e-3 or not close(scale, 1))
    )
    if not odd:
        form = "minibatch" if len(current.first_epoch) > 1 else "batch"
    elif common and (_is_standardised(whole, scale, shift) or roughly):
        form = "batch"
    elif common and abs(shift) < 1e-3 and (close(scale, 1) or close(scale * reward_scale, 1)):
        form = "none"
    elif np.fmax.reduce(np.abs(rollout.used - rollout.targets + rollout.value)) < 1e-4:
        form = "none"  # the value targets were standardised, and the advantages are what V leaves of them
    else:
        _fail(whole if common else _used(odd[0].minibatch), odd[0].scale, odd[0].shift, sheet, at)
        return
    wanted = rollout.run.told.get("normalise_advantages")
    sheet.dialect.setdefault("advantage-normalisation", form)
    if wanted is not None and wanted != (form != "none"):
        sheet.failed(
            _CLAUSE,
            f"normalisation was switched {'on' if wanted else 'off'}, and "
            f"advantages are {'not ' * wanted}normalised",
            at=at,
        )
    elif form == "none":
        sheet.inapplicable(_CLAUSE, "advantages are not normalised")
    else:
        sheet.passed(_CLAUSE, f"advantages are divided by their standard deviation over the {form}")


def _fail(used: np.ndarray, scale: float, shift: float, sheet: Sheet, at: str) -> None:
    message = (
        "the advantages in the loss have mean "
        f"{number(round(used.mean(), 6))} and deviation "
        f"{number(used.std())}"
    )
    deviation = used.std() / scale
    if any(close(scale * (used.std(ddof=ddof) / scale) ** 2, 1, 5e-3) for ddof in (0, 1)):
        sheet.failed(_CLAUSE, message, "This matches dividing by the variance.", at)
    elif close(scale, 1) and close(-shift, (used.mean() - shift) / deviation, 0.03):
        sheet.failed(_CLAUSE, message, "This matches `A − mean / std`, without its brackets.", at)
    elif abs(used.mean()) < 1e-3:
        diagnosis = "This matches centring without dividing." if close(scale, 1) else ""
        sheet.failed(_CLAUSE, message, diagnosis, at)
    else:
        sheet.unexplained(_CLAUSE, message, at)
