"""Follows acting by rote, once the tape has heard the same operations between many pairs of steps.

Taping a step costs ten times the step. A long rollout or warm-up repeats itself, so there each operation is
only compared with those heard before, and each network's input and output are kept. Taping resumes at the
first operation that departs from them. Only networks that are given the observation alone are followed so.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from torch import Tensor

from rlconform.evidence.catalogue import UNNAMED, Catalogue
from rlconform.evidence.graph import Call, Input, Node, Ref
from rlconform.evidence.known import Hidden, Known, layout_of, tensors_in
from rlconform.evidence.passes import Passes

FIRST_STEPS = 144  # a usual rollout of 128 is taped whole
_STRIDE = 23  # of later steps, one in so many is taped; a prime, so that no habit of a script hides between
_LAST_STEPS = 8  # taped where the rollout before ended, since a last row is often made by other code
_MOST_EVENTS = 512  # between two steps; more are no acting, but a loop over a rollout's rows
_UNWATCHED = 8  # steps after training in which nothing is learned, so that frequent training pays nothing


@dataclass(eq=False, slots=True)
class _Event:
    """An operation or a linear layer, after one sequence of others since the latest step."""

    results: list[Hidden | Call | None]  # as they were when it was first heard
    enters: Input | None  # what it was given then, if it is a network's first layer
    heard: int = 0
    following: dict[Hashable, _Event] = field(default_factory=dict)


class Rote:
    def __init__(self, known: Known, passes: Passes, catalogue: Catalogue) -> None:
        self._known, self._passes, self._catalogue = known, passes, catalogue
        self.first_steps: float = inf  # that are taped after each round of training
        self.stepped: int | None = None  # the latest environment to be, if torch has not been used since
        self.differentiated = False  # a gradient reached an output whose arithmetic is not on tape
        self._reciting = False
        self._beginnings: dict[int, _Event] = {}  # by the environment that was stepped last
        self._steps = self._earlier_steps = 0  # since training, and between the two rounds before
        self._at: _Event | None = None  # None: this step teaches nothing
        self._heard: list[tuple[_Event, Hashable, _Event]] = []
        self._recited: list[tuple[_Event, Any]] = []
        self._inputs: dict[Input, Input] = {}  # for each that an event remembers, this step's

    @property
    def settled(self) -> bool:
        """Whether the stretch between two rounds of training has become long."""
        return self._steps > self.first_steps

    def follows(self) -> bool:
        """Asked before each event. Environments may be stepped by other threads, so a step begins here."""
        if self.stepped is not None:
            self._begin(self.stepped)
        return self._at is not None

    def _begin(self, env: int) -> None:
        for before, key, event in self._heard if self._at else ():
            before.following[key] = event
            event.heard += 1
        self.stepped, self._heard, self._recited, self._inputs = None, [], [], {}
        self._steps += 1
        if self._steps >= _UNWATCHED and self.first_steps < inf:
            self._at = self._beginnings.setdefault(env, _Event([], None))
            nears_end = 0 <= self._earlier_steps - self._steps < _LAST_STEPS
            self._reciting = self.settled and self._steps % _STRIDE > 0 and not nears_end

    def trained(self) -> None:
        self.interrupt()
        self.differentiated = False
        if self._steps:
            self._steps, self._earlier_steps = 0, self._steps

    def interrupt(self) -> None:
        """Leave the rest of this step to the tape."""
        self._wake()
        self._at = None

    # By rote

    def expects(self, key: Hashable) -> bool:
        """If not, the tape is told what it has missed, and takes over."""
        if not (self._reciting and self._at):
            return False
        event = self._at.following.get(key)
        if event is None or 2 * event.heard < self.first_steps:
            self._wake()
            return False
        self._at = event
        return True

    def recite(self, x: Any, result: Any) -> None:
        """Of the event that was just expected."""
        event = self._at
        assert event
        if event.enters:
            self._inputs[event.enters] = Input(Ref(self._known.data(x), layout_of(x), False))
        if event.results and type(like := event.results[0]) is Call:
            self._passes.repeat(like, self._inputs[like.inputs[0]], result)
            if result.requires_grad:
                result.register_hook(self._on_gradient)
        elif event.results:
            self._recited.append((event, result))

    def _on_gradient(self, _: Tensor) -> None:
        self.differentiated = True

    def _wake(self) -> None:
        """The step may depart from its habit in mid-network, as when a last value needs another head."""
        for event, result in self._recited:
            for out, like in zip(tensors_in([result]), event.results, strict=False):
                if type(like) is Hidden:
                    inputs = tuple(self._inputs[entry] for entry in like.inputs)
                    self._known.remember(out, replace(like, inputs=inputs))
        self._reciting, self._recited = False, []

    # Learning

    def learn(self, key: Hashable, x: Tensor | None, result: Any, calls: int) -> None:
        """Of what the tape has just heard, and made so many `calls` of. `x` is a linear layer's input."""
        if len(self._heard) >= _MOST_EVENTS:
            self._at = None
            return
        results = [_lesson(self._known.of(out), calls) for out in tensors_in([result])]
        inputs = list(dict.fromkeys(entry for each in results if each for entry in each.inputs))
        entered = next((entry for entry in inputs if entry not in self._inputs.values()), None)
        heads = [each for each in results if type(each) is Call and each.inputs and x is not None]
        if len(inputs) > 1 or len(heads) != calls or (entered and not self._is_observation(entered, x)):
            self._unlearn(key)
        else:
            self._advance(key, results if any(results) else [], entered)

    def _advance(self, key: Hashable, results: list[Hidden | Call | None], entered: Input | None) -> None:
        assert self._at
        event = self._at.following.get(key)
        if event is None:
            first_heard = {now: then for then, now in self._inputs.items()}
            remembered = [
                each and replace(each, inputs=tuple(first_heard.get(entry, entry) for entry in each.inputs))
                for each in results
            ]
            event = _Event(remembered, entered)
        if list(map(type, event.results)) != list(map(type, results)) or bool(event.enters) != bool(entered):
            self._unlearn(key)  # training has shown which layers are outputs
            return
        if event.enters and entered:
            self._inputs[event.enters] = entered
        self._heard.append((self._at, key, event))
        self._at = event

    def _unlearn(self, key: Hashable) -> None:
        assert self._at
        self._at.following.pop(key, None)
        self._at = None

    def _is_observation(self, entry: Input, x: Tensor | None) -> bool:
        """One that its values alone identify: nothing was done to it in torch that the tape would undo."""
        if x is None or x.ndim > 2 or entry.serials is None or entry.ref.node.kind != "data":
            return False
        return bool(entry.serials.min() >= UNNAMED) or self._catalogue.are_as_emitted(x, entry.serials)


def signature(arguments: Iterable[Any]) -> tuple:
    """Shapes and sizes. A number may be on a schedule, and is left out."""
    return tuple(
        each.shape if isinstance(each, Tensor) else tuple(getattr(part, "shape", part) for part in each)
        for each in arguments
        if isinstance(each, Tensor | list)
    )


def _lesson(what: object, calls: int) -> Hidden | Call | None:
    if isinstance(what, Hidden):
        return what
    return what.call if calls and isinstance(what, Node) else None
