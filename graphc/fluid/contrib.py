"""What training scripts take from `fluid.contrib` and its modules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from graphc.amp.static import AutoMixedPrecisionLists, decorate
from graphc.distributed import get_rank, get_world_size
from graphc.framework.program import Program
from graphc.graph.sizes import substitute, symbols_of, total
from graphc.graph.types import TensorType
from graphc.io.generators import Reader
from graphc.io.samplers import in_groups

__all__ = ["AutoMixedPrecisionLists", "decorate", "distributed_batch_reader", "memory_usage"]


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """This rank's share of the batches. Those that would leave other ranks without one are dropped."""
    return lambda: (group[get_rank()] for group in in_groups(batch_reader(), get_world_size(), drop_last=True))


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """The size of the variables, and that of all values that the Program names, with `batch_size` for each -1."""

    def megabytes(types: Iterable[TensorType]) -> float:
        size = total(type.numel * type.dtype.itemsize for type in types)
        return cast(int, substitute(size, dict.fromkeys(symbols_of(size), batch_size))) / 2**20

    return megabytes(x.type for x in program.list_vars()), megabytes(x.type for x in program.block.values()), "MB"
