"""What all public ops share: `name=`, `out=`, keyword aliases, Tensor methods, and the reading of common arguments."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, UnsupportedError, located
from graphc.graph.nodes import SERIALS
from graphc.graph.sizes import Size, is_nonnegative
from graphc.ops.computed_axes import ComputedAxisError, computed_axis, for_each_axis, is_known
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.bind import apply, current_frame, in_dynamic_mode, read, rebind
from graphc.tracing.composite import composite
from graphc.tracing.mode import CASTS_ARE_USED, mode
from graphc.tracing.placement import on_device_of
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.symbolic import symbolic_elements, with_plain_sizes
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor, attach
from graphc.tracing.views import combined_in_place, copied
from graphc.utils.signatures import DeferredSignature

P = ParamSpec("P")
R = TypeVar("R")

_NAME = inspect.Parameter("name", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
_OUT = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
_ADDED = ("name", "out")
_USUAL_ALIASES = {"input": "x", "other": "y", "dim": "axis"}


def public(
    *,
    method: bool = False,
    in_place: bool | np.ufunc = False,
    synonyms: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    usual_aliases: bool = True,
    view: bool = False,
    writes: bool = False,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function an op of the API.

    It gains a trailing `name` that names its result and a keyword `out` that is rebound to it (unless it declares
    them, to fix their position), and the `aliases` for its keywords beside `input`, `other` and `dim`. An argument
    annotated as exactly `Tensor` is checked to be one. `usual_aliases=False` refuses those three, for an op that means
    something else in the libraries that spell its arguments so. Only with `view` may a result share elements with an
    argument, and only with `writes` may it be one: that which the function has written to.

    `synonyms` are further names of the op. `in_place` makes `<name>_` for each name, which writes to the first
    argument; as a ufunc, it is what the op does to two floating-point operands. `method` attaches all of these to
    Tensor, and `other_forms` makes them functions of a module.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        code = inspect.unwrap(function).__code__
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        variadic = bool(code.co_flags & inspect.CO_VARARGS)
        positional = list(parameters[code.co_posonlyargcount : code.co_argcount])
        tensors = [key for key in positional if function.__annotations__.get(key) == "Tensor"]
        added = [extra for extra in ([_NAME] if writes else [_NAME, _OUT]) if extra.name not in parameters]
        if _NAME in added and variadic:
            added[0] = _NAME.replace(kind=_NAME.KEYWORD_ONLY)
        elif _NAME in added:
            positional.append("name")
        renames = {a: b for a, b in _USUAL_ALIASES.items() if b in positional and a not in parameters}
        renames = (renames if usual_aliases else {}) | dict(aliases or {})
        declared = set(_ADDED).intersection(parameters)
        checked = [(positional.index(key), key) for key in tensors]

        def _call(*args: Any, **kwargs: Any) -> Any:
            if CASTS_ARE_USED and mode.casts:
                return mode.casts.call(_call, function.__name__, args, kwargs)
            if GPU_IS_USED and mode.device is None and in_dynamic_mode():
                return on_device_of(_call, args, kwargs)
            if not kwargs and len(args) < len(positional) and not declared:  # Most calls: nothing to sort out.
                start = next(SERIALS)
                for position, key in checked:
                    if position < len(args) and not isinstance(args[position], Tensor):
                        _require_tensor(args[position], key)
                try:
                    result = function(*args, **kwargs)
                except ComputedAxisError as error:
                    return for_each_axis(_call, dict(zip(positional, args, strict=False)), error)
                is_done = writes or (args and result is not args[0] and _is_fresh(result, start, view))
                return result if is_done else _deliver(result, args, None, None, view)
            for alias in renames.keys() & kwargs.keys():
                if renames[alias] in kwargs or renames[alias] in positional[: len(args)]:
                    raise located(DTypeError, f"{alias!r} and {renames[alias]!r} are the same argument; pass one")
                kwargs[renames[alias]] = kwargs.pop(alias)
            given = dict(zip(positional, args, strict=False)) | kwargs
            for key in tensors:
                if key in given:
                    _require_tensor(given[key], key)
            if len(args) == len(positional) and not variadic and "name" not in declared:
                args = args[:-1]
            try:
                result = function(*args, **{k: v for k, v in kwargs.items() if k in declared or k not in _ADDED})
            except ComputedAxisError as error:
                result = for_each_axis(_call, {k: v for k, v in given.items() if k not in _ADDED}, error)
            return result if writes else _deliver(result, given.values(), given.get("name"), given.get("out"), view)

        _call.__code__ = _call.__code__.replace(co_name=function.__name__)  # Errors name the op after its frame.
        op = functools.wraps(function)(_call)
        vars(op)["__signature__"] = DeferredSignature(function, added)
        vars(op)["aliases"] = renames  # For docs/generate_stubs.py.
        forms: dict[str, Any] = dict.fromkeys(synonyms, op)
        for name in (function.__name__, *synonyms) if method else ():
            attach(name, op)
        if in_place:
            writer = in_place_form(op, function=None if in_place is True else in_place, method=False)
            for name in (function.__name__, *synonyms):
                forms[f"{name}_"] = writer
                if method:
                    attach(f"{name}_", writer)
        vars(op)["other_forms"] = forms
        return op

    return decorate


def other_forms(namespace: dict[str, Any]) -> list[str]:
    """Define the synonyms and in-place forms of the ops that a module exports: `__all__ += other_forms(globals())`."""
    ops = [namespace[name] for name in namespace["__all__"]]
    forms = {name: form for op in ops for name, form in getattr(op, "other_forms", {}).items()}
    namespace.update(forms)
    return [name for name in forms if name not in namespace["__all__"]]


def _require_tensor(argument: object, name: str) -> None:
    if not isinstance(argument, Tensor):
        raise located(DTypeError, f"{name} must be a Tensor, not {type(argument).__name__}")


def write_result(x: Tensor, result: Tensor) -> Tensor:
    extra = result.ndim - x.ndim
    stretched = extra >= 0 and any(a == 1 != b for a, b in zip((1,) * extra + x.sizes, result.sizes, strict=True))
    if stretched or result.ndim > max(x.ndim, 1):
        raise located(ShapeError, f"the result is {result.type}, which does not fit in place of {x.type}")
    return x if result is x else rebind(x, result)


def in_place_form(
    op: Callable[..., Any],
    write: Callable[[Tensor, Tensor], Tensor] = write_result,
    function: np.ufunc | None = None,
    method: bool = True,
) -> Callable[..., Tensor]:
    """`<op>_`, which passes its first argument and the result to `write`. With `method`, it is attached to Tensor."""
    first = inspect.unwrap(op).__code__.co_varnames[0]
    keywords = [first, *(alias for alias, name in vars(op)["aliases"].items() if name == first)]

    def _call(*args: Any, **kwargs: Any) -> Any:
        if CASTS_ARE_USED and mode.casts:
            return mode.casts.call(_call, _call.__name__, args, kwargs)
        x: Any = args[0] if args else next((kwargs[key] for key in keywords if key in kwargs), None)
        is_plain = len(args) == 2 and not kwargs and isinstance(x, Tensor)
        if function and is_plain and combined_in_place(x, function, args[1]):
            return x
        return write(x, op(*args, **kwargs))

    _call.__name__ = _call.__qualname__ = f"{op.__name__}_"
    _call.__code__ = _call.__code__.replace(co_name=_call.__name__)
    _call.__doc__ = f"`{op.__name__}`, with the result assigned to `{first}`."
    vars(_call).update(__signature__=vars(op)["__signature__"], in_place_of=op)  # For docs/generate_stubs.py.
    if method:
        attach(_call.__name__, _call)
    return _call


def _is_fresh(result: Any, start: int, view: bool) -> bool:
    """Whether it is an eager tensor that this call has made, which `_deliver` would leave as it is."""
    if type(result) is not Tensor or type(value := result.value) is not EagerValue or value.identity < start:
        return False
    is_alone = view or (result.place_in_storage is None and value.array.base is None)
    return is_alone and mode.interpreter is None and mode.static is None


def _deliver(result: Any, given: Collection[Any], name: object, out: Any, view: bool) -> Any:
    if isinstance(result, (list, tuple)) and all(isinstance(part, Tensor) for part in result):
        outs = [None] * len(result) if out is None else out
        parts = [_deliver(part, given, name, target, view) for part, target in zip(result, outs, strict=True)]
        return result._make(parts) if hasattr(result, "_make") else type(result)(parts)
    if not isinstance(result, Tensor):
        return result
    # A result is a tensor of its own: naming it or assigning to it must not reach an argument.
    if _is_among(result, given) or (result.graph_block is None and current_frame() is not None):
        result = apply(prim.identity, result)
    if result.graph_block is not None:
        result = with_plain_sizes(result if view else copied(result))
    elif not view and not hasattr(result, "components") and _may_share(result):
        result = copied(result)
    if name is not None:
        result.name = str(name)
    if out is None:
        return result
    if not isinstance(out, Tensor) or out.dtype is not result.dtype:
        found = out.dtype.label if isinstance(out, Tensor) else type(out).__name__
        raise located(DTypeError, f"out must be a {result.dtype.label} Tensor, not {found}")
    return rebind(out, result)


def _may_share(result: Tensor) -> bool:
    value = result.value
    return result.place_in_storage is not None or (type(value) is EagerValue and value.array.base is not None)


def _is_among(tensor: Tensor, arguments: Collection[Any]) -> bool:
    for argument in arguments:
        is_listed = isinstance(argument, (list, tuple))
        if argument is tensor or (is_listed and id(tensor) in map(id, getattr(argument, "components", argument))):
            return True
    return False


def as_int(number: Any, what: str = "an axis") -> int:
    """An integer that must be known while the Program is built."""
    if isinstance(number, Tensor) and number.count == 1:
        (number,) = symbolic_elements(number)
        if not isinstance(number, int):
            raise located(UnsupportedError, f"{what} must be known when the Program is built, not computed by it")
    try:
        return operator.index(number)
    except TypeError:
        raise located(DTypeError, f"{what} must be an integer, not {number!r}") from None


def plain_index(index: Any) -> Any:
    """An index or a slice with ints for its tensors of one element, which Python takes only if they are 0-d."""
    if isinstance(index, slice):
        return slice(*map(plain_index, (index.start, index.stop, index.step)))
    return as_int(index, "the index") if isinstance(index, Tensor) and index.count == 1 else index


def as_axis(axis: Any, rank: int) -> int:
    """An axis counted from the front. As in Paddle, a 0-d tensor accepts 0 and -1."""
    if isinstance(axis, Tensor) and axis.count == 1 and axis.dtype.is_integer and not is_known(axis):
        raise computed_axis(max(rank, 1))
    position, limit = as_int(axis), max(rank, 1)
    if not -limit <= position < limit:
        raise located(ShapeError, f"axis {position} is out of range for a tensor of rank {rank}")
    return position % limit


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Distinct axes from one, a sequence, or None or an empty sequence for all. A 0-d tensor has none."""
    if isinstance(axes, Tensor) and axes.ndim:
        if not is_known(axes):
            raise computed_axis(max(rank, 1))
        axes = symbolic_elements(axes)
    axes = axes.tolist() if isinstance(axes, np.ndarray) else axes
    listed = list(axes) if isinstance(axes, list | tuple | range) else [axes]
    if axes is None or not listed:
        return tuple(range(rank))
    positions = tuple(as_axis(axis, rank) for axis in listed)
    if len(set(positions)) < len(positions):
        raise located(ShapeError, f"the axes {listed} name one axis twice")
    return positions if rank else ()


def checked_index(index: Tensor, size: Size, what: str = "index", *, negative: bool = True) -> Tensor:
    """`index` as int64 in [0, size). With `negative`, it may count from the end. Anything else raises when it runs."""
    if not index.dtype.is_integer:
        raise located(DTypeError, f"{what} must be an integer tensor, not {index.dtype.label}")
    op = read(index).producer if index.graph_block is not None and not in_dynamic_mode() else None
    while op is not None and op.kind is not prim.data and len(op.inputs) == 1:
        op = op.inputs[0].producer
    origin = f" (from the feed {op.attrs['name']!r})" if op is not None and op.kind is prim.data else ""
    return _check_index(index, size=size, negative=negative, what=f"{what} {{}}{origin}")


@composite("check_index")
def _check_index(index: Tensor, *, size: Size, negative: bool, what: str) -> Tensor:
    if index.dtype is DType.uint64:  # The largest of these would count from the end as int64.
        index = minimum(index, 2**63 - 1)
    index = core.detach(core.cast(index, DType.int64))
    lowest = -size if negative else 0
    smallest, largest = core.reduce(index, "min"), core.reduce(index, "max")
    too_small = smallest < lowest
    culprit = select(too_small, smallest, largest)
    index = core.check(
        index, too_small | (largest >= size), "index", what + " is out of range for size {}", culprit, size
    )
    return select(index < 0, index + size, index) if negative else index


def at_most(x: Tensor, size: Size, limit: Size, message: str) -> Tensor:
    """`x`, provided that `size <= limit`. The message has a `{}` for each, and is raised as early as it can be."""
    if is_nonnegative(limit - size):
        return x
    if is_nonnegative(size - limit - 1):
        raise located(ShapeError, message.format(size, limit))
    return _check_at_most(x, size=size, limit=limit, message=message)


@composite("check_at_most")
def _check_at_most(x: Tensor, *, size: Size, limit: Size, message: str) -> Tensor:
    return core.check(x, core.scalar(size - limit, DType.int64) > 0, "shape", message, size, limit)
