"""Tells which completions a function was given: by their tokens, or by the texts decoded from those."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rlconform.evidence.tokens.completions import Completion, Completions
from rlconform.evidence.tokens.log import Stream, TokenLog, spelt

_DEPTH = 3  # a list of conversations, each a list of messages


def tokens_in(value: Any) -> list[int] | None:
    if isinstance(value, Tensor | np.ndarray) and value.ndim == 1:
        value = value.tolist() if "int" in str(value.dtype) else None
    is_text = isinstance(value, list | tuple) and all(
        type(each) is int and 0 <= each < 0x110000 for each in value
    )
    return list(value) if is_text else None


def strings_in(value: Any, depth: int = _DEPTH) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, list | tuple | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from strings_in(part, depth - 1)


class Texts:
    def __init__(self, log: TokenLog) -> None:
        self._log = log
        self._decoded: dict[str, str] = {}  # by the tokens
        self._parsed: tuple[Stream, int, Completions] | None = None
        self._stops: set[int] = set()
        self._texts: dict[str, str] = {}

    def decoded(self, tokens: list[int], text: str) -> None:
        """The last to return counts: a decoder's helpers are given the tokens too."""
        self._decoded[spelt(tokens)], self._texts = text, {}

    @property
    def latest(self) -> Completions:
        """Of the round under way."""
        last = self._log.streams[-1]
        if self._parsed is None or self._parsed[:2] != (last, len(last.draws)):
            found = Completions([each for each in self._log.streams if each.round == last.round], self._stops)
            self._parsed, self._texts = (last, len(last.draws), found), {}
            self._stops |= found.stops if found.pad is not None else set()
        return self._parsed[2]

    def _bare(self, tokens: str) -> str:
        found = self.latest
        return tokens.rstrip(spelt({*found.stops, *[found.pad] * (found.pad is not None)}))  # type: ignore[arg-type]

    def text_of(self, completion: Completion) -> str | None:
        """As it was decoded: alone, or else with its prompt."""
        self._texts = self._texts or {
            self._bare(tokens): text.strip() for tokens, text in self._decoded.items()
        }
        start = next(filter(None, completion.draws)).offset
        alone, whole = completion.tokens, (*completion.stream.fed[:start], *completion.tokens)
        return self._texts.get(self._bare(spelt(alone)), self._texts.get(self._bare(spelt(whole))))

    def shown(self, completion: Completion, given: Any) -> int | None:
        """How much of `given` is this completion, if it is in there. An empty one is in anything."""
        if (tokens := tokens_in(given)) is not None and tokens:
            own, texts = self._bare(spelt(completion.tokens)), [spelt(tokens)]
        else:
            own, texts = self.text_of(completion), list(strings_in(given))  # type: ignore[assignment]
        return len(own) if own is not None and any(own in text for text in texts) else None

    def identify(
        self, given: Sequence[Any], guesses: Sequence[Sequence[Completion]], taken: set[Stream]
    ) -> list[Completion] | None:
        """The completion in each of `given`. `guesses` are the likely orders, which settle ties."""
        for guess in guesses:
            if all(self._is_in(each, item) for each, item in zip(guess, given, strict=True)):
                return list(guess)
        found: list[Completion] = []
        for item in given:
            waiting = (each for each in self.latest.all if each.stream not in taken and each not in found)
            sizes = {each: size for each in waiting if (size := self.shown(each, item)) is not None}
            best = max(sizes, key=sizes.__getitem__, default=None)
            if (
                best is None
                or not self._is_in(best, item)
                or not (sizes[best] or self._is_exactly(best, item))
            ):
                return None
            found.append(best)
        return found

    def _is_exactly(self, completion: Completion, given: Any) -> bool:
        if tokens := tokens_in(given):
            return self._bare(spelt(tokens)) == self._bare(spelt(completion.tokens))
        return self.text_of(completion) in [text.strip() for text in strings_in(given)]

    def _is_in(self, completion: Completion, given: Any) -> bool:
        if self.shown(completion, given) is None:
            return False
        return self._is_exactly(completion, given) or not any(
            self._is_exactly(each, given) for each in self.latest.all
        )
