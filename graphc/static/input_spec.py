"""Input descriptions."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, Self

from graphc.graph.dtypes import Array, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.tracing.tensor import Tensor

__all__ = ["InputSpec"]


def _declared(size: Any) -> int:
    if size is not None and not isinstance(size, numbers.Integral):
        raise located(ShapeError, f"a size must be an integer or None, not {size!r}")
    return -1 if size is None else max(int(size), -1)


class InputSpec:
    """The shape, dtype and name of an input of `jit.to_static` or `jit.save`. A size of None or -1 may vary."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike | None = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, list | tuple):
            raise located(DTypeError, f"shape must be a list or a tuple, not {type(shape).__name__}")
        self.shape = tuple(map(_declared, shape))
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> Self:
        """Describe a tensor, by default under its own name."""
        if not isinstance(tensor, Tensor):
            raise located(ArgumentError, f"expected a Tensor, not {type(tensor).__name__}")
        return cls([size if isinstance(size, int) else -1 for size in tensor.sizes], tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: Array, name: str | None = None) -> Self:
        """Describe a NumPy array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | Sequence[int]) -> Self:
        """Put a size in front of the shape, in place."""
        sizes = batch_size if isinstance(batch_size, list | tuple) else [batch_size]
        if len(sizes) != 1:
            raise located(ShapeError, f"batch_size must be one size, not {batch_size}")
        if not isinstance(sizes[0], int):
            raise located(DTypeError, f"batch_size must be an integer, not {type(sizes[0]).__name__}")
        self.shape = (_declared(sizes[0]), *self.shape)
        return self

    def unbatch(self) -> Self:
        """Drop the first size of the shape, in place."""
        if not self.shape:
            raise located(ShapeError, "a 0-d input has no batch size to drop")
        self.shape = self.shape[1:]
        return self

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype, self.stop_gradient))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={item}' for key, item in vars(self).items())})"


def as_spec(item: InputSpec | Tensor | Array) -> InputSpec:
    """An entry of `input_spec`, which may be an example instead of a description."""
    if isinstance(item, InputSpec):
        return item
    return InputSpec(item.shape, item.dtype)
