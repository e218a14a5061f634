"""mask.*: whether exactly the completions' own tokens are trained."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from rlconform.checks.compare import count_of
from rlconform.checks.engine import check
from rlconform.checks.notes import Notes, dialect, failed, passed, unchecked
from rlconform.checks.tokens.scoring import FOUNDATIONS
from rlconform.facts import Facts, NotSeen
from rlconform.facts.tokens.language import Language
from rlconform.facts.tokens.preferences import NEAR_THE_START, shared_start
from rlconform.facts.tokens.uses import Row, Use

_DROPPED = {
    "stop": "a mask that leaves out the stop token, as `tokens != pad` does when that is the padding too",
    "first": "a mask that begins one token late",
    "last": "a mask that ends one token early",
}


@check("mask.outside", after=FOUNDATIONS)
def outside(facts: Facts) -> Notes:
    language = facts.language
    uses = language.weights.uses
    if not facts.has("completions"):
        yield from _padding_of_pairs(language)
        return
    by_row: dict[Row, list[Use]] = defaultdict(list)
    for use in (each for each, odd in zip(uses, language.masks.odd, strict=True) if not odd):
        by_row[use.row].append(use)
    strays: dict[str, list[int]] = defaultdict(list)
    for row, own in by_row.items():
        inside = [use.start - 1 + n for use in own for n, draw in enumerate(use.completion.draws) if draw]
        stray = np.setdiff1d(row.moved, inside) if row.source.hidden.shape[1] > 1 else np.zeros(0)
        first, last = min(inside), max(inside)
        for kind, count in (
            ("of the prompt", (stray < first).sum()),
            ("after the completion's end", (stray > last).sum()),
            ("that were not sampled", ((stray > first) & (stray < last)).sum()),
        ):
            strays[kind] += [int(count)] * bool(count)
    for kind, counts in ((kind, counts) for kind, counts in strays.items() if counts):
        fault = {"a mask that is off by one": max(counts) == 1}
        yield failed(
            f"in {len(counts)} of {len(by_row)} rows, tokens {kind} are trained", fault, language.loss_at
        )
    yield passed(f"in {len(by_row)} rows, no token outside a completion has a gradient")


def _padding_of_pairs(language: Language) -> Notes:
    """Without a sampler, padding is a run of one token at a row's edge."""
    uses = language.weights.uses
    right = [
        use.labels[-1] for use in uses if not _after(use) and len(set(use.labels[-3:])) == 1 < len(use.labels)
    ]
    left = [use.labels[0] for use in uses if use.start == 1 and len({*use.row.tokens[:3]}) == 1]
    untrained = {use.labels[-1] for use in uses if _after(use)}
    if (count := max(Counter([*(each for each in right if not untrained), *left]).values(), default=0)) > 1:
        yield failed(f"in {count} of {len(uses)} rows, the padding is trained", at=language.loss_at)
    else:
        yield passed(f"in {len(uses)} rows, no padding has a gradient")


def _after(use: Use) -> list[int]:
    return use.row.tokens[use.start + len(use.labels) :]


@check("mask.complete", after=(*FOUNDATIONS, "token.temperature", "token.context", "ratio.old"))
def complete(facts: Facts) -> Notes:
    language = facts.language
    if not facts.has("completions"):
        yield from _whole_pairs(language)
        return
    masks = language.masks
    if not masks.judged.any():
        raise NotSeen("no completion had a gradient at the weights that sampled it")
    if masks.absent.any():
        yield failed(
            f"{count_of(masks.absent > 0, masks.judged_rows)} completions have lost their last tokens",
            {"dropping the stop token, as decoding with `skip_special_tokens` does": masks.only_stops_absent},
            language.scored_at,
        )
    elif masks.dropped.any() and masks.kind != "entropy":
        message = (
            f"{count_of(masks.dropped, masks.judged)} sampled tokens have no gradient, in rows that have one"
        )
        fault = _DROPPED.get(masks.kind.partition(" ")[0], "")
        # Of several stop tokens, a trained model may only ever write the one that ends a turn of its prompts.
        in_prompts = {token for use in language.uses for token in use.completion.prompt}
        spare = masks.kind.startswith("stop ") and in_prompts.isdisjoint(
            language.weights.labels[masks.dropped]
        )
        yield failed(message, fault, language.loss_at, advisory=spare)
    elif masks.dropped.any():
        yield dialect("trained-tokens", "high-entropy")
        yield passed(
            f"only the {count_of(~masks.dropped, masks.judged)} tokens of highest entropy are trained"
        )
    elif language.matching.completions.stops and not (masks.stop & masks.judged).any():
        yield unchecked("no completion that had a gradient ended with a stop token")
    else:
        with suppress(NotSeen):
            if facts.has("groups"):
                yield dialect(
                    "trained-tokens", "finished" if language.groups.formula.share.drops_unfinished else "all"
                )
        stops = int((masks.stop & masks.judged).sum())
        ending = f"{stops} stop tokens among them" if stops else "and the sampler was not seen to stop at any"
        yield passed(f"each of {masks.judged.sum()} sampled tokens is trained, {ending}")


def _whole_pairs(language: Language) -> Notes:
    uses, pairs, at = language.weights.uses, language.preferences.pairs, language.loss_at
    late = [
        0 < len(uses[one].context) - shared_start(uses[one], uses[other]) <= NEAR_THE_START
        for one, other in pairs
    ]
    if any(late):
        message = (
            f"in {sum(late)} of {len(pairs)} pairs, the completions differ before the first trained token"
        )
        yield failed(message, _DROPPED["first"], at)
    widths = {len(use.row.tokens) for use in uses}
    ended, longest = [use for use in uses if _after(use)], [use for use in uses if not _after(use)]
    if early := sum(len(set(_after(use))) > 1 for use in ended):
        yield failed(
            f"in {early} of {len(uses)} rows, an untrained token lies before the padding",
            _DROPPED["last"],
            at,
        )
    elif (
        len(widths) > 1
        and not longest
        and min(len(_after(use)) for use in ended) == 1
        and _each_has_one_left(uses)
    ):
        yield failed("no row's last token is trained", _DROPPED["stop"], at)
    elif len(widths) > 1 and _each_lacks_an_end(uses):
        yield failed(
            "the longest row of each batch lacks the token that ends all the others",
            "cutting each batch one token short",
            at,
        )
    yield passed(f"both completions of {len(pairs)} pairs are trained from where they part to their end")


def _each_has_one_left(uses: Sequence[Use]) -> bool:
    """Padding to a multiple would leave more in some batches."""
    least: dict[object, int] = {}
    for use in uses:
        least[use.row.source] = min(len(_after(use)), least.get(use.row.source, len(use.row.tokens)))
    return set(least.values()) == {1}


def _each_lacks_an_end(uses: Sequence[Use]) -> bool:
    """A limit on the length would cut some batches, and all of those at one width."""
    ends = Counter(use.labels[-1] for use in uses if _after(use))
    cut = {use.row.source for use in uses if use.labels[-1] not in ends}
    return len(ends) == 1 and ends.total() > 3 and cut == {use.row.source for use in uses}
