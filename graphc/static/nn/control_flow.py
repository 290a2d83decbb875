"""Branches and loops over nested structures, which in eager mode are Python's own, and `static_pylayer`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.autograd.py_layer import PyLayer
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.nn.layer.function import named
from graphc.static.arrays import TensorArray
from graphc.static.printing import Print
from graphc.tracing import control_flow, core
from graphc.tracing.bind import bind, current_frame, in_dynamic_mode, rebind, snapshot
from graphc.tracing.mode import mode, using
from graphc.tracing.placement import named_card, settled
from graphc.tracing.tensor import Tensor
from graphc.utils import structures, unique_name

Branch = Callable[[], Any]

# The leaves that become tensors, and arrays. One of those crosses a branch or a step by being written to.
_DATA = Tensor | int | float | complex | np.ndarray | np.generic | TensorArray


def _as_tensor(leaf: Any, dtype: DType | None = None) -> Tensor:
    """A Python number takes `dtype` if it fits that kind. A tensor gets its own handle, so it cannot be reassigned."""
    if isinstance(leaf, Tensor):
        return snapshot(leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        return settled(core.constant(np.array(leaf)), named_card(None))
    own = {float: mode.default_dtype, complex: mode.default_dtype.complex}.get(type(leaf))
    own = own or as_dtype(bool if isinstance(leaf, bool) else int)
    fits = dtype is not None and "biuVfc".index(dtype.kind) >= "biuVfc".index(own.kind)
    return core.full((), leaf, dtype if dtype and fits else own)


def _matching(first: Any, second: Any, message: str) -> list[Any]:
    """The data of `second`, which must have the structure of `first`, in the order of `first`."""
    outlines = [structures.outline(structure, _DATA) for structure in (first, second)]
    if outlines[0] != outlines[1]:
        raise located(ShapeError, message.format(*outlines))
    return structures.leaves_like(first, second, _DATA)


def _require_callable(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise located(DTypeError, f"{name} must be callable, not {type(function).__name__}")


def _predicate(pred: object) -> Tensor:
    if not isinstance(pred, Tensor | bool | np.bool_):
        raise located(DTypeError, f"a condition must be a Tensor or a bool, not {type(pred).__name__}")
    return control_flow.as_predicate(_as_tensor(pred))


def _rebuilt(structure: Any, tensors: Sequence[Tensor], name: str | None = None) -> Any:
    """`structure` with these tensors for its data. Its arrays stay."""
    for tensor in tensors if name is not None else ():
        tensor.name = str(name)
    (leaves, skeleton), remaining = structures.extract(structure, _DATA), iter(tensors)
    return structures.fill(skeleton, [x if isinstance(x, TensorArray) else next(remaining) for x in leaves])


def _without_arrays(leaves: Sequence[Any]) -> list[Any]:
    return [leaf for leaf in leaves if not isinstance(leaf, TensorArray)]


def cond(
    pred: Tensor,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """`true_fn()` if `pred` holds, else `false_fn()`; only that one runs.

    In a Program both must return the same structure, dtypes and ranks, and Python numbers become 0-d tensors.
    `return_names` labels the results in the error for branches that differ.
    """
    branches = [(lambda: None) if function is None else function for function in (true_fn, false_fn)]
    _require_callable(true_fn=branches[0], false_fn=branches[1])
    predicate = _predicate(pred)
    if in_dynamic_mode():
        return branches[0 if predicate else 1]()
    returned: list[Any] = []
    dtypes: dict[int, DType] = {}
    outer, copies = current_frame(), dict[int, TensorArray]()

    def record(branch: Branch) -> list[Tensor]:
        returned.append(branch())
        labels = f" for {list(return_names)}".replace("{", "{{").replace("}", "}}") if return_names else ""
        leaves = _matching(returned[0], returned[-1], "true_fn returns {} but false_fn returns {}" + labels)
        for position, (first, leaf) in enumerate(zip(structures.extract(returned[0], _DATA)[0], leaves, strict=True)):
            if isinstance(first, TensorArray) != isinstance(leaf, TensorArray):
                raise located(DTypeError, "what is a tensor array on one path must be one on the other")
            if len(returned) > 1 and leaf is first:
                copies.pop(position, None)  # It is an outer array, and stays that.
            elif isinstance(leaf, TensorArray):
                copies.setdefault(position, TensorArray(leaf.dtype, outer)).fill_from(leaf)
        tensors = [_as_tensor(leaf, dtypes.get(position)) for position, leaf in enumerate(_without_arrays(leaves))]
        dtypes.update(enumerate(tensor.dtype for tensor in tensors))
        return tensors

    results = control_flow.cond(predicate, lambda: record(branches[0]), lambda: record(branches[1]))
    leaves, skeleton = structures.extract(returned[0], _DATA)
    return _rebuilt(structures.fill(skeleton, [copies.get(k, leaf) for k, leaf in enumerate(leaves)]), results, name)


def Assert(cond: Tensor, data: Sequence[Tensor] | None = None, summarize: int = 20, name: str | None = None) -> None:
    """End the run with a `ValueError` unless `cond` holds, after printing `summarize` elements of each of `data`."""
    failed = ~_predicate(cond)

    def show() -> None:
        for x in data or ():
            Print(x, summarize=summarize)

    if data:
        _first_true([(failed, show)], lambda: None)
    bind(prim.fail_if, failed, error="value", message=f"{name or 'the assertion'} is false".replace("{}", "{ }"))


def is_bare(returned: Any, variables: Sequence[Any]) -> bool:
    """Whether a loop's body has returned its one variable without a list around it."""
    if not isinstance(returned, list | tuple):
        return True
    return len(variables) == 1 and structures.outline(returned, object) == structures.outline(variables[0], object)


def while_loop(
    cond: Callable[..., Tensor],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Any:
    """Repeat `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds, and return them.

    In a Program the body must keep their structure, dtypes and ranks; sizes may change. What a gradient needs is
    saved only if one is asked for, so `is_test` makes no difference. A variable that the body writes to in place and
    returns is the caller's tensor, as in eager mode, unless that needs a gradient: it then keeps its first value.
    """
    _require_callable(cond=cond, body=body)
    if not isinstance(loop_vars, list | tuple):
        raise located(DTypeError, f"loop_vars must be a list or a tuple, not {type(loop_vars).__name__}")
    if not loop_vars:
        raise located(ArgumentError, "loop_vars must not be empty")

    def advance(variables: list[Any]) -> list[Any]:
        returned = body(*variables)
        return [returned] if is_bare(returned, variables) else list(returned)

    start = list(loop_vars)
    if in_dynamic_mode():
        while _predicate(cond(*start)):
            start = advance(start)
            if len(start) != len(loop_vars):
                raise located(ShapeError, f"the body returns {len(start)} values for {len(loop_vars)} loop variables")
        return tuple(start) if isinstance(loop_vars, tuple) else start

    def step(carries: list[Tensor]) -> list[Tensor]:
        message = "the loop variables are {} but the body returns {}"
        first = [carry.value for carry in carries]
        with repetition:
            stepped = _matching(start, advance(_rebuilt(start, carries)), message)
        for pair in zip(leaves, stepped, strict=True):
            if pair[0] is not pair[1] and len(_without_arrays(pair)) < 2:
                raise located(UnsupportedError, "the body must return each tensor array that it is given, in its place")
        stepped = _without_arrays(stepped)
        triples = enumerate(zip(carries, first, stepped, strict=True))
        written[:] = [k for k, (carry, value, leaf) in triples if leaf is carry and carry.value is not value]
        return [_as_tensor(leaf, carry.dtype) for leaf, carry in zip(stepped, carries, strict=True)]

    def test(carries: list[Tensor]) -> Tensor:
        return _predicate(cond(*_rebuilt(start, carries)))

    leaves = structures.extract(start, _DATA)[0]
    repetition = unique_name.Repetition()  # The body may be recorded again, and must then find the same parameters.
    given, written = _without_arrays(leaves), list[int]()
    finals = control_flow.while_loop(test, step, list(map(_as_tensor, given)))
    for k in written:
        if isinstance(given[k], Tensor) and given[k].stop_gradient:
            finals[k] = rebind(given[k], finals[k])
    return _rebuilt(start, finals, name)


def _first_true(pairs: Sequence[tuple[Tensor, Branch]], default: Branch, name: str | None = None) -> Any:
    """A balanced tree of branches, so that many cases do not structure deeply."""
    if len(pairs) <= 1:
        return cond(*pairs[0], default, name) if pairs else default()
    front, back = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
    in_front = functools.reduce(lambda a, b: a | b, (pred for pred, _ in front))
    return cond(in_front, lambda: _first_true(front[:-1], front[-1][1]), lambda: _first_true(back, default), name)


def _pairs(pairs: object, what: str) -> list[tuple[Any, Branch]]:
    if not isinstance(pairs, list | tuple) or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise located(DTypeError, f"{what} must be a list of tuples of two, not {pairs!r}")
    if not pairs:
        raise located(ArgumentError, f"{what} must not be empty")
    for _, function in pairs:
        _require_callable(**{f"each function of {what}": function})
    return list(pairs)


def case(pred_fn_pairs: Sequence[tuple[Tensor, Branch]], default: Branch | None = None, name: str | None = None) -> Any:
    """Call the function of the first (condition, function) pair that holds, else `default`, else the last one's."""
    pairs = [(_predicate(pred), function) for pred, function in _pairs(pred_fn_pairs, "pred_fn_pairs")]
    default = pairs.pop()[1] if default is None else default
    _require_callable(default=default)
    return _first_true(pairs, default, name)


def switch_case(branch_index: Tensor, branch_fns: Any, default: Branch | None = None, name: str | None = None) -> Any:
    """Call the function numbered `branch_index`, else `default`, else the one with the largest number.

    `branch_fns` is a list of functions, a list of (number, function) pairs, or a dict.
    """
    return case(numbered_cases(branch_index, branch_fns), default, name)


def numbered_cases(branch_index: Tensor, branch_fns: Any) -> list[tuple[Tensor, Branch]]:
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise located(DTypeError, f"branch_index must be an integer Tensor, not {branch_index!r}")
    if isinstance(branch_fns, dict):
        branch_fns = list(branch_fns.items())
    elif isinstance(branch_fns, list | tuple) and all(map(callable, branch_fns)):
        branch_fns = list(enumerate(branch_fns))
    pairs = _pairs(branch_fns, "branch_fns")
    numbers = [number for number, _ in pairs]
    if not all(isinstance(number, int) for number in numbers):
        raise located(DTypeError, f"branches must be numbered by integers, not {numbers}")
    if len(set(numbers)) < len(numbers):
        raise located(ArgumentError, f"two branches have the same number: {numbers}")
    return [(branch_index == number, function) for number, function in sorted(pairs)]


def static_pylayer(
    forward_fn: Callable[..., Any],
    inputs: Sequence[Any],
    backward_fn: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Any:
    """`forward_fn(*inputs)`, whose derivative is `backward_fn`: from the results' gradients to those of the inputs.

    Without `backward_fn`, no gradient passes.
    """
    _require_callable(forward_fn=forward_fn, backward_fn=backward_fn or forward_fn)
    if not isinstance(inputs, list | tuple):
        raise located(DTypeError, f"inputs must be a list, not {type(inputs).__name__}")
    with using(grad_enabled=False):
        returned = forward_fn(*inputs)
    outputs, structure = structures.extract(returned, Tensor)

    class static_pylayer(PyLayer):  # Errors name it after its class.
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> Any:
            return outputs

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> Any:
            assert backward_fn is not None
            return backward_fn(*gradients)

    tensors = structures.extract(list(inputs), Tensor)[0]
    results = static_pylayer.apply(*tensors) if outputs and backward_fn else [core.detach(y) for y in outputs]
    return structures.fill(structure, [named(y, name) for y in results])
