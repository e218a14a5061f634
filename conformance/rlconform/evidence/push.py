"""Pushes the output of the trained policy far to each side in turn, whenever it is asked for an action.

Actions that go along show that this policy acts. And a young policy acts near the middle of its range, where
missing clipping and wrong scaling do not show.
"""

from __future__ import annotations

from collections import deque

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlconform.evidence.following import follows
from rlconform.evidence.lineage import Lineage
from rlconform.evidence.recording import Pushed, Recording
from rlconform.evidence.weights import Weight

ACTIONS = 32
_PUSH = 12.0  # saturates tanh, yet leaves exp finite
_WINDOW = 256  # actions; enough to show a policy that chooses two in five of them
_LONG_WINDOW = 4096  # and one in eight, where the share of random ones falls slowly


class Push:
    def __init__(self, recording: Recording, space: spaces.Box | spaces.Discrete, environments: int) -> None:
        kept = max(ACTIONS, 2 * environments)
        self.seen = recording.pushed = Pushed(deque(maxlen=kept), deque(maxlen=kept))
        self._weights = recording.weights
        self._lineage = Lineage(recording)
        self._space = space
        self._size = spaces.flatdim(space)
        self._widths = (self._size, 2 * self._size) if isinstance(space, spaces.Box) else (self._size,)
        self._layers: list[Weight] = []  # of the pass under way
        self._width = 0  # of its latest layer
        self._turns = 0
        self._owed = 0  # steps that will carry out the pushed output
        self._heads: set[Weight | None] = set()  # pushed since the last step
        self._outdated = False
        self._latest: deque[tuple[int, np.ndarray]] = deque(maxlen=_LONG_WINDOW)

    def pushed(self, matrix: Tensor, out: Tensor, rows: int) -> Tensor:
        """A layer's output for a few rows, or where it is the trained policy's, a saturated stand-in."""
        weight = self._weights.find(matrix)  # None: computed on the spot, as by weight normalisation
        if matrix.shape[-1] != self._width:
            self._layers.clear()
        self._layers += [weight] if weight else []
        self._width = out.shape[-1]
        if self._width not in self._widths or (weight and weight.feeds):
            return out
        standing = self._lineage.standing(self._layers) if weight else "current"
        self._layers.clear()
        if standing != "current":
            self._outdated = True
            self.seen.stale |= standing == "stale"
            return out
        self._heads.add(weight)
        self._turns += self._owed == 0
        self._owed = rows
        moved = self._size if isinstance(self._space, spaces.Box) else min(2, self._size)
        signs = (torch.arange(moved) + self._turns) % 2 * 2 - 1
        return torch.cat([out[..., :moved] + (_PUSH * signs).to(out), out[..., moved:]], dim=-1)

    def stepped(self, action: np.ndarray, trained_on: bool) -> bool:
        """Note an action; True if it came after a push."""
        seen, owed = self.seen, self._owed
        self._owed = max(0, owed - 1)
        if trained_on:
            seen.steps += 1
            seen.outdated += self._outdated
            if owed and action.size == int(np.prod(self._space.shape or ())):
                seen.asked += 1
                seen.heads |= self._heads
                seen.actions.append(action)
                seen.sides.append(self._turns % 2)
                self._latest.append((self._turns % 2, action))
            if seen.steps % ACTIONS == 0 and not seen.followed:
                latest = list(self._latest)
                seen.followed = self._followed(latest[-_WINDOW:]) or (
                    seen.steps % _WINDOW == 0 and self._followed(latest)
                )
        self._outdated = False
        self._heads.clear()
        return owed > 0

    def _followed(self, latest: list[tuple[int, np.ndarray]]) -> bool:
        """By the actions' place or, as where a spread was pushed, by their distance from the middle."""
        if not latest:
            return False
        sides, actions = map(np.array, zip(*latest, strict=True))
        if isinstance(self._space, spaces.Box):
            actions = actions.clip(self._space.low.ravel(), self._space.high.ravel())
        effects = np.hstack([actions, np.abs(actions - np.median(actions, axis=0))])
        return follows(sides[:, None], effects)
