"""The entry point of a compiled Program: a Python function in native code.

It takes a tuple of arrays and returns the list of fetches, or None if the arrays are not exactly what the code was
compiled for. Whatever needs Python, such as memory or an error, it gets by calling back.
"""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.runtime.host.caller import Caller, Interface
from graphc.runtime.host.cells import Cells
from graphc.runtime.host.python_calls import ARRAY_DATA, ARRAY_SHAPE, ENTRY
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import WORDS, Val


class PythonCaller(Caller):
    exports = (ENTRY,)

    def define_entry(self, module: lir.Module, cells: Cells, interface: Interface, run: Callable[[], None]) -> None:
        with module.function(ENTRY, [WORDS, WORDS], WORDS) as (workspace, arrays):
            cells.base = lir.call("PyLong_AsVoidPtr", WORDS, workspace)
            with cells.function("run"):
                run()
            with cells.function("take_feeds", [WORDS]) as (given,):
                cells.at("feeds")[0] = given.view(lir.I64)
                self.take_feeds(cells, interface)
            with lir.when(lir.call("take_feeds", lir.I64, cells.base, arrays) == 0):
                none = cells.get("none").view(WORDS)
                lir.call("Py_IncRef", None, none)
                lir.give(none)
            results, thread = lir.call("PyList_New", WORDS, len(interface.plan.fetches)), cells.at("thread state")
            cells.at("results")[0] = results.view(lir.I64)
            with lir.when(results.view(lir.I64) != 0):
                succeeded = lir.call("run", lir.I64, cells.base)
                with lir.when(thread[0] != 0):
                    lir.call("PyEval_RestoreThread", None, thread[0])
                    thread[0] = 0
                with lir.when(succeeded != 0):
                    lir.give(results)
                lir.call("Py_DecRef", None, results)
            lir.give(0)

    def make_fetch(self, cells: Cells, position: int, type: TensorType, size: Size, is_late: bool) -> Val:
        small, large = (cells.get(name, position, type.dtype.label) for name in ("empty", "recycled"))
        maker = lir.select(cells.size(size) < cells.tuning.large_fetch, small, large)
        array = cells.call_back(maker, *map(cells.size, type.shape))
        gil = lir.call("PyGILState_Ensure", lir.I32) if is_late else None
        lir.call("PyList_SetItem", lir.I32, cells.get("results").view(lir.BYTES), position, array)
        if gil is not None:
            lir.call("PyGILState_Release", None, gil)
        return array[ARRAY_DATA]

    def before_long_work(self, cells: Cells) -> None:
        cells.at("thread state")[0] = lir.call("PyEval_SaveThread", lir.I64)

    def feed(self, cells: Cells, position: int, name: str, type: TensorType) -> tuple[Val, Val]:
        array = lir.call("PyTuple_GetItem", WORDS, cells.get("feeds").view(WORDS), position)
        wanted = (cells.get("ndarray"), cells.get("dtype", type.dtype.label), type.rank)
        with lir.when(lir.call("graphc_accepts", lir.I64, array, *wanted) == 0, rarely=True):
            lir.give(0)
        return array[ARRAY_DATA], array[ARRAY_SHAPE].view(WORDS)

    def refuse(self, cells: Cells, *reason: str | Val) -> None:
        """The runner finds the reason itself, or compiles a variant."""


PYTHON = PythonCaller()
