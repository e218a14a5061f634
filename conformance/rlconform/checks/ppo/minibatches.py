"""ppo.minibatch and ppo.kl-stop: which rows are trained on, and how often."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from rlconform.checks.compare import number
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, failed, measured, passed
from rlconform.evidence.identity import UNKNOWN
from rlconform.facts import Facts, NotApplicable, NotSeen
from rlconform.facts.dataflow import loss_at
from rlconform.facts.divergence import is_lost
from rlconform.facts.likelihood import Likelihood
from rlconform.facts.oracle import expected
from rlconform.facts.rounds import Round
from rlconform.facts.run import lookup
from rlconform.facts.tolerances import NEARLY_ALL
from rlconform.findings import Finding, Location
from rlreference.ppo import approximate_kl

_UNIDENTIFIED_SHARE = 25  # one row in so many, and two, may be missing because they were not identified
# Libraries test after each minibatch or each epoch, against 1 to 1.5 times the target.
_LARGEST_FACTOR, _FAR_PAST, _FAR_BELOW = 1.5, 4, 1000
_LEAST_EPOCH, _LEAST_CUT = 0.7, 0.2  # of a rollout that an epoch covers, and of an epoch that a stop saves


@check("ppo.minibatch", after=("data.transition", "ppo.kl-stop"))
def minibatch(facts: Facts) -> Notes:
    if lost := [term for term in facts.minibatches if is_lost(term.backward)]:
        lone = [term for term in lost if len(term.obs) == 1][:1]
        yield from (
            failed(
                "a minibatch of one row gives a NaN loss", "dividing by the deviation of one advantage", t.at
            )
            for t in lone
        )
        return
    # Where rounds have several epochs, one that ends within its first was stopped early.
    whole = [each for each in facts.rounds if each.has_epochs]
    whole = whole or [each for each in facts.rounds if each.whole and not facts.options.get("target_kl")]
    run, earlier, in_doubt = facts.run, set[int](), False
    for current in facts.rounds:
        at, batches = (
            loss_at(current.minibatches[0].backward),
            [t.obs[t.obs >= 0].tolist() for t in current.minibatches],
        )
        rows = {row for batch in batches for row in batch}
        unknown = sum(int((t.obs == UNKNOWN).sum()) for t in current.minibatches)
        slack = min(unknown, 2 + len(rows) // _UNIDENTIFIED_SHARE)
        if len(rows & earlier) > slack:
            fault = {"a buffer that is never cleared": len(earlier - rows) <= slack}
            yield failed(f"{len(rows & earlier)} rows of an earlier rollout are trained on again", fault, at)
        earlier |= rows
        cover = partial(_covers, current, batches, whole=current in whole)
        notes = list(cover(slack))
        # Blurred rows are also taken for their neighbours.
        if _objects(notes) and (
            run.recording.needs_wider_observations(run.experience) or not _objects(cover(unknown))
        ):
            in_doubt = True
        else:
            yield from notes
    yield measured("batch_size", len(facts.minibatches[0].obs))
    if in_doubt or any((term.obs == UNKNOWN).all() for term in facts.minibatches):
        raise NotSeen("the rows of some minibatches could not be identified")
    if not whole:
        raise NotSeen("no whole epoch was seen")
    yield measured("rollout_steps", _size(whole[0]))


def _size(current: Round) -> int:
    epoch, every = (
        len({row for term in terms for row in term.obs.tolist() if row >= 0})
        for terms in (current.first_epoch, current.minibatches)
    )
    return max(every, epoch + sum(map(_unidentified, current.first_epoch)))


def _unidentified(term: Likelihood) -> int:
    """Rows that are steps too, unlike padding."""
    rows = term.run.rows(term.calls[0])
    if rows is None or not (term.obs == UNKNOWN).any():
        return int((term.obs == UNKNOWN).sum())
    return int(np.unique(rows.seen[term.obs == UNKNOWN], axis=0).any(1).sum())


def _objects(notes: Iterable[Finding]) -> bool:
    return any(note.objects for note in notes)


def _covers(current: Round, batches: list[list[int]], slack: int, *, whole: bool) -> Iterator[Finding]:
    """`slack` rows may be missing."""
    at, rows = loss_at(current.minibatches[0].backward), {row for batch in batches for row in batch}
    yield from _in_turn(batches, rows, slack, at)
    if whole and all((term.obs != UNKNOWN).any() for term in current.minibatches):
        yield _all_collected(current, rows, slack, at)


def _in_turn(batches: list[list[int]], rows: set[int], slack: int, at: Location) -> Iterator[Finding]:
    known, counts = np.array(sorted(rows)), np.zeros(len(rows), dtype=int)
    for batch in batches if rows else ():
        np.add.at(counts, np.searchsorted(known, batch), 1)
        least = np.partition(counts, rank := min(slack, len(rows) - 1))[rank]
        if (ahead := int((counts > least + 1).sum())) > slack:
            fault = {"sampling with replacement": any(len(set(each)) < len(each) for each in batches)}
            message = f"{ahead} rows are used again before an epoch has covered all {len(rows)}"
            yield failed(message, fault, at, advisory=_only_skips(batches, len(rows)))
            return


def _only_skips(batches: list[list[int]], rows: int) -> bool:
    """Some epochs leave out a few rows, as a dropped last minibatch or a shifted window does."""
    epoch: list[int] = []
    for batch in batches:
        if len(set(batch)) < len(batch):
            return False
        if not set(batch).isdisjoint(epoch):
            if len(epoch) < _LEAST_EPOCH * rows:
                return False
            epoch = []
        epoch += batch
    return True


def _all_collected(current: Round, rows: set[int], slack: int, at: Location) -> Finding:
    experience = current.run.experience
    trained, values = np.isin(experience.obs, list(rows)), next(current.value_tables(), None)
    collected = (experience.time > current.collected_since) & (experience.time < current.start)
    # A step whose value was never asked for belongs to an evaluation; truncated rows may be dropped.
    # With no values, so does an episode none of whose steps is trained on.
    beside = lookup(trained, experience.following, False) | lookup(
        trained, experience.step_to[experience.obs], False
    )
    collected &= (
        np.isin(experience.env, experience.env[trained])
        & (trained | beside if values is None else np.isfinite(values[experience.obs]))
        & ~experience.truncated
    )
    if (missing := (collected & ~trained).sum()) > slack and not current.run.options.get("target_kl"):
        return failed(f"{missing} of the {collected.sum()} collected rows are never trained on", at=at)
    return passed(f"each epoch covers each of {len(rows)} rows once")


def _plain_estimate_passed(current: Round, limit: float) -> bool:
    """Some libraries test mean(log π_old − log π), which may stay negative for long after the policy moved.

    Whether they test it on each minibatch or each epoch, none trains on after a whole epoch over the limit.
    """
    over, size = [-term.log_ratio.mean() > limit for term in current.minibatches], len(current.first_epoch)
    return any(all(over[start : start + size]) for start in range(0, len(over) - size, size))


@check(
    "ppo.kl-stop",
    after=("ppo.ratio", "policy.sum-dims"),
    unseen="the KL target was not passed by every usual estimate",
)
def kl_stop(facts: Facts) -> Notes:
    if facts.stalled and facts.stalled.after == "nothing":
        yield failed("each update ends before the policy's first step, at a KL of 0", at=facts.stalled.at)
    current, target, epochs = facts.rounds[0], facts.options.get("target_kl"), facts.options.get("epochs")
    if not target or not epochs:
        raise NotApplicable("no KL target is known to be set")
    terms, per_epoch = current.minibatches, len(current.first_epoch)
    if not all(term.one_per_row for term in terms):
        raise NotSeen("there is not one ratio for each row")
    divergences = np.array([expected(approximate_kl, term.ratio) for term in terms])
    epoch = max(
        sum(len(term.obs) for term in current.first_epoch),
        _LEAST_EPOCH * facts.options.get("rollout_steps", 0),
    )
    stopped = sum(len(term.obs) for term in terms) < (epochs - _LEAST_CUT) * epoch
    since, limit = (
        divergences[np.logical_or.accumulate(divergences > _FAR_PAST * target)],
        _LARGEST_FACTOR * target,
    )
    if (
        len(since) > 3 * per_epoch
        and (since > limit).mean() > NEARLY_ALL
        and _plain_estimate_passed(current, limit)
    ):
        message = (
            f"the KL target was {target}, "
            f"and {len(since)} more minibatches were trained after it passed {number(since[0])}"
        )
        yield failed(message, {"ignoring the option": not stopped}, terms[0].at)
    elif stopped and divergences.max() < target / _FAR_BELOW and target > 1:
        yield failed(
            f"training stopped early at a KL of {number(divergences.max())}, "
            f"far below the target of {target}",
            at=terms[0].at,
        )
    elif stopped:
        yield passed(
            f"with a KL target of {target}, training stopped after minibatch {len(terms)}, "
            f"in epoch {1 + (len(terms) - 1) // per_epoch} of {epochs}"
        )
