"""Writing an error's message in generated code. That has no variable arguments, so it cannot call `snprintf`."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import BYTES, I64, Val

MESSAGE_BYTES = 512
_DIGITS = 32


def c_string(text: str) -> Val:
    return lir.table(text.encode("utf-8", "backslashreplace") + b"\0", DType.uint8)


def write_message(message: Val, parts: Sequence[str | Val], portable: bool = False) -> None:
    """Unless `message` is null. A part is a text, a pointer to one, or a number. What does not fit is cut off."""
    with lir.when(message.view(I64) != 0):
        message[0] = 0
        for part in (c_string(part) if isinstance(part, str) else part for part in parts):
            write = _text if part.type.is_pointer else _float if part.type.dtype.is_float else _integer
            if portable:  # A subroutine is compiled for the model's processor.
                write(message, part)
            else:
                lir.subroutine(f"append{write.__name__}", write, None, message, part)


def _text(message: Val, text: Val) -> None:
    lir.call("strncat", BYTES, message, text, MESSAGE_BYTES - 1 - lir.call("strlen", I64, message))


def _float(message: Val, number: Val) -> None:
    _text(message, lir.call("gcvt", BYTES, number, lir.const(9, lir.I32), lir.scratch(DType.uint8, _DIGITS)))


def _integer(message: Val, number: Val) -> None:
    digits, start, rest = lir.scratch(DType.uint8, _DIGITS), lir.Var(_DIGITS - 1), lir.Var(number)
    digits[_DIGITS - 1] = 0
    with lir.forever():
        start.value -= 1
        digits[start.value] = (abs(rest.value % 10) + ord("0")).to(DType.uint8)
        rest.value //= 10
        lir.leave_if(rest.value == 0)
    digits[start.value - 1] = ord("-")
    _text(message, digits + (start.value - (number < 0).to(DType.int64)))
