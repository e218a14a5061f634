"""Finds the functions that score completions, and gives rewards that differ where theirs do not.

A random model earns the same everywhere, so every advantage would be 0. A function is known by what it is
given and returns. Its values are replaced only while they are nearly all equal, by two that it could give.
"""

import inspect
import math
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import Any

from torch import Tensor, nn

from rlconform.audit.language import results
from rlconform.audit.language.interception import intercept
from rlconform.audit.language.texts import Texts, strings_in, tokens_in
from rlconform.audit.patches import Patches
from rlconform.evidence import Recorder
from rlconform.evidence.source import is_subjects, is_users, place_of_function
from rlconform.evidence.tokens.completions import Completion
from rlconform.evidence.tokens.log import Score, Stream, Text
from rlconform.own_errors import theirs

_FEWEST_VALUES = 3  # zeros that show a function to be flat; another value must come three times as often
_FLAT = 0.8  # the share of them that are one value
_GREATEST = 10.0  # of the constants that may be a function's best reward
_EVEN_EVERY = 6  # groups; all of such a one earn the best, to show what equal rewards do
_LARGEST_GROUP = 64  # past so many completions of one prompt, a filter is waiting for an uneven group


@dataclass
class _Function:
    own: dict[results.Key, Counter[float]] = field(default_factory=lambda: defaultdict(Counter))
    told: dict[tuple, float] = field(default_factory=dict)  # equal completions must go on earning the same
    scored: set[Stream] = field(default_factory=set)
    latest: Completion | None = None
    texts: set[str] = field(default_factory=set)
    backwards: int = 0  # passes, when it was last called
    confirmed: bool = False  # it was given a completion's own text or tokens
    intercepted: bool = False


class Rewards:
    def __init__(
        self, patches: Patches, recorder: Recorder, note: Callable[[str], None], named: str | None
    ) -> None:
        self._patches, self._recorder, self._note, self._named = patches, recorder, note, named
        self._log = recorder.recording.tokens
        self._texts = Texts(self._log)
        self._functions: dict[CodeType, _Function] = {}
        self._callers: set[CodeType] = set()  # of functions that score
        self._samplers: set[CodeType] = set()  # they were running while tokens were drawn
        self._latest: Stream | None = None
        self._groups: dict[tuple, tuple[int, dict[Text, int]]] = {}  # each one's number, and its completions'
        self._profile, self._earlier = recorder.guard(self._event), sys.getprofile()
        recorder.tokens.on_pause = self._listen
        patches.callback(self._listen, False)

    def _listen(self, on: bool) -> None:
        if on and self._log.streams and self._log.streams[-1] is not self._latest:
            self._latest = self._log.streams[-1]
            self._samplers |= set(_running())
        if on or sys.getprofile() is self._profile:
            sys.setprofile(self._profile if on else self._earlier)

    def _event(self, frame: FrameType, event: str, value: Any) -> None:
        if event != "return" or value is None or not self._log.streams:
            return
        code = frame.f_code
        if (
            not is_subjects(code.co_filename)
            or code.co_flags & inspect.CO_GENERATOR
            or code.co_name.endswith(("comp>", "__new__"))
            or code.co_filename == "<string>"
        ):
            return
        if isinstance(value, str):
            self._note_decoding(frame, value)
        elif isinstance(value, results.CONTAINERS) and (
            frame.f_back is None or frame.f_back.f_code is not theirs.__code__
        ):
            self._returned(code, lambda: _arguments(frame), value, can_replace=False)

    def _note_decoding(self, frame: FrameType, text: str) -> None:
        for given in _arguments(frame):
            if (tokens := tokens_in(given)) is not None:
                self._texts.decoded(tokens, text)

    def _call(self, original: FunctionType, args: tuple, kwargs: dict[str, Any]) -> Any:
        value = theirs(original, *args, **kwargs)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        handle = self._recorder.guard(self._returned)
        return handle(
            original.__code__, lambda: list(_unpacked(original.__code__, given)), value, can_replace=True
        )

    def _returned(
        self, code: CodeType, arguments: Callable[[], list[Any]], value: Any, can_replace: bool
    ) -> Any:
        named = code.co_name == self._named
        if isinstance(value, int) and not (named or is_users(code.co_filename)):
            return value
        columns = results.columns_in(value, flags=named)
        sizes = Counter(map(len, columns.values()))
        if not sizes or not (given := arguments()):
            return value
        self._recorder.tokens.settle()
        count = max(sizes)
        columns = {key: each for key, each in columns.items() if len(each) == count}
        if found := self._rows(code, given, count, value, named):
            for key, numbers in columns.items():
                value = self._scored(code, key, numbers, value, can_replace, *found)
        return value

    def _rows(
        self, code: CodeType, given: list[Any], count: int, value: Any, named: bool
    ) -> tuple[list[Completion], list[list[Any]], bool] | None:
        """A call's completions, its other arguments for each, and whether only their order tells them."""
        by_row = [
            list(each) for each in given if isinstance(each, list | tuple | Tensor) and _length(each) == count
        ]
        by_row += [[each] for each in given] * (count == 1)
        texts = {text for rows in by_row for item in rows for text in strings_in(item)}
        has_tokens = any(tokens_in(rows[0]) for rows in by_row)
        is_model = isinstance(given[0], nn.Module) and has_tokens and self._recorder.tokens.in_other_network
        own_code = is_users(code.co_filename)
        # It samples and scores in one body, so it is given nothing of the completions.
        inline = own_code and code in self._samplers and count > 1 and isinstance(value, tuple | dict)
        if not (
            named
            or is_model
            or inline
            or (own_code and has_tokens)
            or (texts and (own_code or isinstance(value, list)))
        ):
            return None
        if any(isinstance(each, Tensor) and each.is_floating_point() for each in given) and not named:
            return None  # it works on logits or on rewards
        function = self._functions.get(code, _Function())
        if function.backwards != (backwards := len(self._recorder.recording.backwards)):
            function.scored, function.latest, function.backwards = set(), None, backwards  # another epoch
        guesses = self._guesses(function, count)
        for rows in sorted(by_row, key=lambda rows: not tokens_in(rows[0])):
            found = self._texts.identify(rows, guesses, function.scored)
            if found and (function.confirmed or any(map(self._texts.shown, found, rows))):
                function.confirmed = True
                self._functions[code] = function
                return found, [each for each in by_row if each is not rows], False
        if guesses and (named or is_model or inline or (own_code and texts and results.has_floats(value))):
            self._functions[code] = function
            function.texts |= texts
            function.confirmed |= named or inline or (len(function.texts) >= _FEWEST_VALUES and not is_model)
            return list(guesses[0]), [], True
        return None

    def _guesses(self, function: _Function, count: int) -> list[list[Completion]]:
        """The completions after the last that it scored, the latest, and those before the last."""
        sampled = self._texts.latest.all
        streams = [each.stream for each in sampled]
        start = (
            streams.index(function.latest.stream) + 1
            if function.latest and function.latest.stream in streams
            else 0
        )
        spans = [sampled[start : start + count], sampled[-count:]]
        spans.append(sampled[max(start - 1 - count, 0) : max(start - 1, 0)])
        if count > 1 and not start:  # an evaluation may have come first
            spans.reverse()
        return [
            span
            for span in spans
            if len(span) == count and not function.scored & {each.stream for each in span}
        ]

    def _scored(
        self,
        code: CodeType,
        key: results.Key,
        numbers: list[float],
        value: Any,
        can_replace: bool,
        completions: list[Completion],
        others: list[list[Any]],
        by_order: bool,
    ) -> Any:
        function, name = self._functions[code], f"`{code.co_name}`" + f"[{key!r}]" * (key is not None)
        function.own[key].update(each for each in numbers if not math.isnan(each))
        function.scored |= {each.stream for each in completions}
        function.latest = completions[-1]
        changeable = can_replace or results.is_changeable(value, key)
        if not (changeable or function.intercepted):
            function.intercepted = True
            intercept(self._patches, code, self._call)
        values = self._two_values(code, function.own[key]) if changeable and function.confirmed else None
        if values and (function.own[key].most_common(1)[0][0] <= 0 or code not in self._samplers):
            self._note(
                f"A random model earns the same from `{code.co_name}` nearly everywhere, "
                "so its results were replaced."
            )
            value = results.with_column(
                value,
                key,
                [function.told.get((key, _text(each)), values[self._succeeds(each)]) for each in completions],
            )
            numbers = results.columns_in(value, flags=True)[key]
        outer, place = code in self._callers, place_of_function(code)
        for row, (completion, number) in enumerate(zip(completions, numbers, strict=True)):
            function.told.setdefault((key, _text(completion)), number)
            context = tuple(_digest(rows[row]) for rows in others)
            self._log.scores.append(
                Score(f"{name} at {place.line}", place, completion.stream, number, context, by_order, outer)
            )
        if function.confirmed:
            self._callers |= set(_running()) - {code}
        return value

    @staticmethod
    def _two_values(code: CodeType, own: Counter[float]) -> tuple[float, float] | None:
        """What a failure earns, and a success. A filter of even groups may know just these two."""
        ((usual, count),) = own.most_common(1) or [(math.inf, 0)]
        if (
            own.total() < _FEWEST_VALUES * (1 if usual == 0 else 3)
            or count < _FLAT * own.total()
            or usual > 1
        ):
            return None
        constants = [each for each in code.co_consts if type(each) is float and 0.5 <= each <= _GREATEST]
        best = max([*(constants or [1.0]), *own])
        return (usual, best) if best > usual else (0.0, usual)

    def _succeeds(self, completion: Completion) -> bool:
        """The same for equal completions, which neither a trained row nor a call can tell apart."""
        key = completion.round, completion.prompt
        group, members = self._groups.setdefault(key, (len(self._groups), {}))
        member = members.setdefault(completion.tokens, len(members))
        luck = random.Random(repr(completion.tokens)).random()
        return (group % _EVEN_EVERY == 2 and member < _LARGEST_GROUP) or luck < 0.5


def _text(completion: Completion) -> tuple:
    return completion.round, completion.prompt, completion.tokens


def _arguments(frame: FrameType) -> list[Any]:
    return list(_unpacked(frame.f_code, frame.f_locals))


def _unpacked(code: CodeType, variables: Any) -> Iterator[Any]:
    names = inspect.getargs(code)
    yield from (variables.get(name) for name in names.args)
    with suppress(TypeError, AttributeError):  # the function may have rebound them
        yield from variables.get(names.varargs or "", ())
        yield from variables.get(names.varkw or "", {}).values()


def _length(value: Any) -> int:
    return len(value) if not isinstance(value, Tensor) or value.ndim else 0


def _digest(value: Any) -> int | None:
    return None if isinstance(value, bool) else hash(repr(value))


def _running() -> Iterator[CodeType]:
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        yield frame.f_code
