"""The optimizer that `fleet.distributed_optimizer` returns."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from graphc.framework.backward import frame_of
from graphc.framework.defaults import defaults
from graphc.framework.program import Program, program_of
from graphc.framework.variables import Persistent
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, located
from graphc.graph.nodes import Op
from graphc.optimizer.optimizer import Optimizer
from graphc.optimizer.recording import Pairs, is_eager, minimizing, recording_updates
from graphc.passes.program import data_parallel
from graphc.tracing import core, random_bits, world
from graphc.tracing.bind import apply, eagerly, in_dynamic_mode, recording
from graphc.tracing.mode import mode, using
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows


class DistributedOptimizer:
    """Averages the gradients over all ranks, then lets `optimizer` clip and apply them. All else is forwarded."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer, self._job = optimizer, world.join()
        if self._job.size > 1:
            optimizer._native_steps.replicate()
        if in_dynamic_mode():
            self._equalise(optimizer._parameters(), None)
            rank = core.scalar(self._job.rank, DType.int64)
            random_bits.restart(data_parallel.shift_stream(random_bits.generator, rank))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def step(self) -> None:
        """Replace each `.grad` by its mean over the ranks, and update the parameters."""
        parameters = self._optimizer._parameters()
        if all(map(is_eager, parameters)):  # Otherwise the optimizer says what is wrong.
            for parameter, mean in self._eager_means([(p, p.grad) for p in parameters if not p.stop_gradient]):
                parameter.grad = mean
        self._optimizer.step()

    def minimize(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameters: Sequence[Tensor | str] | None = None,
        no_grad_set: Collection[Tensor | str] | None = None,
        *,
        parameter_list: Sequence[Tensor | str] | None = None,
    ) -> tuple[list[Op], Pairs]:
        """As the optimizer's, but the pairs hold the means. `parameter_list` is fleet's name for `parameters`."""
        chosen = parameters or parameter_list
        with minimizing(loss, lambda: self._optimizer.backward(loss, startup_program, chosen, no_grad_set)) as own:
            pairs = self._means(own, startup_program)
            return self._optimizer._apply(pairs, startup_program), pairs

    def apply_gradients(self, params_grads: Sequence[tuple[Tensor, Tensor | None]]) -> list[Op]:
        """Average this rank's gradients with the others', then clip, regularize and update."""
        return self._optimizer.apply_gradients(self._means([(p, g) for p, g in params_grads if g is not None], None))

    def _means(self, pairs: Pairs, startup: Program | None) -> Pairs:
        if not pairs or is_eager(pairs[0][1]):
            return self._eager_means(pairs)
        frame = frame_of(pairs[0][1])
        with recording_updates(frame, startup):
            if mode.static:
                program = program_of(frame.program)
                variables = [variable for variable in program.list_vars() if isinstance(variable, Persistent)]
                self._equalise(variables, defaults.startup)
                data_parallel.separate_random_streams(program, self._job.rank)
            self._require_same([f"a {'sparse ' * bool(as_rows(g))}gradient of {p.type}" for p, g in pairs])
            counts = zip(*self._job.exchange("minimize", [_row_count(g) for _, g in pairs]), strict=True)
            most_rows = [None if None in theirs else max(theirs) for theirs in counts]
            means = data_parallel.average_gradients([g for _, g in pairs], most_rows, self._job.size)
        return [(parameter, mean) for (parameter, _), mean in zip(pairs, means, strict=True)]

    def _eager_means(self, pairs: Sequence[tuple[Tensor, Tensor | None]]) -> Pairs:
        """Ranks may have taken different paths: a gradient that only some have is zero on the others."""
        self._require_same([f"a trainable parameter of {p.type}" for p, _ in pairs])
        own = ["absent" if g is None else _row_count(g) for _, g in pairs]
        parameters, gradients, most_rows = [], [], []
        with eagerly(), using(grad_enabled=False):
            for (parameter, gradient), *theirs in zip(pairs, *self._job.exchange("step", own), strict=True):
                if set(theirs) != {"absent"}:
                    is_sparse = all(isinstance(count, int) for count in theirs)
                    gradient = core.zeros_like(parameter) if gradient is None else gradient
                    parameters.append(parameter)
                    gradients.append(gradient if is_sparse else apply(prim.identity, gradient))
                    most_rows.append(max(theirs) if is_sparse else None)
            means = data_parallel.average_gradients(gradients, most_rows, self._job.size)
        return list(zip(parameters, means, strict=True))

    def _equalise(self, variables: Sequence[Tensor], startup: Program | None) -> None:
        """Start from rank 0's values: those that exist now, and those that the startup Program will make."""
        self._require_same([f"a variable of {v.type}" for v in variables], [v.name for v in variables])
        with eagerly():
            data_parallel.copy_from_first_rank([v for v in variables if v.is_eager], self._job.size)
        if startup is not None:
            with recording(startup):
                data_parallel.copy_from_first_rank([v for v in variables if v.name in startup.updates], self._job.size)

    def _require_same(self, items: list[str], names: Sequence[str] = ()) -> None:
        """Raise on every rank unless all have these items. Names only label them: they may differ between ranks."""
        first, *others = self._job.exchange("the comparison of the ranks' models", (items, names))
        for rank, other in enumerate(others, 1):
            for position, (ours, theirs) in enumerate(itertools.zip_longest(first[0], other[0], fillvalue="nothing")):
                if ours != theirs:
                    name = "".join(f" ({known!r})" for known in max(first[1], other[1], key=len)[position:][:1])
                    detail = f"number {position}{name}: rank 0 has {ours}, but rank {rank} has {theirs}"
                    raise located(ShapeError, "the ranks' parameters differ in shape, dtype or number", detail)


def _row_count(gradient: Tensor) -> int | None:
    """How many ids a sparse gradient has, if that is known before a run."""
    sparse = as_rows(gradient)
    count = sparse[0].sizes[0] if sparse else None
    return count if isinstance(count, int) else None
