"""Each completion's share of the loss, as the listed and the faulty normalisers would give it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlconform.facts.oracle import expected
from rlconform.facts.tokens.masks import Masks
from rlconform.facts.tokens.rewards import Rewards
from rlconform.facts.tokens.uses import Row
from rlconform.facts.tokens.weights import TokenWeights
from rlreference import grpo

UNDIVIDED = "not dividing each micro-batch's loss by their number"
TWICE_DIVIDED = "dividing by the number of micro-batches twice"


@dataclass(frozen=True, eq=False)
class Share:
    values: np.ndarray  # of each token of each use
    form: str
    fault: str = ""
    of_split: bool = False  # the fault is that it depends on the micro-batches
    advisory: bool = False
    exact: bool = False  # a listed form times a constant, so that only its exact size shows it
    drops_unfinished: bool = False


def _over(keys: Sequence[Hashable], values: np.ndarray) -> np.ndarray:
    """For each entry, the total of those with its key."""
    totals: Counter[Hashable] = Counter()
    for key, value in zip(keys, values.tolist(), strict=True):
        totals[key] += value
    return np.array([totals[key] for key in keys], dtype=float)


class Shares:
    def __init__(self, weights: TokenWeights, masks: Masks, rewards: Rewards, rows: Sequence[Row]) -> None:
        self._uses, self._rewards = weights.uses, rewards
        uses = weights.uses
        self._steps, self._backwards = [u.row.step for u in uses], [u.row.backward for u in uses]
        self._lengths = [weights.total(masks.kept), weights.total(masks.sampled)]
        passes = Counter(step for step, _ in {(row.step, row.backward) for row in rows})
        self.micro_batches = np.array([passes[step] for step in self._steps], dtype=float)
        # A row without a completion, such as one that was masked out whole, may still be counted.
        used, sources = {use.row for use in uses}, {use.row.source for use in uses}
        idle = [row for row in rows if row not in used and row.source in sources]
        in_step, in_pass = Counter(row.step for row in idle), Counter(row.backward for row in idle)
        self._idle = np.array([[in_step[u.row.step], in_pass[u.row.backward]] for u in uses]).T

    def all(self) -> list[Share]:
        finished = np.array([use.completion.finished for use in self._uses])
        found: dict[bytes, Share] = {}
        for drops in (False, True)[: 1 + (finished.any() and not finished.all())]:
            counted = finished | (not drops)
            for lengths in self._lengths:
                for whole in (True, False):
                    for share in self._forms(lengths * counted, whole, drops):
                        values = np.where(lengths * counted > 0, share.values, 0.0)
                        key = np.round(np.log(values.clip(1e-30)), 9).tobytes()
                        known = found.get(key)
                        if known is None or (known.fault and not share.fault):
                            found[key] = replace(share, values=values, drops_unfinished=drops)
        return list(found.values())

    def _forms(self, lengths: np.ndarray, whole: bool, drops: bool) -> Iterator[Share]:
        """With `whole`, rows that have no trained token are counted too."""
        present = np.ones(len(lengths)) if whole else (lengths > 0).astype(float)
        rows = _over(self._steps, present) + whole * self._idle[0]
        own_rows, parts = _over(self._backwards, present) + whole * self._idle[1], self.micro_batches
        by_sequence, by_token, constant = self._of_reference(lengths, rows)
        in_part = 1 / (parts * _over(self._backwards, lengths))
        size, in_group, in_rollout, rollout = self._rollouts(drops)
        yield Share(by_sequence, "sequence-mean")
        yield Share(by_token, "token-mean")
        if len({(use.row.step, use.completion.round) for use in self._uses}) == len(set(self._steps)):
            yield Share(rollout / (rows * in_rollout), "token-mean")  # a step trains on a part of one rollout
        for grouping in (each for each in self._rewards.groupings if not each.fault):
            groups = list(zip(self._steps, grouping.of[self._rewards.of_use], strict=True))
            yield Share(_over(groups, present) / (rows * _over(groups, lengths)), "group-token-mean")
        yield Share(size / (rows * in_group), "group-token-mean")
        yield Share(constant, "constant")
        yield Share(np.ones(len(lengths)), "constant")
        yield Share(1 / lengths, "sequence-mean")
        split = "a mean over the tokens of each micro-batch"
        yield Share(in_part, "token-mean", split, of_split=True, advisory=True)
        unequal = "a mean over each micro-batch's rows, though they differ in number"
        yield Share(1 / (parts * own_rows * lengths), "sequence-mean", unequal, of_split=True)
        yield Share(1 / (parts * own_rows), "constant", unequal, of_split=True, advisory=True)
        part_of = "dividing by the tokens of the whole rollout, where a step trains on a part of it"
        yield Share(1 / in_rollout, "token-mean", part_of, of_split=True, exact=True)
        yield Share(parts * by_sequence, "sequence-mean", UNDIVIDED, of_split=True, exact=True)
        yield Share(parts * in_part, "token-mean", UNDIVIDED, of_split=True, exact=True)
        for values, form in ((by_sequence, "sequence-mean"), (by_token, "token-mean")):
            yield Share(values / parts, form, TWICE_DIVIDED, of_split=True, exact=True)
        yield from self._counting_others(lengths, parts * own_rows)

    def _of_reference(self, lengths: np.ndarray, rows: np.ndarray) -> np.ndarray:
        shares, steps = np.zeros((3, len(lengths))), np.array(self._steps)
        for step in np.unique(steps):
            members = np.flatnonzero((steps == step) & (lengths > 0))
            if members.size:
                counts = np.pad(lengths[members], (0, int(rows[members[0]]) - len(members)))
                trained = (np.arange(counts.max()) < counts[:, None]).astype(float)
                forms = (
                    expected(grpo.sequence_mean, trained),
                    expected(grpo.token_mean, trained),
                    expected(grpo.constant_share, trained, 1),
                )
                shares[:, members] = [each[: len(members), 0] for each in forms]
        return shares

    def _rollouts(self, drops: bool) -> list[np.ndarray]:
        """Each use's group's size and tokens, and its rollout's tokens and size, in whichever steps."""
        rewards, sampled = self._rewards, self._rewards.completions
        lengths = np.array([sum(map(bool, each.draws)) * (each.finished or not drops) for each in sampled])
        groups, rounds, ones = (
            rewards.by_prompt.of.tolist(),
            [each.round for each in sampled],
            np.ones(len(sampled)),
        )
        totals = (_over(groups, ones), _over(groups, lengths), _over(rounds, lengths), _over(rounds, ones))
        return [each[rewards.of_use] for each in totals]

    def _counting_others(self, lengths: np.ndarray, rows: np.ndarray) -> Iterator[Share]:
        width, start = np.array([(len(use.row.tokens), use.start) for use in self._uses]).T
        padding = "a mean over every position, padding included"
        for positions in (width - start, width - start + 1, width - 1, width):
            yield Share(1 / (rows * positions), "constant", padding)
        prompt = np.array([len(use.completion.prompt) for use in self._uses])
        prompts = "counting the prompt's tokens too"
        for counted in (lengths + prompt, lengths + prompt - 1):
            yield Share(1 / (rows * counted), "sequence-mean", prompts)
            yield Share(1 / (self.micro_batches * _over(self._backwards, counted)), "token-mean", prompts)
