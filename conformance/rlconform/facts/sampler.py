"""The distribution that a policy really draws from, read from its sampling code and never from its log π."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlconform.evidence.graph import Call, Node, calls_behind
from rlconform.evidence.operators import SHIFTS
from rlconform.evidence.replay import Replay
from rlconform.evidence.weights import Weight
from rlreference import distributions

_KINDS = {"multinomial": "categorical", "bernoulli": "bernoulli", "_sample_dirichlet": "beta"}


@dataclass(frozen=True)
class Part:
    kind: str  # gaussian, categorical, bernoulli, beta, or softmax for a choice drawn outside torch
    draw: Node
    noise: Node | None = None  # of a Gaussian

    @property
    def continuous(self) -> bool:
        return self.kind in ("gaussian", "beta")


@dataclass(frozen=True)
class Distribution:
    """One part's distribution for one row, or for several along a first axis."""

    kind: str
    parameters: tuple[Tensor, ...]

    def log_prob(self, drawn: np.ndarray) -> Tensor:
        value, first = torch.tensor(drawn, dtype=torch.float64), self.parameters[0]
        if self.kind == "gaussian":
            return distributions.gaussian_log_prob(value, first, self.parameters[1].log())
        if self.kind == "beta":
            beta = torch.distributions.Dirichlet(first, validate_args=False)
            return beta.log_prob(value.view(first.shape)).sum(-1)
        if self.kind == "bernoulli":
            return distributions.bernoulli_log_prob(value, first.logit().flatten(-2))
        return distributions.categorical_log_prob(value.long(), first.log()).sum(-1)

    def of_rows(self, rows: int | np.ndarray) -> Distribution:
        return Distribution(self.kind, tuple(parameter[rows] for parameter in self.parameters))

    def entropy(self) -> Tensor:
        first = self.parameters[0]
        if self.kind == "gaussian":
            return distributions.gaussian_entropy(self.parameters[1].log())
        if self.kind == "beta":
            return torch.distributions.Dirichlet(first, validate_args=False).entropy().sum()
        if self.kind == "bernoulli":
            return distributions.bernoulli_entropy(first.logit().ravel())
        return distributions.categorical_entropy(first.log()).sum()


class Sampler:
    def __init__(self, parts: Sequence[Part], size: int) -> None:
        self.parts = parts
        origins = sorted(
            {origin for part in parts for origin in part.draw.origins}, key=lambda node: node.time
        )
        self.calls = [origin.call for origin in origins if origin.call]
        self._weight_nodes = [origin for origin in origins if origin.weight]
        self.weights = list(dict.fromkeys(node.weight for node in self._weight_nodes if node.weight))
        self.rows = len(self.calls[0].outputs)
        self._size = size
        self._noises = [part.noise for part in parts if part.noise]
        outputs = [p.draw.inputs[0] if p.kind in _KINDS.values() else p.draw.ref for p in parts]
        self._replay = Replay(
            outputs,
            [*(call.head for call in self.calls), *self._weight_nodes, *self._noises],
            stop_gradients=False,
        )

    @classmethod
    def of(cls, calls: Sequence[Call], size: int) -> Sampler | None:
        """The draws made from these calls' outputs, for actions of `size` columns."""
        nodes = sorted({n for call in calls for n in call.head.descendants or ()}, key=lambda node: node.time)
        parts: list[Part] = []
        used: set[Node] = set()
        for node in nodes:
            if node.kind == "noise" and node.name in _KINDS:
                parts.append(Part(_KINDS[node.name], node))
            elif node.name in SHIFTS:
                for noise in [origin for origin in node.origins - used if origin.is_normal_draw]:
                    parts.append(Part("gaussian", node, noise))
                    used.add(noise)
        plain = all(call.from_layer for part in parts for call in calls_behind(part.draw))
        return cls(parts, size) if parts and plain else None

    @property
    def outputs(self) -> list[np.ndarray]:
        return [call.outputs.astype(float) for call in self.calls]

    @property
    def weight_values(self) -> list[np.ndarray]:
        return list({node.weight: node.value.astype(float) for node in self._weight_nodes}.values())

    @property
    def drawn(self) -> list[np.ndarray]:
        return [part.draw.value.reshape(self.rows, -1) for part in self.parts]

    def at(
        self,
        outputs: Sequence[np.ndarray | Tensor],
        weights: Mapping[Weight, np.ndarray | Tensor] | None = None,
    ) -> list[Distribution]:
        """The distribution, had the networks given these outputs and the free weights held these values."""
        return [part.of_rows(0) for part in self.for_each_row(outputs, weights)]

    def deviations(self, output: float) -> np.ndarray:
        """Of its first Gaussian part, had every output this value."""
        parts = self.at([np.full(call.width, float(output)) for call in self.calls])
        return next(part for part in parts if part.kind == "gaussian").parameters[1].numpy()

    def for_each_row(
        self,
        outputs: Sequence[np.ndarray | Tensor],
        weights: Mapping[Weight, np.ndarray | Tensor] | None = None,
    ) -> list[Distribution]:
        given: dict[Node, object] = {
            call.head: torch.as_tensor(output).expand(self.rows, -1).reshape(call.head.value.shape)
            for call, output in zip(self.calls, outputs, strict=True)
        }
        for weight, value in (weights or {}).items():
            given |= {node: value for node in self._weight_nodes if node.weight is weight}
        centres = self._replay(given | {n: np.zeros(n.value.shape) for n in self._noises})
        ones = {n: np.ones(n.value.shape) for n in self._noises}
        moved = self._replay(given | ones) if ones else centres
        return [self._distribution(*each) for each in zip(self.parts, centres, moved, strict=True)]

    def _distribution(self, part: Part, centre: Tensor, moved: Tensor) -> Distribution:
        if part.kind == "gaussian":
            size = self._size if len(self.parts) == 1 else None
            mean, spread = (each.reshape(self.rows, -1)[:, :size] for each in (centre, moved - centre))
            return Distribution(part.kind, (mean, spread.abs()))
        values = centre.reshape(self.rows, -1, centre.shape[-1])
        return (
            Distribution("categorical", (values.softmax(-1),))
            if part.kind == "softmax"
            else Distribution(part.kind, (values,))
        )
