"""Strings with numbers or tensors in them that differ from call to call, and `print`."""

from __future__ import annotations

import re
import string
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from graphc.jit.python import calls, containers, numbers, objects, sequences
from graphc.jit.python.doubts import resolved
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import is_fixed, is_ours, is_value
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing.bind import snapshot
from graphc.tracing.host_calls import Shown, show
from graphc.tracing.shapes import Size
from graphc.tracing.tensor import Tensor

_PERCENT = re.compile(r"%(?:(%)|([sr])|(\+?0?\d*(?:\.\d+)?[eEfFgG]|\+?0?\d*d)|)")


class Field(NamedTuple):
    value: Number | Tensor
    spec: str
    conversion: str


def shown(value: Any, spec: str, conversion: str) -> str:
    return format({"": lambda same: same, "s": str, "r": repr, "a": ascii}[conversion](value), spec)


class Text:
    def __init__(self, parts: list[str | Field]) -> None:
        self.parts = parts

    def settled(self) -> str:
        if any(isinstance(part, Field) and isinstance(part.value, Tensor) for part in self.parts):
            refuse("Python needs a string that shows a tensor")
        return "".join(
            part if isinstance(part, str) else shown(numbers.settled(part.value), *part[1:]) for part in self.parts
        )

    def __eq__(self, other: object) -> bool:
        return self.settled() == other

    def __hash__(self) -> int:
        return hash(self.settled())


def joined(*pieces: str | Text) -> Any:
    parts = [part for piece in pieces for part in (piece.parts if isinstance(piece, Text) else [piece])]
    return Text(parts) if any(isinstance(part, Field) for part in parts) else "".join(parts)  # type: ignore[arg-type]


def separated(separator: Any, pieces: Iterable[Any]) -> Any:
    return joined(*[part for piece in pieces for part in (separator, piece)][1:])


def formatted(value: Any, spec: Any = "", conversion: str = "") -> Any:
    """A field of an f-string."""
    value, spec = resolved(value), containers.concrete(spec)
    if isinstance(value, Number | Tensor):
        return Text([Field(snapshot(value) if isinstance(value, Tensor) else value, spec, conversion)])
    if isinstance(value, Text) and not spec and conversion in ("", "s"):
        return value
    if type(value) in (list, tuple, dict, Size) and not spec:
        return _listed(value)
    for name in ("__format__", "__str__", "__repr__")[{"": 0, "s": 1}.get(conversion, 2) :]:
        if not is_fixed(value) and (method := objects.python_method(value, name)) is not None:
            return calls.call(method, spec) if name == "__format__" else formatted(calls.call(method), spec)
    if not (is_value(value) or is_fixed(value) or is_ours(type(value)) or isinstance(value, BaseException)):
        refuse(f"it makes a string of a {type(value).__name__}")
    return shown(containers.concrete(value) if isinstance(value, Text) else value, spec, conversion)


def _listed(container: Any) -> Any:
    items = [formatted(item, "", "r") for item in sequences.iterate(container)]
    if isinstance(container, dict):
        items = [
            joined(key, ": ", formatted(item, "", "r")) for key, item in zip(items, container.values(), strict=True)
        ]
    brackets = repr(type(container)())
    return joined(
        brackets[0], separated(", ", items), "," * (isinstance(container, tuple) and len(items) == 1), brackets[1]
    )


def format_method(template: str, /, *args: Any, **kwargs: Any) -> Any:
    pieces, supply = [], iter(args)
    for literal, name, spec, conversion in string.Formatter().parse(template):
        if name is not None and ("{" in str(spec) or not (name.isalnum() or name.isidentifier() or not name)):
            return template.format(*containers.concrete(args), **containers.concrete(kwargs))
        pieces.append(literal)
        if name is not None:
            value = next(supply) if not name else args[int(name)] if name.isdecimal() else kwargs[name]
            pieces.append(formatted(value, spec, conversion or ""))
    return joined(*pieces)


def percent(template: str, operands: Any) -> Any:
    values, found = list(operands) if type(operands) is tuple else [operands], list(_PERCENT.finditer(template))
    is_simple = all(any(match.groups()) for match in found) and sum(not match[1] for match in found) == len(values)
    if not is_simple or all(map(is_value, values)):
        return template % containers.concrete(operands)
    pieces, position = [], 0
    for match in found:
        pieces.append(template[position : match.start()])
        value, position = "%" if match[1] else values.pop(0), match.end()
        if match[3]:
            value = calls.call(int if match[3].endswith("d") else float, value)
        pieces.append(formatted(value, match[3] or "", match[2] or ""))
    return joined(*pieces, template[position:])


def print_later(*values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = False) -> None:
    if file is not None and file is not sys.stdout:
        refuse("it prints to a file")
    line = joined(
        separated(" " if sep is None else sep, [formatted(x, "", "s") for x in values]), "\n" if end is None else end
    )
    if not tracer.is_quiet:
        tracer.flushes |= bool(flush)
        show(
            [
                part if isinstance(part, str) else _operand(part)
                for part in (line.parts if isinstance(line, Text) else [line])
            ]
        )


def _operand(field: Field) -> Shown | str:
    value, spec, conversion = field
    if isinstance(value, Tensor):
        return Shown(snapshot(value), False, conversion, spec)
    if value.kind not in numbers.DTYPES:
        return shown(numbers.settled(value), spec, conversion)
    return Shown(value.tensor(), True, conversion, spec)
