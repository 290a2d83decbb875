"""The entry point of a compiled Program: a Python function in native code.

It takes a tuple of arrays and returns the list of fetches, or None if the arrays are not exactly what the code was
compiled for. Whatever needs Python, such as memory or an error, it gets by calling back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph.sizes import Atom, Call, Size, Symbol, as_symbol, symbols_of
from graphc.graph.types import Relation, TensorType
from graphc.passes.optimize.shapes import Guard
from graphc.passes.plan.scalars import Role
from graphc.runtime.host.cells import Cells
from graphc.runtime.host.python_calls import ARRAY_DATA, ARRAY_SHAPE, ENTRY
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import WORDS, Val


def define_entry(
    module: lir.Module,
    cells: Cells,
    feeds: Sequence[tuple[str, TensorType]],
    guards: Sequence[Guard],
    fetch_count: int,
    run: Callable[[], None],
) -> None:
    """`run` builds all that happens between accepting the feeds and returning."""
    with module.function(ENTRY, [WORDS, WORDS], WORDS) as (workspace, arrays):
        cells.base = lir.call("PyLong_AsVoidPtr", WORDS, workspace)
        with cells.function("run"):
            run()
        with cells.function("take_feeds", [WORDS]) as (given,):  # Last, when it is known which sizes the rest uses.
            _take_feeds(cells, given, feeds, guards)
        with lir.when(lir.call("take_feeds", lir.I64, cells.base, arrays) == 0):
            none = cells.get("none").view(WORDS)
            lir.call("Py_IncRef", None, none)
            lir.give(none)
        results, thread = lir.call("PyList_New", WORDS, fetch_count), cells.at("thread state")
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


def _take_feeds(cells: Cells, arrays: Val, feeds: Sequence[tuple[str, TensorType]], guards: Sequence[Guard]) -> None:
    derived = cells.derived = set[Atom]()
    cells.at("feeds")[0] = arrays.view(lir.I64)
    known: set[Symbol] = set()
    formulas: list[tuple[int, int, Size]] = []  # The sizes that may need those of a later feed.

    def array_at(position: int) -> Val:
        array: Val = lir.call("PyTuple_GetItem", WORDS, cells.get("feeds").view(WORDS), position)
        return array

    def require(condition: Val) -> None:
        with lir.when(~condition, rarely=True):
            lir.give(0)

    def take(position: int) -> None:
        (name, type), array = feeds[position], array_at(position)
        wanted = (cells.get("ndarray"), cells.get("dtype", type.dtype.name), type.rank)
        require(lir.call("graphc_accepts", lir.I64, array, *wanted) != 0)
        cells.at(Role.FEED, name)[0] = array[ARRAY_DATA]
        for axis, size in enumerate(type.shape):
            actual, symbol = array[ARRAY_SHAPE].view(WORDS)[axis], as_symbol(size)
            if symbols_of(size) <= known:
                require(actual == cells.size(size))
            elif symbol is None:
                formulas.append((position, axis, size))
            else:
                known.add(symbol)
                cells.at(symbol)[0] = actual

    def check(guard: Guard) -> None:
        left, right = cells.size(guard.left), cells.size(guard.right)
        require(left == right if guard.relation is Relation.EQUAL else left <= right)

    def derive(atom: Call) -> None:
        cells.at(atom)[0] = Evaluator(cells).atom(atom)
        derived.add(atom)

    cells.for_each(range(len(feeds)), take)
    for position, axis, size in formulas:
        require(array_at(position)[ARRAY_SHAPE].view(WORDS)[axis] == cells.size(size))
    cells.for_each(guards, check)
    cells.for_each(cells.derived_sizes(), derive)
