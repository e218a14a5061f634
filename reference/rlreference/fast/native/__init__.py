"""The CPU backend in C. On small tensors, torch spends more on dispatch than on arithmetic."""

from rlreference.fast.native.calls import library
from rlreference.fast.native.networks import Networks, padded
from rlreference.fast.native.recording import Recorded

__all__ = ["Networks", "Recorded", "library", "padded"]
