"""Padding layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from graphc.nn import functional as F
from graphc.nn.layer.function import named
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.tree import with_aliases
from graphc.tracing.tensor import Tensor

__all__ = [
    "CircularPad1D",
    "CircularPad1d",
    "CircularPad2D",
    "CircularPad2d",
    "CircularPad3D",
    "CircularPad3d",
    "ConstantPad1D",
    "ConstantPad1d",
    "ConstantPad2D",
    "ConstantPad2d",
    "ConstantPad3D",
    "ConstantPad3d",
    "Pad1D",
    "Pad2D",
    "Pad3D",
    "ReflectionPad1D",
    "ReflectionPad1d",
    "ReflectionPad2D",
    "ReflectionPad2d",
    "ReflectionPad3D",
    "ReflectionPad3d",
    "ReplicationPad1D",
    "ReplicationPad1d",
    "ReplicationPad2D",
    "ReplicationPad2d",
    "ReplicationPad3D",
    "ReplicationPad3d",
    "ZeroPad1D",
    "ZeroPad1d",
    "ZeroPad2D",
    "ZeroPad2d",
    "ZeroPad3D",
    "ZeroPad3d",
]

Margins: TypeAlias = "int | Sequence[int] | Tensor"


class _PadnD(Layer):
    def __init__(
        self, padding: Margins, mode: str, value: float, data_format: str, name: str | None, rank: int
    ) -> None:
        super().__init__()
        self.padding = padding if isinstance(padding, Sequence | Tensor) else [padding] * (2 * rank)
        self._mode, self.value, self._data_format, self._name = mode, value, data_format, name

    @with_aliases(input="x")
    def forward(self, x: Tensor) -> Tensor:
        return named(F.pad(x, self.padding, self._mode, self.value, self._data_format), self._name)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, mode={self._mode}, value={self.value}, data_format={self._data_format}"


class Pad1D(_PadnD):
    """Pads one axis by [left, right], or all by one number, in a `mode` of `functional.pad`."""

    def __init__(
        self,
        padding: Margins,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(padding, mode, value, data_format, name, 1)


class ConstantPad1D(Pad1D):
    """`Pad1D` with `value`."""

    def __init__(self, padding: Margins, value: float, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "constant", value, data_format, name)


class ZeroPad1D(Pad1D):
    """`Pad1D` with zeros."""

    def __init__(self, padding: Margins, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "constant", 0.0, data_format, name)


class ReflectionPad1D(Pad1D):
    """`Pad1D` with the mirror image about the edge."""

    def __init__(self, padding: Margins, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "reflect", 0.0, data_format, name)


class ReplicationPad1D(Pad1D):
    """`Pad1D` with copies of the edge."""

    def __init__(self, padding: Margins, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "replicate", 0.0, data_format, name)


class CircularPad1D(Pad1D):
    """`Pad1D` with the elements from the other end."""

    def __init__(self, padding: Margins, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(padding, "circular", 0.0, data_format, name)


class Pad2D(_PadnD):
    """Pads images by [left, right, top, bottom], or all by one number, in a `mode` of `functional.pad`."""

    def __init__(
        self,
        padding: Margins,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(padding, mode, value, data_format, name, 2)


class ConstantPad2D(Pad2D):
    """`Pad2D` with `value`."""

    def __init__(self, padding: Margins, value: float, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "constant", value, data_format, name)


class ZeroPad2D(Pad2D):
    """`Pad2D` with zeros."""

    def __init__(self, padding: Margins, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "constant", 0.0, data_format, name)


class ReflectionPad2D(Pad2D):
    """`Pad2D` with the mirror image about the edge."""

    def __init__(self, padding: Margins, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "reflect", 0.0, data_format, name)


class ReplicationPad2D(Pad2D):
    """`Pad2D` with copies of the edge."""

    def __init__(self, padding: Margins, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "replicate", 0.0, data_format, name)


class CircularPad2D(Pad2D):
    """`Pad2D` with the elements from the other end."""

    def __init__(self, padding: Margins, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "circular", 0.0, data_format, name)


class Pad3D(_PadnD):
    """Pads volumes by [left, right, top, bottom, front, back], or all by one number, in a `mode` of `pad`."""

    def __init__(
        self,
        padding: Margins,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(padding, mode, value, data_format, name, 3)


class ConstantPad3D(Pad3D):
    """`Pad3D` with `value`."""

    def __init__(self, padding: Margins, value: float, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "constant", value, data_format, name)


class ZeroPad3D(Pad3D):
    """`Pad3D` with zeros."""

    def __init__(self, padding: Margins, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "constant", 0.0, data_format, name)


class ReflectionPad3D(Pad3D):
    """`Pad3D` with the mirror image about the edge."""

    def __init__(self, padding: Margins, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "reflect", 0.0, data_format, name)


class ReplicationPad3D(Pad3D):
    """`Pad3D` with copies of the edge."""

    def __init__(self, padding: Margins, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "replicate", 0.0, data_format, name)


class CircularPad3D(Pad3D):
    """`Pad3D` with the elements from the other end."""

    def __init__(self, padding: Margins, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(padding, "circular", 0.0, data_format, name)


ConstantPad1d = ConstantPad1D
ReflectionPad1d = ReflectionPad1D
ReplicationPad1d = ReplicationPad1D
CircularPad1d = CircularPad1D
ConstantPad2d = ConstantPad2D
ReflectionPad2d = ReflectionPad2D
ReplicationPad2d = ReplicationPad2D
CircularPad2d = CircularPad2D
ConstantPad3d = ConstantPad3D
ReflectionPad3d = ReflectionPad3D
ReplicationPad3d = ReplicationPad3D
CircularPad3d = CircularPad3D
ZeroPad1d = ZeroPad1D
ZeroPad2d = ZeroPad2D
ZeroPad3d = ZeroPad3D
