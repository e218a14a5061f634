"""gae.recursion: finds the recursion that advantages obey, for the other gae clauses to build on."""

from __future__ import annotations

import numpy as np

from rlconform.checks.alignment import Alignment
from rlconform.checks.boundaries import Boundaries
from rlconform.checks.normalisation import check_normalisation
from rlconform.checks.reading.fitting import columns, exact_fit
from rlconform.checks.reading.on_policy import Round
from rlconform.checks.reading.recursion import ROUNDING, Recursion, Rollout
from rlconform.checks.reading.renewal import Errors
from rlconform.checks.reading.rewards import displacements
from rlconform.checks.reading.run import lookup
from rlconform.checks.returns import check_returns
from rlconform.checks.sheet import Sheet, close, loss_at, matching, number

_FEWEST_ROWS = 48  # of one round; smaller rounds are pooled
_FEWEST_PAIRS = 32  # of consecutive rows; on fewer, the fit takes some dialects for faults
_NO_TRACE = 1e-3
_NO_SUCH_ROW = {
    "gae.terminal": "no terminated row was trained on",
    "gae.truncation": "no row cut by a time limit was trained on",
    "gae.episode-cut": "no episode's last row was trained on",
    "data.final-observation": "no row cut by a time limit was seen to bootstrap",
}


def check(rounds: list[Round], sheet: Sheet) -> None:
    earlier, judged = np.zeros(0), []
    large = [one for one in rounds if sum(len(each.obs) for each in one.first_epoch) >= _FEWEST_ROWS]
    small = [one for one in rounds if one not in large]
    for chosen in filter(None, [*([one] for one in large), small]):
        tables = list(zip(*(one.value_tables() for one in chosen), strict=False))
        rollouts = [Rollout(chosen, list(values)) for values in tables]
        rollouts = [rollout for rollout in rollouts if rollout.inner.sum() >= _FEWEST_PAIRS]
        differing = [rollout for rollout in rollouts if np.nanstd(rollout.value) > 1e-5]
        if differing and not sheet.broken("gae.recursion", "ppo.alignment"):
            _check_rollouts(differing, earlier, sheet)
            earlier = differing[0].targets - differing[0].value
            judged.append(differing[0])
    if not judged:
        sheet.unchecked(
            "gae ppo.alignment", "too few consecutive steps with known, differing values were trained on"
        )
    elif _end_unseen(rounds, judged):
        sheet.unchecked("gae.truncation", "the recording ended before a rollout's last row was trained on")
    sheet.unchecked_if_silent("gae.normalise", "the minibatches are too small to show a deviation")
    # One round may lack a kind of row that another has.
    noted = {finding.clause for finding in sheet.judgement().findings}
    for clause, reason in _NO_SUCH_ROW.items():
        if clause not in noted:
            broken = sheet.broken("gae.recursion")
            sheet.unchecked(clause, "cannot be judged while gae.recursion fails" if broken else reason)


def _end_unseen(rounds: list[Round], judged: list[Rollout]) -> bool:
    experience = rounds[0].run.experience
    in_mid_episode = ~experience.ended[np.searchsorted(experience.time, [one.start for one in rounds]) - 1]
    seen = any(rollout.interrupted.any() for rollout in judged) or any(one.whole for one in rounds)
    return bool(in_mid_episode.any() and not seen)


def _check_rollouts(rollouts: list[Rollout], earlier: np.ndarray, sheet: Sheet) -> None:
    at = loss_at(rollouts[0].rounds[0].minibatches[0].backward.place)
    readings = [(rollout, recursion) for rollout in rollouts if (recursion := _reading(rollout, sheet))]
    if readings:
        _judge(*max(readings, key=lambda reading: reading[1].share), earlier, sheet, at)
        return
    rollout = rollouts[0]
    of_targets = rollout.explain(rollout.targets - rollout.value)
    if of_targets is None:
        _diagnose(rollout, sheet, at)
    elif _says_nothing_of_lambda(of_targets):
        # The advantages may still be what the present V leaves of these targets.
        aside = Sheet("ppo")
        boundaries = Boundaries(rollout, of_targets, earlier, aside, at)
        boundaries.check()
        alignment = Alignment(Errors(rollout, of_targets, boundaries.sound))
        if not alignment.stray:
            _judge(rollout, of_targets, earlier, sheet, at)
            return
        # Faulty episode ends show in the targets, and explain unreadable advantages.
        if aside.broken("gae.terminal", "gae.episode-cut"):
            Boundaries(rollout, of_targets, earlier, sheet, at).check()
        else:
            alignment.report(sheet, at)
    else:
        _judge(rollout, of_targets, earlier, sheet, at)
        return
    sheet.unchecked("gae ppo.alignment", "the advantages could not be taken apart")


def _says_nothing_of_lambda(of_targets: Recursion) -> bool:
    """True of a reward-to-go, and of one-step targets."""
    return close(of_targets.trace, of_targets.gamma) or abs(of_targets.trace) < _NO_TRACE


def _reading(rollout: Rollout, sheet: Sheet) -> Recursion | None:
    """The recursion of the advantages in the loss, read by the surest way that is open."""
    residuals = rollout.targets - rollout.value
    if of_targets := rollout.explain(residuals):
        if rollout.maps(residuals) is not None:
            return of_targets
        if _says_nothing_of_lambda(of_targets):
            summed = Errors(rollout, of_targets, rollout.inner | rollout.ends).as_used()
            if np.isfinite(summed.advantages).mean() > 0.9 and rollout.maps(summed.advantages) is not None:
                return summed
    if sheet.broken("ppo.clip"):
        return None  # the loss's slope is then no advantage
    found = rollout.explain(rollout.used)
    if found and found.share == 1:
        return found
    # Rows whose neighbours share their minibatch obey a recursion even where its units are its own.
    common = rollout.in_common_units()
    readings = filter(None, [found, None if common is None else rollout.explain(common)])
    return max(readings, key=lambda reading: reading.share, default=None)


def _judge(rollout: Rollout, recursion: Recursion, earlier: np.ndarray, sheet: Sheet, at: str) -> None:
    if abs(recursion.reward_scale) < 1e-4 and _displaced_rewards(rollout, recursion, sheet, at):
        return
    _parameters(rollout, recursion, sheet, at)
    boundaries = Boundaries(rollout, recursion, earlier, sheet, at)
    if recursion.gamma > 0 and recursion.reward_scale > 0:
        boundaries.check()
    errors = Errors(rollout, recursion, boundaries.sound)
    check_returns(errors, sheet)
    alignment = Alignment(errors, right_targets=not sheet.broken("gae.returns"))
    if alignment.report(sheet, at):
        check_normalisation(alignment, sheet, at)


def _displaced_rewards(rollout: Rollout, recursion: Recursion, sheet: Sheet, at: str) -> bool:
    """Where a row's own reward has no weight, a neighbour's may stand in its place."""
    advantages = recursion.advantages
    used = advantages + rollout.value - recursion.gamma * rollout.next_value
    used -= recursion.trace * rollout.after(advantages)
    for displacement in displacements(rollout.run, rollout.steps):
        rows = rollout.inner & np.isfinite(used + displacement.rewards)
        if rows.sum() >= 16 and np.corrcoef(used[rows], displacement.rewards[rows])[0, 1] > 0.9:
            message = f"each row's advantage holds the reward of {displacement.description}"
            sheet.failed("data.transition", message, "This matches arrays that are stored out of step.", at)
            sheet.unchecked("gae ppo.alignment", "cannot be judged while data.transition fails")
            return True
    return False


def _parameters(rollout: Rollout, recursion: Recursion, sheet: Sheet, at: str) -> None:
    told, gamma = rollout.run.told, recursion.gamma
    lam = round(recursion.trace / gamma, 6) if abs(gamma) > 1e-4 else 0.0
    sheet.measured("gamma", gamma)
    sheet.measured("gae_lambda", lam)
    seen = f"the advantages follow γ = {number(gamma)} and λ = {number(lam)}"
    if recursion.reward_scale < 1e-4:
        sheet.failed(
            "gae.recursion",
            f"the reward enters the advantage with weight {number(round(recursion.reward_scale, 6))}",
            at=at,
        )
    elif not (1e-4 < gamma < 1 + 1e-4 and -1e-4 < lam < 1 + 1e-4):
        sheet.failed("gae.recursion", f"{seen}, which are no discounts", at=at)
    elif not close(gamma, told.get("gamma", gamma)) or abs(lam - told.get("gae_lambda", lam)) > 1e-3:
        wanted = told.get("gamma", gamma), told.get("gae_lambda", lam)
        guesses = {
            "a trace that decays by λ alone": (wanted[0], wanted[1] / wanted[0]),
            "leaving λ out": (wanted[0], 1),
            "swapping γ and λ": wanted[::-1],
            "leaving γ out of δ": (1, wanted[0] * wanted[1]),
            "one-step errors without a trace": (wanted[0], 0),
        }
        diagnosis = matching(
            {name: np.allclose(pair, (gamma, lam), atol=1e-3) for name, pair in guesses.items()}
        )
        sheet.failed(
            "gae.recursion",
            f"γ and λ were set to {number(wanted[0])} and {number(wanted[1])}, and {seen}",
            diagnosis,
            at,
        )
    elif "gamma" not in told and close(gamma, 1, 1e-4):
        sheet.failed(
            "gae.recursion",
            "V(s′) is not discounted in δ: γ = 1",
            "This matches leaving γ out.",
            at,
            advisory=True,
        )
    elif "gae_lambda" not in told and abs(lam) < _NO_TRACE:
        message = "each advantage is its own δ, and no later one reaches it: λ = 0"
        sheet.failed(
            "gae.recursion", message, "This matches one-step errors without a trace.", at, advisory=True
        )


def _diagnose(rollout: Rollout, sheet: Sheet, at: str) -> None:
    """No recursion holds: look for the wrong one that does."""
    residuals = rollout.targets - rollout.value
    values = (
        residuals if np.isfinite(residuals).sum() > 16 and np.nanstd(rollout.targets) > 1e-6 else rollout.used
    )
    rows = rollout.inner & np.isfinite(values + rollout.after(values))
    if values is rollout.used and sheet.broken("ppo.clip"):
        return
    if rows.any() and np.abs(values[rows]).max() < ROUNDING:
        sheet.failed(
            "gae.recursion", f"the advantage is zero on all {int(rows.sum())} mid-episode rows", at=at
        )
        return
    usual = [np.ones(len(values)), rollout.next_value, rollout.value]
    guesses = [
        ("data.transition", f"the reward of {d.description}", [*usual, d.rewards, rollout.after(values)])
        for d in displacements(rollout.run, rollout.steps)
    ]
    guesses += [
        (
            "gae.recursion",
            "accumulating forwards in time",
            [*usual, rollout.reward, lookup(values, rollout.previous_row, np.nan)],
        ),
        ("gae.recursion", "leaving V(s) out of δ", [*usual, rollout.reward, rollout.after(values)]),
    ]
    for clause, name, features in guesses:
        table = columns(*features)
        usable = rows & np.isfinite(table).all(1)
        fit = exact_fit(table[usable], values[usable], ROUNDING * np.nanmax(np.abs(values)))
        if fit and abs(fit.coefficients[3]) > 1e-4:  # the reward's
            sheet.failed(
                clause,
                "the advantages do not follow A = δ + γλ·A′",
                f"This matches using {name}." if "reward" in name else f"This matches {name}.",
                at,
            )
            return
    if rows.sum() < 16:
        return
    # A row's advantage holds its own reward, whatever else is wrong; another row's does not.
    tie = abs(np.corrcoef(values[rows], rollout.reward[rows])[0, 1]) * np.sqrt(rows.sum())
    if tie < 3 and rows.sum() >= 60:
        sheet.failed(
            "ppo.alignment",
            "the advantages have nothing to do with their rows' rewards",
            matching(
                {"flattening time and environments in two different orders": _transposed(rollout, values)}
            ),
            at,
        )
    else:
        sheet.unexplained(
            "gae.recursion",
            f"no γ and λ make A = δ + γλ·A′ hold on the {int(rows.sum())} mid-episode rows",
            at,
        )


def _transposed(rollout: Rollout, values: np.ndarray) -> bool:
    """Whether these obey a recursion once time and environments trade places."""
    envs = lookup(rollout.run.experience.env, rollout.steps)
    count = len(np.unique(envs))
    if len(values) % count:
        return False
    for order in (np.argsort(rollout.steps), np.lexsort((rollout.steps, envs))):
        for shape in ((count, -1), (-1, count)):
            restored = np.empty_like(values)
            restored[order] = values[order].reshape(shape).T.ravel()
            if rollout.explain(restored):
                return True
    return False
