"""A loader that brings its own placeholders."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.fluid.layers.networks import placeholder, unchecked
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, located
from graphc.io.generators import GeneratorLoader
from graphc.tracing.tensor import Tensor
from graphc.utils import unique_name

__all__ = ["create_py_reader_by_data", "py_reader", "read_file"]


def create_py_reader_by_data(
    capacity: int, feed_list: Sequence[Tensor], name: str | None = None, use_double_buffer: bool = True
) -> GeneratorLoader:
    return GeneratorLoader(feed_list, iterable=False, return_list=False)


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[DTypeLike],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> GeneratorLoader:
    if len(dtypes) != len(shapes):
        raise located(ArgumentError, f"{len(shapes)} shapes need as many dtypes, not {len(dtypes)}")
    levels, prefix = [*(lod_levels or ()), *[0] * len(shapes)], name or "py_reader"
    placeholders = [
        placeholder(unique_name.generate(prefix), *each)
        for each in zip(map(unchecked, shapes), dtypes, levels, strict=False)
    ]
    return create_py_reader_by_data(capacity, placeholders)


def read_file(reader: GeneratorLoader) -> Tensor | list[Tensor]:
    """The reader's placeholders."""
    return list(reader.feed_list) if len(reader.feed_list) > 1 else reader.feed_list[0]
