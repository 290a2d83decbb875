"""The disk cache of compiled code and imported models. Whatever is wrong with it costs time and nothing else.

An entry is the SHA-256 of the rest, then one line of JSON, then bytes such as an object file.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.machinery
import json
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphc.passes.target import Target
from graphc.runtime import jit, own_code

SIZE_LIMIT = 512 << 20
NO_HOME = "the user has no home folder, and GRAPHC_CACHE_DIR is not set"
_SUFFIX = ".graphc-code"

logger = logging.getLogger("graphc")


class Entry(NamedTuple):
    plan: dict[str, Any]
    code: bytes


def directory() -> Path | None:
    chosen = os.environ.get("GRAPHC_CACHE_DIR")
    if chosen:
        return Path(chosen)
    import platformdirs

    with contextlib.suppress(RuntimeError):
        folder = platformdirs.user_cache_path("graphc")
        return folder if folder.is_absolute() else None  # Without a home, it may start with a literal "~".
    return None


def files() -> list[os.DirEntry[str]]:
    """The entries, and what interrupted writes left behind."""
    try:
        with os.scandir(directory() or "") as found:
            return [file for file in found if file.name.endswith(_SUFFIX)]
    except OSError:
        return []


def cached(key: tuple[object, ...], target: Target, compile: Callable[[], Entry]) -> Entry:
    path = place_for((key, target, jit.llvm_version()))
    entry = None if path is None else read(path)
    if entry is None:
        entry = compile()
        if path is not None:
            write(path, entry)
    return entry


def place_for(key: tuple[object, ...], *, of_import: bool = False) -> Path | None:
    """Where this graphc keeps what follows from the key. An import depends on more of its source than code does."""
    folder, sources = directory(), [own_code.digest(), own_code.digest(of_callers=True) if of_import else ""]
    if folder is None or None in sources:
        logger.info("compiled code is not cached: %s", "graphc has changed on the disk" if folder else NO_HOME)
        return None
    setting = (key, np.__version__, importlib.machinery.EXTENSION_SUFFIXES[0], sources)
    return folder / (hashlib.sha256(repr(setting).encode()).hexdigest()[:40] + _SUFFIX)


def _checksum(path: Path, plan: bytes, code: bytes) -> bytes:
    hashed = hashlib.sha256(path.name.encode() + plan)
    hashed.update(code)
    return hashed.digest()


def read(path: Path) -> Entry | None:
    try:
        with open(path, "rb") as file:
            status, checksum, plan, code = os.fstat(file.fileno()), file.read(32), file.readline(), file.read()
    except OSError:
        return None
    # The entry will be executed, so it must be one that nobody else could have written.
    if status.st_uid != os.geteuid() or status.st_mode & 0o022 or checksum != _checksum(path, plan, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return Entry(json.loads(plan), code)


def write(path: Path, entry: Entry, *, of_import: bool = False) -> None:
    try:
        if own_code.is_as_imported() and (not of_import or own_code.is_as_imported(of_callers=True)):
            _write(path, entry)
    except OSError as error:
        logger.info("compiled code is not cached: %s", error)


def _write(path: Path, entry: Entry) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    plan = json.dumps(entry.plan).encode() + b"\n"
    checksum = _checksum(path, plan, entry.code)
    descriptor, partial = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines([checksum, plan, entry.code])
        os.replace(partial, path)
    except OSError:
        os.unlink(partial)
        raise
    # Listing a full cache takes as long as a compilation. Its checksum picks about one write in each 64th of the limit.
    if int.from_bytes(checksum) % SIZE_LIMIT < 64 * (len(plan) + len(entry.code)):
        _evict()


def _evict() -> None:
    total = 0
    for old in sorted(files(), key=lambda file: -file.stat().st_mtime):  # The least recently used go.
        total += old.stat().st_size
        if total > SIZE_LIMIT:
            os.unlink(old)
