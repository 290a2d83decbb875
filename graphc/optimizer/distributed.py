"""Wrappers of optimizers, such as the one that `fleet.distributed_optimizer` returns."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from graphc.autograd.replicas import average_in_place, equalise, mean_gradients, require_same, row_count
from graphc.framework.backward import frame_of
from graphc.framework.defaults import defaults
from graphc.framework.program import Program, program_of
from graphc.framework.variables import Persistent
from graphc.graph.errors import DTypeError, located
from graphc.graph.nodes import Op
from graphc.nn.layer.data_parallel import replicated_parameters
from graphc.optimizer.optimizer import Optimizer
from graphc.optimizer.recording import Pairs, is_eager, minimizing, recording_updates
from graphc.passes.program import data_parallel
from graphc.tracing import world
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import in_dynamic_mode, rebind, recording
from graphc.tracing.mode import mode, using
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows


class OptimizerWrapper:
    """Changes the gradients on their way to an optimizer, or to another wrapper. All else is forwarded."""

    _optimizer: Any

    def __init__(self, optimizer: Optimizer | OptimizerWrapper, **own: Any) -> None:
        if not isinstance(optimizer, Optimizer | OptimizerWrapper):
            raise located(DTypeError, f"optimizer must be an Optimizer, not {type(optimizer).__name__}")
        vars(self).update(own, _optimizer=optimizer, _inner_opt=optimizer, user_defined_optimizer=optimizer)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._optimizer, name, value)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameters: Sequence[Tensor | str] | None = None,
        no_grad_set: Collection[Tensor | str] | None = None,
        *,
        parameter_list: Sequence[Tensor | str] | None = None,
    ) -> tuple[list[Op], Pairs]:
        """As the optimizer's, but the pairs hold the changed gradients. `parameter_list` is `parameters`."""
        chosen = parameters or parameter_list
        with minimizing(loss, lambda: self.backward(loss, startup_program, chosen, no_grad_set)) as own:
            pairs = self._changed_by_all(own, startup_program)
            return self._apply(pairs, startup_program), pairs

    def apply_gradients(self, params_grads: Sequence[tuple[Tensor, Tensor | None]]) -> Any:
        """Change the gradients, then clip, regularize and update."""
        return self._apply(self._changed_by_all([(p, g) for p, g in params_grads if g is not None], None), None)

    def _changed_by_all(self, pairs: Pairs, startup: Program | None) -> Pairs:
        inner, pairs = self._optimizer, self._changed(pairs, startup)
        return inner._changed_by_all(pairs, startup) if isinstance(inner, OptimizerWrapper) else pairs

    def _changed(self, pairs: Pairs, startup: Program | None) -> Pairs:
        raise NotImplementedError

    def _apply_if(self, condition: Tensor, pairs: Pairs, startup: Program | None) -> None:
        """Record the optimizer's step, which changes nothing in a run where `condition` is false."""
        frame = frame_of(pairs[0][1])
        program = program_of(frame.program)
        before = dict(program.updates)
        self._optimizer._apply(pairs, startup)
        with recording_updates(frame, startup), using(casts=None):
            for name, new in list(program.updates.items()):
                if new is not before.get(name) and (old := before.get(name) or program.named(name)):
                    rebind(program.var(name), select(condition, Tensor(new), Tensor(old)))


class DistributedOptimizer(OptimizerWrapper):
    """Averages the gradients over all ranks, then lets `optimizer` clip and apply them."""

    _job: world.World

    def __init__(self, optimizer: Optimizer | OptimizerWrapper) -> None:
        super().__init__(optimizer, _job=world.join())
        if self._job.size > 1:
            optimizer._native_steps.replicate()
        if in_dynamic_mode():
            equalise(optimizer._parameters(), self._job)

    def step(self) -> None:
        """Replace each `.grad` by its mean over the ranks, and update the parameters."""
        parameters = self._optimizer._parameters()
        if self._job.size > 1 and all(map(is_eager, parameters)):  # Otherwise the optimizer says what is wrong.
            wrapped = replicated_parameters()
            average_in_place([parameter for parameter in parameters if parameter not in wrapped], self._job)
        self._optimizer.step()

    def _changed(self, pairs: Pairs, startup: Program | None) -> Pairs:
        if not pairs or is_eager(pairs[0][1]):
            wrapped = replicated_parameters()  # Their gradients are averaged already.
            means = mean_gradients([(p, g) for p, g in pairs if p not in wrapped], self._job)
            return [(p, g) for p, g in pairs if p in wrapped] + means
        frame = frame_of(pairs[0][1])
        with recording_updates(frame, startup):
            if mode.static:
                program = program_of(frame.program)
                variables = [variable for variable in program.list_vars() if isinstance(variable, Persistent)]
                self._equalise(variables, defaults.startup)
                data_parallel.separate_random_streams(program, self._job.rank)
            require_same([f"a {'sparse ' * bool(as_rows(g))}gradient of {p.type}" for p, g in pairs], self._job)
            counts = zip(*self._job.exchange("minimize", [row_count(g) for _, g in pairs]), strict=True)
            most_rows = [None if None in theirs else max(theirs) for theirs in counts]
            averages = data_parallel.average_gradients([g for _, g in pairs], most_rows, self._job.size)
        return [(parameter, mean) for (parameter, _), mean in zip(pairs, averages, strict=True)]

    def _equalise(self, variables: Sequence[Tensor], startup: Program) -> None:
        """Start from rank 0's values: those that exist now, and those that the startup Program will make."""
        equalise(variables, self._job)
        with recording(startup):
            data_parallel.copy_from_first_rank([v for v in variables if v.name in startup.updates], self._job.size)
