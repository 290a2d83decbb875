"""The disk cache of compiled code. Whatever is wrong with it costs a recompile and nothing else.

An entry is the SHA-256 of the rest, then one line of JSON, then an object file.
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
    folder, source = directory(), own_code.digest()
    if folder is None or source is None:
        logger.info("compiled code is not cached: %s", "graphc has changed on the disk" if folder else NO_HOME)
        return compile()
    setting = (key, target, jit.llvm_version(), np.__version__, importlib.machinery.EXTENSION_SUFFIXES[0], source)
    path = folder / (hashlib.sha256(repr(setting).encode()).hexdigest()[:40] + _SUFFIX)
    entry = _read(path)
    if entry is None:
        entry = compile()
        try:
            if own_code.is_as_imported():
                _write(path, entry)
        except OSError as error:
            logger.info("compiled code is not cached: %s", error)
    return entry


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> Entry | None:
    try:
        with open(path, "rb") as file:
            status, checksum, content = os.fstat(file.fileno()), file.read(32), file.read()
    except OSError:
        return None
    # The entry will be executed, so it must be one that nobody else could have written.
    if status.st_uid != os.geteuid() or status.st_mode & 0o022 or checksum != _checksum(path, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    plan, _, code = content.partition(b"\n")
    return Entry(json.loads(plan), code)


def _write(path: Path, entry: Entry) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    content = json.dumps(entry.plan).encode() + b"\n" + entry.code
    checksum = _checksum(path, content)
    descriptor, partial = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(checksum + content)
        os.replace(partial, path)
    except OSError:
        os.unlink(partial)
        raise
    # Listing a full cache takes as long as a compilation. Its checksum picks about one write in each 64th of the limit.
    if int.from_bytes(checksum) % SIZE_LIMIT < 64 * len(content):
        _evict()


def _evict() -> None:
    total = 0
    for old in sorted(files(), key=lambda file: -file.stat().st_mtime):  # The least recently used go.
        total += old.stat().st_size
        if total > SIZE_LIMIT:
            os.unlink(old)
