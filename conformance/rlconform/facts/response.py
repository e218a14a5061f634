"""How a recorded loss's gradient responds when a network's output is given other values."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from rlconform.evidence.graph import Call, Node
from rlconform.evidence.recording import Backward
from rlconform.evidence.replay import Replay
from rlconform.facts.tolerances import BATCHED, GUESS, REPLAYED, ZERO

_NUDGE = 2.0**-26  # so short that it hardly ever spans the knee of a loss
_FAR = 1e3
_LONG_STEP = 4
_MOST_BISECTIONS = 48
_MOST_DOUBLINGS = 24  # a gradient that keeps its sign for so far has no minimum in float32
_DISTANCES = np.array([-30, -2.3, -0.31, -0.004, 0.004, 0.31, 2.3, 30])[:, None]
_SHIFT = 7.3  # past any knee of a loss


def slope_at(backward: Backward, node: Node, given: np.ndarray | None = None) -> np.ndarray:
    """The loss's gradient at one node, as recorded or at a value of our choosing."""
    return Replay(backward.losses, [node]).gradients({} if given is None else {node: given}, backward.seeds)[
        node
    ]


class LossGradient:
    """The gradient of a recorded loss at some heads, as a function of their values: (members, rows).

    With `repeats`, the calls are passes of one network over the same rows, and count as one.
    """

    def __init__(
        self,
        backward: Backward,
        calls: Sequence[Call],
        fixed: Mapping[Node, np.ndarray] | None = None,
        *,
        repeats: bool = False,
        hold_detached: bool = False,
    ) -> None:
        self._backward, self._calls, self._fixed = backward, calls, dict(fixed or {})
        inputs = [*(call.head for call in calls), *self._fixed]
        self._replay = Replay(backward.losses, inputs, hold_detached=hold_detached)
        parts = [call.members(call.head.value) for call in calls]
        self._edges, self._repeats = np.cumsum([len(part) for part in parts])[:-1], repeats
        self.observed = np.concatenate(parts[:1] if repeats else parts).astype(float)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        parts = [values] * len(self._calls) if self._repeats else np.split(values, self._edges)
        given = {call.head: call.from_members(part) for call, part in zip(self._calls, parts, strict=True)}
        gradients = self._replay.gradients(self._fixed | given, self._backward.seeds)
        found = [call.members(gradients[call.head]) for call in self._calls]
        return np.sum(found, axis=0) if self._repeats else np.concatenate(found)

    def changes_sign(self) -> bool:
        """True of a regression; an objective pushes one way only."""
        return bool((self(self.observed + _FAR) * self(self.observed - _FAR) < 0).any())

    def agrees_with_autograd(self, tolerance: float) -> bool:
        found = self._backward.gradients
        real = np.concatenate(
            [c.members(found.get(c.head, np.zeros(c.head.value.shape))) for c in self._calls]
        )
        return bool(np.abs(self(self.observed) - real).max() <= tolerance * np.abs(real).max() + ZERO)

    def couples(self, axis: int) -> bool:
        """Whether an output's gradient depends on other members (axis 0) or other rows (axis 1)."""
        base = self(self.observed)
        moved = np.indices(base.shape)[axis] % 2 == 0
        changes = [np.abs(self(self.observed + shift * moved) - base)[~moved] for shift in (-_SHIFT, _SHIFT)]
        return bool(np.max(changes, initial=0) > REPLAYED * np.abs(base).max())


class Minimum:
    """The target of each output: where the loss's gradient vanishes. NaN for an output left alone."""

    def __init__(self, gradient_at: LossGradient, start: np.ndarray | None = None) -> None:
        self.gradient_at = gradient_at
        point = gradient_at.observed if start is None else start
        low, high = np.full(point.shape, -np.inf), np.full(point.shape, np.inf)
        self.target, self.curvature = np.full(point.shape, np.nan), np.zeros(point.shape)
        searching = np.ones(point.shape, dtype=bool)
        for attempt in range(_MOST_BISECTIONS):
            gradient = gradient_at(point)
            nudge = np.where(gradient < 0, -_NUDGE, _NUDGE)  # an expectile's curvature changes at the target
            slope = (gradient_at(point + nudge) - gradient) / nudge
            curved = np.abs(slope) * _FAR * _FAR > np.abs(gradient)
            step = np.divide(gradient, slope, out=np.zeros(point.shape), where=curved)
            low, high = np.where(gradient < 0, point, low), np.where(gradient > 0, point, high)
            # Where the loss is not curved, as on Huber's flanks, close in on the change of sign.
            found = searching & (curved | (high - low < ZERO))
            self.target[found], self.curvature[found] = (point - step)[found], slope[found]
            searching &= ~found & (gradient != 0) & (np.isfinite(high - low) | (attempt < _MOST_DOUBLINGS))
            if not searching.any():
                break
            stride = np.where(np.isfinite(high - low), (high - low) / 2, 2.0**attempt)
            point = np.where(searching, point - np.sign(gradient) * stride, point)
        self.trained = np.isfinite(self.target)
        self._polish(point)

    def _polish(self, point: np.ndarray) -> None:
        """A long step magnifies the rounding of its slope, so a second one follows it."""
        length = np.where(self.trained & (self.curvature != 0), np.abs(self.target - point), 0)
        if (length > _LONG_STEP).any():
            gradient = self.gradient_at(np.where(self.trained, self.target, point))
            step = np.divide(gradient, self.curvature, out=np.zeros(point.shape), where=length > 0)
            self.target -= np.where(np.abs(step) < BATCHED * length, step, 0)

    @property
    def usual_curvature(self) -> float:
        return float(np.median(self.curvature[self.trained]))

    @cached_property
    def _around(self) -> np.ndarray:
        """The gradient at several distances from the targets."""
        points = (np.where(self.trained, self.target + d, self.gradient_at.observed) for d in _DISTANCES)
        return np.stack([self.gradient_at(p)[self.trained] for p in points])

    @cached_property
    def expectile(self) -> float | None:
        """τ, of a squared error that weighs τ beneath the target and 1 − τ above it."""
        under, over = np.split(self._around / _DISTANCES, 2)
        shares = under / (under + over)
        squared = all(np.allclose(side, side[0], rtol=BATCHED, atol=0) for side in (under, over))
        return float(shares.mean()) if shares.size and squared and np.ptp(shares) < BATCHED else None

    @cached_property
    def shape(self) -> str:
        """`square`, `huber` or `other`."""
        gradients, curvature = self._around, self.curvature
        seen = np.where(curvature[self.trained] != 0, gradients / curvature[self.trained], 0)
        if np.allclose(seen, _DISTANCES, rtol=BATCHED):
            return "square"
        knee = seen[-1].max(initial=0)
        return (
            "huber"
            if knee > GUESS and np.allclose(seen, _DISTANCES.clip(-knee, knee), rtol=BATCHED)
            else "other"
        )
