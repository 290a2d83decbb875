"""Steps that Ctrl-C cannot separate."""

from __future__ import annotations

import operator
from collections.abc import Callable


def uninterrupted(*steps: Callable[[], object]) -> None:
    """Call built-in functions, or partials of them, in turn. Signal handlers run only between bytecodes."""
    call: Callable[[Callable[[], object]], object] = operator.call
    list(map(call, steps))
