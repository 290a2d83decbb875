"""Collectives, as calls of MPI's C functions.

MPI's handles are ints in MPICH and addresses in Open MPI. Cached code holds neither: it asks for them by position, from
a function that is made for this process. Passed as an int64, a handle suits both.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import OpKind
from graphc.graph.primitives.collectives import SENDABLE
from graphc.graph.types import TensorType
from graphc.passes.cpu.target import CpuTarget
from graphc.runtime import jit
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, StridedArray, Task
from graphc.runtime.cpu.extern.lapack import batch_offset
from graphc.runtime.cpu.machine import host_target
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val
from graphc.runtime.loops.llvm import emit_module
from graphc.tracing import world
from graphc.tracing.collectives import action_of

_HANDLES: tuple[str | DType, ...] = ("world", "rank", "in place", "sum", "max", *SENDABLE)
_HANDLE_SYMBOL = "mpi_handle_in_job_of_"  # The number of ranks follows, so that linking checks it.


@functools.cache
def _handle_library() -> Any:
    job, module = world.join(), lir.Module(host_target())
    mpi = job.mpi
    named = [job.comm.handle, job.rank, int(mpi.IN_PLACE), mpi.SUM.handle, mpi.MAX.handle]
    handles = named + [mpi.Datatype.fromcode(dtype.numpy.char).handle for dtype in SENDABLE]
    with module.function("handle", [lir.I64], lir.I64) as (position,):
        lir.give(lir.table(np.array([h % 2**64 for h in handles], np.uint64).tobytes(), DType.int64)[position])
    return jit.link(jit.object_code(emit_module(module, ["handle"]), module.target), [], ["handle"])


def _out_of_step(action: bytes, shape: Any, rank: int) -> None:
    world.join().abort(*world.join().disagreement(action.decode(), shape[:rank]))


_OUT_OF_STEP = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64)(_out_of_step)


def address_of(symbol: str) -> int:
    if symbol.startswith(_HANDLE_SYMBOL):
        world.join().require_size(int(symbol.removeprefix(_HANDLE_SYMBOL)))
        return int(_handle_library()["handle"])
    # Looked up through mpi4py's extension, a symbol is that of the very library that mpi4py initialised.
    function = _OUT_OF_STEP if symbol == "mpi_out_of_step" else ctypes.CDLL(world.join().mpi.__file__)[symbol]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _handle(ranks: int, name: str | DType) -> Val:
    handle: Val = lir.call(f"{_HANDLE_SYMBOL}{ranks}", lir.I64, _HANDLES.index(name))
    return handle


def _call(function: str, ranks: int, *arguments: Val) -> None:
    """Call a collective that works in place, on all ranks."""
    lir.call(function, lir.I32, *arguments, _handle(ranks, "world"))


def _all_reduce(ranks: int, address: Val, count: Val, combiner: str) -> None:
    handles = [_handle(ranks, name) for name in (address.type.dtype, combiner)]
    _call("MPI_Allreduce", ranks, _handle(ranks, "in place"), address, count.to(DType.int32), *handles)


def _roll_call(ranks: int, action: str, shape: Sequence[Val] = ()) -> None:
    """`World.roll_call`, which a rank in Python may be answering at the same time."""
    code, extremes = lir.lift(world.signature(action)), lir.scratch(DType.int64, 2)
    extremes[0] = code
    for size in shape:  # Through memory, so that the product wraps around instead of being folded in Python.
        extremes[0] = extremes[0] * world.SIGNATURE_FACTOR + size
    extremes[1] = ~extremes[0]
    _all_reduce(ranks, extremes, lir.lift(2), "max")
    with lir.when(extremes[0] != ~extremes[1], rarely=True):
        sizes = lir.scratch(DType.int64, len(shape))
        for axis, size in enumerate(shape):
            sizes[axis] = size
        lir.call("mpi_out_of_step", None, lir.table(action.encode() + b"\0", DType.uint8), sizes, len(shape))


def _copy_densely(target: Val, x: StridedArray, count: Val) -> None:
    is_dense, expected = lir.const(True, lir.BOOL), lir.lift(1)
    for size, stride in zip(x.shape[::-1], x.strides[::-1], strict=True):
        is_dense, expected = is_dense & ((size == 1) | (stride == expected)), expected * size
    with lir.when(is_dense):
        lir.copy_bytes(target, x.address, count * target.type.dtype.itemsize)
    with lir.otherwise():
        for element in lir.loop(count):
            target[element] = x.address[batch_offset(x, len(x.shape), element)]


def _exchange(
    kind: OpKind,
    target: CpuTarget,
    inputs: Sequence[TensorType],
    outputs: Sequence[TensorType],
    *,
    ranks: int,
    source: int | None = None,
) -> ExternKernel:
    (type,) = inputs

    def body(job: Task) -> None:
        x, result, count = job.inputs[0], job.outputs[0].address, job.size(type.numel)
        _copy_densely(result + (count * _handle(ranks, "rank") if kind is prim.all_gather else 0), x, count)
        _roll_call(ranks, action_of(kind, type.dtype, source), x.shape)
        message = (result, count.to(DType.int32), _handle(ranks, type.dtype))
        if source is not None:
            _call("MPI_Bcast", ranks, *message, lir.const(source, lir.I32))
        elif kind is prim.all_gather:
            _call("MPI_Allgather", ranks, _handle(ranks, "in place"), *message[1:], *message)
        else:
            _all_reduce(ranks, result, count, "sum")

    # While it waits for other ranks, the run must let go of the GIL.
    return ExternKernel(body, 1, target.tuning.work_without_gil + outputs[0].numel)


def _barrier(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, ranks: int
) -> ExternKernel:
    return ExternKernel(lambda job: _roll_call(ranks, prim.barrier.name), 1, target.tuning.work_without_gil)


EXTERN_KERNELS.update(
    {k: functools.partial(_exchange, k) for k in (prim.all_reduce, prim.all_gather, prim.broadcast_from)}
)
EXTERN_KERNELS[prim.barrier] = _barrier
