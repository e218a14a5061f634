"""Which sampled tokens get no gradient, in rows that have one and whose ratio cannot have been clipped."""

from functools import cached_property

import numpy as np

from rlconform.facts.tokens.weights import TokenWeights

_LIVE = 0.02  # of the greatest weight; a fainter row may have only a KL term


class Masks:
    def __init__(self, weights: TokenWeights, pad: int | None) -> None:
        self._weights, uses = weights, weights.uses
        self.sampled = np.concatenate(
            [[bool(d) for d in use.completion.draws[: len(use.labels)]] for use in uses]
        )
        lengths = np.array([len(use.completion.tokens) for use in uses])
        finished = np.array([use.completion.finished for use in uses])
        last = weights.place == lengths[weights.of] - 1
        self.stop = last & finished[weights.of]
        # No pretrained model writes padding, so code may take it for a completion's end.
        self.odd = weights.total((weights.labels == pad) & ~self.stop) > 0
        self.left_out = ~finished & (weights.greatest == 0)  # and perhaps hidden from attention too
        fresh = np.array([use.fresh for use in uses]) & ~self.odd
        self.judged_rows = fresh & (weights.greatest > _LIVE * (weights.greatest * fresh).max())
        self.judged = self.judged_rows[weights.of] & self.sampled & weights.readable
        self.dropped = self.judged & weights.silent
        self.absent = (lengths - [len(use.labels) for use in uses]) * self.judged_rows  # from the row itself
        self.only_stops_absent = bool((self.absent <= finished).all())
        stops = [self.stop & (weights.labels == token) for token in np.unique(weights.labels[self.stop])]
        self._kinds = {"stop": self.stop, "first": weights.place == 0, "last": last}
        self._kinds |= {f"stop {number}": each for number, each in enumerate(stops)}

    @cached_property
    def kind(self) -> str:
        """What the dropped tokens have in common: a key of `_kinds`, "entropy", or nothing."""
        for name, tokens in self._kinds.items():
            if np.array_equal(self.dropped, tokens & self.judged):
                return name
        weights = self._weights
        backward = np.array([use.row.backward.time for use in weights.uses])[weights.of]
        sides = [
            (self.dropped & (backward == each), self.judged & ~self.dropped & (backward == each))
            for each in np.unique(backward)
        ]
        ordered = all(
            weights.entropy[low].max() <= weights.entropy[high].min() + 1e-5
            for low, high in sides
            if low.any() and high.any()
        )
        return "entropy" if ordered and self.dropped.sum() >= 8 else ""

    @cached_property
    def kept(self) -> np.ndarray:
        """The tokens that the code trains, so that a fault of its mask fails no other clause."""
        if not self.dropped.any():
            return self.sampled
        return self.sampled & ~self._kinds.get(self.kind, self._weights.silent)
