"""A log of what every torch optimiser does, read through torch's global hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


@dataclass
class Stepped:
    """One tensor's part in one optimiser step."""

    tensor: Tensor
    settings: dict[str, Any]  # its parameter group's, such as "lr"
    has_history: bool  # the optimiser held moments for it already
    gradient: Tensor
    before: Tensor
    after: Tensor = field(init=False)


@dataclass
class LoggedStep:
    optimizer: Optimizer
    clock: int  # environment steps taken so far
    tensors: list[Stepped]

    def holding(self, view: Tensor) -> Stepped | None:
        return next((stepped for stepped in self.tensors if contains(stepped.tensor, view)), None)

    def gradient_of(self, view: Tensor) -> Tensor | None:
        """`view` may be a slice of what was stepped, such as one critic of a stacked ensemble."""
        stepped = self.holding(view)
        if stepped is None:
            return None
        whole = stepped.tensor
        gradient = torch.empty_strided(whole.shape, whole.stride(), dtype=torch.float64)
        gradient.copy_(stepped.gradient)
        offset = int(view.storage_offset()) - int(whole.storage_offset())
        return gradient.as_strided(view.shape, view.stride(), offset)


def contains(whole: Tensor, view: Tensor) -> bool:
    return 0 <= view.data_ptr() - whole.data_ptr() < whole.numel() * whole.element_size()


def first_step_of(view: Tensor, steps: Sequence[LoggedStep]) -> LoggedStep | None:
    return next((step for step in steps if step.holding(view)), None)


@contextmanager
def logging_steps(
    steps: list[LoggedStep], clock: Callable[[], int] = lambda: 0, frozen: bool = False
) -> Iterator[None]:
    """Append each optimiser step to `steps`. If `frozen`, every step has size zero."""
    rates: list[tuple[dict[str, Any], Any]] = []

    def before(optimizer: Optimizer, *_: Any) -> None:
        tensors = []
        for group in optimizer.param_groups:
            settings = {name: value for name, value in group.items() if name != "params"}
            tensors += [
                Stepped(tensor, settings, bool(optimizer.state.get(tensor)), copy(tensor.grad), copy(tensor))
                for tensor in group["params"]
                if tensor.grad is not None
            ]
            if frozen and "lr" in group:
                rates.append((group, group["lr"]))
                group["lr"] = group["lr"] * 0
        steps.append(LoggedStep(optimizer, clock(), tensors))

    def after(optimizer: Optimizer, *_: Any) -> None:
        while rates:
            group, group["lr"] = rates.pop()
        for stepped in next(step for step in reversed(steps) if step.optimizer is optimizer).tensors:
            stepped.after = copy(stepped.tensor)

    with register_optimizer_step_pre_hook(before), register_optimizer_step_post_hook(after):
        yield


def copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float64, copy=True)
