"""The loop IR: typed scalars, vectors and pointers in structured loops, and the builder that writes it.

Code is written by running Python: operators on a `Val` append instructions to the function being built.

    with module.function("scale", [pointer(F32), I64]) as (x, count):
        for i in loop(count):
            x[i] = x[i] * 2.0
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeAlias

from graphc.graph.dtypes import DType
from graphc.graph.errors import CompilerError
from graphc.passes.target import Target


class Type(NamedTuple):
    """`lanes` elements of a dtype, or with `is_pointer` the address of elements of that dtype."""

    dtype: DType
    lanes: int = 1
    is_pointer: bool = False

    def of(self, dtype: DType) -> Type:
        return Type(dtype, self.lanes)

    def __repr__(self) -> str:
        return self.dtype.short + ("*" if self.is_pointer else f"x{self.lanes}" if self.lanes > 1 else "")


def pointer(dtype: DType) -> Type:
    return Type(dtype, 1, True)


BOOL, I32, I64, F32, F64 = map(Type, (DType.bool, DType.int32, DType.int64, DType.float32, DType.float64))
BYTES, WORDS = pointer(DType.uint8), pointer(DType.int64)

ValLike: TypeAlias = "Val | int | float"


class Instruction(NamedTuple):
    op: str
    result: Val | None
    args: Sequence[Val]
    detail: Any = None  # The callee, the shuffle's lanes, ...
    bodies: Sequence[list[Instruction]] = ()


class Function:
    def __init__(self, module: Module, name: str, types: Sequence[Type], returns: Type | None) -> None:
        self.module, self.name, self.returns = module, name, returns
        self.count = 0
        self.params = [self.fresh(type) for type in types]
        self.stack: list[Instruction] = []  # What is done on entry, such as allocating variables.
        self.body: list[Instruction] = []
        self.cursor = self.body
        self.launch_bounds: tuple[int, int] | None = None  # Of a GPU's kernel: its threads, and blocks at a time.
        self.launches: list[str] = []  # Of host code: the kernels that it queues.

    def fresh(self, type: Type) -> Val:
        self.count += 1
        return Val(type, self.count - 1)


class _Building(threading.local):
    function: Function


_building = _Building()


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, Function] = {}
        self.data: dict[bytes, str] = {}
        self.shared: dict[str, int] = {}  # The bytes of each array in a GPU's shared memory.
        self.device: Module | None = None  # The kernels that this host code launches.
        self.shares_routines = False  # Whether it may call large routines that the process compiles once.
        self.portable: set[str] = set()  # The functions that any processor of the family can run.
        self.unoptimized: set[str] = set()  # The functions whose time to compile matters more than their time to run.

    @contextmanager
    def function(self, name: str, types: Sequence[Type], returns: Type | None = None) -> Iterator[list[Val]]:
        """Build a function inside a `with` block, which may interrupt the building of another."""
        outer = vars(_building).get("function")
        _building.function = self.functions[name] = Function(self, name, types, returns)
        yield _building.function.params  # No `finally`: after an interrupt, it could run during a later build.
        del _building.function
        if outer is not None:
            _building.function = outer


def current_module() -> Module:
    return _building.function.module


def current_function() -> Function:
    return _building.function


def emit(op: str, type: Type, *args: Val, detail: Any = None) -> Val:
    function = _building.function
    result = function.fresh(type)
    function.cursor.append(Instruction(op, result, args, detail))
    return result


def effect(op: str, *args: Val, detail: Any = None) -> None:
    _building.function.cursor.append(Instruction(op, None, args, detail))


def const(number: Any, type: Type) -> Val:
    """A constant: one number for all lanes, or a tuple with one for each. The only constant pointer is 0."""
    return Val(type, None, number)


def lift(item: ValLike, type: Type = I64) -> Val:
    """A Python number as a constant of `type`, and a scalar repeated over its lanes."""
    if not isinstance(item, Val):
        return const(item, type)
    if item.type.lanes >= type.lanes:
        return item
    wide = Type(item.type.dtype, type.lanes)
    return emit("splat", wide, item) if item.literal is None else const(item.literal, wide)


def unify(*items: ValLike) -> list[Val]:
    """Give all operands one type. Dtypes are never converted implicitly."""
    type = max((item.type for item in items if isinstance(item, Val)), key=lambda t: t.lanes, default=I64)
    vals = [lift(item, type) for item in items]
    if any(val.type != type for val in vals):
        raise CompilerError(f"loop IR operands differ in type: {[val.type for val in vals]}")
    return vals


_FOLDS: dict[str, Callable[[int, int], int]] = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__}


def binary(op: str, left: ValLike, right: ValLike) -> Val:
    a, b = unify(left, right)
    if a.type == I64 and op in _FOLDS:  # Index arithmetic is full of zeros and ones.
        if a.literal is not None and b.literal is not None:
            return const(_FOLDS[op](int(a.literal), int(b.literal)), I64)
        if b.literal == int(op == "mul") or (op != "sub" and a.literal == int(op == "mul")):
            return a if a.literal is None else b
    return emit(op, a.type.of(DType.bool) if op in ("eq", "ne", "lt", "le") else a.type, a, b)


def _operator(op: str, reflected: bool = False) -> Callable[[Val, ValLike], Val]:
    return (lambda a, b: binary(op, b, a)) if reflected else (lambda a, b: binary(op, a, b))


class Val:
    """An SSA value. Integer `//` and `%` truncate and must not get a zero divisor; `>>` follows the signedness."""

    __slots__ = ("literal", "number", "type")

    def __init__(self, type: Type, number: int | None, literal: Any = None) -> None:
        self.type, self.number, self.literal = type, number, literal

    def __add__(self, other: ValLike) -> Val:
        if not self.type.is_pointer:
            return binary("add", self, other)
        offset = lift(other)
        return self if offset.literal == 0 else emit("offset", self.type, self, offset)

    __radd__ = _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__, __mod__ = _operator("div"), _operator("div", True), _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rlshift__, __rshift__ = _operator("shl"), _operator("shl", True), _operator("shr")
    __lt__, __gt__, __le__, __ge__ = _operator("lt"), _operator("lt", True), _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Val:
        return emit("neg", self.type, self) if self.type.dtype.is_float else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def __abs__(self) -> Val:
        return intrinsic("fabs", self) if self.type.dtype.is_float else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise CompilerError("a loop IR value has no truth value while the code is built; use `when` or `select`")

    def __getitem__(self, index: ValLike) -> Val:
        """An element behind a pointer, or a lane of a vector."""
        return load(self + index) if self.type.is_pointer else emit("lane", Type(self.type.dtype), self, lift(index))

    def __setitem__(self, index: ValLike, item: ValLike) -> None:
        store(self + index, item)

    def to(self, dtype: DType) -> Val:
        """Convert the value. A float that the integer type cannot hold gives an unspecified one."""
        if dtype is DType.bool and self.type.dtype is not dtype:
            return binary("ne", self, 0)
        return self if dtype is self.type.dtype else emit("convert", self.type.of(dtype), self)

    def view(self, type: DType | Type) -> Val:
        """The same bits as another type: of equal width, a pointer to another dtype, or a pointer as an int64."""
        if isinstance(type, DType):
            type = self.type._replace(dtype=type)
        if self.type == type or (self.type.is_pointer and type.is_pointer):
            return Val(type, self.number, self.literal)
        return emit("view", type, self)

    def __repr__(self) -> str:
        return f"v{self.number}" if self.literal is None else repr(self.literal)


def select(condition: Val, if_true: ValLike, if_false: ValLike) -> Val:
    a, b = unify(if_true, if_false)
    a, b = lift(a, condition.type), lift(b, condition.type)
    return emit("select", a.type, condition, a, b)


def minimum(a: ValLike, b: ValLike) -> Val:
    """`a if a < b else b`, which is one instruction. So a NaN in either gives `b`."""
    return select(binary("lt", a, b), a, b)


def maximum(a: ValLike, b: ValLike) -> Val:
    """`a if a > b else b`, which is one instruction. So a NaN in either gives `b`."""
    return select(binary("lt", b, a), a, b)


def intrinsic(name: str, *args: ValLike) -> Val:
    """One of LLVM's functions whose operands and result share a type: sqrt, floor, roundeven, copysign, ..."""
    vals = unify(*args)
    return emit("intrinsic", vals[0].type, *vals, detail=name)


def fma(a: ValLike, b: ValLike, c: ValLike) -> Val:
    """`a * b + c`, rounded once if the target can do that (`Target.has_fma`)."""
    x, y, z = unify(a, b, c)
    return intrinsic("fma", x, y, z) if x.type.dtype.is_float and current_module().target.has_fma else x * y + z


def lane_numbers(lanes: int, dtype: DType = DType.int64) -> Val:
    return const(tuple(range(lanes)) if lanes > 1 else 0, Type(dtype, lanes))


def vector(elements: Sequence[Val]) -> Val:
    return emit("vector", Type(elements[0].type.dtype, len(elements)), *elements) if elements[1:] else elements[0]


def shuffle(a: Val, b: Val, lanes: Sequence[int]) -> Val:
    """Pick lanes from `a` followed by `b`."""
    if len(lanes) == 1:
        return a[lanes[0]] if lanes[0] < a.type.lanes else b[lanes[0] - a.type.lanes]
    return emit("shuffle", Type(a.type.dtype, len(lanes)), a, b, detail=tuple(lanes))


def fold_lanes(x: Val, combine: Callable[[Val, Val], Val]) -> Val:
    """Combine the lanes pairwise, halves first."""
    while x.type.lanes > 1:
        half = x.type.lanes // 2
        x = combine(shuffle(x, x, range(half)), shuffle(x, x, range(half, 2 * half)))
    return x


def any_lane(mask: Val) -> Val:
    return emit("any", BOOL, mask) if mask.type.lanes > 1 else mask


def load(address: Val, lanes: int = 1, mask: Val | None = None, *, aligned: bool = False) -> Val:
    """Consecutive elements, `aligned` if to their whole size. Lanes that `mask` excludes are not read, and are zero."""
    if address.type.dtype is DType.bool:
        return load(address.view(DType.uint8), lanes, mask, aligned=aligned).to(DType.bool)
    masks = [] if mask is None else [mask]
    return emit("load", Type(address.type.dtype, lanes), address, *masks, detail="aligned" if aligned else None)


def store(address: Val, item: ValLike, mask: Val | None = None, *, aligned: bool = False) -> None:
    value = lift(item, Type(address.type.dtype))
    if value.type.dtype is not address.type.dtype or value.type.is_pointer:
        raise CompilerError(f"cannot store {value.type} through {address.type}")
    stored = value.to(DType.uint8) if value.type.dtype is DType.bool else value
    effect("store", address, stored, *([] if mask is None else [mask]), detail="aligned" if aligned else None)


def scratch(dtype: DType, count: int) -> Val:
    """An uninitialised, vector-aligned array on the stack."""
    function = _building.function
    address = function.fresh(pointer(dtype))
    function.stack.append(Instruction("scratch", address, (), max(count, 1) * dtype.itemsize))
    return address


def shared(dtype: DType, count: int) -> Val:
    """An uninitialised array that the threads of a GPU's block have in common."""
    arrays = current_module().shared
    arrays[name := f"shared{len(arrays)}"] = max(count, 1) * dtype.itemsize
    with on_entry():
        return emit("shared", pointer(dtype), detail=name)


def table(content: bytes, dtype: DType) -> Val:
    """The address of read-only data."""
    data = current_module().data
    return emit("address", pointer(dtype), detail=data.setdefault(content, f"data{len(data)}"))


class Var:
    """A mutable variable, which will live in a register. Read and assign `.value`."""

    def __init__(self, initial: ValLike | Type) -> None:
        function = _building.function
        self.type = initial if isinstance(initial, Type) else lift(initial).type
        self._cell = function.fresh(BYTES)
        function.stack.append(Instruction("variable", self._cell, (), self.type))
        if not isinstance(initial, Type):
            self.value = initial

    @property
    def value(self) -> Val:
        return emit("get", self.type, self._cell)

    @value.setter
    def value(self, item: ValLike) -> None:
        effect("set", self._cell, unify(const(0, self.type), item)[1])


@contextmanager
def _inside(body: list[Instruction]) -> Iterator[None]:
    function = _building.function
    outer, function.cursor = function.cursor, body
    yield
    function.cursor = outer


def on_entry() -> AbstractContextManager[None]:
    """Build the `with` block at the top of the function, so that all of the function can use its values."""
    return _inside(_building.function.stack)


def loop(start: ValLike, stop: ValLike | None = None, step: ValLike = 1) -> Iterator[Val]:
    """Like `range`, with a positive step: `for i in loop(n): ...` builds the body once."""
    first, limit, stride = (lift(bound) for bound in ((0, start, step) if stop is None else (start, stop, step)))
    if None not in (first.literal, limit.literal, stride.literal) and limit.literal - first.literal <= stride.literal:
        if first.literal < limit.literal:
            yield first
        return
    function = _building.function
    instruction = Instruction("for", function.fresh(I64), (first, limit, stride), None, ([],))
    function.cursor.append(instruction)
    with _inside(instruction.bodies[0]):
        assert instruction.result is not None
        yield instruction.result


@contextmanager
def forever() -> Iterator[None]:
    """Repeat the `with` block until a `leave_if` in it holds."""
    instruction = Instruction("forever", None, (), None, ([],))
    _building.function.cursor.append(instruction)
    with _inside(instruction.bodies[0]):
        yield


def leave_if(condition: Val) -> None:
    """Break out of the innermost `loop` or `forever`."""
    effect("leave_if", condition)


@contextmanager
def when(condition: Val, *, rarely: bool = False) -> Iterator[None]:
    instruction = Instruction("if", None, (condition,), rarely, ([], []))
    _building.function.cursor.append(instruction)
    with _inside(instruction.bodies[0]):
        yield


@contextmanager
def otherwise() -> Iterator[None]:
    """The else branch of the `when` just before."""
    with _inside(_building.function.cursor[-1].bodies[1]):
        yield


def give(item: ValLike | None = None) -> None:
    """Return from the function."""
    returns = _building.function.returns
    effect("return", *([] if item is None or returns is None else [lift(item, returns)]))


def call(callee: str | Val, returns: Type | None, *args: ValLike) -> Any:
    """Call a function of this module, an outside one by its symbol, or one by address. Python ints are int64."""
    operands = [lift(arg) for arg in args]
    name, operands = (callee, operands) if isinstance(callee, str) else (None, [callee, *operands])
    if returns is None:
        return effect("call", *operands, detail=name)
    return emit("call", returns, *operands, detail=name)


def subroutine(name: str, body: Callable[..., Val | None], returns: Type | None, *args: ValLike) -> Any:
    """Call `body` out of line. It is built once per module and `name`, which must say all that it depends on."""
    module, operands = current_module(), [lift(arg) for arg in args]
    if name not in module.functions:
        with module.function(name, [operand.type for operand in operands], returns) as params:
            give(body(*params))
    return call(name, returns, *operands)


def address_of(function: str) -> Val:
    return emit("address", BYTES, detail=function)


def atomic(action: str, address: Val, *operands: ValLike) -> Val:
    """A sequentially consistent "load", "xchg", "add", "and" or "or". Gives the old value."""
    type = Type(address.type.dtype)
    return emit("atomic", type, address, *(lift(operand, type) for operand in operands), detail=action)


def copy_bytes(target: Val, source: Val, count: ValLike) -> None:
    effect("copy", target, source, lift(count))


def prefetch(address: Val) -> None:
    effect("prefetch", address)


def pause() -> None:
    """Tell the processor that this is a spin loop."""
    effect("pause")


def machine_code(text: str, constraints: str) -> Val:
    """The int32 that a few instructions in LLVM's inline assembly give."""
    return emit("machine_code", I32, detail=(text, constraints))
