"""The passes that only scored the trained completions: those of the old policy, and of the reference."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlconform.evidence.tokens.log import Pass, TokenLog, spelt
from rlconform.facts.tokens.logits import Scored, Spot
from rlconform.facts.tokens.uses import Use, as_sampled

SAME_LOG_PROB = 2e-3  # a cache, a batch and one row all round differently


@dataclass(eq=False)
class Scoring:
    """One further score of every use."""

    uses: Sequence[Use]
    passes: list[Pass]
    spots: list[Spot]
    banned: Sequence[int]
    by_sampler: bool = False

    @cached_property
    def scored(self) -> Scored:
        return Scored(self.spots, self.banned)

    def log_prob(self, temperature: float) -> np.ndarray:
        return self.scored.at(temperature).log_prob

    @cached_property
    def outdated(self) -> np.ndarray:
        """For each use, whether other weights scored it than had sampled it. A jolt of ours does not count."""
        sampling = [use.completion.stream.draws[0].source for use in self.uses]
        return np.array(
            [
                one.state != other.state and (one.network, one.updates) != (other.network, other.updates)
                for one, other in zip(self.passes, sampling, strict=True)
            ]
        )

    @cached_property
    def moves(self) -> float:
        """The share of the policy's changes, from one rollout or step to the next, that it changed with."""
        states = {
            use.sampled.round if use.sampled else use.row.step: each.state
            for use, each in reversed(list(zip(self.uses, self.passes, strict=True)))
        }
        in_order = [states[key] for key in sorted(states)]
        return float(np.mean(np.diff(in_order) != 0)) if len(states) > 1 else 0.0


def by_sampler(uses: Sequence[Use], banned: Sequence[int]) -> Scoring:
    passes = [use.completion.stream.draws[0].source for use in uses]
    return Scoring(uses, passes, [as_sampled(use.completion, len(use.labels)) for use in uses], banned, True)


def scorings_of(log: TokenLog, uses: Sequence[Use], banned: Sequence[int]) -> list[Scoring]:
    """For each network that scored them all: by its earliest pass, and by its latest before the loss."""
    trained, networks = {use.row.source for use in uses}, defaultdict(list)
    for each in log.passes:
        if each not in trained:
            networks[each.network].append((each, "\U0010ffff".join(map(spelt, each.tokens))))
    scorings: list[Scoring] = []
    for passes in networks.values():
        found = [_found_in(passes, use) for use in uses]
        for pick in (0, -1) if all(found) else ():
            chosen = [each[pick] for each in found]
            if not scorings or scorings[-1].passes != [each for each, _ in chosen]:
                spots = [_spot(use, *place) for use, place in zip(uses, chosen, strict=True)]
                scorings.append(Scoring(uses, [each for each, _ in chosen], spots, banned))
    return scorings


def _found_in(passes: list[tuple[Pass, str]], use: Use) -> list[tuple[Pass, int]]:
    wanted = spelt((*use.context, *use.labels[:-1]))
    since = use.sampled.stream.draws[-1].source.time if use.sampled else -1
    places = ((each, text.find(wanted)) for each, text in passes if since < each.time < use.row.backward.time)
    return [(each, at) for each, at in places if at >= 0 and _position(use, each, at)[1] >= 0]


def _position(use: Use, source: Pass, at: int) -> tuple[int, int]:
    row, column = divmod(at, source.tokens.shape[1] + 1)
    return row, column + len(use.context) - 1 - source.first_position


def _spot(use: Use, source: Pass, at: int) -> Spot:
    row, first = _position(use, source, at)
    return Spot(source.head, source.hidden[row, first : first + len(use.labels)], use.labels)
