"""How a kernel finds its buffers and sizes.

A workspace has an array of int64 cells that hold addresses and sizes. Each launch of a kernel comes with a constant
table of (cell, offset) pairs, one for each argument. So the entry point passes no arguments one by one, and kernels
that differ only in where their data starts, or in a factor or a summand, are one function.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Atom, Symbol
from graphc.passes.plan.scalars import Buffer, Role, Scalar
from graphc.passes.plan.steps import TASK
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

KERNEL_SIGNATURE = (lir.pointer(DType.int64), lir.pointer(DType.int64), lir.I64, lir.I64)  # Cells, table, task, thread.


class KernelArguments:
    def __init__(self, params: list[Val], known_on_entry: frozenset[Symbol]) -> None:
        self.cells, self.table, self.task, self.thread = params
        self.known_on_entry = known_on_entry
        self.arguments: dict[Hashable, Val] = {}
        self.overrides: dict[Buffer, Val] = {}

    def argument(self, key: Hashable) -> Val:
        if key not in self.arguments:
            with lir.on_entry():
                entry = self.table + 2 * len(self.arguments)
                if isinstance(key, Scalar):
                    self.arguments[key] = (entry + 1).view(key.dtype)[0]
                elif isinstance(key, Buffer):
                    self.arguments[key] = self.cells[entry[0]].view(lir.BYTES) + entry[1]
                else:
                    self.arguments[key] = self.cells[entry[0]]
        return self.arguments[key]

    def number(self, constant: Scalar) -> Val:
        return self.argument(constant)

    def override(self, buffer: Buffer, address: Val) -> None:
        self.overrides[buffer] = address

    def address(self, buffer: Buffer) -> Val:
        root = buffer.root
        if root in self.overrides:
            return self.overrides[root]
        return lir.table(root.source, root.dtype) if root.role is Role.CONSTANT else self.argument(root)

    def provided(self, atom: Atom) -> Val | None:
        if atom is TASK:
            return self.task
        return self.argument(atom) if isinstance(atom, Symbol) or atom.symbols <= self.known_on_entry else None

    def scratch(self) -> Val:
        """This thread's part of the workspace's scratch."""
        return self.argument("scratch").view(lir.BYTES) + self.thread * self.argument("scratch spacing")


def argument_table(arguments: Sequence[Hashable], locate: Callable[[Hashable], tuple[int, int]]) -> bytes:
    return np.array(
        [(0, _bits(key)) if isinstance(key, Scalar) else locate(key) for key in arguments], np.int64
    ).tobytes()


def _bits(constant: Scalar) -> int:
    return int(np.full(8 // constant.dtype.itemsize, constant.detail, constant.dtype.numpy).view(np.int64)[0])
