"""Lets a process pass over the body of a `with` statement, which its forked copy has run for it."""

import dis
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

_BINDING = ("POP_TOP", "STORE_NAME", "STORE_FAST", "STORE_GLOBAL", "STORE_DEREF")


class PassedOver(BaseException):
    """Raised where the body would begin. The context manager's `__exit__` is the first to see it."""


def can_pass_over(frame: FrameType) -> bool:
    """Whether `frame` is entering a `with` statement that binds at most a name, and never pauses."""
    code = dis.Bytecode(frame.f_code)
    instructions = {instruction.offset: instruction for instruction in code}
    entries = code.exception_entries  # type: ignore[attr-defined]

    def handlers(offset: int) -> list[int]:
        """Innermost first."""
        target = next((entry.target for entry in entries if entry.start <= offset < entry.end), None)
        return [] if target is None else [target, *handlers(target)]

    first = next(offset for offset in instructions if offset > frame.f_lasti)
    own = next(iter(handlers(first)), None)
    if own is None or own in handlers(frame.f_lasti) or instructions[own + 2].opname != "WITH_EXCEPT_START":
        return False
    binding = next(each for at, each in instructions.items() if at >= first and each.opname != "EXTENDED_ARG")
    pauses = (offset for offset, each in instructions.items() if each.opname == "YIELD_VALUE")
    return binding.opname.startswith(_BINDING) and not any(own in handlers(offset) for offset in pauses)


def pass_over(frame: FrameType, assign: Callable[[FrameType], None]) -> Callable[[], None]:
    """To be called last in `__enter__`. Returns what puts a debugger's or a coverage tool's tracing back.

    `assign` is called while tracing, which is when a function's variables can be set from outside.
    """
    tracing, frame_tracing, by_opcode = sys.gettrace(), frame.f_trace, frame.f_trace_opcodes

    def interrupt(*_: Any) -> None:
        assign(frame)
        raise PassedOver

    def trace_as_before() -> None:
        frame.f_trace_opcodes, frame.f_trace = by_opcode, frame_tracing
        sys.settrace(tracing)

    frame.f_trace_opcodes, frame.f_trace = True, interrupt
    sys.settrace(lambda *_: None)
    return trace_as_before
