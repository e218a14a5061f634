"""What the sampler did to the logits before it drew."""

from collections import Counter
from functools import cached_property

import numpy as np

from rlconform.evidence.tokens.completions import Completion
from rlconform.facts.tolerances import SETTING

_UNDERFLOW = -80.0  # a float32 chance below this many nats may round to 0 by itself


class TokenSampler:
    def __init__(self, completions: list[Completion]) -> None:
        self.place = completions[0].stream.place
        self.greedy = all(each.stream.greedy for each in completions)
        draws = [draw for each in completions for draw in each.draws if draw]
        coldness = np.concatenate([draw.coldness for draw in draws])
        self._coldness = coldness[np.isfinite(coldness)]
        self._left_out = np.array([draw.left_out for draw in draws])

    @cached_property
    def temperature(self) -> float | None:
        """The commonest: a penalty on repeats changes some gaps, and not the others."""
        positive = self._coldness[self._coldness > 0]
        if not positive.size:
            return None
        ((usual, _),) = Counter(np.round(1 / positive, 3).tolist()).most_common(1)
        return round(float(np.median(1 / positive[np.abs(1 / positive - usual) <= SETTING])), 5)

    @property
    def reshaped(self) -> float:
        """The share of the gaps between likely tokens that no one temperature explains."""
        off = np.abs(self._coldness * (self.temperature or 1) - 1) > 10 * SETTING
        return float(off.mean()) if off.size else 0.0

    @property
    def cut(self) -> np.ndarray:
        """For each draw, whether some token was denied the chance that it had."""
        return self._left_out / (self.temperature or 1) > _UNDERFLOW
