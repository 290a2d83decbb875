"""Primitives that compute each result element from one element of each operand. Operands broadcast."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError
from graphc.graph.nodes import Primitive, primitive
from graphc.graph.types import Constraints, TensorType

ANY = "biuVfc"  # The kinds that can be moved.
_KIND_NAMES = {"b": "bool", "i": "integer", "f": "floating-point", "c": "complex"}


def common_dtype(kinds: str, *operands: TensorType) -> DType:
    """The one dtype that the operands share, which must be of one of the `kinds`."""
    dtype = operands[0].dtype
    for operand in operands:
        if operand.dtype is not dtype:
            raise DTypeError(f"the operands are {dtype.label} and {operand.dtype.label}; they must have one dtype")
    if dtype.kind not in kinds:
        accepted = " or ".join(name for kind, name in _KIND_NAMES.items() if kind in kinds)
        raise DTypeError(f"takes {accepted} tensors, not {dtype.label}")
    return dtype


def _elementwise(name: str, arity: int, kinds: str, *, differentiable: bool = True, gives: str = "same") -> Primitive:
    def rule(sizes: Constraints, *operands: TensorType) -> TensorType:
        if len(operands) != arity:
            raise DTypeError(f"{name} takes {arity} operands, not {len(operands)}")
        dtype = common_dtype(kinds, *operands)
        if gives != "same":
            dtype = DType.bool if gives == "bool" else getattr(dtype, gives)
        return TensorType(dtype, sizes.broadcast([operand.shape for operand in operands]))

    return Primitive(name, rule, elementwise=True, differentiable=differentiable)


identity = _elementwise("identity", 1, ANY)
detach = _elementwise("detach", 1, ANY, differentiable=False)

neg = _elementwise("neg", 1, "iufc")
abs_ = _elementwise("abs", 1, "iufc", gives="real")
floor = _elementwise("floor", 1, "f")
round_ = _elementwise("round", 1, "f")  # Halves go to the even neighbour.
sqrt = _elementwise("sqrt", 1, "fc")
exp = _elementwise("exp", 1, "fc")
expm1 = _elementwise("expm1", 1, "fc")
log = _elementwise("log", 1, "fc")
log1p = _elementwise("log1p", 1, "fc")
sin = _elementwise("sin", 1, "fc")
cos = _elementwise("cos", 1, "fc")
tanh = _elementwise("tanh", 1, "fc")
erf = _elementwise("erf", 1, "f")

# Integer arithmetic wraps. Division by zero gives 0, so that nothing traps; the public ops check first.
add = _elementwise("add", 2, "iufc")
sub = _elementwise("sub", 2, "iufc")
mul = _elementwise("mul", 2, "iufc")
div = _elementwise("div", 2, "fc")
floordiv = _elementwise("floordiv", 2, "iu", differentiable=False)
mod = _elementwise("mod", 2, "iuf")  # The result has the divisor's sign.
pow_ = _elementwise("pow", 2, "iufc")  # A negative integer exponent truncates the result towards zero.
atan2 = _elementwise("atan2", 2, "f")
max_ = _elementwise("max", 2, "biuf")  # NaN wins. Between +0 and -0, either may be returned.
min_ = _elementwise("min", 2, "biuf")

not_ = _elementwise("not", 1, "biu", differentiable=False)
and_ = _elementwise("and", 2, "biu", differentiable=False)
or_ = _elementwise("or", 2, "biu", differentiable=False)
xor = _elementwise("xor", 2, "biu", differentiable=False)
# A count that is negative, or at least the width, shifts all bits out.
shl = _elementwise("shl", 2, "iu", differentiable=False)
shr = _elementwise("shr", 2, "iu", differentiable=False)  # Arithmetic for signed types.

eq = _elementwise("eq", 2, "biufc", differentiable=False, gives="bool")
lt = _elementwise("lt", 2, "biuf", differentiable=False, gives="bool")
le = _elementwise("le", 2, "biuf", differentiable=False, gives="bool")

real = _elementwise("real", 1, "c", gives="real")
imag = _elementwise("imag", 1, "c", gives="real")
complex_ = _elementwise("complex", 2, "f", gives="complex")


@primitive("select", elementwise=True)
def select(sizes: Constraints, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    common_dtype("b", condition)
    return TensorType(common_dtype(ANY, x, y), sizes.broadcast([condition.shape, x.shape, y.shape]))


@primitive("cast", elementwise=True)
def cast(sizes: Constraints, x: TensorType, *, dtype: DType) -> TensorType:
    """Float to integer truncates. What the dtype cannot hold saturates as an int64 (NaN gives 0), and then wraps."""
    if x.dtype.is_float8 or dtype.is_float8:
        raise DTypeError(f"an 8-bit float is only for storage; use `astype` for {x.dtype.label} to {dtype.label}")
    return TensorType(dtype, x.shape)


@primitive("bitcast", elementwise=True, differentiable=False)
def bitcast(sizes: Constraints, x: TensorType, *, dtype: DType) -> TensorType:
    if common_dtype("iufV", x).itemsize != dtype.itemsize or dtype.kind not in "iufV":
        raise DTypeError(f"cannot reinterpret the bits of {x.dtype.label} as {dtype.label}")
    return TensorType(dtype, x.shape)
