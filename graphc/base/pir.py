"""The private helpers of Paddle's newer IR with which code takes and checks gradients."""

from __future__ import annotations

from collections.abc import Collection, Iterator, MutableMapping, Sequence
from typing import Any

from graphc.framework.backward import gradients
from graphc.framework.program import Program
from graphc.graph.dtypes import DType
from graphc.tracing.tensor import Tensor

__all__ = [
    "ValueDict",
    "_append_grad_suffix_",
    "_as_list",
    "clone_program",
    "datatype_to_vartype",
    "grad",
    "vartype_to_datatype",
]

datatype_to_vartype = vartype_to_datatype = {dtype: dtype for dtype in DType}  # Paddle has two kinds of dtype.


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    *,
    no_grad_vars: Collection[Tensor] | None = None,
) -> list[Tensor | None]:
    return gradients(outputs, inputs, grad_outputs, no_grad_vars)


def clone_program(program: Program) -> tuple[Program, tuple[list[Tensor], list[Tensor]]]:
    """A clone, and the values of the original beside those that stand for them there."""
    clone = program.clone()
    originals, copies = ([y for op in each.ops for y in op.results] for each in (program, clone))
    return clone, ([*originals, *program.list_vars()], [*copies, *program.list_vars()])


class ValueDict(MutableMapping[Tensor, Any]):
    """Keyed by the value that a Tensor stands for, since `==` of tensors is an op."""

    def __init__(self) -> None:
        self._items: dict[object, tuple[Tensor, Any]] = {}

    def __getitem__(self, key: Tensor) -> Any:
        return self._items[key.value][1]

    def __setitem__(self, key: Tensor, item: Any) -> None:
        self._items[key.value] = key, item

    def __delitem__(self, key: Tensor) -> None:
        del self._items[key.value]

    def __iter__(self) -> Iterator[Tensor]:
        return (key for key, _ in self._items.values())

    def __len__(self) -> int:
        return len(self._items)


def _as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, Sequence) else [items]


def _append_grad_suffix_(name: str) -> str:
    return f"{name}@GRAD"
