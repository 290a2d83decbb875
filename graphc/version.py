"""The release of Paddle whose API graphc has, for scripts that check it. graphc's own is `graphc.__version__`."""

from __future__ import annotations

__all__ = ["commit", "cuda", "cudnn", "full_version", "major", "minor", "patch", "rc", "show"]

major, minor, patch, rc = "3", "3", "1", "0"
full_version = f"{major}.{minor}.{patch}"
commit = __git_commit__ = "7688495538f4d6c1893f084dd238a402e8f68ab6"


def cuda() -> str:
    """The text "False", as in Paddle's builds for the CPU."""
    return "False"


cudnn = cuda


def show() -> None:
    """Print the version and its parts."""
    for name in ("full_version", "major", "minor", "patch", "rc"):
        print(f"{name}: {globals()[name]}")
