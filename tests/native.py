"""Running a piece of loop IR on NumPy arrays, without the rest of the compiler."""

import ctypes

from graphc.graph.dtypes import as_dtype
from graphc.runtime import jit
from graphc.runtime.cpu.machine import host_target
from graphc.runtime.loops.lir import I64, Module, pointer
from graphc.runtime.loops.llvm import emit_module


def compile_native(body, *dtypes, target=None):
    """Compile `body(count, *pointers)`, and return `run(count, *arrays)`."""
    target = target or host_target()
    module = Module(target)
    with module.function("test", [I64, *(pointer(as_dtype(dtype)) for dtype in dtypes)]) as params:
        body(*params)
    text = emit_module(module, ["test"])
    library = jit.link(jit.object_code(text, target), jit.outside_symbols(text), ["test"])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(dtypes))
    return lambda count, *arrays: signature(library["test"])(count, *(array.ctypes.data for array in arrays))
