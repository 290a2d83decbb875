"""What the import of a model reads: which files, and from where in them each large array comes."""

from __future__ import annotations

import hashlib
import math
import os
from typing import IO, Any, cast

import numpy as np

from graphc.graph.arrays import aligned_empty, byte_pieces
from graphc.graph.dtypes import Array
from graphc.runtime.execution.parking import parkable_empty
from graphc.tracing.mode import Settings

_SMALLEST_NOTED = 4096

State = tuple[str, int, int]  # A file's digest, inode and ctime.


class Sources:
    def __init__(self) -> None:
        self.files: dict[str, State] = {}  # As each was when it was first opened.
        self._places: dict[bytes, tuple[str, int]] = {}  # By content, so that an importer may copy and reshape.

    def note_file(self, file: IO[bytes]) -> None:
        if (path := absolute(file.name)) not in self.files:
            self.files[path] = _state(file) if os.path.isfile(path) else ("", 0, 0)

    def note_array(self, array: Array, file: IO[bytes], offset: int) -> None:
        if array.nbytes >= _SMALLEST_NOTED and (path := absolute(getattr(file, "name", ""))) in self.files:
            self._places[_content(array)] = path, offset

    def place_of(self, array: Array) -> tuple[str, int] | None:
        """A file and an offset at which these bytes lie."""
        return self._places.get(_content(array)) if array.nbytes >= _SMALLEST_NOTED else None

    def are_unchanged(self) -> bool:
        """A pipe never is."""
        return all(os.path.isfile(path) and state_at(path) == state for path, state in self.files.items())


class _Importing(Settings):
    sources: Sources | None = None
    is_secret = False  # Whether the model came from memory, and so may have been decrypted: it must not reach a disk.


importing = _Importing()


def absolute(path: str | os.PathLike[str]) -> str:
    """`os.path.abspath` would name another file where ".." follows a link."""
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def digest_of(file: IO[bytes]) -> str:
    """Of a file that is at its start, where it is left."""
    digest = hashlib.file_digest(cast(Any, file), "sha256").hexdigest()
    file.seek(0)
    return digest


def array_at(file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A model's weight, read straight to where compiled code can use it. The file is left after it."""
    size, length = math.prod(shape) * dtype.itemsize, file.seek(0, os.SEEK_END)
    if offset < 0 or min(shape, default=0) < 0:
        raise ValueError(f"it is damaged: it has an array of the shape {list(shape)} at the offset {offset}")
    if offset + size <= length:
        array = (aligned_empty if importing.is_secret else parkable_empty)(shape, dtype)
        length = file.seek(offset) + cast(Any, file).readinto(array.reshape(-1).view(np.uint8))
    if offset + size > length:
        raise ValueError(f"it is truncated: it has {length} bytes, but needs at least {offset + size}")
    if importing.sources is not None:
        importing.sources.note_array(array, file, offset)
    return array


def state_at(path: str) -> State:
    with open(path, "rb") as file:
        return _state(file)


def _state(file: IO[bytes]) -> State:
    digest, status = digest_of(file), os.fstat(file.fileno())
    return digest, status.st_ino, status.st_ctime_ns


def _content(array: Array) -> bytes:
    hashed = hashlib.sha256()
    for piece in byte_pieces(array):
        hashed.update(piece)
    return hashed.digest()
