"""The Python function that one trace becomes: it finds and checks what the trace read, runs it, and does its writes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphc.graph.errors import GraphcError

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "nothing"})()
_LAYER_TABLE = re.compile(r"\._(?:sub_layers|parameters|buffers)\['(\w+)'\]")


class Source(NamedTuple):
    """Something that each call finds again."""

    name: str  # The variable that holds it.
    path: str  # How the user would say it.
    value: Any  # What it is in the call that is being traced.


class Miss(NamedTuple):
    """What a call returns that a trace does not serve."""

    guards_passed: int
    path: str  # What was different. Empty if the call must run eagerly.
    error: GraphcError | None = None  # If the guards held, but a check failed in the run.

    def __str__(self) -> str:
        return _LAYER_TABLE.sub(r".\1", self.path)


class Guards:
    """Users' text never enters the code: keys and names are constants that it refers to."""

    def __init__(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._lines: dict[str, str] = {}  # With the path that each looks at.
        self._constants: dict[str, Any] = {"Miss": Miss, "GraphcError": GraphcError, "ABSENT": ABSENT}
        self._constant_names: dict[object, str] = {}
        self._values: dict[str, Any] = {"function": function, "args": args, "kwargs": kwargs}
        self._derived: dict[str, Source] = {}

    def constant(self, value: object) -> str:
        key = (type(value), value) if type(value) in (str, int) else id(value)
        name = self._constant_names.setdefault(key, f"c{len(self._constant_names)}")
        self._constants[name] = value
        return name

    def fixed(self, value: object, path: str) -> Source:
        return Source(self.constant(value), path, value)

    def evaluate(self, expression: str) -> Any:
        return eval(expression, self._constants, self._values)

    def derive(self, expression: str, path: str) -> Source:
        if expression not in self._derived:
            source = self._derived[expression] = Source(f"v{len(self._derived)}", path, self.evaluate(expression))
            self._values[source.name], self._lines[f"{source.name} = {expression}"] = source.value, path
        return self._derived[expression]

    def require(self, condition: str, path: str) -> None:
        self._lines.setdefault(f"if not ({condition}): return MISS", path)

    def settle(self, condition: str, path: str) -> bool:
        """Whether it holds now. The trace then serves only calls in which that is the same."""
        holds = bool(self.evaluate(condition))
        self.require(condition if holds else f"not ({condition})", path)
        return holds

    def require_same(self, source: Source) -> None:
        """For a value that cannot change, and that may be made anew for each call."""
        name, value = source.name, source.value
        constant = self.constant(value)
        if value is None or type(value) is bool:
            self.require(f"{name} is {value}", source.path)
        elif type(value) in (int, str) or (type(value) is float and abs(value) > 0):
            self.require(f"type({name}) is {type(value).__name__} and {name} == {constant}", source.path)
        else:
            self.require(f"{name} is {constant} or {self.constant(is_same)}({name}, {constant})", source.path)

    def function(self, run: str = "", effects: Sequence[str] = ("return None",)) -> Callable[..., Any]:
        """It takes the function, its args and its kwargs. The effects know the value of `run` as `results`."""
        misses = self.constant([None] * 3 + [Miss(*pair) for pair in enumerate(self._lines.values())])
        lines = ["try:", *(f" {line.replace('MISS', f'{misses}[{k}]')}" for k, line in enumerate(self._lines, 3))]
        lines += ["except Exception as error:", f" return {misses}[error.__traceback__.tb_lineno]"]
        if run:
            lines += ["try:", f" results = {run}", "except GraphcError as error:", " return Miss(0, '', error)"]
        text = "\n ".join(["def _traced(function, args, kwargs):", *lines, *effects])
        namespace = dict(self._constants)
        exec(compile(text, f"{__file__}:<guards>", "exec"), namespace)
        return namespace.pop("_traced")  # type: ignore[no-any-return]


def is_same(a: Any, b: Any) -> bool:
    """As text too, since 0.0 == -0.0 and NaN != NaN."""
    return type(a) is type(b) and repr(a) == repr(b) and (a == b or a != a)
