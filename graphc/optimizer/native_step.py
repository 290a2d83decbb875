"""An eager step as one Program that updates all parameters and accumulators in place.

The optimizer's Python then runs once, so this is only for graphc's own updates, all of whose settings are known.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.eager.observing import OBSERVERS, Event, clock, each_op_is_seen, report
from graphc.eager.warming import BUDGET, Budget, Heat, Policy, earnings, policy
from graphc.eager.work import Work
from graphc.framework.program import Program
from graphc.framework.variables import State
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import user_location
from graphc.graph.forking import COMPILING
from graphc.graph.types import TensorType
from graphc.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from graphc.optimizer.recording import Pairs
from graphc.regularizer import L1Decay, L2Decay
from graphc.runtime.execution.store import VariableStore
from graphc.tracing import aliases, staging, world
from graphc.tracing.bind import apply, on_numpy, recording
from graphc.tracing.mode import mode, using
from graphc.tracing.placement import card_of_tensor, named_card, on_card
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.storage import Storage
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import EagerRows, from_rows, parts_of

if TYPE_CHECKING:
    from graphc.optimizer.optimizer import Optimizer

_MOST_KINDS = 8
_array_of = operator.attrgetter("array")
_PLAIN = frozenset([type(None), bool, int, float, str, np.float32, np.float64])
_KNOWN = (ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue, L1Decay, L2Decay)
HOOKS = frozenset(["_create_accumulators", "_append_optimize_op", "_finish_update"])
_PARTS_OF_A_STEP = HOOKS | {"_update", "_regularized", "_add_accumulator", "_create_param_lr", "_global_learning_rate"}


def overrides(optimizer: object, methods: frozenset[str]) -> bool:
    """Whether the user has put code of their own in the place of one of these methods."""
    foreign = [kind for kind in type(optimizer).__mro__[:-1] if not kind.__module__.startswith(f"{__package__}.")]
    return not all(methods.isdisjoint(vars(owner)) for owner in (optimizer, *foreign))


class _Unknown(Exception):
    """A step depends on something that could change unseen."""


class Steps:
    """The code for the kinds of step that an optimizer took last. A copy starts with none."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, tuple[Work, Heat | NativeStep]] = {}
        self._has_compiled, self._budget = False, Budget() if world.is_launched() else BUDGET

    def replicate(self) -> None:
        """Give the same bits as the other ranks of a job, whatever other work each has done."""
        self._budget = Budget()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Steps, ()

    def take(self, optimizer: Optimizer, pairs: Pairs) -> None:
        """What it makes for the parameters, it makes on their device."""
        cards = {card_of_tensor(parameter) for parameter, _ in pairs} if GPU_IS_USED else ()
        with on_card(cards.pop()) if len(cards) == 1 else nullcontext():
            self._take(optimizer, pairs)

    def _take(self, optimizer: Optimizer, pairs: Pairs) -> None:
        def in_ops() -> None:
            rate, device = optimizer._eager_rate(), mode.device
            with nullcontext() if self._budget is BUDGET or each_op_is_seen() else on_numpy(), using(device=device):
                staging.all_at_once(lambda: optimizer._update_all(pairs, rate))

        if OBSERVERS and each_op_is_seen():
            return in_ops()
        try:
            kind, arrays = _kind_and_gradients(optimizer, pairs)
        except _Unknown:
            return in_ops()  # Each op may get a kernel of its own.
        began = OBSERVERS and clock()
        work, step = self._kinds.get(kind) or self._add(kind, optimizer, pairs)
        if isinstance(step, Heat) and self._is_due(step, work, pairs):
            step, self._has_compiled = NativeStep(optimizer, pairs), True
            self._kinds[kind] = work, step
            BUDGET.kernels += 1
        if isinstance(step, Heat):
            with on_numpy():
                in_ops()
        elif step.run([np.array(optimizer.get_lr()), *arrays]):
            BUDGET.credit += earnings(work)
        else:
            return in_ops()
        if began:
            report(
                Event(f"{type(optimizer).__name__}.step", user_location(), began, clock(), not isinstance(step, Heat))
            )

    def _add(self, kind: Hashable, optimizer: Optimizer, pairs: Pairs) -> tuple[Work, Heat]:
        updated = [(parts_of(g)[-1] if optimizer._keeps_to_rows(x) else x).type for x, g in pairs]
        work = Work.of_update([x.type for x, _ in pairs], updated, optimizer._passes)
        self._kinds = dict(list(self._kinds.items())[1 - _MOST_KINDS :]) | {kind: (work, heat := Heat())}
        return work, heat

    def _is_due(self, heat: Heat, work: Work, pairs: Pairs) -> bool:
        """The first step after a compiled function is expected to recur."""
        if mode.device and mode.device[0]:
            return True
        if (setting := policy()) is not Policy.AUTO:
            return setting is Policy.NATIVE
        is_expected = not self._has_compiled and any(getattr(x, "has_compiled_gradient", False) for x, _ in pairs)
        return is_expected or heat.is_due(work, self._budget)


def _setting(item: Any) -> Hashable:
    if type(item) in _PLAIN:
        return item  # type: ignore[no-any-return]
    if type(item) is tuple:
        return _settings(item)
    if type(item) in _KNOWN:
        return type(item).__name__, _options(vars(item))
    raise _Unknown


def _settings(items: Sequence[Any]) -> Hashable:
    return tuple(items if _PLAIN.issuperset(map(type, items)) else map(_setting, items))


def _options(options: dict[str, Any]) -> Hashable:
    return (*options, _settings([item for name, item in options.items() if name != "params"]))


def _kind_and_gradients(optimizer: Optimizer, pairs: Pairs) -> tuple[Hashable, list[Array]]:
    """The kind is all that the step's ops follow from. It has parameters by identity, and the step keeps them alive."""
    if overrides(optimizer, _PARTS_OF_A_STEP) or (GPU_IS_USED and mode.device is None):  # On several devices.
        raise _Unknown
    kind: list[Hashable] = [mode.device, _options(optimizer._defaults)]
    settings, arrays = [optimizer._grad_clip, optimizer.regularization], list[Array]()
    for parameter, gradient in pairs:
        if not isinstance(parameter, State) or not isinstance(gradient, Tensor):
            raise _Unknown
        own, value = parameter.value, gradient.value
        if not (isinstance(own, EagerValue) and isinstance(value, EagerValue)) or value.type != own.type:
            raise _Unknown
        arrays += (value.ids, value.rows) if isinstance(value, EagerRows) else (value.array,)
        kind += (id(parameter), own.type, len(arrays))
        settings += optimizer._settings_of(parameter)
    for group in optimizer._groups():
        kind += (len(group) > 1 and _options(group), *map(id, group["params"]))
    return (*kind, _settings(settings)), arrays


class NativeStep:
    def __init__(self, optimizer: Optimizer, pairs: Pairs) -> None:
        program, self._names, self._card = Program(), list[str](), named_card(None)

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
            gradients = [(parameter, fed_gradient(parameter, parts_of(gradient))) for parameter, gradient in pairs]
            optimizer._update_all(gradients, rate)
        # The variables are lent for each run. As a Scope's guests they could not be shared with another Scope.
        self._variables, program.variables = program.variables, {}
        self._store, self._places = VariableStore(), list[aliases.Place]()
        self._storages, self._lent = list[Storage](), list[Array]()
        with COMPILING:
            from graphc.runtime.execution.runner import Runner  # The compiler is loaded on first use.
            from graphc.runtime.options import Options

            self._runner = Runner(program, [], program.updates, Options.from_environment(card=self._card))
        self._positions = [self._names.index(name) for name, _ in self._runner.inputs.feeds]

    def run(self, arrays: list[Array]) -> bool:
        """Only the native call changes a value, and no interrupt ends that half way."""
        variables = self._variables.values()
        is_elsewhere = GPU_IS_USED and any(card_of_tensor(variable) is not self._card for variable in variables)
        if (is_elsewhere or list(map(aliases.place_of, variables)) != self._places) and not self._take_hold():
            return False
        with self._store.lock:  # No other thread starts to read meanwhile.
            return self._run_locked(arrays)

    def _take_hold(self) -> bool:
        """Of the variables' Storages, unless a Scope alone holds one, or it is not the variable's alone."""
        variables = self._variables.values()
        if not all(variable.is_eager for variable in variables):
            return False
        for variable in variables:  # Its state follows the parameters.
            aliases.move(variable, self._card)
        places = list(map(aliases.placed, variables))
        storages = [place.family.storage for place in places]
        if len(set(storages)) < len(storages) or not all(place.is_whole for place in places):
            return False
        for storage in storages:
            storage.admit_writer(self._store)
        self._lent, self._storages, self._places = [], storages, places
        return True

    def _run_locked(self, arrays: list[Array]) -> bool:
        runner, store = self._runner, self._store
        if not Storage.recall_all(self._storages):  # Whatever has read the old values keeps them, gradients included.
            return False
        if not self._lent or not all(map(operator.is_, self._lent, map(_array_of, self._storages))):
            store.rearranged()
            for name, place in zip(self._variables, self._places, strict=True):
                store.arrays[name] = place.family.storage.elements(place.layout)
            self._lent = list(map(_array_of, self._storages))
        feeds = tuple([arrays[k] if self._card else np.asarray(arrays[k], order="C") for k in self._positions])
        if runner.latest is None or runner.latest.run(feeds, store) is None:
            runner.run_slowly({self._names[position]: arrays[position] for position in self._positions}, store)
        return True
