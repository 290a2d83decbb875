"""The queue of commands that generated host code writes, and the native function that sends them to a stream.

A queue is words: how many follow, then the commands. Each has its kind, its own length, and its arguments. As equal
words mean equal work, they are also the key of the CUDA graph that is captured from them.
"""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphc.graph.dtypes import DType
from graphc.passes.cuda.target import gpu_target
from graphc.runtime import cache, jit
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import BYTES, I32, I64, WORDS, Val
from graphc.runtime.loops.llvm import emit_module

MOST_PARAMETERS = 512  # Words that a kernel can take.
CUBLAS_STATUS = 10_000  # Added to what cuBLAS answers.
HEADING = 2
_LARGEST_INT = 2**31 - 1
_DOUBLE, _DEFAULT_ALGORITHM, _NOT_SUPPORTED = 1, -1, 15


class Command(enum.IntEnum):
    KERNEL = 0  # Its number, blocks, threads and parameters.
    COPY = 1  # The target, the source and the bytes.
    PRODUCT = 2  # The arguments of cublasGemmStridedBatchedEx, without the handle, the two factors and the algorithm.


class Link(enum.IntEnum):
    """The words that say where commands go."""

    STREAM = 0
    LAUNCH = 1
    COPY = 2
    PRODUCT = 3
    CUBLAS = 4


def enqueue(queue: Val, kind: Command, arguments: Sequence[lir.ValLike]) -> int:
    """Build the code that appends a command, and return its length."""
    words, used = [lir.lift(word) for word in (int(kind), HEADING + len(arguments), *arguments)], queue[0]
    for position, word in enumerate(words, 1):
        word = word.view(I64) if word.type.is_pointer else word
        queue[used + position] = 0  # A narrower parameter leaves the rest of its word.
        (queue + (used + position)).view(word.type.dtype)[0] = word
    queue[0] = used + len(words)
    return len(words)


def _launch(words: Val, count: Val, kernels: Val, links: Val) -> Val:
    parameters, one, nothing = lir.scratch(DType.int64, MOST_PARAMETERS), lir.const(1, I32), lir.const(0, BYTES)
    for position in lir.loop(count - 3):
        parameters[position] = (words + (3 + position)).view(I64)
    blocks, threads = lir.minimum(words[1], _LARGEST_INT + 1).to(DType.int32), words[2].to(DType.int32)
    shape, launch = (blocks, one, one, threads, one, one, lir.const(0, I32)), links[Link.LAUNCH].view(BYTES)
    status: Val = lir.call(launch, I32, kernels[words[0]], *shape, links[Link.STREAM], parameters, nothing)
    return status


def _multiply(words: Val, links: Val) -> Val:
    given = [words[position] for position in range(19)]
    narrow, wide = (
        lir.table(np.array([1, 0], dtype.numpy).tobytes(), DType.uint8) for dtype in (DType.float32, DType.float64)
    )
    is_wide = given[14] == _DOUBLE
    one, zero = lir.select(is_wide, wide, narrow), lir.select(is_wide, wide + 8, narrow + 4)
    ints = (2, 3, 4, 7, 11, 15, 17)
    status = lir.Var(lir.const(_NOT_SUPPORTED, I32))
    with lir.when(functools.reduce(lir.maximum, (given[k] for k in ints)) <= _LARGEST_INT):
        arguments = (links[Link.CUBLAS], *given[:5], one, *given[5:13], zero, *given[13:])
        status.value = lir.call(links[Link.PRODUCT].view(BYTES), I32, *arguments, _DEFAULT_ALGORITHM)
    return lir.select(status.value == 0, 0, status.value + CUBLAS_STATUS)


def _define_send(module: lir.Module) -> None:
    with module.function("send", [WORDS, WORDS, WORDS], I32) as (queue, kernels, links):
        position, status = lir.Var(0), lir.Var(lir.const(0, I32))
        with lir.forever():
            lir.leave_if((position.value >= queue[0]) | (status.value != 0))
            command = queue + (position.value + 1)
            words = command + HEADING
            with lir.when(command[0] == int(Command.KERNEL)):
                status.value = _launch(words, command[1] - HEADING, kernels, links)
            with lir.when(command[0] == int(Command.COPY)):
                copy = links[Link.COPY].view(BYTES)
                status.value = lir.call(copy, I32, words[0], words[1], words[2], links[Link.STREAM])
            with lir.when(command[0] == int(Command.PRODUCT)):
                status.value = _multiply(words, links)
            position.value = position.value + command[1]
        lir.give(status.value)


@functools.cache
def sender() -> Callable[..., int]:
    """Of the addresses of a queue, the kernels' handles and the links. It gives the first failure's status, or 0."""
    target = gpu_target(jit.host_processor()[0]).host

    def compile() -> cache.Entry:
        _define_send(module := lir.Module(target))
        return cache.Entry({}, jit.object_code(emit_module(module, ["send"]), target))

    library = jit.link(cache.cached(("send",), target, compile).code, [], ["send"])
    send = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(library["send"])
    vars(send)["library"] = library
    return send
