"""Each completion's reward, and the advantages that listed and faulty formulas would make of it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlconform.evidence.tokens.completions import Completion
from rlconform.evidence.tokens.log import Score
from rlconform.facts.oracle import expected
from rlconform.facts.tokens.uses import Use
from rlconform.facts.tolerances import STORED
from rlreference import grpo

_EPSILONS = (1e-4, 1e-8, 1e-6)


@dataclass(frozen=True, eq=False)
class Grouping:
    of: np.ndarray  # each completion's group
    fault: str = ""
    takes: np.ndarray | None = None  # a member of the group whose statistics it is given, if not its own

    @cached_property
    def members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.of == group) for group in np.unique(self.of)]

    def each(self, statistic: object, values: np.ndarray) -> np.ndarray:
        assert callable(statistic)
        found = np.zeros(len(values))
        for members in self.members:
            found[members] = statistic(values[members])
        return found if self.takes is None else found[self.takes]


@dataclass(frozen=True, eq=False)
class Advantage:
    values: np.ndarray  # of each use; NaN where it cannot be known
    even: np.ndarray  # the uses whose group's rewards are all equal
    grouping: Grouping
    baseline: str
    scale: str = "none"
    scale_fault: str = ""
    flipped: bool = False
    kl_coef: float = 0.0  # of a KL penalty in the reward

    @property
    def faults(self) -> float:
        unusual = self.baseline in ("batch", "none")
        return bool(self.grouping.fault) + bool(self.scale_fault) + self.flipped + unusual / 2


class Rewards:
    def __init__(
        self, completions: Sequence[Completion], scores: Sequence[Score], uses: Sequence[Use]
    ) -> None:
        rounds, trained = (
            {use.completion.round for use in uses},
            {(u.completion.round, u.completion.prompt) for u in uses},
        )
        scored = {score.stream for score in scores}
        self.completions = [
            each
            for each in completions
            if (each.round, each.prompt) in trained
            or (each.round in rounds and each.stream in scored and not each.stream.greedy)
        ]
        self._numbers = {each.stream: number for number, each in enumerate(self.completions)}
        self.scores = [score for score in scores if score.stream in self._numbers]
        self._sure = {score.source for score in self.scores if not score.by_order}
        twins = _numbered([(each.round, each.prompt, each.tokens) for each in self.completions])
        self.twins = Grouping(twins)  # no row tells which of two equal completions it is
        self.of_use = np.array([self._numbers[use.completion.stream] for use in uses])
        self.by_prompt = Grouping(_numbered([(each.round, each.prompt) for each in self.completions]))
        self.batch = Grouping(_numbered([each.round for each in self.completions]))
        sizes = Counter(map(len, self.by_prompt.members))
        self.group_size = min(size for size, count in sizes.items() if count == max(sizes.values()))

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """What each function gave each completion, the innermost functions first."""
        columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(self.completions), np.nan))
        for score in sorted(self.scores, key=lambda score: score.outer):
            columns[score.source][self._numbers[score.stream]] = score.value
        return {name: column for name, column in columns.items() if np.isfinite(column).any()}

    @cached_property
    def totals(self) -> list[np.ndarray]:
        """What the reward may be: the sum of the functions, or one of them."""
        outer, summed = {score.source for score in self.scores if score.outer}, []
        every = self.columns.keys()
        for wanted in (every & self._sure - outer, every & self._sure & outer, every - outer):
            parts = np.array([column for name, column in self.columns.items() if name in wanted])
            summed += [np.where(np.isnan(parts).all(0), np.nan, np.nansum(parts, 0))] if wanted else []
        return [
            *{
                each.tobytes(): each for each in [*summed, *self.columns.values()] if self.differs(each).any()
            }.values()
        ]

    def differs(self, reward: np.ndarray) -> np.ndarray:
        """For each completion, whether its batch has unequal rewards."""
        return self.batch.each(lambda values: len(set(values[np.isfinite(values)])) > 1, reward) > 0

    @cached_property
    def groupings(self) -> list[Grouping]:
        prompt, batch = self.by_prompt.of, self.batch.of
        in_prompt, in_batch = (
            self.by_prompt.each(_counted, prompt).astype(int),
            self.batch.each(_counted, batch).astype(int),
        )
        rows, size = self.batch.each(len, batch).astype(int), min(map(len, self.by_prompt.members))
        groups, repeats = (
            (rows // size).clip(1),
            (self.by_prompt.each(len, prompt).astype(int) // size).clip(1),
        )
        first = np.arange(len(batch)) - in_batch
        found = [
            self.by_prompt,
            # One prompt may have been drawn twice, for two groups.
            Grouping(_numbered(list(zip(prompt, in_prompt // size, strict=True)))),
            Grouping(_numbered(list(zip(prompt, in_prompt % repeats, strict=True)))),
            Grouping(
                _numbered(list(zip(batch, in_batch // size, strict=True))),
                "prompts that are tiled, and groups read as blocks",
            ),
            Grouping(
                _numbered(list(zip(batch, in_batch % groups, strict=True))),
                "prompts in blocks, and groups read across them",
            ),
            Grouping(
                prompt,
                "spreading the groups' statistics with `repeat` for `repeat_interleave`",
                first + in_batch % groups * size,
            ),
            Grouping(
                _numbered(list(zip(batch, in_batch // groups, strict=True))),
                "swapping the number of groups and their size",
            ),
        ]
        if len(self.by_prompt.members) == len(self.batch.members):
            # One prompt fills each rollout, so only the advantages show where its groups part.
            common = int(np.gcd.reduce(rows[batch < max(batch.max(), 1)]))
            found[3:] = [
                Grouping(_numbered(list(zip(prompt, in_prompt // part, strict=True))))
                for part in range(2, common + 1)
                if common % part == 0
            ]
        distinct: dict[tuple, Grouping] = {}
        for each in found:
            distinct.setdefault(
                (each.of.tobytes(), each.of[slice(None) if each.takes is None else each.takes].tobytes()),
                each,
            )
        return list(distinct.values())

    def advantages(self, reward: np.ndarray, kl_coef: float | None = None) -> list[Advantage]:
        """`kl_coef` is given for a fitted sum. Its size is not known, so nor is that of ε beside it."""
        epsilons = _EPSILONS if kl_coef is None else (*_EPSILONS, *np.arange(1, 11) * _EPSILONS[0] / 5)
        found = [
            Advantage(
                self._of_uses(values),
                even[self.of_use],
                grouping,
                baseline,
                scale,
                fault,
                kl_coef=kl_coef or 0.0,
            )
            for grouping, baseline, centred, even in self._baselines(reward)
            for scale, fault, divisor in self._scales(grouping, reward, centred, epsilons)
            for values in [np.where(even, np.nan, centred / divisor)]
        ]
        return [
            *found,
            *(replace(each, values=-each.values, flipped=True) for each in found if not each.faults),
        ]

    def _of_uses(self, values: np.ndarray) -> np.ndarray:
        agreed = values.copy()
        for members in (each for each in self.twins.members if len(each) > 1):
            if not np.ptp(values[members]) <= STORED:
                agreed[members] = np.nan
        return agreed[self.of_use]

    def _baselines(self, reward: np.ndarray) -> Iterator[tuple[Grouping, str, np.ndarray, np.ndarray]]:
        never = np.zeros(len(reward), dtype=bool)
        for grouping in self.groupings:
            even = (grouping.each(np.ptp, reward) == 0) & (grouping.takes is None)
            mean = grouping.each(lambda values: (values - expected(grpo.centred, values))[0], reward)
            yield grouping, "mean", reward - mean, even
            if grouping.takes is None:
                yield (
                    grouping,
                    "leave-one-out",
                    grouping.each(lambda values: expected(grpo.leave_one_out, values), reward),
                    even,
                )
        yield (
            self.batch,
            "batch",
            self.batch.each(lambda values: expected(grpo.centred, values), reward),
            never,
        )
        yield self.by_prompt, "none", reward, never

    def _scales(
        self, grouping: Grouping, reward: np.ndarray, centred: np.ndarray, epsilons: Sequence[float]
    ) -> Iterator[tuple[str, str, np.ndarray]]:
        yield "none", "", np.ones(len(reward))
        for lost in (1, 0):
            over = [
                ("group", grouping, reward),
                ("batch", self.batch, reward),
                ("batch", self.batch, centred),
            ]
            for name, members, values in over[grouping is self.batch :]:
                deviation = members.each(
                    lambda some, lost=lost: np.sqrt(
                        np.sum((some - some.mean()) ** 2) / max(len(some) - lost, 1)
                    ),
                    values,
                )
                for epsilon in epsilons:
                    yield name, "", deviation + epsilon
                if name == "group":
                    yield name, "dividing by the variance", deviation**2 + _EPSILONS[1]
                    yield name, "dividing by the variance", deviation**2 + _EPSILONS[0]
                    yield name, "multiplying by the deviation", 1 / deviation.clip(_EPSILONS[1])

    def mispaired(self) -> Score | None:
        """A score with an argument that always comes a group's worth of times, and never with one prompt."""
        arguments: dict[tuple[str, int], dict[int, list[tuple[int, Hashable]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for score in self.scores:
            number = self._numbers[score.stream]
            for position, given in enumerate(score.context):
                arguments[score.source, position][self.batch.of[number]].append(
                    (self.by_prompt.of[number], given)
                )
        for (source, _), batches in arguments.items():
            if len(batches) > 1 and all(map(self._is_out_of_step, batches.values())):
                return next(score for score in self.scores if score.source == source)
        return None

    def _is_out_of_step(self, pairs: list[tuple[int, Hashable]]) -> bool:
        counts, prompts = Counter(given for _, given in pairs), {prompt for prompt, _ in pairs}
        recurs = all(count % self.group_size == 0 for count in counts.values())
        return recurs and len(set(pairs)) >= 2 * len(prompts) - 1 > 1


def _numbered(keys: Sequence[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _counted(values: np.ndarray) -> np.ndarray:
    return np.arange(len(values))
