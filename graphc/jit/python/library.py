"""The functions of graphc that a trace does in its own way."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from graphc.autograd import defined
from graphc.autograd.py_layer import PyLayer, PyLayerContext
from graphc.framework.buffers import replace_buffer
from graphc.jit.python import calls, containers, equivalents, members, native, numbers, objects, rows, sequences
from graphc.jit.python.journal import CONTAINERS
from graphc.jit.python.outside import is_ours
from graphc.jit.python.purity import instead_of
from graphc.jit.python.tracer import refuse, tracer
from graphc.nn.layer.layers import Layer
from graphc.ops.manipulation.joining import concat, split, stack
from graphc.ops.math.conversion import to_tensor
from graphc.optimizer.optimizer import Optimizer
from graphc.static import arrays
from graphc.static.nn import control_flow
from graphc.tracing.bind import snapshot
from graphc.tracing.scopes import inside
from graphc.tracing.tensor import Tensor

for _name in ("item", "requires_grad_", "detach_", "contiguous", "clear_gradient"):
    instead_of(getattr(Tensor, _name))(getattr(members, _name))
for _module, _names in {control_flow: ("cond", "while_loop", "case"), arrays: arrays.__all__}.items():
    for _name in _names:
        instead_of(getattr(_module, _name))(functools.partial(calls.call, getattr(equivalents, _name)))
for _holding in (
    control_flow.is_bare,
    numbers.are_known,
    PyLayerContext.save_for_backward,
    PyLayerContext.saved_tensor,
):
    instead_of(_holding)(_holding)  # These look into none of their arguments' items.


@instead_of(Layer.__call__)
def _call_layer(layer: Layer, /, *inputs: Any, **kwargs: Any) -> Any:
    """A scope only labels ops, so nothing that it reads needs a guard."""
    with layer._as_scope() if "_full_name" in vars(layer) else inside(type(layer).__name__):
        return calls.call(Layer._call_with_hooks, layer, inputs, calls.born(kwargs))


@instead_of(defined.CompositeFunction.__call__)
def _call_composite(op: defined.CompositeFunction, /, *inputs: Any, **attrs: Any) -> Any:
    function, rule = (objects.attribute(op, name) for name in ("function", "rule"))
    return native.call_natively(defined.call, op.name, function, rule, inputs, attrs)


@instead_of(Tensor)
def _tensor(*data: Any) -> Any:
    return tracer.sharing.detached(data[0]) if data and isinstance(data[0], Tensor) else NotImplemented


def _has_rows(items: object) -> bool:
    return type(items) is list and rows.has_rows(containers.opened(items, with_rows=True))


def _joining(join: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return join(*args, **kwargs) if _has_rows(args[0] if args else kwargs.get("x")) else NotImplemented


instead_of(stack)(functools.partial(_joining, rows.stack))
instead_of(concat)(functools.partial(_joining, rows.concatenate))
instead_of(to_tensor)(functools.partial(_joining, functools.partial(rows.to_tensor, to_tensor)))


@instead_of(split, Tensor.split)
def _split(x: Any = None, num_or_sections: Any = None, *args: Any, **kwargs: Any) -> Any:
    return calls.born(rows.split(x, num_or_sections, *args, **kwargs)) if _has_rows(num_or_sections) else NotImplemented


@instead_of(control_flow.switch_case)
def _switch_case(branch_index: Any, branch_fns: Any, default: Any = None, name: Any = None) -> Any:
    functions = containers.as_dict(branch_fns) if isinstance(branch_fns, dict) else list(sequences.iterate(branch_fns))
    pairs = control_flow.numbered_cases(branch_index, functions)
    return calls.call(equivalents.case, pairs, default, name)


@instead_of(replace_buffer)
def _replace_buffer(held: Tensor | None, new: Tensor) -> Tensor:
    """The effects call the real one. A variable moves to a handle of its own there."""
    is_variable = held is not None and (held in tracer.buffers or objects.kind_of(held) is not Tensor)
    if is_variable and held is not new:
        tracer.buffers.add(new := snapshot(new))
    return new


@instead_of(PyLayer.apply.__func__)  # type: ignore[attr-defined]
def _apply(layer: type[PyLayer], *args: Any, **kwargs: Any) -> Any:
    def forward(context: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        calls.born(vars(context))
        return native.callback(objects.attribute(layer, "forward"))(context, *args, **kwargs)

    methods = {"forward": forward, "backward": native.callback(objects.attribute(layer, "backward"))}
    twin: Any = type(layer.__name__, (PyLayer,), {name: staticmethod(method) for name, method in methods.items()})
    args = tuple(containers.opened(x) if isinstance(x, CONTAINERS) else x for x in args)
    return calls.born(twin.apply(*args, **kwargs))


@instead_of(Optimizer.minimize)
def _minimize(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
    """Its rate is an input, and its moments are variables that it makes as it is traced."""
    source = tracer.outside.sources[id(optimizer)]
    if not is_ours(type(optimizer)):
        refuse(f"{source.path} is an optimizer of the user's own")
    tracer.guards.require(f"{source.name} is {tracer.guards.constant(optimizer)}", source.path)
    native.pin(optimizer, skipped=("_learning_rate", "_state", "_rate_name"))
    if id(optimizer._learning_rate) in tracer.outside.sources:
        native.require_unchanged(optimizer._learning_rate)
    originals = {handle: given.source.value for handle, given in tracer.inputs.by_handle.items()}

    def minimize(loss: Tensor, startup_program: None = None, parameters: Any = None, no_grad_set: Any = None) -> Any:
        chosen, skipped = (given and [originals.get(x, x) for x in given] for given in (parameters, no_grad_set))
        _, pairs = optimizer.minimize(loss, startup_program, chosen, skipped)
        return [], [(tracer.sharing.adopt(parameter), gradient) for parameter, gradient in pairs]

    return native.call_natively(minimize, *args, **kwargs)
