"""From the loop IR to LLVM IR text. No other module knows LLVM's syntax."""

from __future__ import annotations

import functools
import struct
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from graphc.graph.dtypes import DType
from graphc.runtime.loops.lir import Function, Instruction, Module, Type, Val

LEAST_UNIT = 400  # Values, for which LLVM takes several times as long as starting a thread for them does.
_VALUES_OF_A_FUNCTION = 20  # As so many, LLVM's time for an empty one.
# For floats, signed integers and unsigned integers. None carries a fast-math flag.
_ARITHMETIC = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}
_ELEMENT = {dtype: f"i{8 * dtype.itemsize}" for dtype in DType} | {
    DType.bool: "i1",
    DType.float16: "half",
    DType.bfloat16: "bfloat",
    DType.float32: "float",
    DType.float64: "double",
}


def emit_module(module: Module, exported: Collection[str]) -> str:
    return _emit_unit(module, module.functions.values(), exported)


def emit_units(module: Module, exported: Collection[str], most: int) -> list[str]:
    """A large module as texts of like size, which can be compiled side by side and are linked into one library."""
    count = min(most, sum(function.count for function in module.functions.values()) // LEAST_UNIT)
    if count < 2:
        return [emit_module(module, exported)]
    units, sizes = [list[Function]() for _ in range(count)], [0] * count
    for function in sorted(module.functions.values(), key=lambda function: -function.count):
        emptiest = sizes.index(min(sizes))
        units[emptiest].append(function)
        sizes[emptiest] += function.count + _VALUES_OF_A_FUNCTION
    return [_emit_unit(module, unit, module.functions) for unit in units if unit]


def _emit_unit(module: Module, functions: Collection[Function], exported: Collection[str]) -> str:
    declarations, mentioned = dict[str, str](), set[str]()
    bodies = [_FunctionEmitter(f, declarations, mentioned).text(f.name in exported) for f in functions]
    parts = [f'target triple = "{module.target.triple}"']
    for content, name in module.data.items():
        if name in mentioned:
            escaped = "\\" * bool(content) + content.hex("\\").upper()
            parts.append(f'@{name} = private constant [{len(content)} x i8] c"{escaped}", align 16')
    for name, size in module.shared.items():
        parts.append(f"@{name} = internal addrspace(3) global [{size} x i8] undef, align 16")
    parts += [*bodies, *declarations.values()]
    for name in sorted(mentioned.intersection(module.functions).difference(f.name for f in functions)):
        other = module.functions[name]
        parts.append(f"declare {_type(other.returns)} @{name}({', '.join(_type(x.type) for x in other.params)})")
    width = 8 * module.target.vector_bytes
    # LLVM may move a prologue behind an early exit, where its loop of stack probes overwrites a live register. This
    # attribute is the one way to keep it at the entry. It adds no code, since the sanitizer's pass is not run.
    probing = 'sanitize_thread "probe-stack"="inline-asm"'
    parts.append(f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" {probing} }}')
    if module.unoptimized:
        parts.append('attributes #1 = { nounwind noinline optnone "probe-stack"="inline-asm" }')
    if module.portable:
        processor = module.target.plainest_processor
        parts.append(f'attributes #2 = {{ nounwind "target-cpu"="{processor}" "target-features"="" }}')
    parts.append('!0 = !{!"branch_weights", i32 1, i32 2000}')
    return "\n".join(parts) + "\n"


@functools.cache
def _type(type: Type | None) -> str:
    if type is None:
        return "void"
    if type.is_pointer:
        return "ptr"
    return _ELEMENT[type.dtype] if type.lanes == 1 else f"<{type.lanes} x {_ELEMENT[type.dtype]}>"


def _suffix(type: Type) -> str:
    return f"v{type.lanes}" * (type.lanes > 1) + (type.dtype.short if type.dtype.is_float else _ELEMENT[type.dtype])


def _number(number: Any, dtype: DType) -> str:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", dtype.numpy.type(number)).hex().upper()
    if dtype is DType.bool:
        return "true" if number else "false"
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


def _value(val: Val) -> str:
    if val.literal is None:
        return f"%v{val.number}"
    if val.type.is_pointer:
        return "null"
    dtype = val.type.dtype
    if isinstance(val.literal, tuple):
        return f"<{', '.join(f'{_ELEMENT[dtype]} {_number(number, dtype)}' for number in val.literal)}>"
    number = _number(val.literal, dtype)
    return number if val.type.lanes == 1 else f"splat ({_ELEMENT[dtype]} {number})"


def _is_float_splat(val: Val) -> bool:
    return val.type.lanes > 1 and val.type.dtype.is_float and isinstance(val.literal, int | float) and val.literal != 0


def _typed(val: Val) -> str:
    return f"{_type(val.type)} {_value(val)}"


def _alignment(access: Instruction, type: Type) -> int:
    return type.dtype.itemsize * (type.lanes if access.detail else 1)


def _conversion(source: DType, target: DType) -> str:
    if source.is_float and target.is_float:
        return "fpext" if target.itemsize > source.itemsize else "fptrunc"
    if source.is_float or target.is_float:
        sign = "s" if "i" in (source.kind, target.kind) else "u"
        return f"fpto{sign}i" if source.is_float else f"{sign}itofp"
    if source is DType.bool or target.itemsize > source.itemsize:
        return "sext" if source.kind == "i" else "zext"
    return "trunc" if target.itemsize < source.itemsize else "bitcast"


class _FunctionEmitter:
    def __init__(self, function: Function, declarations: dict[str, str], mentioned: set[str]) -> None:
        self.function, self.declarations, self.mentioned = function, declarations, mentioned
        self.lines: list[str] = []
        self.count = 0
        self.label = "entry"
        self.exits: list[str] = []
        self.from_memory = False

    def text(self, exported: bool) -> str:
        function = self.function
        self._body(function.stack + function.body)
        self._line("ret void" if function.returns is None else "unreachable")
        params = ", ".join(map(_typed, function.params))
        linkage, module = "" if exported else "internal ", function.module
        attributes = 2 if function.name in module.portable else int(function.name in module.unoptimized)
        heading = f"define {linkage}{_type(function.returns)} @{function.name}({params}) #{attributes} {{"
        if function.launch_bounds:
            bounds = '"nvvm.maxntid"="{}" "nvvm.minctasm"="{}"'.format(*function.launch_bounds)
            heading = f"define ptx_kernel void @{function.name}({params}) nounwind {bounds} {{"
        return "\n".join([heading, "entry:", *self.lines, "}"])

    def _line(self, text: str) -> None:
        self.lines.append("  " + text)

    def _fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def _temporary(self, text: str) -> str:
        name = self._fresh("%t")
        self._line(f"{name} = {text}")
        return name

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def _body(self, body: Sequence[Instruction]) -> None:
        outer, registers = self.from_memory, self.function.module.target.vector_registers
        distinct = {arg.literal for instruction in body for arg in instruction.args if _is_float_splat(arg)}
        self.from_memory = bool(self.exits) and len(distinct) > registers // 2 - 2
        for instruction in body:
            op, result, args = instruction.op, instruction.result, instruction.args
            if self.from_memory and op not in ("shuffle", "set"):
                args = [self._loaded(arg) if _is_float_splat(arg) else arg for arg in args]
            if op in _ARITHMETIC:
                opcode = _ARITHMETIC[op][_COLUMN[args[0].type.dtype.kind]]
                text = f"{opcode} {_typed(args[0])}, {_value(args[1])}"
            else:
                text = getattr(self, f"_emit_{op}")(instruction, *args)
            if text:
                self._line(text if result is None else f"%v{result.number} = {text}")
        self.from_memory = outer

    def _loaded(self, constant: Val) -> Val:
        """A loop with more constants than registers does best with each as a memory operand. LLVM would rather hoist
        them all and then juggle registers, so it is shown variables instead."""
        content, loaded = _typed(constant), self.function.fresh(constant.type)
        if content not in self.declarations:
            self.declarations[content] = f"@k{len(self.declarations)} = internal global {content}, align 64"
        self._line(
            f"{_value(loaded)} = load {_type(constant.type)}, ptr {self.declarations[content].split()[0]}, align 64"
        )
        return loaded

    def _call(self, name: str, returns: str, args: Sequence[tuple[str, str]]) -> str:
        self.mentioned.add(name)
        if name not in self.function.module.functions and name not in self.declarations:
            self.declarations[name] = f"declare {returns} @{name}({', '.join(type for type, _ in args)})"
        return f"call {returns} @{name}({', '.join(f'{type} {value}' for type, value in args)})"

    @staticmethod
    def _pairs(args: Sequence[Val]) -> list[tuple[str, str]]:
        return [(_type(arg.type), _value(arg)) for arg in args]

    @staticmethod
    def _result(instruction: Instruction) -> Type:
        assert instruction.result is not None
        return instruction.result.type

    def _emit_neg(self, instruction: Instruction, x: Val) -> str:
        return f"fneg {_typed(x)}"

    def _emit_select(self, instruction: Instruction, *args: Val) -> str:
        return f"select {', '.join(map(_typed, args))}"

    def _emit_offset(self, instruction: Instruction, address: Val, offset: Val) -> str:
        return f"getelementptr [{address.type.dtype.itemsize} x i8], {_typed(address)}, {_typed(offset)}"

    def _emit_convert(self, instruction: Instruction, x: Val) -> str:
        target = self._result(instruction)
        text = f"{_conversion(x.type.dtype, target.dtype)} {_typed(x)} to {_type(target)}"
        return f"freeze {_type(target)} {self._temporary(text)}" if text.startswith("fpto") else text

    def _emit_view(self, instruction: Instruction, x: Val) -> str:
        target = self._result(instruction)
        opcode = "inttoptr" if target.is_pointer else "ptrtoint" if x.type.is_pointer else "bitcast"
        return f"{opcode} {_typed(x)} to {_type(target)}"

    def _emit_intrinsic(self, instruction: Instruction, *args: Val) -> str:
        return self._call(f"llvm.{instruction.detail}.{_suffix(args[0].type)}", _type(args[0].type), self._pairs(args))

    def _emit_splat(self, instruction: Instruction, x: Val) -> str:
        wide = self._result(instruction)
        first = self._temporary(f"insertelement {_type(wide)} poison, {_typed(x)}, i64 0")
        return f"shufflevector {_type(wide)} {first}, {_type(wide)} poison, <{wide.lanes} x i32> zeroinitializer"

    def _emit_vector(self, instruction: Instruction, *elements: Val) -> str:
        wide, partial = _type(self._result(instruction)), "poison"
        for lane, element in enumerate(elements[:-1]):
            partial = self._temporary(f"insertelement {wide} {partial}, {_typed(element)}, i64 {lane}")
        return f"insertelement {wide} {partial}, {_typed(elements[-1])}, i64 {len(elements) - 1}"

    def _emit_lane(self, instruction: Instruction, x: Val, lane: Val) -> str:
        return f"extractelement {_typed(x)}, {_typed(lane)}"

    def _emit_shuffle(self, instruction: Instruction, a: Val, b: Val) -> str:
        lanes = ", ".join(f"i32 {lane}" for lane in instruction.detail)
        return f"shufflevector {_typed(a)}, {_typed(b)}, <{len(instruction.detail)} x i32> <{lanes}>"

    def _emit_any(self, instruction: Instruction, mask: Val) -> str:
        return self._call(f"llvm.vector.reduce.or.{_suffix(mask.type)}", "i1", self._pairs([mask]))

    def _emit_load(self, instruction: Instruction, address: Val, mask: Val | None = None) -> str:
        type = self._result(instruction)
        if mask is None:
            return f"load {_type(type)}, {_typed(address)}, align {_alignment(instruction, type)}"
        args = [*self._pairs([address, mask]), (_type(type), "zeroinitializer")]
        loaded = self._call(f"llvm.masked.load.{_suffix(type)}.p0", _type(type), args)
        return self._fenced(self._temporary(loaded), type) if self.function.module.target.folds_masked_loads else loaded

    def _fenced(self, vector: str, type: Type) -> str:
        """The same vector, which no instruction can take straight from memory.

        LLVM folds a masked load into an instruction with the same mask, and may then unfold it again without the mask,
        which reads past the buffer. Its fence takes floats only, so the bits of any dtype go through it as those.
        """
        if (width := 8 * type.lanes * type.dtype.itemsize) < 32:
            short = self._temporary(f"bitcast {_type(type)} {vector} to i{width}")
            word = self._temporary(self._fenced(self._temporary(f"zext i{width} {short} to i32"), Type(DType.int32)))
            return f"bitcast i{width} {self._temporary(f'trunc i32 {word} to i{width}')} to {_type(type)}"
        floats = Type(DType.float32, width // 32)
        bits = self._temporary(f"bitcast {_type(type)} {vector} to {_type(floats)}")
        fence = self._call(f"llvm.arithmetic.fence.{_suffix(floats)}", _type(floats), [(_type(floats), bits)])
        return f"bitcast {_type(floats)} {self._temporary(fence)} to {_type(type)}"

    def _emit_store(self, instruction: Instruction, address: Val, item: Val, mask: Val | None = None) -> str:
        if mask is None:
            return f"store {_typed(item)}, {_typed(address)}, align {_alignment(instruction, item.type)}"
        return self._call(f"llvm.masked.store.{_suffix(item.type)}.p0", "void", self._pairs([item, address, mask]))

    def _emit_scratch(self, instruction: Instruction) -> str:
        return f"alloca [{instruction.detail} x i8], align 64"

    def _emit_variable(self, instruction: Instruction) -> str:
        return f"alloca {_type(instruction.detail)}"

    def _emit_get(self, instruction: Instruction, cell: Val) -> str:
        return f"load {_type(self._result(instruction))}, {_typed(cell)}"

    def _emit_set(self, instruction: Instruction, cell: Val, item: Val) -> str:
        return f"store {_typed(item)}, {_typed(cell)}"

    def _emit_address(self, instruction: Instruction) -> str:
        self.mentioned.add(instruction.detail)
        return f"getelementptr i8, ptr @{instruction.detail}, i64 0"

    def _emit_shared(self, instruction: Instruction) -> str:
        return f"addrspacecast ptr addrspace(3) @{instruction.detail} to ptr"

    def _emit_call(self, instruction: Instruction, *args: Val) -> str:
        returns = _type(None if instruction.result is None else instruction.result.type)
        if instruction.detail is None:
            return f"call {returns} {_value(args[0])}({', '.join(map(_typed, args[1:]))})"
        return self._call(instruction.detail, returns, self._pairs(args))

    def _emit_atomic(self, instruction: Instruction, address: Val, *operands: Val) -> str:
        type, listed = self._result(instruction), ", ".join(map(_typed, (address, *operands)))
        if instruction.detail == "load":
            return f"load atomic {_type(type)}, {listed} seq_cst, align {type.dtype.itemsize}"
        return f"atomicrmw {instruction.detail} {listed} seq_cst"

    def _emit_copy(self, instruction: Instruction, *args: Val) -> str:
        return self._call("llvm.memmove.p0.p0.i64", "void", [*self._pairs(args), ("i1", "false")])

    def _emit_prefetch(self, instruction: Instruction, address: Val) -> str:
        return self._call("llvm.prefetch.p0", "void", [*self._pairs([address]), *(("i32", n) for n in "031")])

    def _emit_machine_code(self, instruction: Instruction) -> str:
        return 'call i32 asm sideeffect "{}", "{}"()'.format(*instruction.detail)

    def _emit_pause(self, instruction: Instruction) -> str | None:
        hint = self.function.module.target.spin_hint
        return hint and self._call(hint[0], "void", [("i32", str(number)) for number in hint[1]])

    def _emit_return(self, instruction: Instruction, item: Val | None = None) -> None:
        self._line("ret void" if item is None else f"ret {_typed(item)}")
        self._start(self._fresh("unreached"))

    def _emit_leave_if(self, instruction: Instruction, condition: Val) -> None:
        onward = self._fresh("stay")
        self._line(f"br {_typed(condition)}, label %{self.exits[-1]}, label %{onward}")
        self._start(onward)

    def _emit_if(self, instruction: Instruction, condition: Val) -> None:
        then, otherwise, end = (self._fresh(name) for name in ("then", "else", "endif"))
        self._line(f"br {_typed(condition)}, label %{then}, label %{otherwise}" + ", !prof !0" * instruction.detail)
        for label, body in zip((then, otherwise), instruction.bodies, strict=True):
            self._start(label)
            self._body(body)
            self._line(f"br label %{end}")
        self._start(end)

    def _loop_body(self, body: Sequence[Instruction], end: str) -> None:
        self.exits.append(end)
        self._body(body)
        self.exits.pop()

    def _emit_forever(self, instruction: Instruction) -> None:
        top, end = self._fresh("forever"), self._fresh("done")
        self._line(f"br label %{top}")
        self._start(top)
        self._loop_body(instruction.bodies[0], end)
        self._line(f"br label %{top}")
        self._start(end)

    def _emit_for(self, instruction: Instruction, start: Val, stop: Val, step: Val) -> None:
        """The test stands before the loop and at its bottom, which is the form that LLVM optimises best."""
        assert instruction.result is not None
        counter, before = _value(instruction.result), self.label
        top, latch, end = (self._fresh(name) for name in ("for", "next", "done"))
        entered = self._temporary(f"icmp slt {_typed(start)}, {_value(stop)}")
        self._line(f"br i1 {entered}, label %{top}, label %{end}")
        self._start(top)
        self._line(f"{counter} = phi i64 [{_value(start)}, %{before}], [{counter}.next, %{latch}]")
        self._loop_body(instruction.bodies[0], end)
        self._line(f"br label %{latch}")
        self._start(latch)
        self._line(f"{counter}.next = add nsw i64 {counter}, {_value(step)}")
        again = self._temporary(f"icmp slt i64 {counter}.next, {_value(stop)}")
        self._line(f"br i1 {again}, label %{top}, label %{end}")
        self._start(end)
