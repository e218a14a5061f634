"""A wide output as one value and the rest: quantiles about their mean, or logits on a fixed support.

The loss is then a function of the value, as it is for any other critic.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_NEWTON_STEPS = 8
_CONVERGED = 1e-6  # a step that leaves an error of its square
_EVEN = 1e-3  # of the gap between two atoms of a support


@dataclass(eq=False)
class Atoms:
    """How the result of a layer, and of all its copies, unfolds."""

    axis: int = -1  # of the atoms, beside that of the actions
    support: np.ndarray | None = None  # the return that each logit stands for; None for quantiles

    def notice(self, numbers: Tensor, width: int) -> None:
        """Take evenly spaced numbers, which a softmax of the result was weighted by, for the support."""
        if self.support is None and numbers.numel() > 2 and width % numbers.numel() == 0:
            values = numbers.detach().double().numpy(force=True).ravel()
            gaps = np.diff(values)
            if gaps[0] > 0 and np.ptp(gaps) < _EVEN * gaps[0]:
                self.support = values.copy()

    def unfolded(self, out: Tensor, actions: int) -> Tensor:
        return out.unflatten(-1, (actions, -1) if self.axis == -1 else (-1, actions))

    def split(self, atoms: Tensor) -> tuple[Tensor, Tensor]:
        """The value, and the rest."""
        if self.support is None:
            return atoms.mean(self.axis), atoms - atoms.mean(self.axis, keepdim=True)
        return (atoms.softmax(self.axis) * self._support(atoms)).sum(self.axis), atoms

    def joined(self, shape: tuple[int, ...], value: Tensor, rest: Tensor) -> Tensor:
        """The atoms that have this value: quantiles are shifted to it, and probabilities tilted."""
        value = value.unsqueeze(self.axis)
        if self.support is None:
            return (value + rest).reshape(shape)
        margin = (self.support[1] - self.support[0]) / 4  # no tilt reaches an edge
        value = value + (value.clamp(self.support[0] + margin, self.support[-1] - margin) - value).detach()
        # Where Newton's method has converged, its last step alone has the gradient of all.
        near = rest.detach()
        for _ in range(_NEWTON_STEPS - 1):
            near = near + (step := self._tilt(value.detach(), near))
            if step.abs().max() < _CONVERGED:
                break
        near = rest + (near - rest.detach())
        return (near + self._tilt(value, near)).reshape(shape)

    def _tilt(self, value: Tensor, logits: Tensor) -> Tensor:
        probabilities, distances, variance = self._moments(logits)
        mean = (probabilities * self._support(logits)).sum(self.axis, keepdim=True)
        limit = 1 / variance.sqrt()
        return ((value - mean) / variance).clamp(-limit, limit) * distances

    def slopes(self, rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each atom in the value, and of the value in each atom."""
        if self.support is None:
            return np.ones(rest.shape), np.full(rest.shape, 1 / rest.shape[self.axis])
        probabilities, distances, variance = self._moments(torch.from_numpy(rest))
        return (distances / variance).numpy(), (probabilities * distances).numpy()

    def _moments(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        probabilities, support = logits.softmax(self.axis), self._support(logits)
        distances = support - (probabilities * support).sum(self.axis, keepdim=True)
        return probabilities, distances, (probabilities * distances.square()).sum(self.axis, keepdim=True)

    def _support(self, like: Tensor) -> Tensor:
        return torch.as_tensor(self.support).to(like).reshape(-1, *[1] * (-1 - self.axis))
