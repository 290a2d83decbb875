"""Building a kernel together with the host code that queues it. Whatever it asks of the host becomes a parameter."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from graphc.graph.dtypes import DType
from graphc.graph.errors import CompilerError
from graphc.graph.sizes import Atom, Call, Size, Symbol, ceil_div, terms_of
from graphc.passes.cuda.target import GpuTarget, GpuTuning, as_gpu
from graphc.passes.plan.scalars import Buffer, Role, Scalar
from graphc.passes.plan.steps import TASK
from graphc.runtime.cuda.commands import MOST_PARAMETERS, Command, enqueue
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator, Places
from graphc.runtime.loops.lir import BYTES, I32, I64, WORDS, Val

_CONSTANT_ALIGNMENT = 16
# A workspace's record on the device has a failed check's number plus 1, its culprits, and then what the host reads.
FAULT_WORDS = 5


class DeviceModule(lir.Module):
    def __init__(self, target: GpuTarget) -> None:
        super().__init__(target)
        self.kernels: list[str] = []
        self.constants: dict[bytes, int] = {}  # Each with its offset in one allocation.
        self.constant_bytes = 0
        self.queued_words = 0  # That all code built so far appends, if each part of it runs once.
        self.has_products = False

    def constant(self, content: bytes) -> int:
        if content not in self.constants:
            self.constants[content] = self.constant_bytes
            self.constant_bytes += -(-len(content) // _CONSTANT_ALIGNMENT) * _CONSTANT_ALIGNMENT
        return self.constants[content]


class Launcher:
    """In a function of the host. `cell` gives the value of a workspace's cell."""

    def __init__(self, places: Places, cell: Callable[[str], Val]) -> None:
        module = lir.current_module().device
        assert isinstance(module, DeviceModule)
        self.places, self.cell, self.module = places, cell, module
        self.tuning: GpuTuning = as_gpu(module.target).tuning
        self.is_guarded = False  # Whether its kernels do nothing once a check has failed.
        self.scratch_bytes: Size = 0

    def scratch(self, dtype: DType, count: Size) -> Val:
        """Memory on the device that lasts for this step."""
        if count == 0:
            return lir.const(0, lir.pointer(dtype))
        start, unit = self.scratch_bytes, self.tuning.alignment
        self.scratch_bytes = start + ceil_div(count * dtype.itemsize, unit) * unit
        return (self.cell("scratch") + self.size(start)).view(lir.pointer(dtype))

    def size(self, size: Size | Val) -> Val:
        return size if isinstance(size, Val) else Evaluator(self.places).size(size)

    def address(self, buffer: Buffer) -> Val:
        """On the device."""
        if buffer.root.role is Role.CONSTANT:
            return self.cell("constants").view(BYTES) + self.module.constant(buffer.root.source)
        return self.places.address(buffer)

    def enqueue(self, kind: Command, *arguments: lir.ValLike, times: int = 1) -> None:
        """`times` is the most that a loop of the host repeats this."""
        self.module.queued_words += times * enqueue(self.cell("queue").view(WORDS), kind, arguments)
        self.module.has_products |= kind is Command.PRODUCT

    @contextmanager
    def kernel(
        self, name: str, blocks: Size | Val, threads: int, *, resident: int = 1, times: int = 1
    ) -> Iterator[Inside]:
        """The `with` block builds it. So many of its blocks must be `resident` at once, which caps its registers."""
        number = len(self.module.kernels)
        self.module.kernels.append(name := f"{name}_{number}")
        lir.current_function().launches.append(name)
        with self.module.function(name, []):
            function = self.module.functions[name]
            function.launch_bounds = threads, resident
            inside = Inside(self, function, threads)
            if self.is_guarded:
                with lir.when(inside.record()[0] != 0, rarely=True):
                    lir.give()
            yield inside
        if len(inside.wanted) > MOST_PARAMETERS:
            raise CompilerError(f"a kernel needs {len(inside.wanted)} parameters")
        parameters, count = [find() for find in inside.wanted], self.size(blocks)
        with lir.when(count > 0):
            self.enqueue(Command.KERNEL, number, count, threads, *parameters, times=times)

    def for_each(self, name: str, count: Size | Val, *, times: int = 1) -> Iterator[tuple[Inside, Val]]:
        """`for inside, number in ...` builds a kernel with one thread for each number below `count`."""
        total, threads = self.size(count), self.tuning.block_threads
        with self.kernel(name, (total + (threads - 1)) // threads, threads, times=times) as inside:
            number = inside.block * threads + inside.thread
            with lir.when(number < inside.given(total)):
                yield inside, number


class Inside:
    """Where a kernel finds its buffers, its sizes and its own place in the grid."""

    def __init__(self, launcher: Launcher, function: lir.Function, threads: int) -> None:
        self.launcher, self.function, self.threads = launcher, function, threads
        self.wanted: list[Callable[[], Val]] = []  # What builds the host's value of each parameter.
        self.overrides: dict[Buffer, Val] = {}
        self._parameters: dict[Hashable, Val] = {}
        self.thread, self.block = (
            lir.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32).view(DType.uint32).to(DType.int64)
            for name in ("tid", "ctaid")
        )

    def parameter(self, key: Hashable, type: lir.Type, find: Callable[[], Val]) -> Val:
        if key not in self._parameters:
            self._parameters[key] = self.function.fresh(type)
            self.function.params.append(self._parameters[key])
            self.wanted.append(find)
        return self._parameters[key]

    def given(self, value: Val) -> Val:
        """A number or a pointer that the host has computed."""
        if value.literal is not None:
            return value
        return self.parameter(value.number, value.type, lambda: value).view(value.type)

    def record(self) -> Val:
        return self.parameter("record", WORDS, lambda: self.launcher.cell("record"))

    def address(self, buffer: Buffer) -> Val:
        root = buffer.root
        if root in self.overrides:
            return self.overrides[root]
        return self.parameter(root, BYTES, lambda: self.launcher.address(root))

    def number(self, constant: Scalar) -> Val:
        return self.parameter(constant, lir.Type(constant.dtype), lambda: self.launcher.places.number(constant))

    def provided(self, atom: Atom) -> Val | None:
        if any(symbol.extent is not None or symbol is TASK for symbol in atom.symbols):
            return None
        return self.parameter(atom, I64, lambda: self.launcher.size(atom.size))

    def evaluator(self, bound: dict[Atom, Val] | None = None) -> Evaluator:
        return Indexer(self).inner(bound)

    def size(self, size: Size) -> Val:
        return Indexer(self).size(size)


@functools.lru_cache(maxsize=4096)
def _magnitude(size: Size) -> float:
    """A bound on it, and on each partial sum of its terms."""

    def of_atom(atom: Atom) -> float:
        if isinstance(atom.extent, int):
            return atom.extent
        if isinstance(atom, Symbol):
            return math.inf
        assert isinstance(atom, Call)
        return max(map(_magnitude, atom.args)) + 1

    return sum(abs(factor) * math.prod(map(of_atom, atoms)) for atoms, factor in terms_of(size).items())


class Indexer(Evaluator):
    """Computes in 32 bits what is known to fit. A GPU takes several instructions for any wider product."""

    def size(self, size: Size) -> Val:
        if isinstance(size, int) or not _magnitude(size) < 2**31:
            return super().size(size)
        terms = (
            functools.reduce(Val.__mul__, (self.atom(a).to(DType.int32) for a in atoms), lir.const(factor, I32))
            for atoms, factor in reversed(size.terms.items())
        )
        return functools.reduce(Val.__add__, terms).to(DType.int64)

    def atom(self, atom: Atom) -> Val:
        is_quotient = isinstance(atom, Call) and atom.function == "div" and atom.nonnegative
        if is_quotient and atom not in self.atoms:
            dividend, divisor = atom.args  # type: ignore[attr-defined]
            if isinstance(divisor, int) and max(_magnitude(dividend), divisor) < 2**31:
                self.atoms[atom] = (self.size(dividend).to(DType.uint32) // divisor).to(DType.int64)
        return super().atom(atom)
