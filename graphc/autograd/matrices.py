"""Jacobians and Hessians, whose rows are computed when they are first read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphc.autograd.tape import grad, tensor_list
from graphc.graph.errors import ArgumentError, OutOfRangeError, ShapeError, UnsupportedError, located
from graphc.graph.sizes import product
from graphc.tracing import core
from graphc.tracing.bind import snapshot
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor


class Jacobian:
    """The derivatives of `ys` by `xs`, of shape [M, N] or batched [B, M, N], without the axes that they lack.

    Indexing gives a Tensor and computes only the rows that it selects, in one batched pass. Any other use computes
    all of them.
    """

    def __init__(self, ys: Tensor, xs: Tensor, is_batched: bool = False) -> None:
        self._axis = int(is_batched)
        for name, x in {"ys": ys, "xs": xs}.items():
            if not self._axis <= x.ndim <= self._axis + 1:
                raise located(ShapeError, f"{name} must have rank {self._axis} or {self._axis + 1}, but it is {x.type}")
        self._ys, self._xs = snapshot(ys), snapshot(xs)
        self._rows: dict[int, Tensor] = {}
        self._stacks: dict[range | None, Tensor] = {}

    @property
    def shape(self) -> list[int]:
        return self._xs.shape[: self._axis] + self._ys.shape[self._axis :] + self._xs.shape[self._axis :]

    def _row(self, index: int) -> Tensor:
        if index not in self._rows:
            with using(grad_enabled=True):
                ys = self._ys
                chosen = core.slice_axis(ys, self._axis, index, 1) if ys.ndim > self._axis else ys
                (row,) = grad(chosen, self._xs, create_graph=True, allow_unused=True)
            self._rows[index] = core.zeros_like(self._xs) if row is None else row
        return self._rows[index]

    def _all_rows(self) -> range:
        count = self._ys.sizes[self._axis]
        if not isinstance(count, int):
            raise located(UnsupportedError, f"the number of rows must be fixed, but ys is {self._ys.type}")
        return range(count)

    def _stacked(self, indices: range | None) -> Tensor:
        """These rows, or with None all."""
        from graphc.autograd.matrix_rows import rows_at_once  # It loads the batching rules.

        if indices not in self._stacks:
            is_several = indices is None or len(indices) > 1
            found = rows_at_once(self._ys, self._xs, self._axis, indices) if is_several else None
            if found is None:
                rows = [self._row(index) for index in (self._all_rows() if indices is None else indices)]
                nothing = core.slice_axis(core.insert_axes(self._xs, [self._axis]), self._axis, 0, 0)
                return core.concat([core.insert_axes(row, [self._axis]) for row in rows] or [nothing], self._axis)
            self._stacks[indices] = found
        return snapshot(self._stacks[indices])

    def _whole(self) -> Tensor:
        return self._stacked(None) if self._ys.ndim > self._axis else snapshot(self._row(0))

    def __getitem__(self, key: Any) -> Tensor:
        keys, axis = key if isinstance(key, tuple) else (key,), self._axis
        is_plain = len(keys) > axis and all(isinstance(part, int | slice) for part in keys)
        if self._ys.ndim == axis or not is_plain or keys[axis] == slice(None):
            return self._whole()[key]
        rows, chosen = self._all_rows(), keys[axis]
        if isinstance(chosen, slice):
            return self._stacked(rows[chosen])[(*keys[:axis], slice(None), *keys[axis + 1 :])]
        if not -len(rows) <= chosen < len(rows):
            raise located(OutOfRangeError, f"row {chosen} is out of range for the shape {self.shape}")
        if None in self._stacks:
            return self._whole()[key]
        return self._row(rows[chosen])[(*keys[:axis], ..., *keys[axis + 1 :])]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole(), name)


class Hessian(Jacobian):
    """The Jacobian of a gradient."""


def _forwarded(function: Callable[[Any, Any], Any]) -> Callable[[Jacobian, Any], Any]:
    return lambda self, other: function(self._whole(), other._whole() if isinstance(other, Jacobian) else other)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Jacobian, f"__{_name}__", _forwarded(getattr(operator, _name)))


def _for_each(function: Callable[[Tensor], Any], tensors: Tensor | Sequence[Tensor], what: str) -> Any:
    results = tuple(map(function, tensor_list(tensors, what)))
    return results[0] if isinstance(tensors, Tensor) else results


def _is_batched(batch_axis: int | None) -> bool:
    if batch_axis not in (None, 0):
        raise located(ArgumentError, f"batch_axis must be None or 0, not {batch_axis!r}")
    return batch_axis is not None


def jacobian(ys: Tensor | Sequence[Tensor], xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Any:
    """The lazy Jacobian of `ys` by `xs`. Either may be a sequence, which gives a tuple, indexed `[y][x]` if both are.

    With `batch_axis=0`, the first axis holds samples that do not affect each other.
    """
    batched = _is_batched(batch_axis)
    return _for_each(lambda y: _for_each(lambda x: Jacobian(y, x, batched), xs, "xs"), ys, "ys")


def hessian(ys: Tensor, xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Any:
    """The lazy Hessian of `ys`: one number, or with `batch_axis=0` one for each sample. A sequence gives blocks."""
    batched = _is_batched(batch_axis)
    (y,) = tensor_list([ys], "ys")
    if product(y.sizes[batched:]) != 1:
        raise located(ShapeError, f"ys must be one number{' for each sample' if batched else ''}, but it is {y.type}")
    with using(grad_enabled=True):
        y = core.reshape(y, y.sizes[:batched])

    def block_row(first: Tensor) -> Any:
        gradient = Jacobian(y, first, batched)._row(0)
        return _for_each(lambda second: Hessian(gradient, second, batched), xs, "xs")

    return _for_each(block_row, xs, "xs")
