"""Copying between any two layouts on a card, for views and for writes to them."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from graphc.gpu.cards import Card
from graphc.graph.dtypes import DType
from graphc.graph.forking import COMPILING
from graphc.passes.cuda.target import gpu_target
from graphc.runtime import cache, jit
from graphc.runtime.cuda.commands import HEADING, Command, sender
from graphc.runtime.cuda.sending import Kernels, direct_outlet
from graphc.runtime.loops import lir
from graphc.runtime.loops.llvm import emit_module
from graphc.tracing.device_arrays import DeviceArray
from graphc.utils.signals import Step

_THREADS = 256
_WORDS = {1: DType.uint8, 2: DType.int16, 4: DType.int32, 8: DType.int64}


def _define(module: lir.Module, rank: int, word: DType) -> None:
    """It takes the two addresses and the count, and for each axis, innermost first, its size and two strides."""
    with module.function("copy", [lir.BYTES, lir.BYTES, *[lir.I64] * (1 + 3 * rank)]) as (target, source, count, *axes):
        module.functions["copy"].launch_bounds = _THREADS, 1
        thread, block = (lir.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", lir.I32) for name in ("tid", "ctaid"))
        rest = block.to(DType.int64) * _THREADS + thread.to(DType.int64)
        with lir.when(rest < count):
            for size, to, origin in zip(axes[::3], axes[1::3], axes[2::3], strict=True):
                position, rest = rest % size, rest // size
                target, source = target + position * to, source + position * origin
            target.view(word)[0] = source.view(word)[0]


@functools.cache
def _kernel(card: Card, rank: int, width: int) -> Kernels:
    target = gpu_target(jit.host_processor()[0])

    def compile() -> cache.Entry:
        _define(module := lir.Module(target), rank, _WORDS[width])
        return cache.Entry({"ptx": jit.assembly(emit_module(module, ()), target)}, b"")

    with COMPILING:
        return Kernels(card, cache.cached(("copy", rank, width), target, compile).plan["ptx"], ["copy"])


def step_to_copy(target: DeviceArray, source: DeviceArray) -> Step:
    """They have one shape and one dtype, and are not empty."""
    width = min(target.layout.dtype.real.itemsize, 8)
    axes = [(target.itemsize // width, width, width)]
    for size, to, origin in sorted(
        zip(target.shape, target.strides, source.strides, strict=True), key=lambda a: abs(a[1])
    ):
        inner, inner_to, inner_origin = axes[-1]
        if (to, origin) == (inner * inner_to, inner * inner_origin):
            axes[-1] = (inner * size, inner_to, inner_origin)
        elif size > 1:
            axes.append((size, to, origin))
    axes, count = [axis for axis in axes if axis[0] > 1], target.nbytes // width
    arguments = [0, -(-count // _THREADS), _THREADS, target.address, source.address, count, *sum(axes, ())]
    length = HEADING + len(arguments)
    queue = np.array([length, Command.KERNEL, length, *arguments], np.int64)
    kernels, links = _kernel(target.card, len(axes), width), direct_outlet(target.card).links
    return functools.partial(sender(), queue.ctypes.data_as(ctypes.c_void_p), kernels.table, links)
