"""The entry point of a Program on a GPU. Python puts the feeds' addresses and shapes into cells, and makes fetches."""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.passes.plan.scalars import Role
from graphc.runtime.host.caller import Caller, Interface
from graphc.runtime.host.cells import Cells
from graphc.runtime.host.python_calls import ENTRY, define_python_calls
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import WORDS, Val


class DeviceCaller(Caller):
    """It returns its argument once all is queued, and None if the code refuses the feeds' sizes."""

    exports = (ENTRY,)

    def __init__(self) -> None:
        self.feeds: list[TensorType] = []

    def define_entry(self, module: lir.Module, cells: Cells, interface: Interface, run: Callable[[], None]) -> None:
        define_python_calls(module)
        self.feeds = [type for _, type in interface.feeds]
        for position, type in enumerate(self.feeds):  # They must be adjacent.
            for word in range(1 + type.rank):
                cells.index("given", position, word)
        with module.function(ENTRY, [WORDS, WORDS], WORDS) as (workspace, token):
            cells.base = lir.call("PyLong_AsVoidPtr", WORDS, workspace)
            with cells.function("run"):
                run()
            with cells.function("take_feeds"):
                self.take_feeds(cells, interface)
            is_accepted = lir.call("take_feeds", lir.I64, cells.base) != 0
            with lir.when(is_accepted), lir.when(lir.call("run", lir.I64, cells.base) == 0):
                lir.give(0)
            answer = lir.select(is_accepted, token, cells.get("none").view(WORDS))
            lir.call("Py_IncRef", None, answer)
            lir.give(answer)

    def make_fetch(self, cells: Cells, position: int, type: TensorType, size: Size, is_late: bool) -> Val:
        cells.call_back(cells.get("new fetch", position, type.dtype.label), *map(cells.size, type.shape))
        return cells.get(Role.FETCH, position)

    def before_long_work(self, cells: Cells) -> None:
        """Queueing is short, and waiting releases the GIL by itself."""

    def feed(self, cells: Cells, position: int, name: str, type: TensorType) -> tuple[Val, Val]:
        words = cells.at("given", position, 0)
        return words[0], words + 1

    def refuse(self, cells: Cells, *reason: str | Val) -> None:
        """The runner finds the reason itself, or compiles a variant."""
