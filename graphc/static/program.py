"""Placeholders."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.ops.api import as_int
from graphc.tracing.bind import apply, current_frame, recording
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0) -> Tensor:
    """A placeholder that `Executor.run` fills from `feed[name]`. A size of -1 or None may differ from run to run."""
    if not isinstance(name, str) or not isinstance(shape, list | tuple):
        raise located(DTypeError, f"needs a name and a list of sizes, not {name!r} and {shape!r}")
    frame = current_frame()
    if frame is None:
        raise located(ArgumentError, "placeholders exist in static mode only", "hint: call enable_static() first")
    declared = [-1 if size is None else int(as_int(size, "a size")) for size in shape]
    if any(size < -1 for size in declared):
        raise located(ShapeError, f"the shape {declared} of {name!r} has a size below -1")
    program, element = frame.program, mode.default_dtype if dtype is None else as_dtype(dtype)
    earlier = program.named(name)
    if earlier is not None and earlier.producer is not None and earlier.producer.kind is prim.data:
        earlier_shape = [size if isinstance(size, int) else -1 for size in earlier.type.shape]
        if earlier.type.dtype is element and earlier_shape == declared:
            return Tensor(earlier)
    sizes: list[Size] = [program.fresh_symbol() if size == -1 else size for size in declared]
    with recording(program):
        placeholder = apply(prim.data, name=name, type=TensorType(element, tuple(sizes)))
    program.set_name(placeholder.graph_value, name, exact=True)
    return placeholder
