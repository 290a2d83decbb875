"""From LLVM IR text to object code, and from object code to addresses in this process."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import io
import itertools
import mmap
import os
import platform
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from graphc.graph.errors import UnsupportedError
from graphc.graph.forking import IN_LLVM
from graphc.passes.target import Target
from graphc.utils.signals import aside, beyond_signals

P = ParamSpec("P")
R = TypeVar("R")

# Where outside functions come from, by the prefix of their symbol. The rest are libc's, libm's and Python's.
RESOLVERS: dict[str, Callable[[str], int]] = {}

_LIBRARY_NUMBERS = itertools.count()
_linked: dict[int, tuple[weakref.ref[Library], Any]] = {}  # LLVM's handles, by the id of the weak reference.
_dropped: list[weakref.ref[Library]] = []


@atexit.register
def _wait_for_llvm() -> None:
    """An interrupt may have left a thread at work there."""
    with IN_LLVM:
        pass


def _entering_llvm(function: Callable[P, R]) -> Callable[P, R]:
    """One thread at a time, and not the main one: an interrupt between two of llvmlite's lines frees memory twice."""

    @functools.wraps(function)
    def enter(*args: P.args, **kwargs: P.kwargs) -> R:
        def locked() -> R:
            with IN_LLVM:
                return function(*args, **kwargs)

        return beyond_signals(locked)

    return enter


@functools.cache
def _llvm() -> Any:
    if sys.platform.startswith("win") or platform.system() == "Windows":
        raise UnsupportedError("graphc cannot compile on Windows, where LLVM's JIT linker does not work; use WSL")
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm


@functools.cache
@_entering_llvm
def llvm_version() -> str:
    return ".".join(map(str, _llvm().llvm_version_info))


@functools.cache
@_entering_llvm
def host_processor() -> tuple[str, str, str]:
    """The triple, name and features of the processor that runs this process."""
    llvm = _llvm()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _new_machine(triple: str, processor: str, features: str, level: int = 2) -> Any:
    llvm = _llvm()
    if triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(triple)
    return family.create_target_machine(cpu=processor, features=features, opt=level, reloc="pic", codemodel="small")


_shared_machine = functools.cache(_new_machine)


def _machine(target: Target, level: int = 2) -> Any:
    return _shared_machine(target.triple, target.processor, target.features, level)


def _emitted(text: str, target: Target, emit: Callable[[Any], R]) -> R:
    """The loop IR is already vectorized, unrolled and hoisted, so all that LLVM needs to do is make it SSA."""
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        with llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            with llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(2)) as builder:
                passes.run(module, builder)
        return emit(module)


@_entering_llvm
def object_code(text: str, target: Target, level: int = 2) -> bytes:
    """At `level` 0, LLVM selects instructions several times as fast, and keeps values on the stack."""
    return _emitted(text, target, lambda module: bytes(_machine(target, level).emit_object(module)))


@_entering_llvm
def objects(texts: Sequence[str], target: Target) -> list[bytes]:
    """The object code of each text, from a thread of its own."""
    if len(texts) == 1:
        return [object_code(texts[0], target)]
    waits = [aside(functools.partial(_object_beside_others, text, target)) for text in texts]
    with contextlib.ExitStack() as ending:  # Even after a failure, no thread may stay in LLVM.
        results = list[bytes]()
        for wait in reversed(waits):
            ending.callback(lambda wait=wait: results.append(wait()))  # type: ignore[misc]
    return results


def _object_beside_others(text: str, target: Target) -> bytes:
    """LLVM lets threads work at once if each has its own context and machine, but llvmlite locks every call."""
    ffi = _llvm().ffi

    def emit(module: Any) -> bytes:
        with _new_machine(target.triple, target.processor, target.features) as machine, ffi.OutputString() as error:
            if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
                raise RuntimeError(str(error))
        code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return code

    return _emitted(text, target, emit)


@_entering_llvm
def assembly(text: str, target: Target) -> str:
    return _emitted(text, target, lambda module: str(_machine(target).emit_assembly(module)))


def outside_symbols(*texts: str) -> list[str]:
    """The functions that these call but do not define."""
    declared, defined = (
        {name for text in texts for name in re.findall(rf"\n{word} [^@]*@([^(]+)", text)}
        for word in ("declare", "define")
    )
    return sorted(name for name in declared - defined if not name.startswith("llvm."))


def _address(symbol: str) -> int:
    for prefix, resolve in RESOLVERS.items():
        if symbol.startswith(prefix):
            return resolve(symbol)
    return ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value or 0


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(_new_machine(*host_processor()), use_jit_link=True)


def drop_pages() -> None:
    """Let go of the 60 MB of LLVM's library that a compile has touched. The next one faults them in again."""
    for start, stop in _unwritten_pages():
        ctypes.pythonapi.madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)


@functools.cache
def _unwritten_pages() -> list[tuple[int, int]]:
    """The read-only mappings of that library, but for those that the loader has written addresses into."""
    mapping = r"^(\w+)-(\w+) r-.p .*libllvmlite.*\n(?:[A-Z].*\n)*?Anonymous: +0 kB\n(?:[A-Z].*\n)*?Swap: +0 kB"
    try:
        text = os.fsdecode(Path("/proc/self/smaps").read_bytes())
    except OSError:
        return []
    return [(int(start, 16), int(stop, 16)) for start, stop in re.findall(mapping, text, re.MULTILINE)]


class Library(dict[str, int]):
    """The addresses of linked code's exports. They are valid for as long as this is referenced."""


def link(code: bytes, imports: Sequence[str], exports: Sequence[str], lengths: Sequence[int] = ()) -> Library:
    """The code is one object, or several of these lengths."""
    pieces = list(map(io.BytesIO(code).read, lengths)) or [code]
    return _link(pieces, {symbol: _address(symbol) for symbol in imports}, exports)


@_entering_llvm
def _link(pieces: list[bytes], addresses: dict[str, int], exports: Sequence[str]) -> Library:
    """Load object code, and free that of dropped libraries. A finalizer would enter LLVM at any time, in any thread."""
    while _dropped:
        if (entry := _linked.pop(id(_dropped.pop()), None)) is not None:
            entry[1].close()
    builder = _llvm().JITLibraryBuilder().add_current_process()
    for piece in pieces:
        builder.add_object_img(piece)
    for symbol, address in addresses.items():
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    handle = builder.link(_linker(), f"graphc{next(_LIBRARY_NUMBERS)}")
    library = Library({symbol: handle[symbol] for symbol in exports})
    reference = weakref.ref(library, _dropped.append)
    _linked[id(reference)] = reference, handle
    return library
