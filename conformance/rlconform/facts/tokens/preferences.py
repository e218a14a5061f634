"""Everything measured of a learner that trains on pairs of completions, one preferred to the other."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import dropwhile, product

import numpy as np
from torch import Tensor

from rlconform.facts.fitting import lowest_point
from rlconform.facts.gaps import NotSeen
from rlconform.facts.oracle import expected, expected_slope
from rlconform.facts.tokens.logits import label_of
from rlconform.facts.tokens.scorings import Scoring
from rlconform.facts.tokens.uses import Row, Use, in_common
from rlconform.facts.tokens.weights import TokenWeights
from rlconform.facts.tolerances import SETTING
from rlreference import dpo

Loss = Callable[..., Tensor]

_FORMS: tuple[tuple[str, Loss, str], ...] = (
    ("sigmoid", dpo.sigmoid_loss, ""),
    ("ipo", dpo.ipo_loss, ""),
    ("hinge", dpo.hinge_loss, ""),
    ("sigmoid", dpo.sigmoid_loss, "smoothing"),
    ("sigmoid", dpo.sigmoid_loss, "size"),
    ("ipo", dpo.ipo_loss, "size"),
)
_WEIGHT = 3e-4  # of the greatest
_ROUNDING = 5e-7  # of a sum of log-probabilities in float32
NEAR_THE_START = 3  # tokens by which a mask may begin late; rows that part sooner have other prompts
_FEWEST_PAIRS = 4  # with a margin


def trained_spans(rows: Sequence[Row]) -> Iterator[Use]:
    """Each row from its first token with a gradient to its last."""
    pad = next((row.tokens[0] for row in rows if len(set(row.tokens[:3])) == 1), None)
    for row in (each for each in rows if each.moved.size):
        first, last = int(row.moved[0]), int(row.moved[-1])
        labels = row.tokens[first + 1 : last + 2]
        if last + 1 == len(row.tokens):
            at = np.array([last])
            labels.append(label_of(row.source.head, row.spot(at, ()).hidden[0], row.gradient(at)[0]))
        context = row.tokens[: first + 1]
        # Padding on the left may differ between the passes.
        if pad is not None:
            context = list(dropwhile(lambda token: token == pad, context)) or context[-1:]
        yield row.use(tuple(context), first + 1, tuple(labels))


def shared_start(one: Use, other: Use) -> int:
    return in_common(one.context + one.labels, other.context + other.labels)


@dataclass(frozen=True)
class PreferenceLoss:
    form: str
    by_length: bool
    beta: float
    smoothing: float
    scale: float  # beside the mean over a step's pairs
    fault: str = ""
    by_micro_batch: bool = False


class Preferences:
    def __init__(self, weights: TokenWeights, rows: Sequence[Row], scorings: Sequence[Scoring]) -> None:
        self.weights, self._rows = weights, rows
        self.reference = min(scorings, key=lambda each: each.moves, default=None)
        self.lengths = weights.total(weights.readable & ~weights.silent).clip(1)
        self.pull = weights.total(weights.weight * weights.readable) / self.lengths  # on each token of a use
        self.pairs = np.array(list(self._paired()), dtype=int).reshape(-1, 2)  # (chosen, rejected)

    def _paired(self) -> Iterator[tuple[int, int]]:
        """Rows of one backward pass that begin alike, and are pulled opposite ways."""
        uses, by_pass = self.weights.uses, defaultdict(list)
        for number, use in enumerate(uses):
            by_pass[use.row.backward].append(number)

        def unlikeness(pair: tuple[int, int]) -> tuple[bool, float, int]:
            shared = shared_start(*(uses[number] for number in pair))
            sizes = np.abs(self.pull[list(pair)])
            gap = min(abs(np.log(each[0] / each[1])) for each in (sizes, sizes * self.lengths[list(pair)]))
            return shared < len(uses[pair[0]].context) - NEAR_THE_START, round(gap, 3), -shared

        for numbers in by_pass.values():
            taken: set[int] = set()
            candidates = product(
                (n for n in numbers if self.pull[n] < 0), (n for n in numbers if self.pull[n] > 0)
            )
            for pair in sorted(candidates, key=unlikeness):
                if taken.isdisjoint(pair) and not all(unlikeness(pair)[:2]):
                    taken.update(pair)
                    yield pair

    @cached_property
    def uneven(self) -> np.ndarray:
        """The tokens whose weight is not that of the rest of their completion."""
        weights = self.weights
        return (
            weights.readable
            & ~weights.silent
            & (np.abs(weights.weight - self.pull[weights.of]) > weights.tolerance)
        )

    def _counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each pair: the pairs in its step and in its micro-batch, and the micro-batches in its step."""
        in_step, in_pass = (
            Counter(row.step for row in self._rows),
            Counter(row.backward for row in self._rows),
        )
        parts = Counter(step for step, _ in {(row.step, row.backward) for row in self._rows})
        rows = [self.weights.uses[chosen].row for chosen in self.pairs[:, 0]]
        step, own, count = np.array(
            [(in_step[r.step] / 2, in_pass[r.backward] / 2, parts[r.step]) for r in rows]
        ).T
        return step, own, count

    def _margins(self, by_length: bool) -> dict[str, np.ndarray]:
        weights = self.weights
        trained, divisor = ~weights.silent, self.lengths if by_length else 1
        own = (weights.total(weights.log_prob * trained) / divisor)[self.pairs].T
        margins = {"leaving the reference out": own[0] - own[1]}
        if self.reference is None:
            return margins
        other = (weights.total(self.reference.log_prob(weights.objective.temperature) * trained) / divisor)[
            self.pairs
        ].T
        right = expected(dpo.margin, *own, *other)
        return {
            "": right,
            **margins,
            "the reference's scores swapped, or added": expected(dpo.margin, *own, *other[::-1]),
            "a margin of the wrong sign inside the loss": -right,
        }

    @cached_property
    def loss(self) -> PreferenceLoss | None:
        if len(self.pairs) < _FEWEST_PAIRS:
            raise NotSeen("too few pairs were trained on")
        step, own, parts = self._counts()
        rounding = _ROUNDING * self.weights.total(np.abs(self.weights.log_prob)).max()
        for by_length in (False, True):
            pulls = (self.pull * (self.lengths if by_length else 1))[self.pairs]
            if np.abs(pulls.sum(1)).max() > _WEIGHT * np.abs(pulls).max():
                continue
            margins = self._margins(by_length)
            if "" in margins and (np.abs(margins[""]) > SETTING).sum() < _FEWEST_PAIRS:
                raise NotSeen("the policy was not seen to leave its reference")
            for (fault, margin), (split, pairs) in product(
                margins.items(), enumerate([step, own * parts][: 1 + (step != own * parts).any()])
            ):
                if found := _fitting(margin, pulls[:, 0] * pairs, rounding):
                    return PreferenceLoss(found[0], by_length, *found[1:], fault, bool(split))
        return None


def _fitting(margin: np.ndarray, pull: np.ndarray, rounding: float) -> tuple[str, float, float, float] | None:
    """The form, with its β, smoothing and size, whose slope at these margins is `pull`."""

    def fit(loss: Loss, free: str, beta: float) -> tuple[float, float, float]:
        """The misfit, the smoothing and the size. One of those two may be `free`."""
        slope = expected_slope(loss, margin, beta)
        smoothing, size = 0.0, float(slope @ pull / (slope @ slope or 1)) if free == "size" else 1.0
        if free == "smoothing":
            change = expected_slope(loss, margin, beta, 1.0) - slope
            smoothing = float(np.clip(np.median((pull - slope) / change), 0, 0.5))
            slope = slope + smoothing * change
        # Past its target a margin is pulled back, and the rejected completion is then taken for the chosen.
        turned = expected_slope(loss, -margin, beta, *[smoothing] * (free == "smoothing"))
        misfit = np.minimum(np.abs(abs(size) * slope - pull), np.abs(abs(size) * turned + pull))
        return float(misfit.max() / np.abs(pull).max()), smoothing, size

    def misfit_at(loss: Loss, free: str, log_beta: float) -> float:
        return fit(loss, free, np.exp(log_beta))[0]

    found = []
    for form, loss, free in _FORMS:
        beta = float(np.exp(lowest_point(partial(misfit_at, loss, free), -7, 3)))
        misfit, smoothing, size = fit(loss, free, beta)
        if misfit <= _WEIGHT + beta * rounding:
            if not free:
                return form, beta, smoothing, size
            found.append((misfit, (form, beta, smoothing, size)))
    return min(found)[1] if found else None
