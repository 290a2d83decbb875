"""Reading files, and replacing one or a pair of them so that a crash leaves either the old or the new."""

from __future__ import annotations

import errno
import functools
import glob
import hashlib
import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from graphc.files.sources import importing
from graphc.utils.signals import Step, bracket, uninterrupted

Pieces: TypeAlias = "Iterable[bytes | memoryview]"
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


def opened(path: str) -> IO[bytes]:
    try:
        file = open(path, "rb")  # noqa: SIM115
    except FileNotFoundError:
        raise MissingFileError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
    if importing.sources is not None:
        importing.sources.note_file(file)
    return file


@contextmanager
def unchanging(path: str) -> Iterator[IO[bytes]]:
    """For reading a file bit by bit. One that takes its name meanwhile does no harm, but a write to it would."""
    with opened(path) as file:
        before = os.fstat(file.fileno())
        yield file
        after = os.fstat(file.fileno())
    if stat.S_ISREG(before.st_mode) and (before.st_mtime_ns, before.st_size) != (after.st_mtime_ns, after.st_size):
        raise FileFormatError(f"cannot load {path}: it was written to while it was being read")


def read(path: str) -> bytes:
    with opened(path) as file:
        return file.read()


def write(path: str, pieces: Pieces) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device must not be replaced by a file.
        with open(path, "wb") as file:
            file.writelines(pieces)
        return
    path = _replaceable(path)
    _as_sole_writer([path], lambda staged: _rename((_stage(staged[0], path, pieces), path)))


def write_pair(
    head: str, head_for: Callable[[str], Pieces], tail: str, tail_pieces: Pieces, unless: Callable[[], bool] = bool
) -> None:
    """Replace two files as one. The head holds the digest of its tail, so replacing the head is what commits both.

    Until just after that moment the new tail has a name made from its digest, where readers know to look. `unless` is
    asked when no other save can come between.
    """
    head, tail, hashed = _replaceable(head), _replaceable(tail), hashlib.sha256()

    def hashing() -> Pieces:
        for piece in tail_pieces:
            hashed.update(piece)
            yield piece

    def replace(staged: list[str]) -> None:
        if unless():
            return
        new_tail = _stage(staged[1], tail, hashing())
        new_head, waiting = (
            _stage(staged[0], head, head_for(hashed.hexdigest())),
            waiting_name(tail, hashed.hexdigest()),
        )
        _rename((new_tail, waiting), (new_head, head), (waiting, tail))
        for abandoned in glob.glob(f"{glob.escape(tail)}.{'[0-9a-f]' * 16}.new"):
            Path(abandoned).unlink(missing_ok=True)

    _as_sole_writer([head, tail], replace)


def waiting_name(tail: str, digest: str) -> str:
    return f"{os.path.realpath(tail)}.{digest[:16]}.new"


def _replaceable(path: str) -> str:
    """The real path. A rename asks only for the folder's permission, so the file's is checked here."""
    with suppress(FileNotFoundError):
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        if not (status.st_mode & 0o222 and os.access(path, os.W_OK, effective_ids=True)):
            raise PermissionError(errno.EACCES, "the file is read-only, so it is not replaced", path)
    return os.path.realpath(path)


class _Saves(threading.local):
    folders: tuple[tuple[str, int], ...] = ()  # Of the saves that this thread is in: several if a signal handler saves.


_saves = _Saves()


def _as_sole_writer(paths: list[str], work: Callable[[list[str]], None]) -> None:
    """Call `work` with a temporary name for each path. Saves into one folder take turns, so those names are fixed."""
    import fcntl

    name, outer = os.path.dirname(paths[0]), _saves.folders
    stems = [hashlib.sha256(os.fsencode(os.path.basename(path))).hexdigest()[:16] for path in paths]
    names = [f".graphc-{stem}-{len(outer)}.partial" for stem in stems]
    staged = list(map(Path.with_name, map(Path, paths), names))
    os.makedirs(name, exist_ok=True)
    folder, leave = dict(outer).get(name), list[Step]()
    if folder is None:
        folder = os.open(name, os.O_RDONLY)  # Closing it would not unlock it if a thread has forked meanwhile.
        leave = [functools.partial(fcntl.flock, folder, fcntl.LOCK_UN), functools.partial(os.close, folder)]
    # The note is dropped in the same step as the folder is closed, so that no handler finds it outdated.
    leave.append(functools.partial(setattr, _saves, "folders", outer))
    with bracket(functools.partial(setattr, _saves, "folders", (*outer, (name, folder))), leave):
        fcntl.flock(folder, fcntl.LOCK_EX)
        try:
            work([str(path) for path in staged])
        finally:
            for path in staged:
                path.unlink(missing_ok=True)


def _stage(staged: str, path: str, pieces: Pieces) -> str:
    """Write a temporary file with the owner and the permissions of `path`, until its data has reached the disk."""
    Path(staged).unlink(missing_ok=True)
    old = os.stat(path) if os.path.exists(path) else None
    with open(staged, "xb", opener=functools.partial(os.open, mode=0o600 if old else 0o666)) as file:
        if old:
            _take_rights(file.fileno(), old)
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())
    return staged


def _take_rights(file: int, old: os.stat_result) -> None:
    """Only root may give a file away, and only to its own groups may a user. Another group gets what others do."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(file, owner, group)
    mode = stat.S_IMODE(old.st_mode)
    os.fchmod(file, mode if os.fstat(file).st_gid == old.st_gid else mode & ~0o070 | (mode & 0o007) << 3)


def _rename(*moves: tuple[str, str]) -> None:
    """Each reaches the disk before the next, and no signal handler's save comes between them."""
    with ExitStack() as stack:
        steps: list[Step] = []
        for source, target in moves:
            stack.callback(os.close, folder := os.open(os.path.dirname(target), os.O_RDONLY))
            steps += [functools.partial(os.replace, source, target), functools.partial(os.fsync, folder)]
        uninterrupted(*steps)


def as_text(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileFormatError(f"cannot load {name}: it is not UTF-8 text ({error})") from None
