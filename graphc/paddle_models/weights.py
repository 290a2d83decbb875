"""Paddle's files of weights: records without names, each a header, a description and the elements."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence

from graphc.files import disk
from graphc.files.disk import FileFormatError
from graphc.files.reading import Reader, decoding
from graphc.graph.dtypes import Array, DType
from graphc.paddle_models.finding import Export
from graphc.paddle_models.nodes import Declared, Name
from graphc.paddle_models.wire import Message, described


def read_weights(export: Export, declared: Mapping[Name, Declared]) -> dict[Name, Array]:
    """One file has the records in the order of their names. A graph without weights needs no file."""
    if not os.path.isdir(export.weights):
        is_needed = declared or os.path.exists(export.weights)
        return _read_file(export.weights, sorted(declared.items()), export.graph) if is_needed else {}
    arrays: dict[Name, Array] = {}
    for name, wanted in declared.items():
        if os.path.isabs(name) or os.pardir in name.split(os.sep):
            raise FileFormatError(f"cannot load {export.graph}: the weight {name!r} would lie outside its folder")
        arrays |= _read_file(os.path.join(export.weights, name), [(name, wanted)], export.graph)
    return arrays


def _read_file(path: str, declared: Sequence[tuple[Name, Declared]], graph: str) -> dict[Name, Array]:
    with disk.opened(path) as file:
        reader, size, arrays = Reader(file), os.fstat(file.fileno()).st_size, {}
        with decoding(path):
            if any(reader.start[:4]):
                raise ValueError(
                    f"it is not the weights of a model that Paddle exported; it starts with {reader.first_bytes()!r}"
                )
            for name, wanted in declared:
                if reader.position == size:
                    raise ValueError(
                        f"it is truncated, or is not from the same export as {graph}: it ends before {name!r}"
                    )
                arrays[name] = _read_record(reader, size, name, wanted, graph)
            if reader.position != size:
                raise ValueError(f"it is not from the same export as {graph}: it has more than {len(arrays)} tensors")
    return arrays


def _read_record(reader: Reader, size: int, name: str, wanted: Declared, graph: str) -> Array:
    def number(length: int) -> int:
        return int.from_bytes(reader.read(length), "little")

    def available(length: int) -> int:
        if length > size - reader.position:
            raise ValueError(f"it is truncated: it has {size} bytes, but {name!r} ends at {reader.position + length}")
        return length

    versions = [number(4)]
    for _ in range(available(number(8))):  # The offsets of sequences, which mean nothing for a weight.
        reader.read(available(number(8)))
    if any([*versions, number(4)]):
        raise ValueError(f"it is damaged, or of a newer version: the record of {name!r} has an unknown header")
    dtype, shape = described(Message(reader.read(available(number(4)))))
    is_quantized = dtype is DType.int8 and wanted.dtype.is_float  # Paddle leaves the graph's type as it was.
    if not (dtype is wanted.dtype or is_quantized) or not _fits(shape, wanted.shape):
        found, expected = f"{dtype.label}{list(shape)}", f"{wanted.dtype.label}{list(wanted.shape)}"
        raise ValueError(f"it is not from the same export as {graph}: it has {found} where {name!r} is {expected}")
    elements = reader.array(available(math.prod(shape) * dtype.itemsize)).view(dtype.numpy)
    return elements.reshape(shape if min(wanted.shape, default=0) < 0 else wanted.shape)


def _fits(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    if min(declared, default=0) >= 0:  # Paddle's quantizers save scales with more axes of size 1 than they declare.
        return [size for size in shape if size != 1] == [size for size in declared if size != 1]
    sizes = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(size >= 0 and (size == other or other < 0) for size, other in sizes)
