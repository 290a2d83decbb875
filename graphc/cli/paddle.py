"""`graphc paddle`: Python, with `paddle` meaning graphc."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from graphc.as_paddle import FOLDER


def run_python(arguments: Sequence[str]) -> NoReturn:
    """Become Python itself, so that its options, tracebacks and exit status are the usual ones. Children inherit."""
    path = os.pathsep.join(filter(None, [FOLDER, os.environ.get("PYTHONPATH")]))
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | {"PYTHONPATH": path})
