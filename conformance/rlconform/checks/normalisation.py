"""gae.normalise: what is done to advantages between GAE and the loss."""

from __future__ import annotations

import numpy as np

from rlconform.checks.reading.recursion import Recursion, Rollout
from rlconform.checks.sheet import Sheet, close, number

_CLAUSE = "gae.normalise"
_LARGEST_EPSILON = 1e-4


def _is_standardised(used: np.ndarray, scale: float, shift: float) -> bool:
    """Deviation 1, biased or not, short by at most the epsilon; and either centred or not shifted."""
    shortfall = _LARGEST_EPSILON * scale + 1e-4
    unit = any(-1e-4 < 1 - used.std(ddof=ddof) < shortfall for ddof in (0, 1))
    return unit and min(abs(used.mean()), abs(shift)) < 1e-3


def check_normalisation(rollout: Rollout, recursion: Recursion, sheet: Sheet, at: str) -> None:
    maps = rollout.maps(recursion.advantages)
    assert maps is not None
    used = [
        m.advantages[np.isfinite(m.advantages)] for current in rollout.rounds for m in current.first_epoch
    ]
    batches = [advantages for advantages in used if len(advantages) >= 5]
    scale, shift = maps[0]
    wholes = [np.concatenate([m.advantages for m in current.first_epoch]) for current in rollout.rounds]
    whole = wholes[0][np.isfinite(wholes[0])]
    common = np.allclose(maps[: len(rollout.rounds[0].first_epoch)], maps[0], atol=1e-3 * scale)
    current = rollout.rounds[0]
    complete = len(current.first_epoch) < len(current.minibatches) or rollout.run.told.get("epochs") == 1
    roughly = not complete and abs(whole.std() - 1) < 4 / np.sqrt(len(whole)) and abs(shift) > 1e-3
    if all(_is_standardised(batch, maps[:, 0].max(), np.abs(maps[:, 1]).max()) for batch in batches):
        form = "minibatch" if len(current.first_epoch) > 1 else "batch"
    elif common and (_is_standardised(whole, scale, shift) or roughly):
        form = "batch"
    elif common and abs(shift) < 1e-3 and (close(scale, 1) or close(scale * recursion.reward_scale, 1)):
        form = "none"
    elif np.fmax.reduce(np.abs(rollout.used - rollout.targets + rollout.value)) < 1e-4:
        form = "none"  # the value targets were standardised, and the advantages are what V leaves of them
    else:
        _fail(batches[0] if not common else whole, scale, shift, sheet, at)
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
