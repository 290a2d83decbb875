"""Python numbers that differ from call to call: free sizes, numbers that keep changing, and what `item()` gives.

Whatever follows from the call's inputs alone is computed by the guards, in Python, and a use that needs its value adds
a guard. The rest is computed by the Program.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import user_location
from graphc.graph.sizes import Expr, Size, is_nonnegative, max_size, min_size
from graphc.jit.python.guards import Source
from graphc.jit.python.tracer import refuse, tracer
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.bind import bind, snapshot
from graphc.tracing.mode import mode, using
from graphc.tracing.tensor import Tensor

FREE_KINDS = (int, float, np.integer, np.floating)
DTYPES: dict[type, DType] = {bool: DType.bool, int: DType.int64, float: DType.float64}
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
FUNCTIONS = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tanh", "floor", "ceil", "isnan", "isinf", "isfinite")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class Number:
    __array_ufunc__ = None  # So that NumPy's scalars leave their operators to this class.

    def __init__(
        self, kind: type, *, source: Source | None = None, size: Expr | None = None, data: Tensor | None = None
    ) -> None:
        self.kind, self._source, self.size, self.data = kind, source, size, data

    @property
    def is_known(self) -> bool:
        """Whether the guards can compute it."""
        return self._source is not None or (self.size is not None and tracer.inputs.knows(self.size))

    @property
    def source(self) -> Source:
        if not self.is_known:
            refuse("Python needs the value of a number that only the run computes")
        assert self._source or self.size is not None
        return self._source or tracer.inputs.source_of(self.size)  # type: ignore[arg-type]

    @property
    def category(self) -> type:
        return bool if self.kind in (bool, np.bool_) else int if issubclass(self.kind, int | np.integer) else float

    def tensor(self) -> Tensor:
        if self.size is not None:
            return core.scalar(self.size, DType.int64)
        return tracer.inputs.number(self.source, DTYPES[self.category]) if self.data is None else self.data

    def __bool__(self) -> bool:
        found = nonzero(self)
        return tracer.guards.settle(found.source.name, self.source.path) if isinstance(found, Number) else found

    def __index__(self) -> int:
        return operator.index(settled(self))

    def __int__(self) -> int:
        return int(settled(self))

    def __float__(self) -> float:
        return float(settled(self))

    def __hash__(self) -> int:
        return hash(settled(self))

    def __repr__(self) -> str:
        return repr(settled(self))

    def __format__(self, spec: str) -> str:
        return format(settled(self), spec)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(name)
        return getattr(settled(self), name)


def settled(thing: Any) -> Any:
    """A Number's value in this call, which the trace then depends on."""
    if not isinstance(thing, Number):
        return thing
    tracer.guards.require_same(thing.source)
    return thing.source.value


def from_source(source: Source) -> Any:
    kind = type(source.value)
    if not isinstance(source.value, (*FREE_KINDS, np.bool_)):
        tracer.guards.require_same(source)
        return source.value
    tracer.guards.require(f"type({source.name}) is {tracer.guards.constant(kind)}", source.path)
    tracer.has_free_numbers = True
    return Number(kind, source=source)


def from_size(size: Size) -> Any:
    return size if isinstance(size, int) else Number(int, size=size)


def from_tensor(x: Tensor) -> Number:
    """`x.item()`."""
    if x.dtype.is_complex or x.dtype is DType.uint64:
        refuse(f"it makes a Python number of a {x.type}")
    kind = bool if x.dtype is DType.bool else int if x.dtype.is_integer else float
    return Number(kind, data=core.detach(core.cast(core.reshape(snapshot(x), ()), DTYPES[kind])))


def as_tensor(number: Any) -> Tensor:
    return number.tensor() if isinstance(number, Number) else core.scalar(number, DTYPES[type(number)])


def fail_if(failed: Any, message: str) -> None:
    """End the run there. A call of `to_static` then runs eagerly, which raises Python's own error if there is one."""
    if failed is not False:
        with using(location=user_location(mode.scope)._replace(call="")):
            bind(prim.fail_if, as_tensor(failed), error="value", message=message.replace("{}", "{ }"))


def _finite(x: Tensor) -> Number:
    """Where a float is not, Python may raise or give a complex number."""
    fail_if(from_tensor(~(abs(x) < math.inf)), "a Python float is not finite")
    return from_tensor(x)


def applied(name: str, number: Number) -> Number:
    """One of the `FUNCTIONS` of `math`, in the Program."""
    result = getattr(ops, name)(core.cast(number.tensor(), DType.float64))
    if name in ("floor", "ceil"):
        return converted(int, from_tensor(result))  # type: ignore[no-any-return]
    return from_tensor(result) if result.dtype is DType.bool else _finite(result)


def nonzero(number: Any) -> Any:
    return number if not isinstance(number, Number) or number.kind is bool else converted(bool, number)


def converted(kind: type, number: Number) -> Any:
    """`int(number)`, `float(number)` or `bool(number)`."""
    if number.kind is kind:
        return number
    if kind is bool and number.size is not None:
        return combined("ne", number, 0)
    if number.is_known:
        return by_guards(kind, number)
    if kind is int and number.kind is float:
        fail_if(from_tensor(~(abs(number.tensor()) < 2.0**63)), "a float does not fit in an integer")
    return Number(kind, data=core.cast(number.tensor(), DTYPES[kind]))


def is_number(thing: object) -> bool:
    return isinstance(thing, (Number, np.bool_, *FREE_KINDS))


def are_known(*things: object) -> bool:
    return all(thing.is_known if isinstance(thing, Number) else is_number(thing) for thing in things)


def are_free(*things: object) -> bool:
    """Whether all are numbers, and some of them Numbers."""
    return all(map(is_number, things)) and any(isinstance(thing, Number) for thing in things)


def by_guards(function: Callable[..., Any], *operands: Any) -> Any:
    guards = tracer.guards
    names = [x.source.name if isinstance(x, Number) else guards.constant(x) for x in operands]
    path = next(x.source.path for x in operands if isinstance(x, Number))
    return from_source(guards.derive(f"{guards.constant(function)}({', '.join(names)})", path))


def sizes_of(*operands: Any) -> list[Size] | None:
    sizes = [x.size if isinstance(x, Number) else x if type(x) is int else None for x in operands]
    return None if any(size is None for size in sizes) else sizes  # type: ignore[return-value]


def extreme(function: Callable[..., Any], a: Any, b: Any) -> Any:
    """`min` or `max` of two sizes, or None."""
    sizes = sizes_of(a, b)
    return sizes and from_size((min_size if function is min else max_size)(*sizes))


def _of_sizes(name: str, a: Size, b: Size = 0) -> Any:
    if name in ("add", "sub", "mul") or (name in ("floordiv", "mod") and b != 0 and is_nonnegative(b)):
        return from_size(getattr(operator, name)(a, b))
    if name in ("neg", "pos"):
        return from_size(getattr(operator, name)(a))
    if name not in COMPARISONS:
        return None
    excess = a - b
    if isinstance(excess, int):
        return getattr(operator, name)(excess, 0)
    signs = {1} if is_nonnegative(excess - 1) else {0, 1} if is_nonnegative(excess) else {-1, 0, 1}
    signs &= {-1} if is_nonnegative(-excess - 1) else {-1, 0} if is_nonnegative(-excess) else signs
    answers = {getattr(operator, name)(sign, 0) for sign in signs}
    return answers.pop() if len(answers) == 1 else None


def combined(name: str, *operands: Any) -> Any:
    """An operator of numbers, of which at least one is a Number."""
    function, sizes = getattr(operator, f"__{name}__"), sizes_of(*operands)
    if sizes and (found := _of_sizes(name, *sizes)) is not None:
        return found
    if are_known(*operands):
        return by_guards(function, *operands)
    if not all(isinstance(x, Number) or type(x) in DTYPES for x in operands):
        refuse("a NumPy scalar meets a Python number that only the run computes")
    kinds = {x.category if isinstance(x, Number) else type(x) for x in operands}
    if name == "pow" and (float in kinds or (type(operands[1]) is int and operands[1] < 0)):
        return _finite(function(*(core.cast(as_tensor(x), DType.float64) for x in operands)))
    if name in ("lshift", "rshift") or (name == "pow" and isinstance(operands[1], Number)):
        refuse(f"it takes {name} of an integer that only the run computes")
    stays_bool = kinds == {bool} and name in ("and", "or", "xor", "eq", "ne")
    dtype = DTYPES[float if float in kinds or name == "truediv" else bool if stays_bool else int]
    tensors = [core.cast(as_tensor(x), dtype) for x in operands]
    if name in ("truediv", "floordiv", "mod"):
        fail_if(operands[1] == 0, "division by zero")
    if name in ("mul", "pow") and dtype is DType.int64:
        estimate = function(*(core.cast(x, DType.float64) for x in tensors))
        fail_if(from_tensor(abs(estimate) >= 2.0**62), "an integer does not fit in 64 bits")
    return from_tensor(function(*tensors))


def _operator(name: str, is_reflected: bool) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        operands = [*others, self] if is_reflected else [self, *others]
        function = getattr(operator, f"__{name}__")
        if all(map(is_number, others)):
            return combined(name, *operands)
        if isinstance(others[0], Tensor):
            from graphc.jit.python.native import call_natively  # That module imports this one.

            return call_natively(function, *operands)
        return function(*map(settled, operands)) if isinstance(others[0], np.ndarray | complex) else NotImplemented

    return method


for _name in (*ARITHMETIC, *COMPARISONS, "neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _operator(_name, False))
for _name in ARITHMETIC:
    setattr(Number, f"__r{_name}__", _operator(_name, True))
