"""The environment variables that are on or off."""

from __future__ import annotations

import os


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")
