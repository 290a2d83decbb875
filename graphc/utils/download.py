"""Downloading files into a cache, and unpacking archives there."""

from __future__ import annotations

import hashlib
import os
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from graphc.graph.errors import ArgumentError, located, warn_at_user

__all__ = ["get_path_from_url", "get_weights_path_from_url", "md5file"]

WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")
DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")
DOWNLOAD_RETRY_LIMIT = 3
_PAUSE_SECONDS = 1.0
_PATIENCE_SECONDS = 60


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def md5file(fname: str | os.PathLike[str]) -> str:
    """The MD5 checksum of a file, in hexadecimal."""
    with open(fname, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _md5check(fullname: str, md5sum: str | None = None) -> bool:
    return md5sum is None or md5file(fullname) == md5sum.lower()


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """`get_path_from_url` into `~/.cache/paddle/hapi/weights`."""
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def data_set_file(given: str | os.PathLike[str] | None, data_set: str, url: str, md5sum: str, download: bool) -> str:
    """The path that the user gave, or else the one in the data set's folder of the cache."""
    if given:
        return os.fspath(given)
    folder, name = os.path.join(DATA_HOME, data_set), url.rpartition("/")[2]
    if download:
        return get_path_from_url(url, folder, md5sum, decompress=False)
    if not os.path.exists(path := os.path.join(folder, name)):
        raise located(ArgumentError, f"{name} is not in {folder}; give its path, or download=True")
    return path


def get_path_from_url(
    url: str,
    root_dir: str | os.PathLike[str],
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """The path of the file at `url` in `root_dir`, or of what a tar or zip archive unpacks to.

    It is downloaded unless it is there with the right checksum. Of processes that ask at once, one downloads.
    """
    name = url.rpartition("/")[2]
    if not is_url(url) or name in ("", ".", ".."):
        raise located(ArgumentError, f"url must start with http:// or https:// and end in a file name, not {url!r}")
    if method != "get":
        raise located(ArgumentError, f"method must be 'get', not {method!r}")
    path = os.path.join(root_dir, name)
    with _turn_in(os.path.dirname(path)):
        if not (check_exist and os.path.exists(path) and _md5check(path, md5sum)):
            _download_with_retries(url, path, md5sum)
    return _decompress(path) if decompress and _is_archive(path) else path


@contextmanager
def _turn_in(folder: str) -> Iterator[None]:
    import fcntl

    os.makedirs(folder or ".", exist_ok=True)
    handle = os.open(folder or ".", os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(handle, fcntl.LOCK_UN)  # Closing would not unlock it if a thread has forked meanwhile.
        os.close(handle)


def _download_with_retries(url: str, path: str, md5sum: str | None) -> None:
    from http.client import HTTPException

    failure = None
    for attempt in range(DOWNLOAD_RETRY_LIMIT):
        time.sleep(_PAUSE_SECONDS * attempt)
        try:
            return _fetch(url, path, md5sum)
        except (OSError, HTTPException) as error:
            failure = error
    raise RuntimeError(f"cannot download {url}: {failure}. You can put the file at {path} yourself") from failure


def _fetch(url: str, path: str, md5sum: str | None) -> None:
    from urllib.request import urlopen

    from tqdm import tqdm

    folder, name = os.path.split(path)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging, urlopen(url, None, _PATIENCE_SECONDS) as reply:
        staged, size = os.path.join(staging, name), reply.length
        with open(staged, "wb") as file, tqdm(desc=name, total=size, unit="B", unit_scale=True) as bar:
            while piece := reply.read(1 << 16):
                bar.update(file.write(piece))
        if size not in (None, os.path.getsize(staged)):
            raise OSError(f"the connection ended after {os.path.getsize(staged)} of {size} bytes")
        if not _md5check(staged, md5sum):
            raise OSError(f"its MD5 checksum is {md5file(staged)}, not {md5sum}")
        os.replace(staged, path)


def _is_archive(path: str) -> bool:
    return tarfile.is_tarfile(path) or zipfile.is_zipfile(path)


def _decompress(fname: str) -> str:
    """Unpack an archive beside itself. It gets a folder unless all of it lies under one name."""
    if not _is_archive(fname):
        raise TypeError(f"{fname} is not a tar or zip archive")
    with _unpacked(fname) as staging:
        tops = os.listdir(staging)
        if not tops:  # Any file that starts with zeros reads as an empty tar archive.
            return fname
        folder = os.path.dirname(fname) if len(tops) == 1 else os.path.splitext(fname)[0]
        _move_files(staging, folder)
    return os.path.join(folder, *tops) if len(tops) == 1 else folder


def unpack(path: str, folder: str) -> None:
    with _unpacked(path) as staging:
        _move_files(staging, folder)


@contextmanager
def _unpacked(path: str) -> Iterator[str]:
    """A temporary folder with an archive's files and folders."""

    def require_inside(names: list[str]) -> None:
        for name in names:
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                raise located(ArgumentError, f"{path} is not unpacked, since {name!r} in it lies outside its folder")

    with _turn_in(os.path.dirname(path)), tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".") as staging:
        if tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                require_inside(tar.getnames())
                plain = [member for member in tar if member.isfile() or member.isdir()]
                if left_out := len(tar.getmembers()) - len(plain):
                    warn_at_user(f"{left_out} links and special files in {path} are left out")
                tar.extractall(staging, plain, filter="data")
        else:
            with zipfile.ZipFile(path) as archive:
                require_inside(archive.namelist())
                archive.extractall(staging)
        yield staging


def _move_files(source: str, folder: str) -> None:
    """Each appears whole, so a process that is reading the folder meanwhile finds no part of one."""
    for root, _, names in os.walk(source):
        target = Path(folder, os.path.relpath(root, source))
        target.mkdir(exist_ok=True)
        for name in names:
            os.replace(Path(root, name), target / name)


def _get_unique_endpoints(trainer_endpoints: Iterable[str]) -> set[str]:
    """The first endpoint of each host."""
    return set({endpoint.split(":")[0]: endpoint for endpoint in sorted(trainer_endpoints, reverse=True)}.values())
