"""Builds kernels.c for this processor, and calls its kernels."""

import ctypes
import functools
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path

from torch import Tensor

_FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC")


@functools.cache
def library() -> ctypes.CDLL | None:
    """The kernels, built once per process in a second or two. None where no C compiler can build them."""
    compiler = shutil.which("cc")
    if compiler is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("kernels.c"), Path(folder, "kernels.so")
        try:
            subprocess.run([compiler, *_FLAGS, source, "-o", built, "-lm"], check=True, capture_output=True)
            return ctypes.CDLL(str(built))
        except (subprocess.CalledProcessError, OSError):
            return None


@functools.cache
def address(function: str) -> int:
    return ctypes.c_void_p.from_buffer(getattr(library(), function)).value or 0


class Call:
    """A kernel with the fields of its struct. It keeps its tensors alive, so it can be made again."""

    def __init__(self, kernel: str, *fields: Tensor | int | float | None) -> None:
        self._fields = fields
        words = [field.data_ptr() if isinstance(field, Tensor) else field for field in fields]
        layout = "".join("d" if isinstance(word, float) else "q" for word in words)
        self._struct = ctypes.create_string_buffer(8 * len(words))
        struct.pack_into(layout, self._struct, 0, *(0 if word is None else word for word in words))
        self.addresses = address(kernel), ctypes.addressof(self._struct)


class Calls:
    """Makes its calls in order, without returning to Python between them."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls
        addresses = [address for call in calls for address in call.addresses]
        self._list = (ctypes.c_void_p * (len(addresses) + 2))(*addresses)

    def __call__(self) -> None:
        library().run(self._list)  # type: ignore[union-attr]


Step = Call | Callable[[], None]

recording: ContextVar[list[Step] | None] = ContextVar("recording", default=None)


def launch(call: Call) -> None:
    """Make the call now, and add it to the recording if one is under way."""
    Calls([call])()
    if (steps := recording.get()) is not None:
        steps.append(call)
