"""The data clauses for replayed batches: each row against the step that happened."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

import numpy as np

from rlconform.checks.reading.action_map import ActionMap
from rlconform.checks.reading.bootstrap import Lesson, next_observations, span_of
from rlconform.checks.reading.choices import choices_since
from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.run import Run, lookup
from rlconform.checks.reading.target_rows import Rows
from rlconform.checks.sheet import Sheet, count_of, matching
from rlconform.evidence.graph import Call
from rlconform.evidence.identity import INVENTED


def beyond_chance(run: Run, call: Call, wrong: np.ndarray, among: np.ndarray) -> bool:
    """Normalised rows are identified by nearness, which may err on a few; exact ones never do."""
    rows = run.rows(call)
    return bool((wrong & among).sum() > (0 if rows and rows.exact else max(2, 0.02 * among.sum())))


def check_observations(run: Run, calls: list[Call], sheet: Sheet) -> np.ndarray:
    """Rows that no environment emitted fail. Returns which rows begin at an episode's final observation."""
    obs = np.concatenate([run.obs(call) for call in calls])
    rows = next(filter(None, map(run.rows, calls)))
    sheet.dialect["observations"] = "raw" if rows.exact else "normalised"
    if (obs == INVENTED).any():
        seen = np.concatenate([found.seen.value for found in map(run.rows, calls) if found])[obs == INVENTED]
        diagnosis = "" if seen.any() else "This matches sampling slots of the buffer that were never filled."
        sheet.failed(
            "data.transition",
            f"{count_of(obs == INVENTED, obs != -1)} trained rows hold an "
            "observation that no environment emitted",
            diagnosis,
            run.stepped_at,
        )
    experience = run.experience
    stepless = lookup(experience.step_from, obs, 0) < 0
    return stepless & lookup(~experience.ordinary, lookup(experience.step_to, obs), False)


def report_rollout_resets(run: Run, calls: list[Call], sheet: Sheet) -> None:
    """For PPO, which trains on every row: a reset step is followed by the reset's own observation."""
    final, experience = check_observations(run, calls, sheet), run.experience
    obs = np.concatenate([run.obs(call) for call in calls])
    after_reset = lookup(experience.reset_obs, lookup(experience.step_to, obs[final]))
    stepped = lookup(experience.time, lookup(experience.step_from, after_reset), np.inf) < calls[-1].head.time
    first = (obs >= 0) & (lookup(experience.step_to, obs, 0) < 0)
    shifted = not first.any()  # a dropped reset spares the run's very first observation
    rows = run.rows(calls[0])
    if rows and rows.exact and stepped.any() and not shifted and not np.isin(after_reset, obs).any():
        sheet.failed(
            "data.transition",
            f"{int(final.sum())} rows pair a step with an observation from before the last reset",
            "This matches dropping what `reset()` returns.",
            run.stepped_at,
        )
        sheet.unchecked("data.autoreset", "cannot be judged while data.transition fails")
    else:
        report_reset_rows(run, final, calls, sheet)


def report_reset_rows(run: Run, final: np.ndarray, calls: list[Call], sheet: Sheet) -> None:
    obs = np.concatenate([run.obs(call) for call in calls])
    first = (obs >= 0) & (lookup(run.experience.step_to, obs, 0) < 0)
    if final.sum() >= 10 and first.sum() < 0.1 * final.sum() and not sheet.broken("critic.loss"):
        message = (
            f"{int(final.sum())} of {len(final)} trained rows begin at an episode's final observation, "
            f"and {int(first.sum())} at its first"
        )
        diagnosis = "This matches storing the observation after the step, not the one before it."
        sheet.failed("data.transition", message, diagnosis, run.stepped_at)
        sheet.unchecked("data.autoreset", "cannot be judged while data.transition fails")
    elif beyond_chance(run, calls[0], final, np.ones(len(final), dtype=bool)):
        message = (
            f"{int(final.sum())} of {len(final)} trained rows begin at an episode's "
            "final observation, where no step was taken"
        )
        sheet.failed(
            "data.autoreset",
            message,
            "This matches storing the reset step of a gymnasium 1 vector environment.",
            run.stepped_at,
        )
    elif lookup(~run.experience.ordinary, lookup(run.experience.step_from, obs), False).any():
        sheet.passed("data.autoreset", f"none of {len(final)} trained rows spans two episodes")
    else:
        sheet.unchecked("data.autoreset", "no episode's end was among the trained rows")


def check(reading: OffPolicy, lessons: list[Lesson], rows: Rows | None, sheet: Sheet) -> None:
    run, updates = reading.run, reading.critic_updates
    experience, calls = run.experience, [update.predictions[0] for update in updates]
    final = check_observations(run, calls, sheet)
    n = lessons[0].n if lessons else 1
    obs, steps = (np.concatenate([read(call) for call in calls]) for read in (run.obs, run.steps))
    seen = np.concatenate([next_observations(update) for update in updates])
    last = span_of(run, steps, seen, n).last
    true_next, known = lookup(experience.next_obs, last), (steps >= 0) & (seen != -1)

    forms = {found.exact for call in (calls[0], *reading.bootstrap_calls) if (found := run.rows(call))}
    if len(forms) > 1:
        sheet.failed(
            "data.transition",
            "of a row's two observations, one is normalised and the other is not",
            at=updates[0].location,
        )

    ordinary = known & lookup(experience.ordinary, last, False)
    if beyond_chance(run, calls[0], seen != true_next, ordinary):
        wrong = ordinary & (seen != true_next)
        diagnosis = (
            "This matches storing `obs` after it was overwritten by `next_obs`."
            if (seen == obs)[wrong].all()
            else ""
        )
        sheet.failed(
            "data.transition",
            f"on {count_of(wrong, ordinary)} mid-episode rows the next "
            "observation is not the one that followed",
            diagnosis,
            run.stepped_at,
        )
    after_reset = lookup(experience.reset_obs, lookup(experience.step_to, obs))
    # A reset step leads to the reset's own observation; a stale `obs` leads to some later step's.
    after_first_step = lookup(experience.next_obs, lookup(experience.step_from, after_reset))
    later = (seen == after_first_step) if n > 1 else (seen != after_reset) & (seen > obs)
    stale = final & (seen >= 0) & (after_reset >= 0) & later
    if beyond_chance(run, calls[0], stale, np.ones(len(stale), dtype=bool)):
        message = f"{int(stale.sum())} rows pair a step with an observation from before the last reset"
        sheet.failed(
            "data.transition",
            message,
            "This matches dropping what `reset()` returns, or evaluating on this environment.",
            run.stepped_at,
        )
    _empty_rows(reading, sheet)
    _actions(reading, sheet)
    _twins_rows(reading, sheet)
    report_reset_rows(run, final & ~stale, calls, sheet)
    if rows is None or not ordinary.any():
        sheet.unchecked(
            "data.transition",
            "the rewards and next observations of the rows could not be read from the target",
        )
    elif sheet.broken("critic.loss"):
        sheet.unchecked("data.transition", "cannot be judged while critic.loss fails")
    elif reading.action_map is None:
        sheet.unchecked(
            "data.transition", "the critic's actions could not be set beside those that were taken"
        )
    else:
        sheet.passed(
            "data.transition",
            "observation, action, reward and next observation belong "
            f"together on {int((steps >= 0).sum())} rows",
        )

    truncated = known & lookup(experience.truncated & ~experience.terminated, last, False)
    cut = rows is not None and not (rows.differs_from(rows.reward) & rows.truncated & ~rows.terminated).any()
    if not truncated.any() and sheet.dialect.get("truncated-rows") == "dropped":
        sheet.inapplicable("data.final-observation", "rows that a time limit cuts are never trained on")
    elif not truncated.any() or cut:
        sheet.unchecked("data.final-observation", "no episode's last row was bootstrapped")
    elif beyond_chance(run, calls[0], seen != true_next, truncated):
        _wrong_final_observation(run, truncated & (seen != true_next), truncated, seen, last, sheet)
    else:
        sheet.passed(
            "data.final-observation",
            f"all {int(truncated.sum())} truncated rows hold their episode's final observation",
        )
    _fresh_batch(reading, sheet)


def _empty_rows(reading: OffPolicy, sheet: Sheet) -> None:
    """Normalisation disguises an empty slot's zeros, but leaves s equal to s′, beside an action of zero."""
    run, empty = reading.run, 0
    for update in reading.critic_updates:
        now = run.rows(update.predictions[0])
        then = run.rows(update.bootstrap.calls[0]) if update.bootstrap else None
        if now and then and now.extra and not now.exact and now.seen.value.shape == then.seen.value.shape:
            empty += int(((now.seen.value == then.seen.value).all(1) & ~now.extra.value.any(1)).sum())
    if empty and not run.choices:
        diagnosis = "This matches sampling slots of the buffer that were never filled."
        sheet.failed("data.transition", f"{empty} trained rows are empty", diagnosis, run.stepped_at)


def _wrong_final_observation(
    run: Run, wrong: np.ndarray, among: np.ndarray, seen: np.ndarray, last: np.ndarray, sheet: Sheet
) -> None:
    experience = run.experience
    if (seen == lookup(experience.obs, last))[wrong].all() and not sheet.broken("data.transition"):
        message = f"{count_of(wrong, among)} truncated rows bootstrap from V(s), an approximation of V(s′)"
        sheet.failed("target.truncation", message, at=run.stepped_at, advisory=True)
        sheet.unchecked("data.final-observation", "truncated rows bootstrap from their own observation")
        return
    reset = (seen == lookup(experience.reset_obs, last))[wrong].mean() > 0.8
    diagnosis = "This matches storing the observation that the automatic reset returned." if reset else ""
    sheet.failed(
        "data.transition" if run.recording.log.offline else "data.final-observation",
        f"{count_of(wrong, among)} truncated rows bootstrap from another observation than the final one",
        diagnosis,
        run.stepped_at,
    )


def _actions(reading: OffPolicy, sheet: Sheet) -> None:
    run, mapping = reading.run, reading.action_map
    steps, own = reading.trained_rows
    received = run.experience.action[steps]
    if own.shape != received.shape or sheet.broken("critic.loss"):
        return
    wrong = ~mapping.explains(own, received) if mapping else np.ones(len(steps), dtype=bool)
    if not beyond_chance(run, reading.critics[0], wrong, np.ones(len(wrong), dtype=bool)):
        return
    seen = (
        f"on {int(wrong.sum())} of {len(wrong)} distinct rows; for one, the critic got "
        f"{np.round(own[wrong][0], 3)} and the environment {np.round(received[wrong][0], 3)}"
    )
    second = ActionMap.fitted(own[wrong], received[wrong], run.bounds) if mapping and run.bounds else None
    if second and second.explains(own[wrong], received[wrong]).mean() > 0.9:
        diagnosis = "This matches storing warm-up actions and the policy's actions in different units."
        sheet.failed(
            "data.action-scale", f"stored actions follow a second mapping {seen}", diagnosis, run.stepped_at
        )
    else:
        noiseless = _are_noiseless(reading, steps[wrong], own[wrong])
        diagnosis = matching({"storing the policy's action from before its noise or clipping": noiseless})
        sheet.failed(
            "data.transition", f"the action is not the one that was taken {seen}", diagnosis, run.stepped_at
        )


def _are_noiseless(reading: OffPolicy, steps: np.ndarray, stored: np.ndarray) -> bool:
    """Whether stored actions are those that the actor's outputs give without noise."""
    actor = next(iter(reading.actor_passes), None)
    for group in choices_since(reading.run, 0):
        outputs = {
            step: output
            for choice in group
            for step, output in zip(choice.steps, choice.call.table(choice.call.head.value)[0], strict=True)
        }
        known = np.isin(steps, list(outputs))
        if actor and known.any() and group[0].call.width == actor.calls[0].width:
            greedy = actor.greedy(np.array([outputs[step] for step in steps[known]]))
            if np.allclose(greedy, stored[known], atol=1e-5):
                return True
    return False


def _twins_rows(reading: OffPolicy, sheet: Sheet) -> None:
    """The rows are read from the first critic of each loss, so the others must be given the same."""
    for update in [] if sheet.broken("critic.loss") else reading.critic_updates:
        given = [
            rows.extra.value for rows in map(reading.run.rows, update.predictions) if rows and rows.extra
        ]
        if any(other.shape == given[0].shape and not np.allclose(other, given[0]) for other in given[1:]):
            message = "the critics of one loss are given different actions for the same rows"
            sheet.failed("data.transition", message, at=update.location)
            return


def _fresh_batch(reading: OffPolicy, sheet: Sheet) -> None:
    by_critic = defaultdict(list)
    for update in reading.critic_updates:
        by_critic[update.predictions[0].network].append(update)
    # While the replay holds no more than a batch, the same rows must come again.
    pairs = [
        (a, b)
        for updates in by_critic.values()
        for a, b in pairwise(updates)
        if len(np.unique(a.steps)) > 3 and (a.steps.max() + 1 > len(np.unique(a.steps)))
    ]
    same = [(a.backward, b.backward) for a, b in pairs if np.array_equal(a.steps, b.steps)]
    if same:
        at = same[0][1].place.sentence("Loss computed")
        within_rounds = all(a.steps_before == b.steps_before for a, b in same)
        guesses = {
            "sampling once, or seeding the sampler anew for each batch": len(same) == len(pairs)
            and (not within_rounds or reading.run.recording.log.offline),
            "sampling outside the loop of gradient steps": within_rounds,
        }
        sheet.failed(
            "data.fresh-batch",
            f"{len(same)} of {len(pairs)} gradient steps reuse the batch of the step before",
            matching(guesses),
            at,
        )
    elif pairs:
        sheet.passed(
            "data.fresh-batch", f"each of {len(pairs) + len(by_critic)} gradient steps had a new batch"
        )
    else:
        sheet.unchecked("data.fresh-batch", "fewer than two batches were seen")
