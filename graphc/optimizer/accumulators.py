"""An optimizer's variables: moments, step counters and float32 copies, by kind and parameter."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from graphc.framework.scope import global_scope
from graphc.framework.variables import State, create_variable, fresh_name
from graphc.graph.dtypes import DType, as_tensor_data
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.types import TensorType
from graphc.runtime.execution.store import STARTUP_HINTS
from graphc.tracing import core, staging
from graphc.tracing.bind import eagerly, rebind
from graphc.tracing.mode import mode, using
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import has_own_value

MASTER = "fp32_master"  # The kind of a half-precision parameter's float32 copy.


class Accumulators:
    """Creates each variable when it is first asked for, and converts them to and from a state dict."""

    def __init__(self) -> None:
        self._labels: dict[Tensor | str, str] = {}
        self._taken: set[str] = set()
        self._variables: dict[str, Tensor] = {}  # By key: "<label>_<kind>_0", as in Paddle.
        self.by_kind = collections.defaultdict[str, dict[str, Tensor]](dict)  # The same, by kind and label.
        self.rate = core.scalar(0.0, DType.float64)  # That of the latest eager step. Subclasses use it as a key.
        self._loaded: dict[str, Any] = {}  # From `load`, for variables that do not exist yet.

    def label(self, parameter: Tensor) -> str:
        """The parameter's name when it was first seen, made distinct from those of the others."""
        identity = parameter if parameter in self._labels or has_own_value(parameter) else parameter.name
        if identity not in self._labels:
            candidates = itertools.chain([parameter.name], (f"{parameter.name}_{k}" for k in itertools.count(1)))
            self._labels[identity] = next(label for label in candidates if label not in self._taken)
            self._taken.add(self._labels[identity])
        return self._labels[identity]

    def distinct(self, parameters: Iterable[Tensor]) -> list[Tensor]:
        """The first handle of each weight."""
        first: dict[str, Tensor] = {}
        for parameter in parameters:
            first.setdefault(self.label(parameter), parameter)
        return list(first.values())

    def find(self, kind: str, parameter: Tensor) -> Tensor | None:
        return self._variables.get(f"{self.label(parameter)}_{kind}_0")

    def obtain(self, kind: str, parameter: Tensor, type: TensorType, initial: Callable[[], Tensor]) -> Tensor:
        stem = f"{self.label(parameter)}_{kind}"
        key, variable = f"{stem}_0", self.find(kind, parameter)
        if variable is not None and (not mode.static or has_own_value(variable)):
            return variable
        if variable is None and key not in self._loaded:
            self._refuse_strangers(key)
        # In static mode a known variable is declared again, since this may be another pair of Programs.
        name = fresh_name(stem) if variable is None else variable.name
        variable = create_variable(State, name, type, initial)
        if key in self._loaded:
            _assign(variable, _checked(key, self._loaded[key], type))
        self._variables[key] = self.by_kind[kind][self.label(parameter)] = variable
        self._loaded.pop(key, None)
        return variable

    def _refuse_strangers(self, missing: str) -> None:
        """Starting from zero is right for a parameter that had no gradient yet, but not if the names differ."""
        prefixes = tuple(f"{label}_" for label in self._labels.values())
        stranger = next((key for key in self._loaded if not key.startswith(prefixes)), None)
        if stranger is not None:
            raise located(
                ArgumentError,
                f"the loaded optimizer state has no {missing!r}, but has {stranger!r}, which fits no parameter",
                "hint: parameters are matched by name; build the model under utils.unique_name.guard()",
            )

    def state_dict(self) -> dict[str, Any]:
        entries, suffix = self._loaded | self._variables, f"_{MASTER}_0"
        masters = {key.removesuffix(suffix): entries.pop(key) for key in list(entries) if key.endswith(suffix)}
        return entries | ({"master_weights": masters} if masters else {})

    def load(self, state: Mapping[str, Any]) -> None:
        """Take all of a state dict's entries, or on an error none."""
        given = {re.sub(r"_\d+$", "_0", key): item for key, item in state.items() if key != "master_weights"}
        given |= {f"{label}_{MASTER}_0": item for label, item in state.get("master_weights", {}).items()}
        tensors = {key: _as_tensor(item) for key, item in given.items()}
        for key, variable in self._variables.items():
            if key not in tensors:
                raise located(ArgumentError, f"the state dict has no {key!r}")
            tensors[key] = _checked(key, tensors[key], variable.type)
        new = {variable: tensors.pop(key) for key, variable in self._variables.items()}
        if mode.static:
            if not new or not all(has_own_value(x) or global_scope().find_var(x.name) for x in new):
                raise located(ArgumentError, "the accumulators are not in the Scope yet", *STARTUP_HINTS)
            arrays = {variable.name: tensor.array for variable, tensor in new.items()}
            return global_scope().assign({variable.name: variable for variable in new}, arrays)
        with eagerly():
            staging.assign_all(new, functools.partial(setattr, self, "_loaded", tensors))


def _as_tensor(item: Any) -> Tensor:
    with eagerly():
        return core.constant(item.array if isinstance(item, Tensor) else as_tensor_data(np.array(item)))


def _checked(key: str, tensor: Tensor, type: TensorType) -> Tensor:
    if tensor.sizes != type.shape and not tensor.count == type.numel == 1:
        raise located(ShapeError, f"the state dict's {key!r} is {tensor.type}, but the optimizer's is {type}")
    with eagerly():
        return core.cast(core.reshape(tensor, type.shape), type.dtype)


def _assign(variable: Tensor, tensor: Tensor) -> None:
    with eagerly(), using(grad_enabled=False):
        rebind(variable, tensor)
