"""What identifies the source of graphc that this process runs, for the cache of compiled code.

Reading it all at import would slow every script, and the compiler is imported later anyway. So it is read at the first
compile, and counts only while no file has changed since the import. A file's `ctime` tells that: no tool can set it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterator

from graphc.graph import origin


@functools.cache
def digest() -> str | None:
    """None if what was imported can no longer be read."""
    hashed = hashlib.sha256()
    with contextlib.suppress(OSError):
        for name, path, status in _sources():
            for file in (path, *_outdated_bytecode(path, status)):
                hashed.update(f"\0{name}\0".encode())
                _read_into(hashed, file)
        return hashed.hexdigest() if is_as_imported() else None
    return None


def is_as_imported() -> bool:
    """If not, modules that are imported from now on may be another release's."""
    with contextlib.suppress(OSError):
        times = [status.st_ctime_ns for _, _, status in _sources()]
        return (
            bool(times) and max(times) <= origin.IMPORT_TIME and os.path.samestat(os.stat(origin.PLACE), origin.STATUS)
        )
    return False


def _sources() -> Iterator[tuple[str, str, os.stat_result]]:
    """The archive, or each file that could be imported. An editor's `.#name.py` could not."""
    if not os.path.isdir(origin.PLACE):
        yield "", origin.PLACE, os.stat(origin.PLACE)
        return
    folders = [("", origin.PLACE)]
    for prefix, folder in folders:
        with os.scandir(folder) as found:
            for entry in sorted(found, key=lambda entry: entry.name):
                stem, _, suffix = entry.name.partition(".")
                if stem.isidentifier() and suffix in ("py", "pyc") and entry.is_file():
                    yield prefix + entry.name, entry.path, entry.stat()
                elif entry.name.isidentifier() and stem != "__pycache__" and entry.is_dir():
                    folders.append((f"{prefix}{stem}/", entry.path))


def _outdated_bytecode(path: str, source: os.stat_result) -> list[str]:
    """Python takes bytecode to be current if the source has its old time and size, as after a reproducible build."""
    folder, _, name = path.rpartition(os.sep)
    bytecode = f"{folder}/__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc"
    with contextlib.suppress(OSError):
        if os.stat(bytecode).st_ctime_ns < source.st_ctime_ns:
            with open(bytecode, "rb") as file:
                stamp = (int(source.st_mtime) % 2**32 | source.st_size << 32).to_bytes(8, "little")
                return [bytecode] if file.read(16)[8:] == stamp else []
    return []


def _read_into(hashed: hashlib._Hash, path: str) -> None:
    with open(path, "rb", buffering=0) as file:
        hashed.update(file.readall())
