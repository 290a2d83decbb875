"""The driver's side of a journal: exchanging what it holds with what the variables hold.

Done backwards, that restores the variables, and done forwards again it brings back the run's writes.
"""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import BYTES, WORDS, Val

# An entry's words: the addresses of the variable, the places and the old runs; the runs' number; and the bytes of an
# element and of a run.
ENTRY_WORDS = 6
_STEP = 32


def exchange(entries: Val, count: Val, *, backwards: bool) -> None:
    lir.subroutine("exchange_journal", _exchange_all, None, entries, count, int(backwards))


def _exchange_all(entries: Val, count: Val, backwards: Val) -> None:
    def in_order(turn: Val, length: Val) -> Val:
        return lir.select(backwards != 0, length - 1 - turn, turn)

    for number in lir.loop(count):
        entry = entries + in_order(number, count) * ENTRY_WORDS
        variable, places, old, runs, itemsize, length = (entry[word] for word in range(ENTRY_WORDS))
        for turn in lir.loop(lir.select(length > 0, runs, 0)):
            run = in_order(turn, runs)
            a, b = variable.view(BYTES) + places.view(WORDS)[run] * itemsize, old.view(BYTES) + run * length
            for start, stop, lanes in ((0, length & -_STEP, _STEP), (length & -_STEP, length, 1)):
                for byte in lir.loop(start, stop, lanes):
                    first, second = (lir.load(side.view(DType.uint8) + byte, lanes) for side in (a, b))
                    lir.store(a + byte, second)
                    lir.store(b + byte, first)
