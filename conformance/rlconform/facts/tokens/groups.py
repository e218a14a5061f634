"""Everything measured of a learner that trains on its own completions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from rlconform.evidence.tokens.completions import Completions
from rlconform.evidence.tokens.jolts import is_jolted
from rlconform.evidence.tokens.log import TokenLog
from rlconform.facts.gaps import NotSeen
from rlconform.facts.tokens.formula import Formula, Search, Terms
from rlconform.facts.tokens.masks import Masks
from rlconform.facts.tokens.rewards import Advantage, Rewards
from rlconform.facts.tokens.scorings import Scoring
from rlconform.facts.tokens.shares import Share, Shares
from rlconform.facts.tokens.uses import Row
from rlconform.facts.tokens.weights import TokenWeights
from rlconform.facts.tolerances import GUESS, SETTING, STORED

NO_REWARDS = (
    "no function was seen to give the completions rewards that differ; "
    "name the one that scores them with `--reward NAME`"
)
Part = Literal["kl.gradient", "ratio.clip", "reward.pairing", "group.baseline", "group.scale", "loss.share"]

_SPARE_ROWS = 4  # beyond the unknowns of a fit
_ALIKE = 3 * SETTING


class GroupLearner:
    def __init__(
        self,
        log: TokenLog,
        completions: Completions,
        rows: Sequence[Row],
        weights: TokenWeights,
        masks: Masks,
        scorings: Sequence[Scoring],
        temperatures: Sequence[float],
    ) -> None:
        self.weights, self._scorings = weights, scorings
        self.masks = masks
        self.rewards = Rewards(completions.all, log.scores, weights.uses)
        self.shares = Shares(weights, self.masks, self.rewards, rows)
        self._search = Search(
            weights, self.masks.kept, scorings, temperatures, list(log.limits | log.factors)
        )
        self.rows = ~self.masks.odd
        self.fresh = self.rows & [use.fresh for use in weights.uses]

    @cached_property
    def stale(self) -> np.ndarray:
        """The uses whose weights the code itself has moved since they sampled."""
        passes = [
            (use.row.source, use.completion.stream.draws[0].source, use.completion.round)
            for use in self.weights.uses
        ]
        moved = [
            trained.updates > sampling.updates or (trained.state != sampling.state and not is_jolted(round))
            for trained, sampling, round in passes
        ]
        return self.rows & moved & (self.weights.greatest > 0)

    @cached_property
    def beside_kl(self) -> np.ndarray:
        """The greatest weight in each use, less that of the KL term."""
        formula, weights = self.formula, self.weights
        shares = formula.scale * formula.kl_coef * formula.kl_share.values[weights.of]
        rest = (
            weights.weight - shares * formula.terms.penalty.gradient(formula.terms.slope)
        ) * self.masks.kept
        return weights.greatest_of(np.abs(rest) * weights.readable)

    @cached_property
    def _shares(self) -> list[Share]:
        return self.shares.all()

    @cached_property
    def _advantages(self) -> list[Advantage]:
        return [each for total in self.rewards.totals for each in self.rewards.advantages(total)]

    @cached_property
    def _found(self) -> tuple[Formula | None, bool]:
        """The formula, and whether it holds for every use or only for those at the sampler's weights."""
        found = self._search.best(self.rows, self._advantages, self._shares)
        if found and found.faults < 0.5:
            return found, True
        advantages = [
            *self._advantages,
            *(each for mix in self._mixtures() for each in self.rewards.advantages(*mix)),
        ]
        if len(advantages) > len(self._advantages):
            found = self._search.best(self.rows, advantages, self._shares)
        return (found, True) if found else (self._search.best(self.fresh, advantages, self._shares), False)

    @property
    def holds_throughout(self) -> bool:
        return self._found[1]

    @property
    def formula(self) -> Formula:
        if self._found[0]:
            return self._found[0]
        if not self.rewards.totals:
            raise NotSeen(NO_REWARDS)
        if self.astray:
            raise NotSeen(f"cannot be judged while {self.astray} is not explained")
        raise NotSeen("too few completions were trained on with rewards that differ")

    @property
    def terms(self) -> Terms:
        """These can be known without the rewards."""
        if self._found[0] and self.holds_throughout:
            return self._found[0].terms
        if self._free_terms is None:
            raise NotSeen(f"cannot be judged while {self.astray or 'ratio.clip'} is not explained")
        return self._free_terms

    @cached_property
    def _free_terms(self) -> Terms | None:
        return next((terms for terms, _ in self._search.terms(self.rows)), None)

    @cached_property
    def _pulls(self) -> np.ndarray | None:
        """c·A of each use at the sampler's weights, where it can be told from the KL term."""
        return next(
            (np.where(self.fresh, sums.free()[1], np.nan) for _, sums in self._search.terms(self.fresh)), None
        )

    @cached_property
    def astray(self) -> Part | None:
        """The part that no listed or faulty form explains."""
        if self._found[0]:
            unmoved = not self._found[0].terms.penalty.reference and any(
                each.moves < 1 for each in self._scorings
            )
            by_kl = unmoved and not self.holds_throughout and self._unclipped_tokens_vary
            return None if self.holds_throughout else "kl.gradient" if by_kl else "ratio.clip"
        if self._pulls is None:
            return "kl.gradient" if any(each.moves < 1 for each in self._scorings) else "loss.share"
        known = np.isfinite(self._pulls)
        listed = [
            each
            for each in self._advantages
            if not each.faults and (known & np.isfinite(each.values)).sum() >= 6
        ]
        if not listed:
            return None
        return self._of_right_baseline(listed) or (
            "reward.pairing" if self._is_shuffled(listed) else "group.baseline"
        )

    @property
    def _unclipped_tokens_vary(self) -> bool:
        """Rows without an advantage have a gradient, which only a KL term could give them."""
        assert self._found[0]
        return bool((self.weights.greatest[self._found[0].advantage.even & self.rows] > 0).any())

    def _of_right_baseline(self, listed: list[Advantage]) -> Part | None:
        assert self._pulls is not None
        uses, lengths = self.weights.uses, self.weights.total(self.masks.kept)
        passes, groups = (
            [use.row.backward for use in uses],
            self.rewards.by_prompt.of[self.rewards.of_use].tolist(),
        )
        for advantage in listed:
            if any(_is_even(passes, self._pulls * each, advantage.values) for each in (lengths, 1)):
                return "loss.share"
        for advantage in listed:
            if any(
                _is_even(groups, self._pulls / s.values, advantage.values)
                for s in self._shares
                if not s.fault or s.advisory
            ):
                return "group.scale"
        for advantage in listed:
            signs = np.sign(self._pulls * advantage.values)[np.abs(advantage.values) > GUESS]
            if (signs[np.isfinite(signs)] > 0).all():
                return "loss.share"
        return None

    def _is_shuffled(self, listed: list[Advantage]) -> bool:
        """Whether the rows have advantages that are due, only to other rows."""
        assert self._pulls is not None
        for share in (each for each in self._shares if not each.fault or each.advisory):
            seen = (self._pulls / share.values)[np.isfinite(self._pulls / share.values)]
            for advantage in listed:
                due = np.append(advantage.values[np.isfinite(advantage.values)], 0.0)
                if len(seen) and (np.abs(seen[:, None] - due).min(1) < _ALIKE).all() and np.ptp(seen) > GUESS:
                    return True
        return False

    def _mixtures(self) -> Iterator[tuple[np.ndarray, float]]:
        """Rewards that are weighted sums of the functions' results, the length and the KL, with its β."""
        rewards, weights = self.rewards, self.weights
        columns = [np.nan_to_num(each) for each in rewards.columns.values() if rewards.differs(each).any()]
        if self._pulls is None or not columns:
            return
        columns.append(np.array([len(each.tokens) for each in rewards.completions], dtype=float))
        temperature, sampler = weights.objective.temperature, next(s for s in self._scorings if s.by_sampler)
        references = [each for each in self._scorings if each.moves < 1 and not each.by_sampler][:1]
        for reference in references:
            gap = (sampler.log_prob(temperature) - reference.log_prob(temperature)) * self.masks.kept
            by_text = dict(zip(rewards.twins.of[rewards.of_use].tolist(), weights.total(gap), strict=True))
            columns.append(np.array([by_text.get(twin, np.nan) for twin in rewards.twins.of.tolist()]))
        table = np.array(columns).T
        for share in (each for each in self._shares if not each.fault or each.advisory):
            if (mix := _mix_of(table, rewards, self._pulls / share.values)) is not None:
                used = mix != 0
                yield table[:, used] @ mix[used], -mix[-1] if references else 0.0
                return


def _is_even(keys: Sequence[object], seen: np.ndarray, due: np.ndarray) -> bool:
    """Whether `seen` is a positive multiple of `due`, with one factor for each key."""
    cells = defaultdict(list)
    for key, *pair in zip(keys, seen, due, strict=True):
        if np.isfinite(pair).all():
            cells[key].append(pair)
    tables = [np.array(cell).T for cell in cells.values()]
    factors = [one @ other / (other @ other or 1) for one, other in tables]
    fits = all(
        factor >= 0 and np.abs(one - factor * other).max() <= _ALIKE * np.abs(one).max()
        for factor, (one, other) in zip(factors, tables, strict=True)
    )
    return fits and sum(len(cell) - 1 for cell in cells.values()) >= _SPARE_ROWS


def _mix_of(table: np.ndarray, rewards: Rewards, advantages: np.ndarray) -> np.ndarray | None:
    """The columns' weights, under which each group's centred rewards are a multiple of its advantages."""
    groups = (rewards.by_prompt if rewards.group_size > 1 else rewards.batch).of[rewards.of_use]
    of_uses = table[rewards.of_use]
    known = np.isfinite(advantages) & np.isfinite(of_uses).all(1)
    whole, left = [], []
    for group in np.unique(groups[known]):
        rows, along = (
            each - each.mean(0)
            for each in (of_uses[known & (groups == group)], advantages[known & (groups == group)])
        )
        whole.append(rows)
        along = along * (np.abs(along).max() > STORED)
        left.append(rows - np.outer(along, along @ rows) / (along @ along or 1))
    if sum(len(rows) - 2 for rows in whole if len(rows) > 2) < len(table.T) + _SPARE_ROWS - 2:
        return None
    _, sizes, axes = np.linalg.svd(np.concatenate(whole), full_matrices=False)
    whitening = axes[sizes > SETTING * sizes[0]].T / sizes[sizes > SETTING * sizes[0]]
    _, misfits, mixes = np.linalg.svd(np.concatenate(left) @ whitening, full_matrices=False)
    if misfits[-1] > SETTING:
        return None
    mix = whitening @ mixes[-1]
    mix = (
        mix
        / mix[
            np.abs(mix * table.std(0, where=np.isfinite(table))).argmax()
            if abs(mix[0]) < SETTING * np.abs(mix).max()
            else 0
        ]
    )
    return mix * (np.abs(mix) > SETTING / 100)
