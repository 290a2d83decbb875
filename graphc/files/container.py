"""The one binary format: a safetensors header that holds a version, a JSON manifest and a checksum, then the arrays.

The same can be the start of a pickle, whose opcodes then fill the gaps between the arrays.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc.files.reading import Reader
from graphc.graph.arrays import byte_pieces
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.graph.text.syntax import digest

FORMAT_VERSION = 2
PICKLE_START = b"\x80\x04\x8e"  # Protocol 4, and bytes whose length follows in 8 bytes, as a header's does.
MANIFEST = "__manifest__"

_DTYPES = {dtype.short.upper(): dtype for dtype in DType}
_LONGEST_INLINE_MANIFEST = 1 << 20  # Other readers refuse a header of 100 MB.

Body: TypeAlias = "Sequence[bytes | str]"  # Bytes that stand for themselves, and the keys of arrays.


class Container(NamedTuple):
    manifest: dict[str, Any]
    arrays: dict[str, Array]


def is_container(start: bytes) -> bool:
    """Whether a file starts with the 8-byte length of a JSON header."""
    return start[4:9] == b"\0\0\0\0{" or (start.startswith(PICKLE_START) and start[7:12] == b"\0\0\0\0{")


def pack(container: Container, pickled: Body | None = None) -> Iterator[bytes | memoryview]:
    """The file, in pieces. `pickled` is the rest of a pickle that has just pushed the header."""
    arrays = dict(container.arrays)
    pairs = [key for key, array in arrays.items() if as_dtype(array.dtype) is DType.complex128]  # No such dtype there.
    arrays |= {key: np.asarray(arrays[key], np.complex128)[..., None].view(np.float64) for key in pairs}
    manifest = json.dumps(container.manifest | {"complex128": pairs})
    if len(manifest) > _LONGEST_INLINE_MANIFEST:
        arrays[MANIFEST], manifest = np.frombuffer(manifest.encode(), np.uint8), ""
    # Arrays that the pickle does not hold come after its end. The widest go first, so that all are aligned.
    rest = sorted(arrays.keys() - set(pickled or ()), key=lambda key: (-arrays[key].itemsize, key))
    body, entries, position = [*(pickled or ()), *rest], {}, 0
    for part in body:
        end = position + (len(part) if isinstance(part, bytes) else arrays[part].nbytes)
        if isinstance(part, str):
            dtype = as_dtype(arrays[part].dtype).short.upper()
            entries[part] = {"dtype": dtype, "shape": arrays[part].shape, "data_offsets": [position, end]}
        position = end
    gaps = b"".join(part for part in body if isinstance(part, bytes))
    metadata = {"format": "graphc", "version": str(FORMAT_VERSION), "manifest": manifest}
    metadata |= {"sha256": _checksum(manifest, arrays, gaps), "length": str(position)}
    header = json.dumps({"__metadata__": metadata} | entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    yield (b"" if pickled is None else PICKLE_START) + len(header).to_bytes(8, "little") + header
    for part in body:
        yield from [part] if isinstance(part, bytes) else byte_pieces(arrays[part])


def _header(reader: Reader) -> tuple[dict[str, Any], dict[str, str]]:
    if not is_container(reader.start):
        is_short = len(reader.start) < 9
        raise ValueError("it is empty or truncated" if is_short else "it is not a file that graphc can read")
    reader.read(0 if reader.start[4:9] == b"\0\0\0\0{" else len(PICKLE_START))
    header = json.loads(reader.read(int.from_bytes(reader.read(8), "little")))
    return header, header.pop("__metadata__", None) or {}


def unchecked_manifest(reader: Reader) -> dict[str, Any]:
    """From the header alone."""
    return dict(json.loads(_header(reader)[1]["manifest"]))


def unpack(reader: Reader) -> Container:
    """Plain safetensors has no manifest."""
    header, metadata = _header(reader)
    ours = metadata.get("format") == "graphc" or {"manifest", "sha256"} <= metadata.keys()  # One may be damaged.
    if ours and metadata["version"] not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"its format is version {metadata['version']}, but this graphc reads up to version {FORMAT_VERSION}; "
            "a newer format needs a newer graphc"
        )
    arrays, gaps, start = dict.fromkeys(header, np.empty(0)), [], reader.position
    for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        gaps.append(_read_to(reader, start + entry["data_offsets"][0]))
        arrays[key] = _array(reader, key, entry)
    if not ours and any(gaps):
        raise ValueError("it is damaged: there are gaps between its arrays")
    if not ours:
        return Container({}, arrays)
    if "length" in metadata:
        gaps.append(_read_to(reader, start + int(metadata["length"])))
    if _checksum(metadata["manifest"], arrays, b"".join(gaps)) != metadata["sha256"]:
        raise ValueError("it is damaged: its content does not match its checksum")
    manifest = json.loads(metadata["manifest"] or arrays.pop(MANIFEST).tobytes())
    arrays |= {key: arrays[key].view(np.complex128)[..., 0] for key in manifest["complex128"]}
    return Container(manifest, arrays)


def _read_to(reader: Reader, position: int) -> bytes:
    if position < reader.position:
        raise ValueError("it is damaged: its arrays overlap")
    return reader.read(position - reader.position)


def _array(reader: Reader, key: str, entry: dict[str, Any]) -> Array:
    if entry["dtype"] not in _DTYPES:
        raise ValueError(f"graphc has no dtype {entry['dtype']}")
    dtype, (start, end), shape = _DTYPES[entry["dtype"]], entry["data_offsets"], entry["shape"]
    if min(shape, default=0) < 0 or end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it is damaged: {key!r} has the shape {shape} and {end - start} bytes")
    data = reader.array(end - start)
    if dtype is DType.bool and data.max(initial=0) > 1:
        raise ValueError(f"it is damaged: {key!r} has a bool that is neither 0 nor 1")
    return data.view(dtype.numpy).reshape(shape)


def _checksum(manifest: str, arrays: Mapping[str, Array], gaps: bytes) -> str:
    entries = [[key, digest(arrays[key])] for key in sorted(arrays)]
    return hashlib.sha256((manifest + json.dumps(entries)).encode() + gaps).hexdigest()
