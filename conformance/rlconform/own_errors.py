"""Tells an exception of rlconform's own from one of the code that it watches."""

import functools
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

_SUITE = Path(__file__).parent
OWN_FAILURE = "rlconform itself failed"


class OwnError(BaseException):
    """Not an `Exception`, so that the watched code does not take it for one of its own and carry on."""


def own_failure(error: BaseException) -> str:
    if isinstance(error, OwnError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next(
        (each for each in reversed(frames) if Path(each.filename).is_relative_to(_SUITE)), frames[-1]
    )
    cause = f"{type(error).__name__} in {Path(frame.filename).name}:{frame.lineno}"
    return f"{OWN_FAILURE} ({cause}); please report it"


def theirs(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Make a call on behalf of the watched code. What it raises is that code's."""
    return function(*args, **kwargs)


class Guard:
    """Wraps the hooks that run inside watched code, and remembers a failure that the code may swallow."""

    def __init__(self) -> None:
        self.failure: OwnError | None = None

    def __call__(self, hook: Callable[..., Result]) -> Callable[..., Result]:
        @functools.wraps(hook)
        def guarded(*args: Any, **kwargs: Any) -> Result:
            try:
                return hook(*args, **kwargs)
            except Exception as error:
                if any(
                    frame.f_code is theirs.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)
                ):
                    raise
                self.failure = OwnError(own_failure(error))
                raise self.failure from error

        return guarded
