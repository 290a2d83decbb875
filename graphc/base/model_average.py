"""`incubate.ModelAverage`: the parameters' mean over a window of the latest steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphc.framework.defaults import defaults
from graphc.framework.program import Program
from graphc.graph.dtypes import Array, DType
from graphc.graph.nodes import Op
from graphc.optimizer.optimizer import Optimizer, Parameters
from graphc.optimizer.recording import Pairs
from graphc.static.helpers import training_only
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.bind import in_dynamic_mode, rebind
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor

__all__ = ["ModelAverage"]


class ModelAverage(Optimizer):
    """Averages over the current window of steps and the one before it.

    A window ends once it has `average_window_rate` of all steps so far or `max_average_window`, but not before it has
    `min_average_window`. An eager `step` adds the parameters that have a gradient. A run of the main Program adds all.
    """

    def __init__(
        self,
        average_window_rate: float,
        parameters: Parameters = None,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        name: str | None = None,
    ) -> None:
        super().__init__(0.0, parameters, name=name)
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        self._declared: dict[Tensor, list[Tensor]] = {}
        self._trained: dict[Tensor, Array] = {}  # While the averages stand in their place.
        if not in_dynamic_mode():
            self._param_groups = self._param_groups or list(defaults.main.all_parameters())
            with training_only():
                self._accumulate(self._parameters())

    def _totals(self, parameter: Tensor) -> list[Tensor]:
        """The sums of the current window and of the one before, their lengths, and the number of all steps."""
        if parameter not in self._declared:  # Asked again, a variable would join whichever Program is the main one.
            shapes = {"sum": None, "old_sum": None, "num_accumulates": (), "old_num_accumulates": (), "num_updates": ()}
            self._declared[parameter] = [
                self._add_accumulator(name, parameter, DType.float64, shape=shape) for name, shape in shapes.items()
            ]
        return self._declared[parameter]

    def _accumulate(self, parameters: Sequence[Tensor]) -> None:
        with using(grad_enabled=False):
            for parameter in parameters:
                total, old_total, length, old_length, steps = self._totals(parameter)
                rebind(steps, steps + 1)
                window, count = minimum(steps * self.average_window, self.max_average_window), length + 1
                ends = (count >= self.min_average_window) & (count >= window)
                grown_total = total + core.cast(parameter, DType.float64)
                for current, old, grown in (total, old_total, grown_total), (length, old_length, count):
                    rebind(old, select(ends, grown, old))
                    rebind(current, select(ends, 0, grown))

    def _apply(self, pairs: Pairs, startup: Program | None) -> list[Op]:
        if in_dynamic_mode():
            self._accumulate([parameter for parameter, _ in pairs])
        return []

    @contextmanager
    def apply(self, executor: object = None, need_restore: bool = True) -> Iterator[None]:
        """Inside a `with` block, each parameter that has had a step is its average. Or else until `restore`."""
        for parameter in self._parameters():
            total, old_total, length, old_length, _ = (x.numpy() for x in self._totals(parameter))
            if length + old_length:
                self._trained.setdefault(parameter, parameter.numpy())
                parameter.set_value((total + old_total) / (length + old_length))
        try:
            yield
        finally:
            if need_restore:
                self.restore()

    def restore(self, executor: object = None) -> None:
        """Put back what `apply` replaced."""
        while self._trained:
            parameter, array = self._trained.popitem()
            parameter.set_value(array)
