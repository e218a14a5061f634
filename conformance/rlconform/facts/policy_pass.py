"""One use of a policy whose action went on to a critic, and the log-probability computed beside it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlconform.evidence.graph import Call, Node, calls_behind, upstream
from rlconform.evidence.identity import Columns
from rlconform.evidence.operators import AVERAGES, RESCALINGS, SHIFTS
from rlconform.evidence.replay import Replay
from rlconform.evidence.weights import Weight
from rlconform.facts.oracle import expected
from rlconform.facts.tolerances import BATCHED, SATURATING
from rlreference.distributions import gaussian_log_prob, tanh_log_slope

Given = Mapping[Node, np.ndarray]


@dataclass(frozen=True)
class Gaussian:
    """The draw behind an action, as (rows, dimensions)."""

    u: np.ndarray  # before any squashing
    noise: np.ndarray
    std: np.ndarray

    @property
    def log_density(self) -> np.ndarray:
        """Of each dimension of `u`."""
        parts = (self.u, self.u - self.std * self.noise, np.log(np.abs(self.std)))
        return expected(gaussian_log_prob, *(part[..., None] for part in parts))

    @property
    def log_slope(self) -> np.ndarray:
        """log(1 − tanh² u)"""
        return expected(tanh_log_slope, self.u)


class PolicyPass:
    def __init__(self, action: Columns) -> None:
        self.action = action
        self.source = action.entry.ref.node
        self.calls = [call for call in calls_behind(self.source) if call.from_layer]
        self.heads = [call.head for call in self.calls]
        origins = sorted(self.source.origins, key=lambda node: node.time)
        # A draw behind the policy's own input chose the batch's rows.
        given = {origin for call in self.calls for entry in call.inputs for origin in entry.ref.node.origins}
        self.noises = [node for node in origins if node.kind == "noise" and node not in given]
        self.free_weights = [node for node in origins if node.kind == "weight"]
        self.inputs = [*self.heads, *self.free_weights, *self.noises]
        self._action = Replay([action.entry.ref], self.inputs)

    @property
    def weights(self) -> set[Weight]:
        return {weight for call in self.calls for weight in call.weights}

    @property
    def sampled(self) -> bool:
        """State-dependent noise is drawn inside the network."""
        return bool(self.noises) or any(call.random for call in self.calls)

    def actions(self, given: Given) -> np.ndarray:
        return self.action.of(self._action.values(given)[0])

    @property
    def is_noisy(self) -> bool:
        return bool(self.noises and (self.actions(self.uniform(0, 1)) != self.actions(self.uniform(0))).any())

    def uniform(self, head: float, noise: float = 0.0) -> dict[Node, np.ndarray]:
        """Every head at one value, and every draw at another."""
        pairs = [(self.heads, head), (self.noises, noise)]
        return {node: np.full(node.value.shape, float(value)) for nodes, value in pairs for node in nodes}

    @cached_property
    def ends(self) -> np.ndarray:
        """The lowest and the highest action that it can make."""
        return np.array([self.actions(self.uniform(side * SATURATING))[0] for side in (-1, 1)])

    def greedy(self, head_rows: np.ndarray) -> np.ndarray:
        """The noiseless actions that this arithmetic makes of other rows of the first head."""
        head = self.heads[0]
        size = head.value.size // head_rows.shape[1]
        chunks = [head_rows[start : start + size] for start in range(0, len(head_rows), size)]
        actions = (
            self.actions(self.uniform(0) | {head: np.resize(rows, head.value.shape)}) for rows in chunks
        )
        return np.concatenate([made[: len(rows)] for made, rows in zip(actions, chunks, strict=True)])

    @cached_property
    def _noisy(self) -> list[Node]:
        """The arithmetic that joins the draw with what the policy learned."""
        learned = {*self.heads, *self.free_weights}
        behind = upstream([self.source], stop=lambda node: not node.origins & set(self.noises))
        return [n for n in behind if n.function and n.origins & set(self.noises) and n.origins & learned]

    @cached_property
    def squashed(self) -> bool:
        return any(node.name == "tanh" for node in self._noisy)

    @cached_property
    def learns_its_spread(self) -> bool:
        """True of SAC's policy; TD3's smoothing noise has a fixed size."""
        wide, narrow = self.gaussian(self.uniform(0.5)), self.gaussian(self.uniform(-0.5))
        if wide is None or narrow is None:
            return bool(self._noisy) and (self.squashed or len(self.heads) > 1)
        return bool(self.free_weights) or not np.allclose(wide.std, narrow.std)

    @cached_property
    def _draw(self) -> Replay | None:
        if len(self.noises) != 1 or not self.noises[0].is_normal_draw or not self._noisy:
            return None
        tanh = next((node for node in self._noisy if node.name == "tanh"), None)
        shifted = (node for node in self._noisy if node.name in SHIFTS)
        u = tanh.inputs[0] if tanh else next(shifted, self._noisy[0]).ref
        return (
            Replay([u], self.inputs, stop_gradients=False)
            if u.value.size == self.noises[0].value.size == self.action.value.size
            else None
        )

    def gaussian(self, given: Given) -> Gaussian | None:
        """The draw as the subject's own sampling code makes it: u is linear in the noise, with slope σ."""
        if self._draw is None:
            return None
        draw, source = self._draw, self.noises[0]
        noise = np.asarray(given.get(source, source.value), dtype=float)
        std = draw.gradients(given)[source]
        shape = self.action.value.shape
        return Gaussian(draw.values(given)[0].reshape(shape), noise.reshape(shape), std.reshape(shape))

    @cached_property
    def drawn(self) -> Gaussian | None:
        return self.gaussian({})

    @cached_property
    def sets_mean(self) -> dict[Node, np.ndarray]:
        """Which elements of each head move the mean; the others set the spread."""
        assert self._draw is not None
        slopes = self._draw.gradients(self.uniform(0.1))
        return {head: slopes[head] != 0 for head in self.heads}

    def shaped(
        self, mean: Callable[[tuple], np.ndarray], spread: Callable[[tuple], np.ndarray]
    ) -> dict[Node, np.ndarray]:
        """Head values, with the mean's and the spread's elements each made for a given shape."""
        return {
            h: np.where(self.sets_mean[h], mean(h.value.shape), spread(h.value.shape)) for h in self.heads
        }

    def is_scored_by(self, log_prob: Node) -> bool:
        """Whether a log π comes from this very pass and draw, and from no other."""
        same_noise = {node for node in log_prob.origins if node.kind == "noise"} <= set(self.noises)
        return not self.noises or (same_noise and set(calls_behind(log_prob)) <= set(self.calls))

    def log_prob_in(self, terms: Iterable[Node]) -> Node | None:
        """The log π behind these policy-only terms of a loss, with coefficients and constants peeled off."""
        rows = len(self.action.value)
        chains = [peeled(term, rows) for term in terms if term is not self.source]
        if draw := self.drawn:
            true = (draw.log_density - self.squashed * draw.log_slope).sum(1)
            if found := next(filter(None, (_shifted_copy(true, chain) for chain in chains)), None):
                return found
        # A separate value network's output meets the critics' too, and is no log π.
        return max(
            (chain[-1] for chain in chains),
            key=lambda node: (
                any(set(call.weights) <= self.weights for call in calls_behind(node)),
                node.time,
            ),
            default=None,
        )


def _shifted_copy(true: np.ndarray, chain: list[Node]) -> Node | None:
    """The latest node that is these numbers plus a constant, which log π may hold."""
    found = None
    for node in (node for node in reversed(chain) if node.value.size == len(true)):
        if found is not None and node.name in ("mul", "div"):
            break  # α·log π passes for log π while α is near 1
        gap = node.value.ravel() - true
        if np.median(np.abs(gap - np.median(gap))) < BATCHED:
            found = node
    return found


def peeled(term: Node, rows: int) -> list[Node]:
    """A term, and each earlier node that it only rescales, shifts or averages over the batch."""
    learned = {ref.node for ref in term.inputs if any(calls_behind(ref.node))}
    if len(learned) != 1 or (earlier := learned.pop()).kind != "operation":
        return [term]
    averages = term.name in AVERAGES and term.value.size == 1 and earlier.value.size >= rows
    return [term, *peeled(earlier, rows)] if averages or term.name in RESCALINGS else [term]


def policy_terms(
    joined_with: Iterable[Node], among: Iterable[Node], others: Callable[[Call], bool]
) -> list[Node]:
    """Values made from policy heads alone that some node of `among` joins with one of the given origins."""
    anchors = set(joined_with)
    terms = (ref.node for node in among if node.origins & anchors for ref in node.inputs)
    return [
        term
        for term in dict.fromkeys(terms)
        if not term.origins & anchors and any(calls_behind(term)) and not any(map(others, calls_behind(term)))
    ]
