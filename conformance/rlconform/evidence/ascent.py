"""An optimiser that maximises descends the negative of what was differentiated. That is the loss judged."""

import numpy as np
import torch

from rlconform.evidence.recording import Backward, OptimiserStep, Recording
from rlconform.evidence.weights import Weight


class Ascent:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._maximised: set[Weight] = set()

    def before_step(self, optimiser: torch.optim.Optimizer, step: OptimiserStep) -> list[Backward]:
        """The backward passes that it negates."""
        groups = (group for group in optimiser.param_groups if group.get("maximize"))
        own = {self._recording.weights.add(tensor) for group in groups for tensor in group["params"]}
        self._maximised |= own
        negated = self._negate(own)
        step.ascended = {weight for weight in own if any(each.negated for each in self._sources(weight))}
        return negated

    def finish(self) -> None:
        """A recording may end between a backward pass and its step."""
        self._negate(self._maximised)

    def _negate(self, weights: set[Weight]) -> list[Backward]:
        """A loss in which only a multiplier ascends, and the rest descends, is left as it is."""
        found = dict.fromkeys(
            backward
            for weight in weights
            for backward in self._sources(weight)
            if not backward.negated
            and (weight.tensor.ndim > 1 or backward.accumulated.keys() <= self._maximised)
        )
        for backward in found:
            backward.negated = True
            backward.seeds = [-seed for seed in backward.seeds]
            backward.gradients = {node: np.negative(each) for node, each in backward.gradients.items()}
        return list(found)

    def _sources(self, weight: Weight) -> list[Backward]:
        """The backward passes since the weight's gradient was last cleared."""
        found = []
        for backward in reversed(self._recording.backwards):
            if added := backward.accumulated.get(weight):
                found.append(backward)
                if not added.before.any():
                    break
        return found
