"""The one binary format: a safetensors file whose metadata holds a version, a JSON manifest and a checksum."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from graphc.files.disk import FileFormatError
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.graph.text.scanner import ParseError
from graphc.graph.text.syntax import digest

FORMAT_VERSION = 1

_DTYPES = {dtype.short.upper(): dtype for dtype in DType}


class Container(NamedTuple):
    manifest: dict[str, Any]
    arrays: dict[str, Array]


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Report whatever goes wrong inside as a fault of the file `name`: damaged data can fail in any way."""
    try:
        yield
    except (FileFormatError, ParseError, OSError):
        raise
    except Exception as error:
        cause = str(error) if type(error) is ValueError else f"it is damaged ({type(error).__name__}: {error})"
        raise FileFormatError(f"cannot load {name}: {cause}") from None


def is_container(data: bytes) -> bool:
    """Whether `data` starts as safetensors does: with the 8-byte length of a JSON header."""
    return data[4:9] == b"\0\0\0\0{"


def pack(container: Container) -> bytes:
    from safetensors.numpy import save

    arrays = {key: np.asarray(array, as_dtype(array.dtype).numpy, "C") for key, array in container.arrays.items()}
    pairs = [key for key, array in arrays.items() if array.dtype == np.complex128]  # Safetensors has no such dtype.
    arrays |= {key: arrays[key][..., None].view(np.float64) for key in pairs}
    manifest = json.dumps(container.manifest | {"complex128": pairs})
    checksum = _checksum(manifest, arrays)
    return save(arrays, {"format": "graphc", "version": str(FORMAT_VERSION), "manifest": manifest, "sha256": checksum})


def unpack(data: bytes, *, foreign: bool = False) -> tuple[Container, int]:
    """The container that `data` starts with, and its length. With `foreign`, plain safetensors has no manifest."""
    from safetensors import deserialize

    if not is_container(data):
        raise ValueError("it is empty or truncated" if len(data) < 9 else "it is not a file that graphc can read")
    start = 8 + int.from_bytes(data[:8], "little")
    _require_length(data, start)
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__", {})
    ours = metadata.get("format") == "graphc"
    if not ours and not foreign:
        raise ValueError("it is safetensors that graphc did not write; read it with graphc.load(safetensors=True)")
    if ours and metadata["version"] != str(FORMAT_VERSION):
        raise ValueError(
            f"its format is version {metadata['version']}, but this graphc reads version {FORMAT_VERSION}; "
            "a newer format needs a newer graphc"
        )
    end = start + max((entry["data_offsets"][1] for entry in header.values()), default=0)
    _require_length(data, end)
    found = dict(deserialize(data[:end]))  # type: ignore[no-untyped-call]
    arrays = {key: _array(found[key]) for key in header}
    if not ours:
        return Container({}, arrays), end
    if _checksum(metadata["manifest"], arrays) != metadata["sha256"]:
        raise ValueError("it is damaged: its content does not match its checksum")
    manifest = json.loads(metadata["manifest"])
    arrays |= {key: arrays[key].view(np.complex128)[..., 0] for key in manifest["complex128"]}
    return Container(manifest, arrays), end


def _require_length(data: bytes, length: int) -> None:
    if len(data) < length:
        raise ValueError(f"it is truncated: it has {len(data)} bytes, but needs at least {length}")


def _array(entry: dict[str, Any]) -> Array:
    if entry["dtype"] not in _DTYPES:
        raise ValueError(f"graphc has no dtype {entry['dtype']}")
    return np.frombuffer(entry["data"], _DTYPES[entry["dtype"]].numpy).reshape(entry["shape"])


def _checksum(manifest: str, arrays: Mapping[str, Array]) -> str:
    entries = [[key, digest(arrays[key])] for key in sorted(arrays)]
    return hashlib.sha256((manifest + json.dumps(entries)).encode()).hexdigest()
