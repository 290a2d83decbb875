"""An eager step as one Program that updates all parameters and accumulators in place.

The optimizer's Python then runs once, so this is only for graphc's own classes, all of whose settings are known.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.framework.program import Program
from graphc.framework.variables import State
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.forking import COMPILING
from graphc.graph.types import TensorType
from graphc.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from graphc.optimizer.recording import Pairs
from graphc.regularizer import L1Decay, L2Decay
from graphc.runtime.execution.store import VariableStore
from graphc.tracing import aliases
from graphc.tracing.bind import apply, recording
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows, from_rows
from graphc.utils.warming import Warming

if TYPE_CHECKING:
    from graphc.optimizer.optimizer import Optimizer

_WORK_OF_A_PARAMETER = 30_000  # The elements that NumPy would update while Python prepares one parameter's update.
_PLAIN = (type(None), bool, int, float, str, np.float32, np.float64)
_KNOWN = (ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue, L1Decay, L2Decay)


class _Unknown(Exception):
    """A step depends on something that could change unseen."""


def step_natively(optimizer: Optimizer, pairs: Pairs, steps: Warming[NativeStep]) -> bool:
    """Update the parameters, or return False having changed nothing."""
    parts = [as_rows(gradient) or (gradient,) for _, gradient in pairs]
    try:
        kind = _kind(optimizer, pairs, parts)
    except _Unknown:
        return False
    arrays = [part.array for group in parts for part in group]
    work = sum(array.size for array in arrays) + _WORK_OF_A_PARAMETER * len(pairs)
    is_expected = any(getattr(parameter, "has_compiled_gradient", False) for parameter, _ in pairs)
    step = steps.code_for(kind, work, lambda: NativeStep(optimizer, pairs, parts), is_expected=is_expected)
    return step is not None and step.run([np.array(optimizer.get_lr()), *arrays])


def _setting(item: Any) -> Hashable:
    if type(item) in _PLAIN:
        return item  # type: ignore[no-any-return]
    if type(item) in _KNOWN:
        return type(item).__name__, _settings(vars(item))
    raise _Unknown


def _settings(options: dict[str, Any]) -> Hashable:
    return tuple([(name, _setting(item)) for name, item in options.items() if name != "params"])


def _kind(optimizer: Optimizer, pairs: Pairs, parts: Sequence[Sequence[Tensor]]) -> Hashable:
    """All that the step's ops follow from. Parameters are there by identity, and the step keeps them alive."""
    if not type(optimizer).__module__.startswith(f"{__package__}.") or "_update" in vars(optimizer):
        raise _Unknown
    members = []
    for (parameter, gradient), group in zip(pairs, parts, strict=True):
        if not isinstance(parameter, State) or not parameter.is_eager or hasattr(gradient, "components"):
            raise _Unknown
        if not gradient.is_eager or gradient.type != parameter.type:
            raise _Unknown
        members.append((id(parameter), parameter.type, len(group), *map(_setting, optimizer._settings_of(parameter))))
    groups = [(_settings(group), *map(id, group["params"])) for group in optimizer._groups()]
    shared = _settings(optimizer._defaults), _setting(optimizer._grad_clip), _setting(optimizer.regularization)
    return shared, tuple(groups), tuple(members)


class NativeStep:
    def __init__(self, optimizer: Optimizer, pairs: Pairs, parts: Sequence[Sequence[Tensor]]) -> None:
        program, self._names = Program(), list[str]()

        def fed(type: TensorType) -> Tensor:
            self._names.append(f"@feed{len(self._names)}")
            return apply(prim.data, name=self._names[-1], type=type)

        def fed_gradient(parameter: Tensor, group: Sequence[Tensor]) -> Tensor:
            if len(group) == 1:
                return fed(parameter.type)
            count = program.fresh_symbol()
            ids, rows = (fed(TensorType(part.dtype, (count, *part.sizes[1:]))) for part in group)
            return from_rows(ids, rows, parameter.sizes[0])

        with recording(program), using(grad_enabled=False, group=0):
            rate = fed(TensorType(DType.float64, ()))
            gradients = [(p, fed_gradient(p, group)) for (p, _), group in zip(pairs, parts, strict=True)]
            optimizer._update_all(gradients, rate)
        # The variables are lent for each run. As a Scope's guests they could not be shared with another Scope.
        self._variables, program.variables = program.variables, {}
        self._store, self._places = VariableStore(), list[aliases.Place]()
        self._lent: dict[str, Array] = {}
        with COMPILING:
            from graphc.runtime.execution.runner import Runner  # The compiler is loaded on first use.
            from graphc.runtime.options import Options

            self._runner = Runner(program, [], program.updates, Options.from_environment())
        self._positions = [self._names.index(name) for name, _ in self._runner.inputs.feeds]

    def run(self, arrays: list[Array]) -> bool:
        """Only the native call changes a value, and no interrupt ends that half way."""
        places = [aliases.placed(x) for x in self._variables.values()]
        storages = [place.family.storage for place in places]
        if places != self._places:
            if len(set(storages)) < len(storages) or not all(place.is_whole for place in places):
                return False
            self._places, self._lent = places, {}
        runner, store = self._runner, self._store
        if runner.finds_nans or any(storage.home is not None for storage in storages):
            return False
        for name, place, storage in zip(self._variables, places, storages, strict=True):
            storage.recall()  # Whatever has read the old values keeps them, gradients included.
            storage.version += 1
            if self._lent.get(name) is not storage.array:
                store.rearranged()
                store.arrays[name] = storage.elements(place.layout)
                self._lent[name] = storage.array
        feeds = tuple([np.asarray(arrays[position], order="C") for position in self._positions])
        if runner.latest is None or runner.latest.run(feeds, store) is None:
            runner.run_slowly({self._names[position]: arrays[position] for position in self._positions}, store)
        return True
