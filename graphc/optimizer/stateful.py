"""An optimizer's access to its variables, under the names by which subclasses of Paddle's reach them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, located
from graphc.graph.types import TensorType
from graphc.optimizer.accumulators import MASTER, Accumulators
from graphc.optimizer.updates import Hyperparameter
from graphc.tracing import core
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor


class Stateful:
    _multi_precision = False
    _name: str | None
    _state: Accumulators

    @property
    def _accumulators(self) -> dict[str, dict[str, Tensor]]:
        return {kind: variables for kind, variables in self._state.by_kind.items() if kind != MASTER}

    @functools.cached_property
    def _master_weights(self) -> dict[str, Tensor]:
        return self._state.by_kind[MASTER]

    def _is_dtype_fp16_or_bf16(self, dtype: DTypeLike) -> bool:
        return as_dtype(dtype).is_half

    def _has_master(self, parameter: Tensor) -> bool:
        return self._multi_precision and parameter.dtype.is_half

    def _weight(self, parameter: Tensor) -> Tensor:
        """What an update changes: the parameter, or with `multi_precision` its float32 copy."""
        if not self._has_master(parameter):
            return parameter
        type = TensorType(DType.float32, parameter.sizes)
        return self._state.obtain(MASTER, parameter, type, lambda: core.cast(parameter, DType.float32))

    def _kind(self, name: str, parameter: Tensor) -> str:
        return "_".join(filter(None, [f"{MASTER}_0" if self._has_master(parameter) else None, self._name, name]))

    def _add_accumulator(
        self,
        name: str,
        param: Tensor,
        dtype: DTypeLike | None = None,
        fill_value: Hyperparameter = 0.0,
        shape: Sequence[int] | None = None,
        type: object = None,
        device: object = None,
    ) -> Tensor:
        """The parameter's accumulator of this name. It is created, like the parameter by default, if it is new."""
        element = working_dtype(param.dtype) if dtype is None else as_dtype(dtype)
        sizes = param.sizes if shape is None else tuple(shape)

        def initial() -> Tensor:
            if isinstance(fill_value, Tensor):
                return core.broadcast(core.cast(core.reshape(fill_value, ()), element), sizes)
            return core.full(sizes, fill_value, element)

        return self._state.obtain(self._kind(name, param), param, TensorType(element, sizes), initial)

    def _get_accumulator(self, name: str, param: Tensor) -> Tensor:
        found = self._state.find(self._kind(name, param), param)
        if found is None:
            raise located(ArgumentError, f"{param.name!r} has no accumulator named {name!r}")
        return found

    _create_master_weight, _get_accumulator_master = _weight, _get_accumulator
