"""Adam for stacked weights."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """torch's fused Adam, without `torch.optim.Optimizer`'s bookkeeping, which costs more than the step.

    Seeds run along axis 1 of every parameter. Adam works element by element, so they never mix.
    """

    def __init__(
        self, parameters: Sequence[Tensor], lr: float, eps: float = 1e-8, max_grad_norm: float | None = None
    ) -> None:
        self._parameters = list(parameters)
        self._lr, self._eps, self._max_grad_norm = lr, eps, max_grad_norm
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [parameter.new_zeros(()) for parameter in parameters]

    def tensors(self) -> list[Tensor]:
        """The parameters and all that Adam remembers of them."""
        return [*self._parameters, *self._means, *self._squares, *self._steps]

    def descend(self, loss: Tensor) -> None:
        """One step down each seed's own loss. A sum's gradient keeps the seeds apart, even if one is NaN."""
        gradients = list(torch.autograd.grad(loss.sum(), self._parameters))
        with torch.no_grad():
            if self._max_grad_norm is not None:
                gradients = _clip_each_seed(gradients, self._max_grad_norm)
            adam(
                self._parameters,
                gradients,
                self._means,
                self._squares,
                [],
                self._steps,
                fused=gradients[0].is_cuda or torch.__version__ >= "2.4",
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._lr,
                weight_decay=0.0,
                eps=self._eps,
                maximize=False,
            )


def _clip_each_seed(gradients: list[Tensor], max_norm: float) -> list[Tensor]:
    norms = torch.cat([torch.linalg.vector_norm(gradient, dim=-1, keepdim=True) for gradient in gradients])
    scale = (max_norm / (torch.linalg.vector_norm(norms, dim=0) + 1e-6)).clamp(max=1.0)
    return [gradient * scale for gradient in gradients]
