"""Stand-ins for the names of Paddle's that graphc leaves out, which programs import without using them."""

from __future__ import annotations

from typing import Any, NoReturn, TypeAlias

from graphc.graph.errors import UnsupportedError, located

Kind: TypeAlias = tuple[str, str]  # What is left out, and what to do instead.


def refuse(subject: str, kind: Kind) -> NoReturn:
    raise located(UnsupportedError, f"{subject} is for {kind[0]}, which graphc leaves out", f"hint: {kind[1]}")


def stand_in(name: str, module: str, kind: Kind) -> type:
    """A class that can be subclassed, but not called. So it serves for a function too."""

    def _new(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(name, kind)

    return type(name, (), {"__new__": _new, "__module__": module, "__doc__": f"Left out, with {kind[0]}."})
