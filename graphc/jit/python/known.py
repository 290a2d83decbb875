"""The built-in functions that are known to be pure, and those of any origin that a trace does in its own way."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import operator
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

from graphc.autograd.py_layer import PyLayer, PyLayerContext
from graphc.framework.buffers import replace_buffer
from graphc.jit.python import calls, containers, equivalents, members, native, numbers, objects, rows, sequences, text
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import CONTAINERS, content_of, refill
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import is_fixed, is_ours, is_value
from graphc.jit.python import sequences
from graphc.jit.python.tracer import refuse, tracer
from graphc.nn.layer.layers import Layer
from graphc.ops.manipulation.joining import concat, stack
from graphc.ops.math.conversion import to_tensor
from graphc.optimizer.optimizer import Optimizer
from graphc.static.nn import control_flow
from graphc.tracing.bind import eagerly, snapshot
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import extract

# By the id of the function. NotImplemented leaves the call to the usual rules.
SPECIAL: dict[int, Callable[..., Any]] = {}
_PLAIN = (ord, chr, bin, hex, oct, divmod, round, pow, issubclass, hash, complex, bytes, frozenset, operator.index)
_ITERATING = (list, tuple, zip, enumerate, itertools.chain, itertools.islice, itertools.product, itertools.zip_longest,
              itertools.pairwise, itertools.combinations, itertools.permutations, itertools.cycle, math.prod)  # fmt: skip


def instead_of(*functions: object) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(replacement: Callable[..., Any]) -> Callable[..., Any]:
        SPECIAL.update(dict.fromkeys(map(id, functions), replacement))
        return replacement

    return register


def call_plain(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A built-in function of values."""
    if function not in _PLAIN and getattr(function, "__self__", None) is not math:
        calls.refuse_call(function)
    if any(isinstance(x, Number) for x in args) and numbers.are_known(*args) and not kwargs:
        return numbers.by_guards(function, *args)
    return function(*containers.concrete(args), **containers.concrete(kwargs))


def holding(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For graphc's code that only keeps its arguments."""

    def prepared(thing: Any) -> Any:
        if isinstance(thing, (*CONTAINERS, tuple)):
            for part in thing if isinstance(thing, tuple) else containers.opened(thing):
                prepared(part)
        return thing.settled() if isinstance(thing, text.Text) else numbers.settled(thing)

    return function(*map(prepared, args), **{name: prepared(thing) for name, thing in kwargs.items()})


def eager_call(function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    with eagerly():
        return function(*args, **dict(kwargs))


def without_source(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An export needs no guards, so such code can run as it is. The Layers get back what they held."""
    layers = [layer for root in args if isinstance(root, Layer) for layer in root.sublayers(True)]
    tables = [table for layer in layers for table in (vars(layer), layer._buffers)]
    contents = [content_of(table) for table in tables]
    try:
        return calls.born(holding(function, *args, **kwargs))
    finally:
        for table, content in zip(tables, contents, strict=True):
            refill(table, content)


def _iterating(function: Any, *args: Any, **kwargs: Any) -> Any:
    if function in (zip, enumerate) and (counted := sequences.over_counted(function, *args, **kwargs)):
        return counted
    if function is list and args and type(args[0]) is list:
        return calls.born(list(containers.opened(args[0], with_rows=True)))
    given = [x if x is None or numbers.is_number(x) else sequences.iterate(x) for x in args]
    return calls.born(function(*given, **kwargs))


def _operator(name: str, *operands: Any) -> Any:
    return objects.binary(name, *operands) if len(operands) == 2 else objects.unary(name, *operands)


def _conversion(kind: type, *args: Any) -> Any:
    thing = args[0] if len(args) == 1 else None
    if kind is bool and args:
        return objects.truth(thing)
    if isinstance(thing, Tensor | Number):
        return numbers.converted(kind, numbers.from_tensor(thing) if isinstance(thing, Tensor) else thing)
    method = objects.python_method(thing, f"__{kind.__name__}__")
    return kind(*containers.concrete(args)) if method is None else calls.call(method)


def _ordering(function: Any, *args: Any, key: Any = None, **kwargs: Any) -> Any:
    items = list(sequences.iterate(*args) if len(args) == 1 else args)
    if function is not sorted and key is None and items and any(isinstance(x, Tensor | Number) for x in items):
        if len(items) == 2 and (size := numbers.extreme(function, *items)) is not None:
            return size
        if numbers.are_known(*items):
            return numbers.by_guards(function, *items)
        return calls.call(equivalents.min_ if function is min else equivalents.max_, *items)
    return calls.born(function(items, key=lambda x: containers.comparable(calls.call(key, x) if key else x), **kwargs))


for _function in _ITERATING:
    instead_of(_function)(functools.partial(_iterating, _function))
for _name in (*numbers.ARITHMETIC, *numbers.COMPARISONS, "matmul", "neg", "pos", "invert", "abs"):
    instead_of(getattr(operator, f"__{_name}__"), *[abs] * (_name == "abs"))(functools.partial(_operator, _name))
for _function in (bool, int, float):
    instead_of(_function)(functools.partial(_conversion, _function))
for _function in (min, max, sorted):
    instead_of(_function)(functools.partial(_ordering, _function))
for _function in (slice, super, functools.partial, itertools.count, itertools.repeat, property):
    instead_of(_function)(lambda *args, _make=_function, **kwargs: calls.born(_make(*args, **kwargs)))
for _function in (any, all, map, filter):
    instead_of(_function)(functools.partial(lambda *args: calls.call(*args), getattr(equivalents, f"{_function.__name__}_")))
for _function in (functools.reduce, control_flow.cond, control_flow.while_loop, control_flow.case):
    instead_of(_function)(functools.partial(lambda *args, **kwargs: calls.call(*args, **kwargs), getattr(equivalents, _function.__name__)))
for _name in ("item", "requires_grad_", "detach_", "contiguous", "clear_gradient"):
    instead_of(getattr(Tensor, _name))(lambda *args, _name=_name, **kwargs: getattr(members, _name)(*args, **kwargs))

instead_of(range)(lambda *bounds: sequences.new_range(*bounds))
instead_of(print)(lambda *args, **kwargs: text.print_later(*args, **kwargs))
instead_of(str)(lambda thing="": text.formatted(thing, "", "s"))
instead_of(repr)(lambda thing: text.formatted(thing, "", "r"))
instead_of(format)(lambda thing, spec="": text.formatted(thing, spec))
instead_of(iter)(lambda thing: sequences.iterate(thing))
instead_of(next)(lambda items, *default: next(sequences.iterate(items) if hasattr(items, "__next__") else items, *default))
instead_of(isinstance)(lambda thing, kinds: issubclass(objects.kind_of(thing), kinds))
instead_of(type)(lambda thing: objects.kind_of(thing))
instead_of(callable)(callable)
instead_of(typing.cast)(lambda _, thing: thing)
instead_of(operator.getitem)(lambda thing, key: objects.item(thing, key))
instead_of(setattr)(lambda thing, name, value: objects.set_attribute(thing, containers.concrete(name), value))
instead_of(delattr)(lambda thing, name: objects.set_attribute(thing, containers.concrete(name)))
instead_of(hasattr)(lambda thing, name: _getattr(thing, name, ABSENT) is not ABSENT)
instead_of(set)(lambda items=(): calls.born(set(map(containers.concrete, sequences.iterate(items)))))
instead_of(control_flow.is_bare)(control_flow.is_bare)
for _function in (PyLayerContext.save_for_backward, PyLayerContext.saved_tensor):
    instead_of(_function)(_function)


@instead_of(getattr)
def _getattr(thing: Any, name: Any, *default: Any) -> Any:
    try:
        return objects.attribute(thing, containers.concrete(name))
    except AttributeError:
        if not default:
            raise
    return default[0]


@instead_of(vars)
def _vars(thing: Any) -> Any:
    table = None if isinstance(thing, Tensor) else objects.table_of(thing)
    return refuse(f"it takes vars of a {type(thing).__name__}") if table is None else table


@instead_of(len)
def _len(thing: Any) -> Any:
    if (method := objects.python_method(thing, "__len__")) is not None:
        return calls.call(method)
    if isinstance(thing, CONTAINERS):
        return containers.length(thing)
    if isinstance(thing, Tensor | sequences.Counted) and (counted := sequences.as_counted(thing)):
        return counted.count
    return len(thing if isinstance(thing, tuple) else containers.concrete(thing))


@instead_of(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if sequences.as_counted(items) is None and all(map(is_value, items := list(sequences.iterate(items)))) and is_value(start):
        return sum(items, start)
    return calls.call(equivalents.sum_, items, start)


@instead_of(reversed)
def _reversed(thing: Any) -> Any:
    if (method := objects.python_method(thing, "__reversed__")) is not None:
        return calls.call(method)
    return sequences.over_counted(reversed, thing) or (thing[::-1] if isinstance(thing, range) else sequences.iterate(list(sequences.iterate(thing))[::-1]))


@instead_of(dict)
def _dict(source: Any = (), /, **more: Any) -> Any:
    if _getattr(source, "keys", None) is not None:
        return calls.born(containers.as_dict(source) | more)
    return calls.born({containers.concrete(key): item for key, item in sequences.iterate(source, (None, None))} | more)


@instead_of(id)
def _id(thing: Any) -> Any:
    source = tracer.outside.sources.get(id(thing))
    return id(thing) if source is None else numbers.from_source(tracer.guards.derive(f"id({source.name})", source.path))


@instead_of(copy.copy, copy.deepcopy)
def _copy(thing: Any) -> Any:
    """Of plain values, or one container of them."""
    parts = content_of(containers.opened(thing)) if type(thing) in (list, dict, set) else [thing]
    if not all(is_value(x) or is_fixed(x) or isinstance(x, Number) for x in (parts.values() if isinstance(parts, dict) else parts)):
        refuse(f"it copies a {type(thing).__name__} that holds more than plain values")
    return calls.born(thing.copy()) if type(thing) in (list, dict, set) else thing


@instead_of(functools.wraps)
def _wraps(wrapped: Any) -> Any:
    return lambda wrapper: wrapper if calls.is_traced(wrapper) else refuse("it renames a function")


@instead_of(Tensor)
def _tensor(*data: Any) -> Any:
    return tracer.sharing.detached(data[0]) if data and isinstance(data[0], Tensor) else NotImplemented


def _has_rows(items: object) -> bool:
    return type(items) is list and rows.has_rows(containers.opened(items, with_rows=True))


def _joining(join: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return join(*args, **kwargs) if _has_rows(args[0] if args else kwargs.get("x")) else NotImplemented


instead_of(stack)(lambda *args, **kwargs: _joining(rows.stack, *args, **kwargs))
instead_of(concat)(lambda *args, **kwargs: _joining(rows.concatenate, *args, **kwargs))
instead_of(to_tensor)(lambda *args, **kwargs: _joining(functools.partial(rows.to_tensor, to_tensor), *args, **kwargs))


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
