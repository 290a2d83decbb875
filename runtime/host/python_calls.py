"""The calls from generated code into Python, and what it knows of Python's objects."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import WORDS

ENTRY = "entry"  # The function that Python calls.
PYTHON_CALLS = ("graphc_invoke", "graphc_accepts")

# Positions, in words, of the fields of a Python object and of a NumPy array. An object's header ends with its type, and
# is longer in a free-threaded build.
_HEADER = object.__basicsize__ // 8
OBJECT_TYPE, ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_DTYPE, ARRAY_FLAGS = (_HEADER + k for k in (-1, 0, 1, 2, 5, 6))
_CONTIGUOUS_AND_ALIGNED = 0x101


def define_python_calls(module: lir.Module) -> None:
    with module.function("graphc_invoke", [lir.I64, WORDS, lir.I64], WORDS) as (function, numbers, count):
        # Call a Python function on a tuple of ints, whether or not this thread holds the GIL. Null is an exception.
        gil, result = lir.call("PyGILState_Ensure", lir.I32), lir.Var(lir.const(0, WORDS))
        items = lir.call("PyTuple_New", WORDS, count)
        with lir.when(items.view(lir.I64) != 0):
            for k in lir.loop(count):
                lir.call("PyTuple_SetItem", lir.I32, items, k, lir.call("PyLong_FromLongLong", WORDS, numbers[k]))
            result.value = lir.call("PyObject_CallOneArg", WORDS, function.view(WORDS), items)
            lir.call("Py_DecRef", None, items)
        lir.call("PyGILState_Release", None, gil)
        lir.give(result.value)
    with module.function("graphc_accepts", [WORDS, lir.I64, lir.I64, lir.I64], lir.I64) as (
        array,
        ndarray,
        dtype,
        rank,
    ):
        with lir.when(array[OBJECT_TYPE] != ndarray):
            lir.give(0)
        flags, own_rank = ((array + field).view(DType.int32)[0].to(DType.int64) for field in (ARRAY_FLAGS, ARRAY_RANK))
        is_dense = (flags & _CONTIGUOUS_AND_ALIGNED) == _CONTIGUOUS_AND_ALIGNED
        lir.give((is_dense & (own_rank == rank) & (array[ARRAY_DTYPE] == dtype)).to(DType.int64))
