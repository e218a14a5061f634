"""Parts each stream into a prompt and a completion. The stop and padding tokens are known by what follows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import dropwhile, pairwise

from rlconform.evidence.tokens.log import Draw, Stream, Text


@dataclass(frozen=True, eq=False)
class Completion:
    stream: Stream
    prompt: Text  # without padding on its left
    tokens: Text  # up to and including the stop token
    draws: tuple[Draw | None, ...]  # None for a token that was put in, such as a tool's
    finished: bool

    @property
    def round(self) -> int:
        return self.stream.round

    @property
    def state(self) -> int:
        return self.stream.draws[0].source.state


class Completions:
    def __init__(self, streams: Iterable[Stream], stops: Collection[int] = ()) -> None:
        """`stops` are those that the sampler itself runs past."""
        streams = [stream for stream in streams if stream.draws]
        overruled = Counter(each.fed[-1] for each in streams if _has_tail(each))
        self.pad: int | None = next((token for token, _ in overruled.most_common(1)), None)
        # A draw may happen to equal the token that is put in its place. Its group's other rows then tell.
        self._inserted = {
            (each.round, *each.fed[: draw.offset + 1])
            for each in streams
            for draw in each.draws
            if not _is_fed(each, draw) and each.fed[draw.offset] != self.pad
        }
        bodies = {each: self._body(each) for each in streams}
        self.stops = self._stops(bodies) | set(stops)
        self.all = [found for each in streams if (found := self._completion(each, *bodies[each]))]

    def _body(self, stream: Stream) -> tuple[list[Draw], Draw | None]:
        """The draws from the completion's first to its padding, and the one at which that begins."""
        tail = _tail(stream) if _has_tail(stream) and stream.fed[-1] == self.pad else []
        body = [draw for draw in stream.draws if not tail or draw.offset < tail[0].offset]
        return list(dropwhile(lambda draw: self._is_inserted(stream, draw), body)), next(iter(tail), None)

    def _is_inserted(self, stream: Stream, draw: Draw) -> bool:
        if not _is_fed(stream, draw):
            return True
        return bool(self._inserted) and (stream.round, *stream.fed[: draw.offset + 1]) in self._inserted

    def _stops(self, bodies: dict[Stream, tuple[list[Draw], Draw | None]]) -> set[int]:
        padded = [(body[-1].token if body else None, after.token) for body, after in bodies.values() if after]
        stops = {last for last, drawn in padded if drawn != self.pad and last is not None}
        stops |= {drawn for last, drawn in padded if drawn == self.pad and last not in stops}
        longest = max((len(stream.draws) for stream in bodies), default=0)
        if not padded:
            stops = {
                body[-1].token for each, (body, _) in bodies.items() if body and len(each.draws) < longest
            }
        # The last draw of a row that has just stopped is never fed, so it shows nothing.
        went_on = {
            draw.token
            for stream, (body, _) in bodies.items()
            for draw, following in pairwise(body)
            if not padded or (following.offset < len(stream.fed) and stream.fed[following.offset] != self.pad)
        }
        return stops - went_on

    def _completion(self, stream: Stream, body: list[Draw], after: Draw | None) -> Completion | None:
        if after and after.token == self.pad and self.pad in self.stops:
            body = [*body, after]
        if not body:
            return None
        draws = [None if self._is_inserted(stream, draw) else draw for draw in body]
        ends = [number for number, draw in enumerate(draws, 1) if draw and draw.token in self.stops]
        length = ends[0] if ends else len(body)
        start = body[0].offset
        tokens = [*stream.fed[start:], stream.draws[-1].token][:length]
        prompt = self.unpadded(stream.fed[:start])
        return Completion(stream, prompt, tuple(tokens), tuple(draws[:length]), bool(ends or after))

    def unpadded(self, tokens: list[int]) -> Text:
        """Where no padding was seen, a run of one token at the start is taken for it."""
        pad = tokens[0] if self.pad is None and tokens[:1] == tokens[1:2] else self.pad
        return tuple(dropwhile(lambda token: token == pad, tokens)) or tuple(tokens[-1:])


def _is_fed(stream: Stream, draw: Draw) -> bool:
    return draw.offset == len(stream.fed) or stream.fed[draw.offset] == draw.token


def _tail(stream: Stream) -> list[Draw]:
    """The draws in whose place one and the same token was fed, up to the end."""
    start = len(stream.fed)
    while start and stream.fed[start - 1] == stream.fed[-1]:
        start -= 1
    return [draw for draw in stream.draws if start <= draw.offset < len(stream.fed)]


def _has_tail(stream: Stream) -> bool:
    return any(not _is_fed(stream, draw) for draw in _tail(stream))
