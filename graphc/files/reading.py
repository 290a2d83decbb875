"""Reading one object from a file, piece by piece, and saying what is wrong with it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from graphc.files.disk import FileFormatError
from graphc.files.sources import array_at, importing
from graphc.graph.arrays import aligned_empty
from graphc.graph.dtypes import Array
from graphc.graph.text.scanner import ParseError

_KIND_BYTES = 12  # Enough to tell the formats apart.
_QUOTED_BYTES = 48
_STEP = 1 << 20


class Reader:
    """Reads no more than is asked for, and trusts no length enough to fill memory for it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.start = self._ahead = file.read(_KIND_BYTES)
        self.position = 0

    def read(self, count: int) -> bytes:
        parts, missing = [self._ahead[:count]], count - len(self._ahead)
        self._ahead = self._ahead[count:]
        while missing > 0:
            parts.append(self._file.read(min(missing, _STEP)))
            if not parts[-1]:
                have = self.position + count - missing
                raise ValueError(f"it is truncated: it has {have} bytes, but needs at least {self.position + count}")
            missing -= len(parts[-1])
        self.position += count
        return b"".join(parts)

    def readline(self) -> bytes:
        line = bytearray()
        while not line.endswith(b"\n"):
            line += self.read(1)
        return bytes(line)

    def array(self, count: int) -> Array:
        """So many bytes, where compiled code can use them."""
        if importing.sources is not None and not self._ahead and self._file.seekable():
            self.position += count
            return array_at(self._file, self._file.tell(), (count,), np.dtype(np.uint8))
        array = aligned_empty((count,), np.dtype(np.uint8))
        for start in range(0, count, _STEP):
            array.data[start : start + _STEP] = self.read(min(_STEP, count - start))
        return array

    def finish(self) -> None:
        if self._ahead:
            self._file.seek(-len(self._ahead), os.SEEK_CUR)

    def first_bytes(self) -> bytes:
        return self.start + (self._file.read(_QUOTED_BYTES) if self.position == 0 else b"")


def starts_with(data: bytes) -> str:
    """Shows a Git LFS pointer or a web page for what it is."""
    return f"; it starts with {data[:_QUOTED_BYTES]!r}" if data else ""


@contextmanager
def decoding(name: str, reader: Reader | None = None) -> Iterator[None]:
    """Report whatever goes wrong inside as a fault of the file `name`: damaged data can fail in any way."""
    try:
        yield
    except (FileFormatError, ParseError, OSError):
        raise
    except Exception as error:
        cause = str(error) if type(error) is ValueError else f"it is damaged ({type(error).__name__}: {error})"
        raise FileFormatError(
            f"cannot load {name}: {cause}{starts_with(reader.first_bytes() if reader else b'')}"
        ) from None
