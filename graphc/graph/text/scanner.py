"""The small things of IR text: tokens, numbers, sizes, types and attributes."""

from __future__ import annotations

import io
import itertools
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.graph.sizes import FUNCTIONS, Size, from_terms, symbol, terms_of
from graphc.graph.text.syntax import DTYPES, WORDS, element_bytes
from graphc.graph.types import TensorType

T = TypeVar("T")

MAX_BRACKETS = 100
MAX_FACTORS = 256
_MAX_DIGITS = 100
_TOKEN = re.compile(
    r"""(?:[ \t]+|\#[^\n]*)*+
    (%?"(?:[^"\\\n]|\\.)*+"? | %[\w.@]+ | 0x\w+ | \d+(?:\.\d*)?(?:[eE][+-]?\d+)? | \w+ | \.\.\. | [\s\S] | \Z)""",
    re.ASCII | re.VERBOSE,
)
_DIGITS = frozenset("0123456789")
_NOT_SYMBOLS = {*WORDS, *DTYPES, "inf", "nan"}


class ParseError(ValueError):
    """IR text is malformed, or describes a Program that is not valid. It has `filename`, `line` and `column`."""

    def __init__(self, message: str, filename: str, line: int, column: int) -> None:
        super().__init__(message, filename, line, column)
        self.message, self.filename, self.line, self.column = message, filename, line, column

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}:{self.column}: {self.message}"


class Scanner:
    """A cursor over the tokens. The end of a line is a token, and the end of the text is the empty one."""

    def __init__(self, text: str, filename: str) -> None:
        self.text, self.filename = io.StringIO(text.removeprefix("\ufeff"), newline=None).read(), filename
        self.tokens: list[str] = [*_TOKEN.findall(self.text), ""]
        self.position, self.line, self.token = 0, 1, self.tokens[0]
        self.symbols: set[str] = set()
        self._brackets = 0
        self._types: dict[tuple[str, ...], TensorType] = {}  # By their tokens: a Program repeats a few types often.

    def error(self, message: str, position: int | None = None) -> ParseError:
        """An error at a token, by default the current one. Only errors pay for working out offsets."""
        matches = itertools.islice(_TOKEN.finditer(self.text), self.position if position is None else position, None)
        offset = next((match.start(1) for match in matches), len(self.text))
        line, column = self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset)
        return ParseError(message, self.filename, line, column)

    def expected(self, what: str) -> ParseError:
        found = {"": "the end of the text", "\n": "the end of the line"}.get(self.token, repr(self.token[:40]))
        return self.error(f"expected {what}, but found {found}")

    def advance(self) -> str:
        token = self.token
        self.position += 1
        self.token = self.tokens[self.position]
        return token

    def peek(self) -> str:
        """The token after the current one."""
        return self.tokens[self.position + 1] if self.token else ""

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if self.token != token:
            raise self.expected(repr(token))
        self.advance()

    def skip_lines(self) -> None:
        while self.token == "\n":
            self.line += 1
            self.advance()

    def end_line(self) -> None:
        if self.token not in ("\n", ""):
            raise self.expected("the end of the line")
        self.skip_lines()

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One item or more, with commas between. A line may break after a comma."""
        items = [item()]
        while self.token == ",":
            self.advance()
            self.skip_lines()
            items.append(item())
        return items

    def bracketed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        self._brackets += 1
        if self._brackets > MAX_BRACKETS:
            raise self.error(f"brackets are nested more than {MAX_BRACKETS} deep")
        self.expect(brackets[0])
        self.skip_lines()
        items = [] if self.token == brackets[1] else self.separated(item)
        end = self.position
        self.skip_lines()
        if self.token != brackets[1]:
            self.position, self.token = end, self.tokens[end]
            raise self.expected(f"',' or {brackets[1]!r}")
        self.advance()
        self._brackets -= 1
        return items

    def string(self, prefix: str = "") -> str:
        try:
            if self.token.startswith(prefix + '"'):
                text: str = json.loads(self.token[len(prefix) :])
                self.advance()
                return text
        except ValueError:
            pass
        raise self.expected("a string in double quotes, with JSON's escapes")

    def value_name(self) -> str:
        if len(self.token) < 2 or self.token[0] != "%":
            raise self.expected("a value, such as %x")
        return self.string("%") if self.token[1] == '"' else self.advance()[1:]

    def integer(self) -> int:
        if self.token[:1] not in _DIGITS or not self.token.isdigit() or len(self.token) > _MAX_DIGITS:
            raise self.expected(f"an integer of at most {_MAX_DIGITS} digits" if self.token.isdigit() else "an integer")
        return int(self.advance())

    def dtype(self) -> DType:
        if self.token not in DTYPES:
            raise self.expected(f"a dtype ({', '.join(DTYPES)})")
        return DTYPES[self.advance()]

    def type(self) -> TensorType:
        ahead = self.tokens[self.position : self.position + 24]
        key = tuple(ahead[: ahead.index("]") + 1]) if "]" in ahead else ()
        if key in self._types:
            self.position += len(key)
            self.token = self.tokens[self.position]
            return self._types[key]
        type = TensorType(self.dtype(), tuple(self.bracketed("[]", self.size)))
        if key and "\n" not in key:
            self._types[key] = type
        return type

    def size(self) -> Size:
        """A sum of products."""
        if self.token[:1] in _DIGITS and self.peek() in (",", "]"):
            return self.integer()
        terms: dict[Any, int] = {}
        sign = -1 if self.accept("-") else 1
        while True:
            term, factors = self._factor() * sign, 1
            while self.accept("*"):
                term, factors = term * self._factor(), factors + 1
                if max(factors, len(terms_of(term))) > MAX_FACTORS:
                    raise self.error(f"a product of sizes has more than {MAX_FACTORS} factors or terms")
            for monomial, coefficient in terms_of(term).items():
                terms[monomial] = terms.get(monomial, 0) + coefficient
            if self.token not in ("+", "-"):
                return from_terms(terms)
            sign = 1 if self.advance() == "+" else -1

    def _factor(self) -> Size:
        name, start = self.token, self.position
        if name[:1] in _DIGITS:
            return self.integer()
        if not (name.isascii() and name.isidentifier()) or name in _NOT_SYMBOLS:
            raise self.expected("a size: an integer, a symbol or an expression of those")
        self.advance()
        if self.token != "(":
            self.symbols.add(name)
            return symbol(name)
        if name not in FUNCTIONS:
            raise self.error(f"expected a function of sizes ({', '.join(FUNCTIONS)}), but found {name!r}", start)
        arguments = self.bracketed("()", self.size)
        if len(arguments) != 2 and (name != "join" or len(arguments) < 2):
            raise self.error(f"expected two sizes for {name}, but found {len(arguments)}", start)
        return FUNCTIONS[name](*arguments)

    def number(self) -> tuple[int, list[str]]:
        """A real number or a complex pair, still as text, since its dtype may come later; and where it starts."""
        start = self.position
        return start, self.bracketed("()", self._real) if self.token == "(" else [self._real()]

    def _real(self) -> str:
        sign = "-" if self.accept("-") else ""
        if self.token[:1] not in _DIGITS and self.token not in ("inf", "nan", "true", "false"):
            raise self.expected("a number")
        return sign + self.advance()

    def array(self, numbers: list[tuple[int, list[str]]], dtype: DType) -> Array:
        """The results of `number` as a flat array."""
        data, real = [], dtype.real
        for start, parts in numbers:
            try:
                element = b"".join([element_bytes(part, real) for part in parts])
            except (ValueError, OverflowError):
                element = b""
            if len(element) != dtype.itemsize:
                example = ", such as (1.0,0.0)" if dtype.is_complex else ""
                message = f"expected a value of dtype {dtype.short}{example}, but found {','.join(parts)[:40]!r}"
                raise self.error(message, start)
            data.append(element)
        return np.frombuffer(b"".join(data), dtype.numpy)

    def attribute(self) -> Any:
        token = self.token
        if token == "[":
            return tuple(self.bracketed("[]", self.attribute))
        if token[:1] == '"':
            return self.string()
        if token in WORDS:
            return WORDS[self.advance()]
        if token in DTYPES:
            return self.type() if self.peek() == "[" else self.dtype()
        unsigned = self.peek() if token == "-" else token
        if unsigned in ("inf", "nan", "(") or (unsigned[:1] in _DIGITS and not unsigned.isdigit()):
            return self.array([self.number()], DType.complex128 if token == "(" else DType.float64).item()
        if not unsigned.isalnum() and not unsigned.isidentifier():
            raise self.expected("an attribute: a number, a size, a string, a dtype, a type or a list")
        return self.size()
