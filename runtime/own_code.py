"""What identifies the source of graphc that this process runs, for the cache of compiled code.

Reading it all at import would slow every script, and the compiler is imported later anyway. So it is read at the first
compile, and counts only while no file has changed since the import. A file's `ctime` tells that: no tool can set it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import operator
import os
import sys
from collections.abc import Iterator

from graphc.graph import origin

# These only hand Programs to the compiler, and the Program is in the key. They define no op.
CALLERS = ("cli", "debug", "files", "io", "jit", "onnx", "paddle_models")

# The modules that were loaded at the last look at the files, which takes a fifth of a small compile.
_vouched: dict[bool, list[object]] = {}


@functools.cache
def digest(*, of_callers: bool = False) -> str | None:
    """None if what was imported can no longer be read."""
    hashed, times = hashlib.sha256(), []
    with contextlib.suppress(OSError):
        for name, path in _sources(of_callers):
            content, status = _read(path)
            hashed.update(f"\0{name}\0{len(content)}\0".encode())
            hashed.update(content)
            hashed.update(_outdated_bytecode(path, status))
            times.append(status.st_ctime_ns)
        return hashed.hexdigest() if _before_import(times) else None
    return None


def is_as_imported(*, of_callers: bool = False) -> bool:
    """Whether the modules that are loaded are all from the source that `digest` read."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("graphc.")]
    specs, vouched = [getattr(module, "__spec__", None) for module in modules], _vouched.get(of_callers, ())
    if len(specs) == len(vouched) and all(map(operator.is_, specs, vouched)):  # A reload makes a new one.
        return True
    with contextlib.suppress(OSError):
        if _before_import([os.stat(path).st_ctime_ns for _, path in _sources(of_callers)]):
            _vouched[of_callers] = specs
            return True
    return False


def _before_import(times: list[int]) -> bool:
    return bool(times) and max(times) <= origin.IMPORT_TIME and os.path.samestat(os.stat(origin.PLACE), origin.STATUS)


def _sources(of_callers: bool) -> Iterator[tuple[str, str]]:
    """The archive, or each file that could be imported. An editor's `.#name.py` could not."""
    if not os.path.isdir(origin.PLACE):
        yield "", origin.PLACE
        return
    folders = (
        [(f"{name}/", os.path.join(origin.PLACE, name)) for name in CALLERS] if of_callers else [("", origin.PLACE)]
    )
    for prefix, folder in folders:
        with os.scandir(folder) as found:
            for entry in sorted(found, key=operator.attrgetter("name")):
                stem, _, suffix = entry.name.partition(".")
                if stem.isidentifier() and suffix in ("py", "pyc") and entry.is_file():
                    yield prefix + entry.name, entry.path
                elif (
                    entry.name.isidentifier()
                    and prefix + stem not in CALLERS
                    and stem != "__pycache__"
                    and entry.is_dir()
                ):
                    folders.append((f"{prefix}{stem}/", entry.path))


def _outdated_bytecode(path: str, source: os.stat_result) -> bytes:
    """Python takes bytecode to be current if the source has its old time and size, as after a reproducible build."""
    folder, _, name = path.rpartition(os.sep)
    bytecode = f"{folder}/__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc"
    try:
        content = _read(bytecode)[0] if os.stat(bytecode).st_ctime_ns < source.st_ctime_ns else b""
    except OSError:
        return b""
    stamp = (int(source.st_mtime) % 2**32 | source.st_size << 32).to_bytes(8, "little")
    return content if content[8:16] == stamp else b""


def _read(path: str) -> tuple[bytes, os.stat_result]:
    """With half of the system calls that `open` would make."""
    file = os.open(path, os.O_RDONLY)
    try:
        status = os.fstat(file)
        return os.read(file, status.st_size), status
    finally:
        os.close(file)
