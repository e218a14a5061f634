"""Notes a language model's dropout and leaves it off, since it would hide all else that parts two passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor
from torch.nn import functional


@contextmanager
def dropout_left_off(applies: Callable[[], bool], on_request: Callable[[], None]) -> Iterator[None]:
    drop, attend = functional.dropout, functional.scaled_dot_product_attention

    def rate(asked: float) -> float:
        if not (asked and applies()):
            return asked
        on_request()
        return 0.0

    def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        return drop(input, rate(p) if training else p, training, inplace)

    def attention(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        *rest: Any,
        **options: Any,
    ) -> Tensor:
        return attend(query, key, value, attn_mask, rate(dropout_p), *rest, **options)

    with patch.multiple(functional, dropout=dropout, scaled_dot_product_attention=attention):
        yield
