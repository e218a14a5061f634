"""What every algorithm's population has: seeds, random streams, a device, and a state to save."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import gymnasium
import numpy as np
import torch
from torch import Tensor

from rlreference.fast import native
from rlreference.fast.graphs import Graphed
from rlreference.fast.settings import Settings
from rlreference.fast.stack import Stack

Backend = Literal["auto", "eager", "compile"]
"""`auto` is `native/` on a CPU with a C compiler, else `eager`: plain torch. `compile` compiles losses."""

_Loss = TypeVar("_Loss", bound=Callable[..., Any])


class Population(ABC):
    """`envs[i]` belongs to `seeds[i]`. A seed's run does not depend on which seeds share its population."""

    actor: Stack

    def __init__(
        self,
        envs: Sequence[gymnasium.Env],
        seeds: Sequence[int],
        settings: Settings,
        device: str = "cpu",
        backend: Backend = "auto",
    ) -> None:
        if not seeds or len(envs) != len(seeds):
            raise ValueError(f"each seed needs one environment; got {len(envs)} for {len(seeds)} seeds")
        space = envs[0].observation_space
        if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 1:
            raise ValueError(f"observations must be a flat Box, not {space}")
        self.settings = settings
        self.steps = 0
        self.updates = 0
        self._obs_size = space.shape[0]
        self._device = torch.device(device)
        self._backend = backend
        # Acting has its own stream, so that how `learn` is cut into calls changes nothing.
        self._training_streams = [np.random.default_rng([seed, 0]) for seed in seeds]
        self._acting_streams = [np.random.default_rng([seed, 1]) for seed in seeds]
        self._update = self._replayed_update()
        self._actor_copy: tuple[int, Stack] | None = None
        self._build(envs)

    @abstractmethod
    def _build(self, envs: Sequence[gymnasium.Env]) -> None:
        """Make the networks, optimisers and buffers."""

    @abstractmethod
    def learn(self, steps: int) -> None:
        """Train each seed for `steps` more environment steps; offline, gradient steps."""

    @abstractmethod
    def update(self, *inputs: Any, **flags: Any) -> None:
        """One gradient step for every seed, with all its randomness given."""

    @abstractmethod
    def act(self, obs: np.ndarray) -> Sequence[Any]:
        """Each seed's greedy action for its row of `obs`, in the environment's units."""

    @abstractmethod
    def _tensors(self) -> list[Tensor]:
        """Everything that training changes."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so `torch.load(weights_only=True)` reads it back."""
        return {
            "steps": self.steps,
            "updates": self.updates,
            "tensors": [tensor.detach().to("cpu", copy=True) for tensor in self._tensors()],
            "streams": [
                stream.bit_generator.state for stream in self._training_streams + self._acting_streams
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on from `state`. Episodes that were under way start again."""
        self.steps, self.updates = state["steps"], state["updates"]
        self._actor_copy = None
        for tensor, saved in zip(self._tensors(), state["tensors"], strict=True):
            tensor.detach().copy_(saved)
        for stream, saved in zip(
            self._training_streams + self._acting_streams, state["streams"], strict=True
        ):
            stream.bit_generator.state = saved

    def _replayed_update(self) -> Callable[..., None]:
        """`update`, replayed where it can be. A replay goes on using the tensors that it first saw."""
        if self._device.type == "cuda":
            return Graphed(self.update, self._device)
        if self._device.type == "cpu" and self._backend == "auto" and native.library():
            return native.Recorded(self.update)
        return self.update

    def _stack(self, inputs: int, outputs: int, copies: int = 1) -> Stack:
        widths = (inputs, *self.settings.hidden, outputs)
        return Stack.zeros(widths, copies, len(self._training_streams), self._device, self._backend == "auto")

    def _acting(self) -> Stack:
        """The actor on the CPU, where the environments are, so that no step waits for a GPU."""
        if self._actor_copy is None or self._actor_copy[0] != self.updates:
            self._actor_copy = self.updates, self.actor.on_cpu()
        return self._actor_copy[1]

    def _outputs_for(self, obs: np.ndarray) -> Tensor:
        """Each seed's actor on its own row of `obs`."""
        with torch.no_grad():
            return self._acting()(torch.tensor(np.asarray(obs), dtype=torch.float32).unsqueeze(1))[0, :, 0]

    def _compiled(self, loss: _Loss) -> _Loss:
        return torch.compile(loss, dynamic=False) if self._backend == "compile" else loss  # type: ignore[return-value]


def draw(
    streams: Sequence[np.random.Generator], sample: Callable[[np.random.Generator], np.ndarray], axis: int
) -> Tensor:
    """`sample` from each seed's stream, with the seeds stacked along `axis`."""
    return torch.from_numpy(np.stack([sample(stream) for stream in streams], axis))


def draw_normal(streams: Sequence[np.random.Generator], shape: tuple[int, ...], axis: int) -> Tensor:
    return draw(streams, lambda stream: stream.standard_normal(shape, np.float32), axis)


def draw_indices(streams: Sequence[np.random.Generator], rows: int, shape: tuple[int, int]) -> Tensor:
    """`(updates, seeds, batch size)` row numbers, for a `shape` of `(updates, batch size)`."""
    return draw(streams, lambda stream: stream.integers(rows, size=shape), axis=1)
