"""What a tensor's `shape` and `size` are: a list and an int that also do what PyTorch's do."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, SupportsIndex, overload


class Size(list[int]):
    """A shape: a list of ints that also equals, and can be joined with, a tuple."""

    __slots__ = ()

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | Size:
        return Size(list.__getitem__(self, key)) if isinstance(key, slice) else list.__getitem__(self, key)

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return list.__ne__(self, list(other) if isinstance(other, tuple) else other)

    def __add__(self, other: Iterable[Any]) -> Size:  # type: ignore[override]
        return Size([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Iterable[Any]) -> Size:
        return Size([*other, *self]) if isinstance(other, list | tuple) else NotImplemented

    def __iadd__(self, other: Iterable[Any]) -> Size:  # type: ignore[override]
        self.extend(other)
        return self


class ElementCount(int):
    """The number of a tensor's elements. Called, it gives the shape, or the size of one axis."""

    shape_of_tensor: Size

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape_of_tensor if dim is None else self.shape_of_tensor[dim]

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)
