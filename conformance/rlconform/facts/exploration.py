"""The noise between a policy's output and the action that the environment received."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from rlconform.evidence.operators import SHIFTS
from rlconform.evidence.replay import Replay
from rlconform.facts.choices import Choice, choices_since
from rlconform.facts.fitting import columns
from rlconform.facts.networks import Networks
from rlconform.facts.outputs import takes_action
from rlconform.facts.run import RecordedRun, lookup
from rlconform.facts.tolerances import DOUBTFUL, FEWEST_ROWS, STORED, SURE, ZERO

FEWEST_ACTIONS = 24
_UNCLIPPED = 0.6  # of half the range: nearer a bound, clipping biases the noise
_REMEMBERS = 0.4  # the correlation of one step's noise with the next
_MOST_PASSES = 128

Draws = list[np.ndarray]  # (environments, dimensions) for each pass, NaN where unknown


@dataclass(frozen=True)
class Noise:
    """What was added to a deterministic actor's actions after training began, in half ranges."""

    run: RecordedRun
    seen: int  # actions, with noise or without
    steps: np.ndarray
    values: np.ndarray
    greedy: np.ndarray

    @classmethod
    def of(cls, networks: Networks) -> "Noise":
        run = networks.run
        outputs: dict[int, np.ndarray] = {}
        readable = networks.actor and networks.action_map and run.bounds
        for call in run.calls_between(networks.terms.action_values[0].backward.time) if readable else ():
            if networks.actor and call.network == networks.actor.calls[0].network:
                ahead = lookup(run.experience.time, run.steps(call)) > call.head.time
                outputs.update(zip(run.steps(call)[ahead].tolist(), call.outputs[ahead], strict=True))
        if not outputs or not run.bounds:
            return cls(run, 0, *np.zeros((3, 0)))
        steps, (low, high) = np.array(list(outputs)), run.bounds
        greedy = networks.greedy_actions(np.array(list(outputs.values())))
        values, greedy = (
            2 * (run.experience.action[steps] - greedy) / (high - low),
            (2 * greedy - high - low) / (high - low),
        )
        unclipped = (np.abs(greedy) < _UNCLIPPED).all(1)
        noisy = unclipped & (np.abs(values).max(1) > run.tolerance(STORED))
        return cls(run, int(unclipped.sum()), steps[noisy], values[noisy], greedy[noisy])

    @property
    def measurable(self) -> bool:
        return len(self.steps) >= FEWEST_ACTIONS

    @cached_property
    def sharers(self) -> float:
        """How many parallel environments get each draw. Together they say no more of its mean than one."""
        alike = np.abs(np.diff(self.values, axis=0)).max(1) <= self.run.tolerance(STORED)
        repeats = alike & (np.diff(self.run.experience.env[self.steps]) > 0)
        return len(self.steps) / int(len(self.steps) - repeats.sum())

    @cached_property
    def _neighbours(self) -> np.ndarray:
        row_of = {step: row for row, step in enumerate(self.steps)}
        following = enumerate(lookup(self.run.experience.following, self.steps))
        linked = [(row, row_of[step]) for row, step in following if step in row_of]
        return np.array(linked if len(linked) >= FEWEST_ROWS else list(pairwise(range(len(self.steps))))).T

    @cached_property
    def correlated(self) -> bool:
        return bool(
            np.corrcoef(*((part - part.mean(0)).ravel() for part in self.values[self._neighbours]))[0, 1]
            > _REMEMBERS
        )

    @cached_property
    def bias(self) -> float:
        """In standard errors. A process wanders from zero for long; it is its new draws that must not."""
        if not self.correlated:
            return max(self._score(part) for part in (self.values.ravel(), *self.values.T))
        earlier, later = self.values[self._neighbours].reshape(2, -1)
        # With the most memory that the data allows: more memory hides more drift.
        memory = np.polyfit(earlier, later, 1)[0]
        draws = len(earlier) / self.sharers
        error = (later - memory * earlier).std() / (earlier.std() * np.sqrt(draws) + ZERO)
        return self._score(later - min(1.0, memory + DOUBTFUL * error) * earlier)

    def _score(self, values: np.ndarray) -> float:
        return float(abs(values.mean()) / (values.std() + ZERO) * np.sqrt(len(values) / self.sharers))

    @cached_property
    def follows_action(self) -> bool:
        """Whether the last action has a weight in the next noise, beside that of the noise before it."""
        earlier, later = self.values[self._neighbours].reshape(2, -1)
        features = columns(self.greedy[self._neighbours[0]].ravel(), earlier)
        weights = np.linalg.lstsq(features, later, rcond=None)[0]
        variance = (later - features @ weights).var() * np.linalg.pinv(features.T @ features)[0, 0]
        return self.correlated and bool(weights[0] > SURE * (np.sqrt(variance * self.sharers) + ZERO))


def acting_passes(run: RecordedRun) -> list[list[Choice]]:
    return [group[-_MOST_PASSES:] for group in choices_since(run, 0)]


def draws_on_tape(run: RecordedRun, choices: list[Choice]) -> Draws:
    """What each new normal draw adds to the policy's output, so that a process's memory is left out."""
    draws = []
    for choice in choices:
        for node in choice.call.head.descendants or ():
            noises = [origin for origin in node.origins if origin.is_normal_draw]
            if noises and node.name in SHIFTS and node.value.size == len(choice.steps) * run.action_size:
                replay, centre = Replay([node.ref], noises), {n: np.zeros(n.value.shape) for n in noises}
                draws.append(choice.of_rows(replay.values({})[0] - replay.values(centre)[0]))
                break
    return [draw for draw in draws if draw is not None]


def draws_by_difference(networks: Networks, choices: list[Choice]) -> Draws:
    """How the gap between each action and the actor's own changed, which hides a process's memory."""
    run, mapping, actor, first = networks.run, networks.action_map, networks.actor, choices[0].call
    if mapping is None or actor is None or actor.calls[0].width != first.width or takes_action(run, first):
        return []
    steps = np.concatenate([choice.steps for choice in choices])
    actions, (low, high) = run.experience.action[steps], run.bounds or (-np.inf, np.inf)
    gaps = actions - networks.greedy_actions(np.concatenate([choice.call.outputs for choice in choices]))
    gaps[steps < 0] = np.nan
    clipped = np.isclose(actions, low) | np.isclose(actions, high)
    starts, draws = np.cumsum([0, *(len(choice.steps) for choice in choices)]), []
    for earlier, later in pairwise(np.arange(*span) for span in pairwise(starts)):
        if len(earlier) == len(later):
            change = gaps[later] - gaps[earlier]
            # One clip leaves the direction of a change to be seen, and two do not.
            seen = (np.abs(change) > run.tolerance(STORED) * mapping.scale) & ~(
                clipped[earlier] & clipped[later]
            )
            draws += [np.where(seen, change, np.nan)] * bool(seen.any())
    return draws
