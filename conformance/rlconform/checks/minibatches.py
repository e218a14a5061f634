"""ppo.minibatch and ppo.kl-stop: which rows are trained on, and how often."""

from __future__ import annotations

from collections import Counter

import numpy as np

from rlconform.checks.reading.on_policy import Round
from rlconform.checks.sheet import Sheet, loss_at, matching, number
from rlconform.evidence.identity import UNKNOWN


def check_coverage(rounds: list[Round], sheet: Sheet) -> None:
    earlier: set[int] = set()
    # Where rounds have several epochs, one that ends within its first was stopped early.
    whole = [each for each in rounds if len(each.first_epoch) < len(each.minibatches)]
    if not whole and not rounds[0].run.told.get("target_kl"):
        whole = [each for each in rounds if each.whole]
    for current in rounds:
        at, batches = (
            loss_at(current.minibatches[0].backward.place),
            [m.obs[m.obs >= 0].tolist() for m in current.minibatches],
        )
        rows = {row for batch in batches for row in batch}
        # A normalised row that was not identified may be any of those that seem to be missing.
        slack = sum(int((m.obs == UNKNOWN).sum()) for m in current.minibatches)
        slack = min(slack, 2 + len(rows) // 25)
        if len(rows & earlier) > slack:
            sheet.failed(
                "ppo.minibatch",
                f"{len(rows & earlier)} rows of an earlier rollout are trained on again",
                matching({"a buffer that is never cleared": len(earlier - rows) <= slack}),
                at,
            )
        earlier |= rows
        counts: Counter[int] = Counter()
        for batch in batches:
            counts.update(batch)
            least = (
                np.partition([counts[row] for row in rows], min(slack, len(rows) - 1))[
                    min(slack, len(rows) - 1)
                ]
                if rows
                else 0
            )
            ahead = sum(count > least + 1 for count in counts.values())
            if ahead > slack:
                sheet.failed(
                    "ppo.minibatch",
                    f"{ahead} rows are used again before an epoch has covered all {len(rows)}",
                    matching({"sampling with replacement": any(len(set(b)) < len(b) for b in batches)}),
                    at,
                )
                break
        if current in whole:
            _all_collected(current, rows, slack, sheet, at)
    sheet.measured("batch_size", len(rounds[0].minibatches[0].obs))
    if whole:
        sheet.measured(
            "rollout_steps", len({row for m in whole[0].minibatches for row in m.obs.tolist() if row >= 0})
        )
    else:
        sheet.unchecked("ppo.minibatch", "no whole epoch was seen")


def _all_collected(current: Round, rows: set[int], slack: int, sheet: Sheet, at: str) -> None:
    experience = current.run.experience
    trained = np.isin(experience.obs, list(rows))
    values = next(current.value_tables(), np.zeros(len(experience.observations)))
    during = (experience.time > current.collected_since) & (experience.time < current.start)
    # A step whose value was never asked for belongs to an evaluation; truncated rows may be dropped.
    collected = (
        during
        & np.isin(experience.env, experience.env[trained])
        & np.isfinite(values[experience.obs])
        & ~experience.truncated
    )
    missing = collected & ~trained
    if missing.sum() > slack and not current.run.told.get("target_kl"):
        sheet.failed(
            "ppo.minibatch",
            f"{int(missing.sum())} of the {int(collected.sum())} collected rows are never trained on",
            at=at,
        )
    else:
        sheet.passed("ppo.minibatch", f"each epoch covers each of {len(rows)} rows once")


def lone_row_breaks(rounds: list[Round], sheet: Sheet) -> bool:
    """Whether a minibatch of one row gave a loss that is not a number."""
    for minibatch in (m for current in rounds for m in current.minibatches if len(m.obs) == 1):
        if not all(np.isfinite(loss.value).all() for loss in minibatch.backward.losses):
            sheet.failed(
                "ppo.minibatch",
                "a minibatch of one row gives a NaN loss",
                "This matches dividing by the deviation of one advantage.",
                loss_at(minibatch.backward.place),
            )
            return True
    return False


def _plain_estimate_passed(current: Round, limit: float) -> bool:
    """Some libraries test mean(log π_old − log π), which may stay negative for long after the policy moved.

    Whether they test it on each minibatch or each epoch, none trains on after a whole epoch over the limit.
    """
    over = [-minibatch.log_ratio.mean() > limit for minibatch in current.minibatches]
    size = len(current.first_epoch)
    return any(all(over[start : start + size]) for start in range(0, len(over) - size, size))


def check_early_stop(current: Round, sheet: Sheet) -> None:
    told = current.run.told
    target, epochs = told.get("target_kl"), told.get("epochs")
    if not target or not epochs:
        sheet.inapplicable("ppo.kl-stop", "no KL target is known to be set")
        return
    if not all(minibatch.one_ratio_per_row for minibatch in current.minibatches):
        sheet.unchecked("ppo.kl-stop", "there is not one ratio for each row")
        return
    divergences = np.array([np.mean(m.ratio - 1 - m.log_ratio) for m in current.minibatches])
    epoch = max(sum(len(m.obs) for m in current.first_epoch), 0.7 * told.get("rollout_steps", 0))
    stopped = sum(len(m.obs) for m in current.minibatches) < (epochs - 0.2) * epoch
    at, per_epoch = loss_at(current.minibatches[0].backward.place), len(current.first_epoch)
    # Libraries test after each minibatch or each epoch, against 1 to 1.5 times the target.
    over = np.flatnonzero(divergences > 4 * target)
    if (
        len(over)
        and len(divergences) - over[0] > 3 * per_epoch
        and (divergences[over[0] :] > 1.5 * target).mean() > 0.9
        and _plain_estimate_passed(current, 1.5 * target)
    ):
        message = (
            f"the KL target was {target}, and {len(divergences) - over[0]} more minibatches "
            f"were trained after it passed {number(divergences[over[0]])}"
        )
        sheet.failed("ppo.kl-stop", message, matching({"ignoring the option": not stopped}), at)
    elif stopped and divergences.max() < target / 1000 and target > 1:
        sheet.failed(
            "ppo.kl-stop",
            "training stopped early at a KL of "
            f"{number(divergences.max())}, far below the target of {target}",
            at=at,
        )
    elif stopped:
        sheet.passed(
            "ppo.kl-stop",
            f"with a KL target of {target}, training stopped after minibatch {len(divergences)}, "
            f"in epoch {1 + (len(divergences) - 1) // per_epoch} of {epochs}",
        )
    else:
        sheet.unchecked("ppo.kl-stop", "the KL target was not passed by every usual estimate")
