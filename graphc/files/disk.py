"""Reading files, and replacing one or a pair of them so that a crash leaves either the old or the new."""

from __future__ import annotations

import errno
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = "str | os.PathLike[str]"


class FileFormatError(ValueError):
    """A file is damaged, is not of the kind that was asked for, or is of a newer format."""


class MissingFileError(FileNotFoundError, ValueError):
    """There is no such file. Paddle raises either base class, depending on the function."""


def file_name(path: PathLike) -> str:
    """A path, or a prefix of paths, as text."""
    name = os.fspath(path)
    if not os.path.basename(name):
        raise ValueError(f"the path {name!r} must end in a file name, such as 'folder/model'")
    return name


def read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise MissingFileError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None


def write(path: str, data: bytes) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must not be replaced by a file.
        Path(path).write_bytes(data)
        return
    path = os.path.realpath(path)
    with _sole_writer(path), _staged(path, data) as staged:
        _rename(staged, path)


def write_pair(head: str, head_data: bytes, tail: str, tail_data: bytes, tail_digest: str) -> None:
    """Replace two files as one. The head holds the digest of its tail, so replacing the head is what commits both.

    Until just after that moment the new tail has a name made from its digest, where readers know to look.
    """
    waiting = waiting_name(tail, tail_digest)
    head, tail = os.path.realpath(head), os.path.realpath(tail)
    with _sole_writer(head), _staged(head, head_data) as new_head, _staged(tail, tail_data) as new_tail:
        _rename(new_tail, waiting)
        _rename(new_head, head)
        _rename(waiting, tail)
        for abandoned in glob.glob(f"{glob.escape(tail)}.{'[0-9a-f]' * 16}.new"):
            os.remove(abandoned)


def waiting_name(tail: str, digest: str) -> str:
    return f"{os.path.realpath(tail)}.{digest[:16]}.new"


@contextmanager
def _sole_writer(path: str) -> Iterator[None]:
    """Create the folder of `path`, and wait for other saves into it, so that temporary files can have fixed names."""
    import fcntl

    os.makedirs(os.path.dirname(path), exist_ok=True)
    with _folder_of(path) as folder, ExitStack() as stack:
        fcntl.flock(folder, fcntl.LOCK_EX)
        stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # Closing is not enough if a thread has forked meanwhile.
        yield


@contextmanager
def _folder_of(path: str) -> Iterator[int]:
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        yield folder
    finally:
        os.close(folder)


@contextmanager
def _staged(path: str, data: bytes) -> Iterator[str]:
    """A temporary file beside `path`, with its permissions, whose data has reached the disk."""
    staged = Path(f"{path}.partial")
    staged.unlink(missing_ok=True)
    try:
        with staged.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, staged)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield str(staged)
    finally:
        staged.unlink(missing_ok=True)


def _rename(source: str, target: str) -> None:
    os.replace(source, target)
    with _folder_of(target) as folder:
        os.fsync(folder)


def as_text(content: bytes, name: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise FileFormatError(f"cannot load {name}: it is not UTF-8 text ({error})") from None
