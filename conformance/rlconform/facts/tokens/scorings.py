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
        """For each use, whether other weights scored it than had sampled it. Our jolts do not count."""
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
    policy = {use.row.source.network for use in uses}
    trained, networks = {use.row.source for use in uses}, defaultdict(list)
    for each in log.passes:
        if each not in trained and (not each.gradients or each.network not in policy):
            networks[each.network].append((each, list(map(spelt, each.tokens))))
    scorings: list[Scoring] = []
    for passes in networks.values():
        found = [_found_in(passes, use) for use in uses]
        for pick in (0, -1) if all(found) else ():
            chosen = [each[pick] for each in found]
            if not scorings or scorings[-1].passes != [each for each, _ in chosen]:
                spots = [spot for _, spot in chosen]
                scorings.append(Scoring(uses, [each for each, _ in chosen], spots, banned))
    return scorings


def _found_in(passes: list[tuple[Pass, list[str]]], use: Use) -> list[tuple[Pass, Spot]]:
    wanted, own = (
        spelt((*use.context, *use.labels[:-1])),
        spelt(use.row.tokens[: use.start - len(use.context)]),
    )
    whole = spelt((*use.context, *use.labels))
    since = use.sampled.stream.draws[-1].source.time if use.sampled else -1
    found = []
    for each, rows in (pair for pair in passes if since < pair[0].time < use.row.backward.time):
        # One prompt may be the end of another, so what stands before it must be padding, or as in training.
        places = [(number, at) for number, row in enumerate(rows) if (at := row.find(wanted)) >= 0]
        places = [(n, at) for n, at in places if len(set(rows[n][:at])) <= 1 or rows[n][at - 1] == own[-1:]]
        for number, at in sorted(places, key=lambda place: _unlikeness(rows[place[0]], place[1], whole, own))[
            :1
        ]:
            if (first := at + len(use.context) - 1 - each.first_position) >= 0:
                found.append(
                    (each, Spot(each.head, each.hidden[number, first : first + len(use.labels)], use.labels))
                )
    return found


def _unlikeness(row: str, at: int, whole: str, own: str) -> tuple[bool, ...]:
    return row[:at][-1:] not in ("", own[-1:]), not row.startswith(whole, at), row[:at] != own
