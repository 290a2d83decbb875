"""Small conveniences for building Programs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphc.framework.parameter import WeightNormParamAttr, create_parameter
from graphc.framework.variables import Persistent, State, create_variable, fresh_name
from graphc.gpu.driver import card_count
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.nodes import SERIALS, Op
from graphc.graph.types import TensorType
from graphc.ops.api import as_int
from graphc.ops.math import full
from graphc.tracing.bind import current_frame
from graphc.tracing.mode import using
from graphc.tracing.places import CPUPlace, CUDAPlace
from graphc.tracing.scopes import inside
from graphc.tracing.tensor import Tensor

__all__ = [
    "WeightNormParamAttr",
    "cpu_places",
    "create_global_var",
    "create_parameter",
    "cuda_places",
    "name_scope",
    "setitem",
    "training_only",
]


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Tensor:
    """A variable that starts full of `value`, keeps what a Program assigns to it, and is not trained.

    A checkpoint has a `persistable` one among the parameters, and another among the optimizer's state. The default
    name is Paddle's, `_generated_var_0` and so on, by which scripts find the counts of `auc` to reset them.
    """
    sizes = tuple(int(as_int(size, "a variable's size")) for size in shape)
    if min(sizes, default=0) < 0:
        raise located(ShapeError, f"a variable's sizes must be known and not negative, but they are {list(sizes)}")
    type, name = TensorType(as_dtype(dtype), sizes), name or fresh_name("_generated_var", may_share=True)
    create = Persistent.create if persistable else functools.partial(create_variable, State)
    return create(name, type, lambda: full(sizes, value, type.dtype))


def setitem(x: Tensor, index: Any, value: Any) -> Tensor:
    """Do `x[index] = value`, and return `x`."""
    x[index] = value
    return x


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """A list of `device_count` places, by default one. A run uses every thread it is allowed, whatever its place."""
    return [CPUPlace() for _ in range(1 if device_count is None else device_count)]


def cuda_places(device_ids: Sequence[int] | None = None) -> list[CUDAPlace]:
    """The places of these GPUs, by default of all that graphc can use."""
    return [CUDAPlace(number) for number in (range(card_count()) if device_ids is None else device_ids)]


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Add `prefix` to the scope path of the ops in a `with` block. As in Paddle, no value or parameter is renamed."""
    if not isinstance(prefix, str) or not prefix:
        raise located(ArgumentError, f"the prefix must be a non-empty string, not {prefix!r}")
    with inside(prefix):
        yield


@contextmanager
def training_only() -> Iterator[list[Op]]:
    """Make what a `with` block records a group of updates, like those of a `minimize`.

    A test clone and an export leave out its assignments to variables. The list that it gives has its ops afterwards,
    and a run with `use_prune` does them only if that list is among its fetches.
    """
    frame, ops = current_frame(), list[Op]()
    if frame is None:
        raise located(ArgumentError, "only a Program has a training mode", "hint: call enable_static() first")
    with using(group=frame.program.fresh_group()):
        start = next(SERIALS)
        yield ops
    ops += [op for op in frame.block.ops if op.serial > start]
