"""Control over a subject's randomness."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from rlconform.own_errors import theirs


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


class FixedNoise(TorchFunctionMode):
    """Makes every standard normal draw equal `value`, whatever its generator and the order of the draws."""

    def __init__(self, value: float) -> None:
        super().__init__()
        self.value = value
        self.draws = 0

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = theirs(func, *args, **kwargs)
        if func in (torch.randn, torch.randn_like):
            law = {}
        elif func in (torch.normal, torch.Tensor.normal_):
            positional = args if func is torch.normal else args[1:]
            law = dict(zip(("mean", "std"), positional, strict=False)) | kwargs
        else:
            return result
        self.draws += 1
        with torch.no_grad():
            result.zero_().add_(law.get("mean", 0.0) + law.get("std", 1.0) * self.value)
        return result
