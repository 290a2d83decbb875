"""The derivative of a loop whose carries change shape. Their histories are ragged, so each is kept flat, end to end."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.edit import silenced
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import Size, as_symbol
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors, while_loop
from graphc.tracing.replay import Sizes, replay, resized
from graphc.tracing.symbolic import as_shape, as_size
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import dense_vjp


def _flat(x: Tensor) -> Tensor:
    return core.reshape(x, [x.count])


def _only_grows(param: Value, result: Value) -> bool:
    """Whether a step leaves what the carry had at the start of its memory."""
    while result is not param and (op := result.producer):
        if op.kind not in (prim.identity, prim.check) and not (op.kind is prim.concat and op.attrs["axis"] == 0):
            break
        result = op.inputs[0]
    return result is param


def _zero() -> Tensor:
    return core.full((), 0, DType.int64)


class ChangingLoop:
    def __init__(self, op: Op, inputs: Tensors) -> None:
        self.test, self.body = map(silenced, op.blocks)
        self.types = [result.type for result in op.results]
        self.init, self.captures = inputs[: len(self.types)], inputs[len(self.types) :]
        sizes = {(k, axis): size for k, type in enumerate(self.types) for axis, size in enumerate(type.shape)}
        pairs = enumerate(zip(self.body.params, self.body.results, strict=False))
        self.finals = {k: Tensor(op.results[k]) for k, pair in pairs if _only_grows(*pair)}  # Each is its own history.
        self.taped = [k for k in range(len(self.types)) if k not in self.finals]
        self.changing = {place: size for place, size in sizes.items() if size in op.attrs["defines"]}

    def _sizes_of(self, carries: Tensors) -> list[Size]:
        return [carries[k].sizes[axis] for k, axis in self.changing]

    def _meanings(self, sizes: Sequence[Size]) -> Sizes:
        pairs = zip(map(as_symbol, self.changing.values()), sizes, strict=True)
        return {symbol: size for symbol, size in pairs if symbol is not None}

    def _run_noting(self, notes: Tensors, note: Callable[[Tensors, Tensors], Tensors]) -> Tensors:
        """Run the loop again, with `notes = note(notes, carries)` before each step."""
        count = len(self.init)

        def run(block: Block, state: Tensors) -> Tensors:
            return replay(block, state[:count] + self.captures, self._meanings(self._sizes_of(state)))

        def step(state: Tensors) -> Tensors:
            return run(self.body, state) + note(state[count:], state[:count])

        return while_loop(lambda state: run(self.test, state)[0], step, self.init + notes, list(self.changing))[count:]

    def _history(self) -> tuple[Tensor, Tensors, Tensors]:
        """The number of steps; a tape for the sizes, and one for each carry that needs it; and where each tape ends."""

        def records(carries: Tensors) -> Tensors:
            sizes = [core.full([1], size, DType.int64) for size in self._sizes_of(carries)]
            return [core.concat(sizes, 0), *(_flat(carries[k]) for k in self.taped)]

        def measure(notes: Tensors, carries: Tensors) -> Tensors:
            return [notes[0] + 1, *(end + x.count for end, x in zip(notes[1:], records(carries), strict=True))]

        def write(notes: Tensors, carries: Tensors) -> Tensors:
            parts = list(zip(notes[: len(dtypes)], notes[len(dtypes) :], records(carries), strict=True))
            tapes = [core.scatter(tape, x, core.iota(x.count) + end, mode="set") for tape, end, x in parts]
            return tapes + [end + x.count for _, end, x in parts]

        dtypes = [DType.int64, *(self.types[k].dtype for k in self.taped)]
        trips, *ends = self._run_noting([_zero() for _ in range(len(dtypes) + 1)], measure)
        blank = [core.full([as_size(end)], 0, dtype) for end, dtype in zip(ends, dtypes, strict=True)]
        return trips, self._run_noting(blank + [_zero() for _ in dtypes], write)[: len(dtypes)], ends

    def pull_back(self, gradients: Sequence[Tensor | None], needs: Sequence[bool]) -> Tensors:
        """The gradients of the inputs that `needs` marks, which include the carries that gradients flow through."""
        (trips, tapes, last), count = self._history(), len(self.init)
        flowing, first = [k for k in range(count) if needs[k]], 1 + len(tapes)

        def step(state: Tensors) -> Tensors:
            ends, carried = state[1:first], state[first:]

            def take(tape: int, length: Size) -> Tensor:
                ends[tape] = ends[tape] - length
                return core.gather(tapes[tape], core.iota(length) + ends[tape])

            def recall(k: int, length: Size) -> Tensor:
                if k in self.finals:
                    return core.slice_axis(_flat(self.finals[k]), 0, 0, length)
                return take(1 + self.taped.index(k), length)

            sizes = self._meanings(as_shape(take(0, len(self.changing))))
            types = resized(tuple(self.types), sizes)
            before = [core.reshape(recall(k, type.numel), type.shape) for k, type in enumerate(types)]
            incoming = list(map(dict(zip(flowing, carried, strict=False)).get, range(count)))
            found = list(map(_flat, dense_vjp(self.body, before + self.captures, incoming, needs, sizes)))
            sums = [total + x for total, x in list(zip(carried, found, strict=True))[len(flowing) :]]
            return [state[0] - 1, *ends, *found[: len(flowing)], *sums]

        wanted = [x for x, need in zip(self.init + self.captures, needs, strict=True) if need]
        types = [self.types[k] for k in flowing] + [x.type for x in wanted[len(flowing) :]]
        given = [gradients[k] for k in flowing] + [None] * (len(wanted) - len(flowing))
        seeds = [core.full([t.numel], 0, t.dtype) if g is None else _flat(g) for t, g in zip(types, given, strict=True)]
        varying = {k for k, _ in self.changing}
        changing = [(first + position, 0) for position, k in enumerate(flowing) if k in varying]
        finals = while_loop(lambda state: state[0] > 0, step, [trips, *last, *seeds], changing)
        return [core.reshape(gradient, x.sizes) for gradient, x in zip(finals[first:], wanted, strict=True)]
