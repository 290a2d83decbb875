"""From LLVM IR text to object code, and from object code to addresses in this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphc.passes.target import Target

# Where outside functions come from, by the prefix of their symbol. The rest are libc's, libm's and Python's.
RESOLVERS: dict[str, Callable[[str], int]] = {}

_LOCK = threading.RLock()  # LLVM is entered by one thread at a time, and never forked in the middle.
os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)
_LIBRARY_NUMBERS = itertools.count()


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def llvm_version() -> str:
    return ".".join(map(str, _llvm().llvm_version_info))


@functools.cache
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


@contextmanager
def _optimised(text: str, target: Target) -> Iterator[Any]:
    """The loop IR is already vectorized, unrolled and hoisted, so all that LLVM needs to do is make it SSA."""
    llvm = _llvm()
    with _LOCK, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        with llvm.create_new_module_pass_manager() as passes:
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            with llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(2)) as builder:
                passes.run(module, builder)
        yield module


def object_code(text: str, target: Target, level: int = 2) -> bytes:
    """At `level` 0, LLVM selects instructions several times as fast, and keeps values on the stack."""
    with _optimised(text, target) as module:
        return bytes(_machine(target, level).emit_object(module))


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as module:
        return str(_machine(target).emit_assembly(module))


def outside_symbols(text: str) -> list[str]:
    """The functions that a module calls but does not define."""
    names = (line.partition("@")[2].partition("(")[0] for line in text.splitlines() if line.startswith("declare "))
    return [name for name in names if not name.startswith("llvm.")]


def _address(symbol: str) -> int:
    for prefix, resolve in RESOLVERS.items():
        if symbol.startswith(prefix):
            return resolve(symbol)
    return ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value or 0


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(_new_machine(*host_processor()), use_jit_link=True)


def link(code: bytes, imports: Sequence[str], exports: Sequence[str]) -> Any:
    """Load object code. `library[name]` is an export's address, valid for as long as the library is referenced."""
    addresses = {symbol: _address(symbol) for symbol in imports}
    with _LOCK:
        builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol, address in addresses.items():
            builder.import_symbol(symbol, address)
        for symbol in exports:
            builder.export_symbol(symbol)
        return builder.link(_linker(), f"graphc{next(_LIBRARY_NUMBERS)}")
