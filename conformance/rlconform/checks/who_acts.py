"""policy.acts: whether the policy that is trained is the one whose actions are taken."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable

import numpy as np

from rlconform.checks.reading.choices import Choice, choices_since
from rlconform.checks.reading.off_policy import OffPolicy
from rlconform.checks.reading.run import Run
from rlconform.checks.sheet import Sheet
from rlconform.evidence.following import FEWEST_ACTIONS, follows, training_environments
from rlconform.evidence.last_stage import LONG_LAG
from rlconform.evidence.lineage import Lineage
from rlconform.evidence.weights import Weight

_USUAL_WARM_UP = 10_000  # steps; the longest in common use while training is already under way
_WITHOUT_WARM_UP = 96  # steps; enough to see that an on-policy learner's actions ignore a push
_SURE = 6.0  # standard errors


def check(run: Run, sheet: Sheet, reading: OffPolicy | None = None) -> None:
    pushed = run.recording.pushed
    if run.recording.log.offline:
        sheet.inapplicable("policy.acts", "the data is offline")
    elif pushed and pushed.evaluated_only:
        _never_seen(run, sheet)
    elif pushed and pushed.followed:
        evidence = "the actions go wherever the trained policy's output is pushed"
        _accept(pushed.heads, evidence, run, reading, sheet)
    elif found := _acting_on_tape(run, reading):
        evidence = f"{sum(len(choice.taken) for choice in found)} actions follow the trained policy's output"
        _accept(_heads(found), evidence, run, reading, sheet)
    else:
        _never_seen(run, sheet)


def _accept(
    heads: Collection[Weight | None], evidence: str, run: Run, reading: OffPolicy | None, sheet: Sheet
) -> None:
    """`heads`: the last layers of the networks that were asked. A target moves, yet is not trained."""
    targets: set[Weight] = set()
    critics: set[Weight] = set()
    if reading and reading.actor_passes:
        policies = (update.bootstrap.policy for update in reading.critic_updates[-1:] if update.bootstrap)
        targets = {w for policy in policies if policy for w in policy.weights} - reading.actor_passes[
            0
        ].weights
        critics = reading.critic_weights | {w for call in reading.bootstrap_calls for w in call.weights}
    if targets.intersection(heads) and all(head in targets or head in critics for head in heads):
        message = "the actions come from the network that chooses a′, not from the actor that is trained"
        sheet.failed("policy.acts", message, "This matches acting with the target actor.", run.stepped_at)
    else:
        sheet.passed("policy.acts", evidence)


def _never_seen(run: Run, sheet: Sheet) -> None:
    recording, pushed = run.recording, run.recording.pushed
    steps = recording.steps - recording.backwards[0].steps_before + (pushed.in_vain if pushed else 0)
    since = f"in the {steps:,} steps since training began"
    if pushed is None or not pushed.steps:
        sheet.unchecked("policy.acts", f"no action was seen to follow the trained policy {since}")
        return
    # An adapter's agent has been told when its warm-up ends.
    overdue = (
        pushed.waited_out and bool(run.told) and (sheet.algorithm == "ppo" or "warmup_steps" in run.told)
    )
    if pushed.outdated and (pushed.stale or pushed.followed or not pushed.asked):
        what = (
            "holds the policy's weights from before training"
            if pushed.stale
            else "is never trained or refreshed"
        )
        message = f"{since}, the network that is asked for actions {what}"
        if overdue or pushed.steps >= LONG_LAG:
            diagnosis = "This matches acting with a copy that is made once." if pushed.stale else ""
            sheet.failed("policy.acts", message, diagnosis, run.stepped_at)
        else:
            sheet.unchecked("policy.acts", f"{message}; it may be refreshed later")
        return
    if pushed.followed:
        message = f"{since}, the trained policy acted only in episodes that are not trained on"
    elif pushed.asked:
        message = f"{since}, the trained policy was asked, and the actions did not depend on its output"
    else:
        message = f"{since}, the trained policy was not seen being asked for an action"
    # A policy may act unseen: outside torch, or by two outputs whose pushes cancel, as a Beta's do.
    plain = pushed.asked and (sheet.algorithm != "ppo" or run.choices)
    if not plain and not _looks_uniform(run):
        sheet.unchecked("policy.acts", f"no action was seen to follow the trained policy {since}")
    elif overdue or (sheet.algorithm == "ppo" and pushed.steps >= _WITHOUT_WARM_UP):
        sheet.failed("policy.acts", f"{message}, with no warm-up left to explain it", at=run.stepped_at)
    elif recording.finished and steps > _USUAL_WARM_UP:
        sheet.failed("policy.acts", f"{message}, and then the run ended", at=run.stepped_at)
    else:
        sheet.unchecked("policy.acts", f"{message}; a long warm-up would look the same")


def _looks_uniform(run: Run) -> bool:
    envs = training_environments(run.recording, run.experience)
    later = run.experience.time > run.recording.backwards[0].time
    actions = run.experience.action[later & np.isin(run.experience.env, list(envs or run.experience.env))]
    if run.bounds is None or len(actions) < FEWEST_ACTIONS:
        return False
    ranked = np.sort((actions - run.bounds[0]) / (run.bounds[1] - run.bounds[0]), axis=0)
    gap = np.abs(ranked - np.linspace(0, 1, len(ranked))[:, None]).max(initial=0)
    return bool(gap * np.sqrt(len(ranked)) < 2.5)  # Kolmogorov's test, at 10⁻⁵


def _heads(choices: Iterable[Choice]) -> set[Weight]:
    return {w for choice in choices for w in [w for w in choice.call.weights if w.tensor.ndim > 1][-1:]}


def _acting_on_tape(run: Run, reading: OffPolicy | None) -> list[Choice]:
    """The passes of a trained network, or of a refreshed copy, that the actions are seen to follow."""
    lineage, pushed = Lineage(run.recording), run.recording.pushed
    for group in choices_since(run, run.recording.backwards[0].time):
        current = [choice for choice in group if lineage.standing(choice.call.weights) == "current"]
        if sum(len(choice.taken) for choice in current) < FEWEST_ACTIONS:
            continue
        taken = np.concatenate([choice.taken for choice in current])
        if reading and not np.isin(taken, reading.trained_rows[0]).any():
            continue  # an evaluation, for all that was seen
        if _lead_to_actions(run, current):
            return current
        if reading and not (pushed and pushed.asked) and _near_greedy(reading, current):
            return current
    return []


def _lead_to_actions(run: Run, choices: list[Choice]) -> bool:
    """Whether the actions go with an output, or with a value made from it and not from themselves."""
    tables: dict[Hashable, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for choice in choices:
        head, actions = choice.call.head, run.experience.action[choice.taken]
        for position, node in enumerate([head, *(head.descendants or ())]):
            given = (choice.of_rows(ref.value) for ref in node.inputs if ref.node.kind == "data")
            if any(np.array_equal(part, actions) for part in given if part is not None):
                break  # the action was chosen elsewhere, and is only being scored
            if (values := choice.of_rows(node.value)) is not None:
                tables[position, node.name, values.shape[1]].append((values, actions))
    return any(follows(*map(np.concatenate, zip(*pairs, strict=True))) for pairs in tables.values())


def _near_greedy(reading: OffPolicy, choices: list[Choice]) -> bool:
    """For noise that is added outside torch: actions are nearer the actor's own than random ones would be."""
    run, mapping = reading.run, reading.action_map
    if mapping is None or run.bounds is None or not reading.actor_passes:
        return False
    actor, (low, high) = reading.actor_passes[0], run.bounds
    if len(actor.calls) != 1 or actor.calls[0].width != choices[0].call.width:
        return False
    outputs = np.concatenate([c.call.table(c.call.head.value)[0][c.steps >= 0] for c in choices])
    actions = run.experience.action[np.concatenate([choice.taken for choice in choices])]
    greedy, taken = ((part - low) / (high - low) for part in (mapping.to_env(actor.greedy(outputs)), actions))
    distance = np.abs(taken - greedy)
    nearer = (greedy + distance).clip(0, 1) - (greedy - distance).clip(0, 1)  # uniform, for a random action
    beats_chance = (0.5 - nearer.mean()) * np.sqrt(12 * nearer.size) > _SURE
    return bool(beats_chance and np.square(distance).sum() < np.square(taken - 0.5).sum())
