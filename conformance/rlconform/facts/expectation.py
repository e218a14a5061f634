"""An objective that sums over every discrete action, where a continuous one values a single draw."""

from functools import cached_property

import numpy as np

from rlconform.evidence.graph import Node
from rlconform.evidence.replay import Replay
from rlconform.facts.dataflow import loss_at
from rlconform.facts.networks import Networks
from rlconform.facts.objective import Objective
from rlconform.facts.oracle import expected_slope
from rlconform.facts.terms import OtherTerm
from rlconform.facts.tolerances import BATCHED, REPLAYED
from rlconform.facts.value_terms import Ascent
from rlreference.sac_discrete import actor_loss


class Expectation(Objective):
    """Young logits and values are nearly flat, so the loss is asked about others."""

    def __init__(self, networks: Networks, term: Ascent, *, soft: bool) -> None:
        self.networks, self.run, self.term, self.soft = networks, networks.run, term, soft
        self.backward, self._policy = term.backward, term.valued.choosers[0]
        # A baseline may value sampled actions in a pass of its own, with several rows for each.
        self.calls = [call for call in term.valued.calls if call.outputs.shape == self._policy.outputs.shape]
        self._logits = self.run.random.normal(size=self._policy.outputs.shape)
        self._table = self.run.random.normal(size=self._logits.shape)
        critic_of, rows = networks.identities(self.calls), len(self._logits)
        self.crossing = self.run.random.normal(size=(critic_of.max() + 1, rows))
        # The critics are constants of this loss, so their part in it shows only with every `detach` ignored.
        given = self._given(self.crossing[critic_of, :, None] + 0 * self._table)
        slopes = Replay(self.backward.losses, given, stop_gradients=False).gradients(
            given, self.backward.seeds
        )
        self.ascent = np.zeros(self.crossing.shape)
        np.subtract.at(
            self.ascent, critic_of, np.concatenate([c.table(slopes[c.head]).sum(2) for c in self.calls])
        )
        self.weights = self.ascent.sum(0)

    def _given(self, tables: np.ndarray) -> dict[Node, np.ndarray]:
        """`tables` is (critics, rows, actions)."""
        parts = np.split(tables.swapaxes(1, 2).reshape(-1, tables.shape[1]), len(self.calls))
        given = {call.head: call.from_members(part) for call, part in zip(self.calls, parts, strict=True)}
        return given | {self._policy.head: self._policy.from_members(self._logits.T)}

    def _seen(self, table: np.ndarray) -> np.ndarray:
        """The gradient at the logits, had every critic these values."""
        given = self._given(np.stack([table] * len(self.networks.identities(self.calls))))
        found = Replay(self.backward.losses, given).gradients(given, self.backward.seeds)
        return np.asarray(self._policy.table(found[self._policy.head])[0])

    def _due(self, table: np.ndarray, alpha: float) -> np.ndarray:
        slope = expected_slope(actor_loss, self._logits, table[None], alpha)
        return np.asarray(slope * len(slope) * self.weights[:, None])

    @property
    def is_steady(self) -> bool:
        return False

    @cached_property
    def entropy_slope(self) -> np.ndarray:
        return self._seen(0 * self._table)

    @cached_property
    def alpha(self) -> float:
        unit = self._due(0 * self._table, 1.0)
        return float((self.entropy_slope * unit).sum() / np.square(unit).sum())

    @cached_property
    def entropy_flaw(self) -> str:
        if np.abs(self.entropy_slope).max() < REPLAYED * np.abs(self.weights).max():
            return "absent"
        return (
            "unweighted" if _differs(self.entropy_slope, self._due(0 * self._table, self.alpha)).any() else ""
        )

    @property
    def through_action(self) -> bool:
        return True

    @cached_property
    def _from_values(self) -> np.ndarray:
        return np.asarray(self._seen(self._table) - self.entropy_slope)

    @cached_property
    def wrong_rows(self) -> np.ndarray:
        return _differs(self._from_values, self._due(self._table, 0.0))

    @cached_property
    def missing(self) -> str:
        return "value" * bool(np.abs(self._from_values).max() < REPLAYED * np.abs(self.weights).max())

    @cached_property
    def second_pass(self) -> list[Node]:
        return []

    @cached_property
    def other_term(self) -> OtherTerm | None:
        """A gradient that holds no Q, and is not the entropy's."""
        return (
            OtherTerm("unknown-term", loss_at(self.backward)) if self.entropy_flaw == "unweighted" else None
        )


def _differs(seen: np.ndarray, due: np.ndarray) -> np.ndarray:
    return np.asarray(~(np.abs(seen - due).max(1) <= BATCHED * np.abs(due).max()))
