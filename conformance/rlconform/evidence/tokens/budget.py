"""When enough of a language model's training has been seen."""

from collections import Counter

from torch import Tensor

from rlconform.evidence.tokens.log import TokenLog

# Three rollouts: one at the reference's weights, one trained after a jolt, and one away from the reference.
_ROUNDS, _PROMPTS, _ROWS = 3, 6, 64
_MANY_ROWS = 192  # in which two rollouts say as much
_STEPS_OF_LAST_ROUND = 3
_MOVED, _BEYOND, _MOST_ROUNDS = (
    1e-3,
    12,
    8,
)  # while too few ratios have passed a limit, more rollouts are seen
_PREFERENCE_STEPS, _PREFERENCE_ROWS = 4, 24
_ROUNDS_IN_VAIN, _STEPS_IN_VAIN, _ROWS_IN_VAIN = 8, 256, 2048


class TokenBudget:
    def __init__(self, log: TokenLog) -> None:
        self._log = log
        self._steps: Counter[int] = Counter()  # of each round, where some token had a gradient
        self._all_steps = self._rows = 0
        self._beyond: Counter[float] = Counter()  # ratios past each limit of a clip that is at work

    def clipped(self, ratios: Tensor, limits: list[float]) -> None:
        if (ratios - 1).abs().max() > _MOVED:
            self._beyond.update(
                {each: int((ratios > each if each > 1 else ratios < each).sum()) for each in limits}
            )

    def stepped(self, round: int, rows: int) -> None:
        """`rows` had a gradient."""
        self._all_steps += 1
        self._rows += rows
        if rows:
            self._steps[round] += 1

    @property
    def spent(self) -> bool:
        """Asked after an optimiser step."""
        steps = [*self._steps.values()]
        if self._all_steps >= _STEPS_IN_VAIN or not steps:
            return self._all_steps >= _STEPS_IN_VAIN
        streams = [each for each in self._log.streams if each.round in self._steps and not each.greedy]
        if not streams:
            return sum(steps) >= _PREFERENCE_STEPS and self._rows >= _PREFERENCE_ROWS
        prompts = {(each.round, *each.fed[: each.draws[0].offset]) for each in streams if each.draws}
        rounds = _ROUNDS - (len(streams) >= _MANY_ROWS)
        enough = len(steps) >= rounds and len(prompts) >= _PROMPTS and len(streams) >= _ROWS
        if len(steps) < _MOST_ROUNDS and len(streams) < 2 * _MANY_ROWS:
            enough &= all(count >= _BEYOND for count in self._beyond.values())
        return enough and steps[-1] >= min(steps[-2], _STEPS_OF_LAST_ROUND)

    def hopeless(self, round: int) -> bool:
        """Asked as sampling goes on: a filter may reject every group, or no token may ever get a gradient."""
        streams = self._log.streams
        if len(streams) >= _ROWS_IN_VAIN and (first := streams[-_ROWS_IN_VAIN]).round == round:
            return not first.greedy
        return round >= _STEPS_IN_VAIN or (self._all_steps >= _ROUNDS_IN_VAIN <= round and not self._steps)
