"""Which trained network the actions are seen to follow."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np

from rlconform.evidence.following import FEWEST_ACTIONS, follows
from rlconform.evidence.lineage import Lineage
from rlconform.evidence.weights import Weight
from rlconform.facts.choices import Choice, choices_since
from rlconform.facts.networks import Networks
from rlconform.facts.run import RecordedRun
from rlconform.facts.tolerances import SURE


@dataclass(frozen=True)
class Acting:
    layers: Collection[Weight | None]  # the last of each network that was asked
    actions: int | None  # on tape; None where they went along with a push


def acting_of(networks: Networks) -> Acting | None:
    """A trained network, or a refreshed copy of one."""
    run, pushed, replays = networks.run, networks.run.recording.pushed, bool(networks.critics)
    if pushed and pushed.followed:
        return None if pushed.evaluated_only else Acting(pushed.heads, None)
    lineage = Lineage(run.recording)
    for group in choices_since(run, run.recording.backwards[0].time):
        current = [choice for choice in group if lineage.standing(choice.call.weights) == "current"]
        taken = [step for choice in current for step in choice.taken]
        if len(taken) < FEWEST_ACTIONS or (replays and not np.isin(taken, networks.trained_rows[0]).any()):
            continue  # an evaluation, for all that was seen
        if _lead_to_actions(run, current) or (
            not (pushed and pushed.asked) and _near_greedy(networks, current)
        ):
            return Acting(
                {w for c in current for w in [w for w in c.call.weights if w.tensor.ndim > 1][-1:]},
                len(taken),
            )
    return None


def _lead_to_actions(run: RecordedRun, choices: list[Choice]) -> bool:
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


def _near_greedy(networks: Networks, choices: list[Choice]) -> bool:
    """For noise that is added outside torch: actions are nearer the actor's own than random ones would be."""
    run, actor = networks.run, networks.actor
    if not (actor and networks.action_map and run.bounds) or [c.width for c in actor.calls] != [
        choices[0].call.width
    ]:
        return False
    outputs, (low, high) = np.concatenate([c.call.outputs[c.steps >= 0] for c in choices]), run.bounds
    actions = run.experience.action[np.concatenate([choice.taken for choice in choices])]
    greedy, taken = ((part - low) / (high - low) for part in (networks.greedy_actions(outputs), actions))
    distance = np.abs(taken - greedy)
    nearer = (greedy + distance).clip(0, 1) - (greedy - distance).clip(0, 1)  # uniform, for a random action
    beats_chance = (0.5 - nearer.mean()) * np.sqrt(12 * nearer.size) > SURE
    return bool(beats_chance and np.square(distance).sum() < np.square(taken - 0.5).sum())
