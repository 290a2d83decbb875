"""Type promotion, and the arithmetic behind a Tensor's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, located
from graphc.graph.nodes import OpKind
from graphc.graph.sizes import Expr
from graphc.tracing import core
from graphc.tracing.bind import apply, current_frame, current_interpreter
from graphc.tracing.composite import composite
from graphc.tracing.device_arrays import card_of
from graphc.tracing.interpreter import describe
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Operand, Tensor, UnknownSize, attach

_CATEGORY = {"b": 0, "u": 1, "i": 1, "V": 2, "f": 2, "c": 3}
_WIDEST_SHIFT = 64
_OPERAND = (Tensor, int, float, complex, Expr, np.ndarray, np.generic)


def widest(a: DType, b: DType) -> DType:
    """The dtype that holds both; across categories, that of the higher one."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (_CATEGORY[dtype.kind], dtype.itemsize))
    if high.is_complex:
        return DType.complex128 if low is DType.float64 else high
    if low.is_half and high.is_half:
        return DType.float32
    if low.is_integer and high.is_integer and low.kind != high.kind:
        return DType[f"int{min(64, 8 * max(d.itemsize * (2 if d.kind == 'u' else 1) for d in (low, high)))}"]
    return high


def _tensor_dtype(x: Tensor, y: Tensor) -> DType:
    if (x.ndim == 0) != (y.ndim == 0):
        small, large = (x.dtype, y.dtype) if x.ndim == 0 else (y.dtype, x.dtype)
        if _CATEGORY[small.kind] <= _CATEGORY[large.kind]:
            return large
        return large.complex if small.is_complex and large.is_float else small
    if x.dtype.is_float and y.dtype.is_integer and (frame := current_frame()) and frame.program.is_of_paddle_1:
        return x.dtype  # Its operators cast the right operand.
    if x.ndim and not (x.dtype.is_complex or y.dtype.is_complex or (x.dtype.is_float and y.dtype.is_float)):
        raise located(
            DTypeError,
            f"{x.dtype.label} and {y.dtype.label} tensors are not promoted to a common dtype",
            f"x: {describe(x.value)}",
            f"y: {describe(y.value)}",
            "hint: cast one of them with astype",
        )
    return widest(x.dtype, y.dtype)


def _with_number(dtype: DType, number: object) -> DType:
    if isinstance(number, bool):
        return dtype
    if isinstance(number, int | Expr):
        return DType.int64 if dtype is DType.bool else dtype
    if isinstance(number, float):
        return dtype if dtype.is_inexact else mode.default_dtype
    if isinstance(number, complex):
        return dtype.complex
    raise located(DTypeError, f"an operand must be a Tensor or a number, not {type(number).__name__}")


def _plain(operand: Any) -> Any:
    if isinstance(operand, np.ndarray):
        return core.constant(operand.astype(operand.dtype.newbyteorder("="))) if operand.ndim else operand.item()
    return operand.item() if isinstance(operand, np.generic) else operand


def promote(x: Operand, y: Operand) -> tuple[Tensor, Tensor]:
    """Bring two operands to one dtype, by Paddle's rules. A number keeps its full precision until then."""
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        dtype = x.dtype if x.dtype is y.dtype else _tensor_dtype(x, y)
        return core.cast(x, dtype), core.cast(y, dtype)
    if isinstance(x, Tensor) and type(y) in (int, float) and x.dtype.is_inexact:  # The usual case of what follows.
        return x, core.scalar(y, x.dtype)
    x, y = _plain(x), _plain(y)
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return promote(x, y)
    dtype = next((operand.dtype for operand in (x, y) if isinstance(operand, Tensor)), DType.bool)
    for operand in (x, y):
        dtype = dtype if isinstance(operand, Tensor) else _with_number(dtype, operand)
    first, second = (core.cast(v, dtype) if isinstance(v, Tensor) else core.scalar(v, dtype) for v in (x, y))
    return first, second


def inexact(x: Tensor) -> Tensor:
    """Integers and bools as float32, the way functions like `exp` take them."""
    return x if x.value.type.dtype.is_inexact else core.cast(x, DType.float32)


def _outranges_float16(operand: Operand) -> bool:
    """Whether an operand, such as a loss scale or a count, may overflow or lose its digits as a float16."""
    if isinstance(operand, Tensor):
        return operand.dtype.itemsize > 1 and operand.dtype is not DType.float16
    if isinstance(operand, Expr | UnknownSize):
        return True
    number = _plain(operand)
    return isinstance(number, int | float) and (0 < abs(number) < 2**-14 or 65504 < abs(number) < np.inf)


def _is_integer(x: Operand) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.dtype.is_integer


def promote_in_range(x: Operand, y: Operand) -> tuple[Tensor, Tensor, DType]:
    """`promote`, and the dtype that it gives. The operands are wider where it might not hold the one that yields."""
    a, b = promote(x, y)
    if _is_integer(x) and _is_integer(y) and x.dtype is not y.dtype and a.dtype is not DType.uint64:
        return core.cast(x, widest(x.dtype, y.dtype)), core.cast(y, widest(x.dtype, y.dtype)), a.dtype
    if a.dtype is DType.float16 and (_outranges_float16(x) or _outranges_float16(y)):
        wide = (core.cast(v, DType.float32) if isinstance(v, Tensor) else v for v in (x, y))
        return *promote(*wide), a.dtype
    return a, b, a.dtype


def _surely_holds(dtype: DType, number: object) -> bool:
    if dtype.is_inexact:
        return type(number) in (int, float) and dtype is not DType.float16
    return type(number) is int and dtype.is_integer and 0 <= number < 128


def _usual_operands(x: Operand, y: Operand) -> tuple[Tensor, Tensor] | None:
    """The short path of eager ops: tensors of one dtype, or one and a number that it holds, need none of the rules."""
    if isinstance(x, Tensor):
        dtype = x.value.type.dtype
        if isinstance(y, Tensor):
            return (x, y) if y.value.type.dtype is dtype else None
        return (x, core.scalar(y, dtype)) if _surely_holds(dtype, y) else None
    return (core.scalar(x, y.dtype), y) if isinstance(y, Tensor) and _surely_holds(y.dtype, x) else None


def _binary(kind: OpKind, for_bool: OpKind | None = None) -> Callable[[Operand, Operand], Tensor]:
    plain_kinds = "fc" if kind is prim.div else "iufc"

    def function(x: Operand, y: Operand) -> Tensor:
        if (operands := _usual_operands(x, y)) and operands[0].value.type.dtype.kind in plain_kinds:
            return current_interpreter().bind(kind, operands, {})[0]
        a, b, dtype = promote_in_range(x, y)
        if kind is prim.div and not dtype.is_inexact:
            return apply(kind, inexact(a), inexact(b))
        return core.cast(apply(for_bool if for_bool and dtype is DType.bool else kind, a, b), dtype)

    return function


def _shift(kind: OpKind) -> Callable[[Operand, Operand], Tensor]:
    def function(x: Operand, count: Operand) -> Tensor:
        count = _plain(count)  # A count must not wrap around on its way to the dtype of `x`.
        if type(count) is int:
            count = count if 0 <= count < _WIDEST_SHIFT else _WIDEST_SHIFT
        elif _is_integer(x) and _is_integer(count) and count.dtype.itemsize > x.dtype.itemsize:
            count = select(count < 0, _WIDEST_SHIFT, minimum(count, _WIDEST_SHIFT))
        return apply(kind, *promote(x, count))

    return function


def _comparable(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Operands of one dtype that compare as these do: `bytes > -1` is a fair question, although -1 is no uint8."""
    if _is_integer(y) and type(x) in (int, float):
        return _comparable(y, x)[::-1]
    if not (_is_integer(x) and type(y) in (int, float)):
        return promote_in_range(x, y)[:2]
    least, greatest = core.integer_range(x.dtype)
    if y < least or y > greatest:
        return core.cast(x, DType.float32), core.scalar(np.inf if y > 0 else -np.inf, DType.float32)
    return (x, core.scalar(int(y), x.dtype)) if y % 1 == 0 else promote(core.cast(x, DType.float64), y)


def _comparison(kind: OpKind) -> Callable[[Operand, Operand], Tensor]:
    def function(x: Operand, y: Operand) -> Tensor:
        a, b = _usual_operands(x, y) or _comparable(_plain(x), _plain(y))
        if a.dtype.is_complex and kind is not prim.eq:  # The real parts decide, then the imaginary ones.
            p, q = apply(prim.real, a), apply(prim.real, b)
            return (p < q) | ((p == q) & apply(kind, apply(prim.imag, a), apply(prim.imag, b)))
        return apply(kind, a, b)

    return function


add = _binary(prim.add, prim.or_)
subtract = _binary(prim.sub)
multiply = _binary(prim.mul, prim.and_)
_quotient = _binary(prim.div)
power = _binary(prim.pow_)
maximum = _binary(prim.max_)
minimum = _binary(prim.min_)
bitwise_and = _binary(prim.and_)
bitwise_or = _binary(prim.or_)
bitwise_xor = _binary(prim.xor)
equal = _comparison(prim.eq)
less_than = _comparison(prim.lt)
less_equal = _comparison(prim.le)


def not_equal(x: Operand, y: Operand) -> Tensor:
    return apply(prim.not_, equal(x, y))


def divide(x: Operand, y: Operand) -> Tensor:
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)):  # `bytes / 256` is fine, although 256 is no uint8.
        x, y = (float(v) if type(v) is int else v for v in map(_plain, (x, y)))
    return _quotient(x, y)


def select(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    return apply(prim.select, condition, *promote(x, y))


def _nonzero_divisor(y: Tensor) -> Tensor:
    if y.state_name is None and y.is_eager and not card_of(y.array) and y.array.all():
        return y
    return core.check(y, core.reduce(equal(y, 0), "max"), "zero", "an integer divisor is zero")


def floor_divide(x: Operand, y: Operand) -> Tensor:
    a, b, dtype = promote_in_range(x, y)
    quotient = _floor_divide_floats(a, b) if dtype.is_float else apply(prim.floordiv, a, _nonzero_divisor(b))
    return core.cast(quotient, dtype)


@composite("floor_divide_floats")
def _floor_divide_floats(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_half:
        return core.cast(core.cast(x, DType.float32) // core.cast(y, DType.float32), x.dtype)
    # floor(x / y) is off by one where the division rounds up to a whole number, as in 1 // 0.1.
    quotient = apply(prim.floor, x / y)
    exact = apply(prim.round_, (x - apply(prim.mod, x, y)) / y)
    infinite_divisor = select((x != 0) & ((x < 0) ^ (y < 0)), -1.0, quotient)
    finite = select(abs(y) == np.inf, infinite_divisor, exact)
    result = select((abs(quotient) < np.inf) & (abs(finite) < np.inf), finite, quotient)
    return core.detach(select((abs(x) == np.inf) & (y != 0), np.nan, result))  # Infinity has no whole part.


def remainder(x: Operand, y: Operand) -> Tensor:
    a, b, dtype = promote_in_range(x, y)
    return core.cast(apply(prim.mod, a, b if dtype.is_float else _nonzero_divisor(b)), dtype)


def hypotenuse(x: Operand, y: Operand) -> Tensor:
    """`sqrt(x * x + y * y)` without overflow, in at least float32."""
    return abs(apply(prim.complex_, *promote(x, y)))


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, with NaN for NaN; for a complex number, `x / |x|`."""
    if x.dtype.is_complex:
        return x / select(x == 0, 1, abs(x))
    negative = core.detach(x) if x.dtype.kind == "u" else select(x < 0, -1, core.detach(x))
    return select(x > 0, 1, negative)


_UFUNCS: dict[object, np.ufunc] = {add: np.add, subtract: np.subtract, multiply: np.multiply, divide: np.divide}


def _operator(function: Callable[[Any, Any], Tensor], reflected: bool) -> Callable[[Tensor, Operand], Tensor]:
    ufunc = _UFUNCS.get(function) if not reflected or function in (add, multiply) else None

    def operator(self: Tensor, other: Operand) -> Tensor:
        if ufunc is not None and (result := current_interpreter().shortcut(ufunc, self, other)) is not None:
            return result
        if not isinstance(other, _OPERAND):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return operator


def _unary_operator(kind: OpKind) -> Callable[[Tensor], Tensor]:
    def operator(self: Tensor) -> Tensor:
        return apply(kind, self)

    return operator


def _attach_operators() -> None:
    symmetric = {
        "add": add,
        "sub": subtract,
        "mul": multiply,
        "truediv": divide,
        "floordiv": floor_divide,
        "mod": remainder,
        "pow": power,
        "and": bitwise_and,
        "or": bitwise_or,
        "xor": bitwise_xor,
        "lshift": _shift(prim.shl),
        "rshift": _shift(prim.shr),
    }
    pairs = [(name, f"r{name}", function) for name, function in symmetric.items()]
    pairs += [("lt", "gt", less_than), ("le", "ge", less_equal), ("eq", "", equal), ("ne", "", not_equal)]
    operators: dict[str, Any] = {}
    for name, reflected_name, function in pairs:
        operators |= {name: _operator(function, False), reflected_name: _operator(function, True)}
    for name, kind in {"neg": prim.neg, "abs": prim.abs_, "invert": prim.not_}.items():
        operators[name] = _unary_operator(kind)
    del operators[""]
    for name, method in operators.items():
        method.__code__ = method.__code__.replace(co_name=f"__{name}__")  # Errors name the op after its frame.
        attach(f"__{name}__", method)
    attach("__div__", operators["truediv"])  # Python 2's names, which code still calls.
    attach("__rdiv__", operators["rtruediv"])


_attach_operators()
