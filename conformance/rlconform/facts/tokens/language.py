"""Every fact about a language model's run that a check may ask for."""

from __future__ import annotations

from functools import cached_property

from rlconform.evidence.recording import Recording
from rlconform.evidence.source import Place
from rlconform.evidence.tokens.completions import Completions
from rlconform.evidence.tokens.log import Pass
from rlconform.facts.gaps import NotSeen
from rlconform.facts.tokens.groups import NO_REWARDS, GroupLearner
from rlconform.facts.tokens.masks import Masks
from rlconform.facts.tokens.preferences import Preferences, trained_spans
from rlconform.facts.tokens.rewards import Rewards
from rlconform.facts.tokens.sampler import TokenSampler
from rlconform.facts.tokens.scorings import Scoring, by_sampler, scorings_of
from rlconform.facts.tokens.uses import Matching, Use, is_finite, trained_rows
from rlconform.facts.tokens.weights import Objective, TokenWeights, objective_of
from rlconform.findings import Location
from rlconform.spec import Traits, traits_named

_TURNS = 3  # of sampling and training, that are no coincidence
_MOST_BARRED = 8  # tokens; more that were never possible are the work of top-k or top-p


class Language:
    def __init__(self, recording: Recording) -> None:
        self.log = recording.tokens
        self.all_rows = trained_rows(recording)
        self.lost = {row.backward for row in self.all_rows if row.number == 0 and not is_finite(row)}
        self.rows = [row for row in self.all_rows if row.backward not in self.lost]

    @cached_property
    def matching(self) -> Matching:
        found = Matching(self.all_rows, Completions(self.log.streams))
        stops = found.stops_in_masks()
        return Matching(self.all_rows, Completions(self.log.streams, stops)) if stops else found

    @cached_property
    def is_sampled(self) -> bool:
        """Whether it trains on what it samples, rightly or not. Other code samples to show its progress."""
        found, steps = self.matching, {row.step for row in self.all_rows}
        rounds = {each.round for each in found.completions.all if not each.stream.greedy}
        return len(found.uses) > len(found.altered) or len(rounds) >= min(len(steps), _TURNS)

    @property
    def traits(self) -> Traits:
        return traits_named(["tokens", *(self._of_completions() if self.is_sampled else self._of_pairs())])

    def _of_completions(self) -> list[str]:
        sources = {use.row.source for use in self.matching.uses}
        trains_other_text = bool(sources) and any(row.source not in sources for row in self.matching.unknown)
        kind = ["token-values"] if self.log.has_values else ["groups", "reference"]
        return ["completions", *kind, *["unknown-term"] * trains_other_text]

    def _of_pairs(self) -> list[str]:
        policy = self.all_rows[0].source.network
        has_reference = any(not each.gradients or each.network != policy for each in self.log.passes)
        try:
            paired = 4 * len(self.preferences.pairs) >= len(self.uses)
        except NotSeen:  # its tokens are misaligned, so that only a second network suggests what it is
            paired = bool(self.uses) and any(each.network != policy for each in self.log.passes)
        return ["preferences", *["reference"] * has_reference] * paired

    @cached_property
    def uses(self) -> list[Use]:
        if self.is_sampled:
            return [use for use in self.matching.uses if use.row.backward not in self.lost]
        return list(trained_spans(self.rows))

    @cached_property
    def sampler(self) -> TokenSampler:
        found = self.matching
        return TokenSampler([use.completion for use in found.uses] or found.completions.all)

    @cached_property
    def rewards(self) -> Rewards:
        """Also of the passes whose gradient is not finite."""
        if not self.matching.uses:
            raise NotSeen("no sampled completion was trained on")
        return Rewards(self.matching.completions.all, self.log.scores, self.matching.uses)

    @property
    def has_gradient(self) -> bool:
        return any(row.moved.size for row in self.rows)

    @cached_property
    def objective(self) -> Objective | None:
        if not self.has_gradient:
            unrewarded = self.is_sampled and not self.rewards.totals
            raise NotSeen(NO_REWARDS if unrewarded else "no token had a finite gradient other than 0")
        likely = [self.is_sampled and self.sampler.temperature, 1.0]
        never = [] if self.log.possible is None else (~self.log.possible).nonzero()[:, 0].tolist()
        barred = tuple(never) if len(never) <= _MOST_BARRED else ()
        rows = [row for row in self.rows if row.moved.size]
        if self.is_sampled and any(row.source.hidden.shape[1] == 1 for row in rows):
            return Objective(
                1, likely[0] or 1.0, barred, False
            )  # the loss is built on the sampler's own passes
        return objective_of(rows, [each for each in likely if each], barred)

    @cached_property
    def weights(self) -> TokenWeights:
        if self.objective is None or self.objective.shift != 1:
            raise NotSeen("cannot be judged until token.alignment holds")
        if not self.uses:
            raise NotSeen("no sampled completion was trained on")
        return TokenWeights(self.uses, self.objective)

    @property
    def explained_weights(self) -> TokenWeights:
        if self.weights.unexplained.any():
            raise NotSeen("cannot be judged until token.alignment holds")
        return self.weights

    @cached_property
    def scorings(self) -> list[Scoring]:
        banned = self.weights.objective.banned
        found = scorings_of(self.log, self.uses, banned)
        return [*found, by_sampler(self.uses, banned)] if self.is_sampled else found

    @cached_property
    def masks(self) -> Masks:
        found = self.matching.completions
        return Masks(self.weights, None if found.pad in found.stops else found.pad)

    @property
    def policy_moved(self) -> bool:
        return len({use.row.source.state for use in self.uses}) > 1

    @property
    def stray_reference(self) -> Pass | None:
        """A pass of a network that starts equal to the policy and stays so, if it scores none of the rows."""
        first, scoring = (
            self.all_rows[0].source,
            {each.network for one in self.scorings for each in one.passes},
        )
        later = (each for each in self.log.passes if each.updates > first.updates and not each.gradients)
        strays = (
            each
            for each in later
            if each.state == first.state and each.network not in {*scoring, first.network}
        )
        return next(strays, None) if self.policy_moved else None

    @property
    def leaves_out_even_groups(self) -> bool:
        trained = {(use.completion.round, use.completion.prompt) for use in self.uses}
        last, scored = max(round for round, _ in trained), {score.stream for score in self.log.scores}
        sampled = (
            each for each in self.matching.completions.all if each.stream in scored and each.round < last
        )
        return any((each.round, each.prompt) not in trained for each in sampled)

    @cached_property
    def groups(self) -> GroupLearner:
        temperatures = [self.explained_weights.objective.temperature, self.sampler.temperature or 1.0, 1.0]
        completions = self.matching.completions
        return GroupLearner(
            self.log,
            completions,
            self.rows,
            self.weights,
            self.masks,
            self.scorings,
            [*dict.fromkeys(temperatures)],
        )

    @cached_property
    def preferences(self) -> Preferences:
        return Preferences(self.explained_weights, self.rows, self.scorings)

    @property
    def scored_at(self) -> Location:
        return self.all_rows[0].source.place.located("Scored")

    def place_of(self, kind: str, what: str) -> Location:
        """Of the loss, unless that kind of arithmetic was seen."""
        place: Place | None = self.log.places.get(kind)
        if place is None and kind != "reduction":
            return self.loss_at
        return (place or self.all_rows[0].backward.place).located(what)

    @property
    def loss_at(self) -> Location:
        return self.place_of("reduction", "Loss computed")
