"""gae.normalise: what is done to advantages between GAE and the loss."""

import numpy as np

from rlconform.checks.compare import number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, inapplicable, passed, unexplained
from rlconform.checks.ppo.alignment import require_aligned
from rlconform.facts import Facts
from rlconform.facts.advantages import Estimate
from rlconform.facts.alignment import Weighting
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.rounds import Round
from rlconform.facts.tolerances import FITTED, GUESS, ROUGH_SETTING, SETTING, close
from rlconform.findings import Finding, Location

_LARGEST_EPSILON = 1e-4
_FEWEST_TO_SPREAD = 5  # rows


def _used(*terms: Likelihood) -> np.ndarray:
    used = np.concatenate([term.weights for term in terms])
    return used[np.isfinite(used)]


def _is_standardised(used: np.ndarray, scale: float, shift: float) -> bool:
    """Deviation 1, biased or not, short by at most the epsilon; and either centred or not shifted."""
    unit = any(-FITTED < 1 - used.std(ddof=ddof) < _LARGEST_EPSILON * scale + FITTED for ddof in (0, 1))
    return unit and min(abs(used.mean()), abs(shift)) < SETTING


@check(
    "gae.normalise",
    after=("ppo.clip", "ppo.ratio", "pg.objective"),
    unseen="the minibatches are too small to show a deviation",
)
def normalise(facts: Facts) -> Notes:
    wanted, forms = facts.options.get("normalise_advantages"), []
    for estimate in facts.advantages:
        require_aligned(facts, estimate)
        for current, weightings in estimate.alignment.weightings.items():
            if large := [each for each in weightings if len(_used(each.term)) >= _FEWEST_TO_SPREAD]:
                if isinstance(form := _form(estimate, current, large), Finding):
                    yield form
                    continue
                forms.append(form)
                yield dialect("advantage-normalisation", forms[0])
                if wanted is not None and wanted != (form != "none"):
                    message = (
                        f"normalisation was switched {'on' if wanted else 'off'}, "
                        f"and advantages are {'not ' * wanted}normalised"
                    )
                    yield failed(message, at=estimate.used_at)
                elif form == "none":
                    yield inapplicable("advantages are not normalised")
                else:
                    yield passed(f"advantages are divided by their standard deviation over the {form}")


def _form(estimate: Estimate, current: Round, weightings: list[Weighting]) -> str | Finding:
    rollout, whole, scale, shift = (
        estimate.rollout,
        _used(*current.first_epoch),
        weightings[0].scale,
        weightings[0].shift,
    )
    odd = [each for each in weightings if not _is_standardised(_used(each.term), each.scale, each.shift)]
    common = all(
        np.allclose((w.scale, w.shift), (scale, shift), atol=SETTING * scale)
        for w in weightings
        if not w.renewed
    )
    unshifted = abs(shift) < SETTING
    roughly = (
        not current.whole
        and abs(whole.std() - 1) < 4 / np.sqrt(len(whole))
        and not (unshifted and close(scale, 1))
    )
    if not odd:
        return "minibatch" if len(current.first_epoch) > 1 else "batch"
    if common and (_is_standardised(whole, scale, shift) or roughly):
        return "batch"
    if common and unshifted and (close(scale, 1) or close(scale * estimate.recursion.reward_scale, 1)):
        return "none"
    if np.fmax.reduce(np.abs(rollout.used - rollout.residuals)) < FITTED:
        return "none"  # the value targets were standardised, and the advantages are what V leaves of them
    return _wrong(whole if common else _used(odd[0].term), odd[0], estimate.used_at)


def _wrong(used: np.ndarray, weighting: Weighting, at: Location) -> Finding:
    scale, shift, centred = weighting.scale, weighting.shift, abs(used.mean()) < SETTING
    message = (
        f"the advantages in the loss have mean {number(round(used.mean(), 6))} "
        f"and deviation {number(used.std())}"
    )
    faults = {
        "dividing by the variance": any(
            close(used.var(ddof=ddof) / scale, 1, ROUGH_SETTING) for ddof in (0, 1)
        ),
        "`A − mean / std`, without its brackets": close(scale, 1)
        and close(-shift, (used.mean() - shift) / used.std(), 3 * GUESS),
        "centring without dividing": centred and close(scale, 1),
    }
    return failed(message, faults, at) if centred or any(faults.values()) else unexplained(message, at)
