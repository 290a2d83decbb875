"""Checks of arguments, and turning a reader's samples into a feed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from graphc.framework.defaults import default_main_program
from graphc.framework.program import Program
from graphc.graph.dtypes import Array, DType, DTypeLike, as_dtype
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.io.generators import named_fields, stacked
from graphc.tracing.places import as_place
from graphc.tracing.tensor import Tensor

__all__ = ["DataFeeder", "check_dtype", "check_shape", "check_type", "check_variable_and_dtype", "convert_dtype"]


def convert_dtype(dtype: DTypeLike) -> str:
    """The name of the NumPy dtype that holds it, which for bfloat16 is "uint16"."""
    return "uint16" if as_dtype(dtype) is DType.bfloat16 else as_dtype(dtype).numpy.name


def check_type(input: object, input_name: str, expected_type: Any, op_name: str, extra_message: str = "") -> None:
    if not isinstance(input, expected_type):
        found = type(input).__name__
        raise located(DTypeError, f"{input_name} of {op_name} must be {expected_type}, not {found}. {extra_message}")


def check_dtype(
    input_dtype: DTypeLike, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    if (found := convert_dtype(input_dtype)) not in expected_dtype:
        raise located(DTypeError, f"{input_name} of {op_name} must be {expected_dtype}, not {found}. {extra_message}")


def check_variable_and_dtype(
    input: Any, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    check_type(input, input_name, Tensor, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)


def check_shape(shape: Tensor | Sequence[int | Tensor]) -> None:
    """Raise unless this is an integer tensor, or a list of such tensors and of ints that are not negative."""
    for size in [shape] if isinstance(shape, Tensor) else shape:
        if not (size.dtype.is_integer if isinstance(size, Tensor) else isinstance(size, int | np.integer)):
            raise located(DTypeError, f"a size must be an integer, not {size!r}")
        if not isinstance(size, Tensor) and size < 0:
            raise located(ShapeError, f"the shape {shape} has a negative size")


class DataFeeder:
    """Makes a feed from a batch of samples, each with one item for each placeholder in `feed_list`."""

    def __init__(self, feed_list: Sequence[Tensor | str], place: object, program: Program | None = None) -> None:
        as_place(place)
        self.feed_list = [(program or default_main_program()).var(x) if isinstance(x, str) else x for x in feed_list]

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, Array]:
        return named_fields(stacked(iterable, self.feed_list), self.feed_list)
