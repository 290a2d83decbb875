"""Composites: ops that are one Python function over other ops."""

from __future__ import annotations

import functools
import itertools
import marshal
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar, cast

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, CompilerError, GraphcError, located
from graphc.graph.graph import Graph
from graphc.graph.liveness import is_effectful
from graphc.graph.nodes import Block, OpKind
from graphc.graph.sizes import Symbol
from graphc.graph.types import Constraints, TensorType, symbols_in
from graphc.tracing.bind import current_frame, current_interpreter, read, recording
from graphc.tracing.eager import taped, values_of
from graphc.tracing.interpreter import at_users_line
from graphc.tracing.mode import CASTS_ARE_USED, mode, using
from graphc.tracing.placement import common_card
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.replay import CALLER
from graphc.tracing.shapes import Size
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")
Rule = TypeVar("Rule", bound=Callable[..., Any])
TypeRule: TypeAlias = Callable[..., Sequence[TensorType]]

# The derivative of each primitive, and of the composites that bring their own. See `graphc.transforms.derivatives`.
VJP: dict[OpKind, Callable[..., Any]] = {}

_SCRATCH_PROGRAMS = itertools.count()
_MOST_CALLS = 256


class Composite(OpKind, Generic[P, R]):
    """A pure function of tensors (positional) and attributes (keywords) that dumps and saved files show as one op.

    It returns a Tensor, or a tuple of two or more. It must not touch state or capture tensors, and its results' sizes
    must follow from its operands' and its attributes. Its name and attributes are part of the file format.
    """

    def __init__(self, function: Callable[P, R], name: str) -> None:
        super().__init__(name)
        self.function = cast(Callable[..., Any], function)
        self.__doc__ = function.__doc__

    def __call__(self, *operands: P.args, **attrs: P.kwargs) -> R:
        results = current_interpreter().bind(self, operands, attrs)  # type: ignore[arg-type]
        return results[0] if len(results) == 1 else tuple(results)  # type: ignore[return-value]

    def vjp(self, rule: Rule) -> Rule:
        """Give the composite a derivative of its own, where that is cheaper or more stable than its body's."""
        VJP[self] = rule
        return rule

    def expand(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        if CASTS_ARE_USED and mode.casts:  # A body means the same wherever it is called.
            with using(casts=None):
                return self.expand(operands, attrs)
        results = self.function(*operands, **attrs)
        return [results] if isinstance(results, Tensor) else list(results)

    def evaluate(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        if self not in VJP or not mode.grad_enabled:
            return self.expand(operands, attrs)
        with using(grad_enabled=False):
            results = self.expand(operands, attrs)
        return taped(self, operands, attrs, [result.array for result in results])

    def body(self, inputs: Sequence[TensorType], attrs: dict[str, Any]) -> Block:
        """The function traced on these types. Repeated layers share one trace."""
        key = _Attributes(attrs)
        key.items = attrs
        return _trace(self, tuple(inputs), key)

    def infer(
        self, sizes: Constraints, inputs: Sequence[TensorType], attrs: dict[str, Any], blocks: Sequence[Block]
    ) -> Sequence[TensorType]:
        return [result.type for result in self.body(inputs, attrs).results]

    def passes_gradient(self, inputs: Sequence[TensorType], attrs: dict[str, Any], index: int) -> bool:
        return self in VJP or not self.body(inputs, attrs).results[index].stop_gradient


class _Attributes(str):
    """They are compared as text, since 1 == 1.0 and 0.0 == -0.0."""

    items: dict[str, Any]


@functools.lru_cache(maxsize=512)
def _trace(kind: Composite[..., Any], inputs: tuple[TensorType, ...], attrs: _Attributes) -> Block:
    block = traced(lambda params: kind.expand(params, attrs.items), inputs)
    if block.owner and block.owner.variables:
        raise CompilerError(f"the composite {kind.name} touches the state {list(block.owner.variables)}")
    return block


def traced(function: Callable[[list[Tensor]], Sequence[Tensor]], inputs: Sequence[TensorType]) -> Block:
    """A function that captures no tensors, as a Block whose ops take the location of whoever replays it."""
    scratch = Graph()
    scratch.symbol_prefix = f"t{next(_SCRATCH_PROGRAMS)}_"
    block = scratch.block
    with recording(scratch), using(grad_enabled=True, location=CALLER, group=0):
        params = [Tensor(block.add_param(type, type.dtype is DType.bool)) for type in inputs]
        block.results = [read(result) for result in function(params)]
    return block


def composite(name: str) -> Callable[[Callable[P, R]], Composite[P, R]]:
    """Make a function the composite that IR text and saved models call by this name, which must never change."""
    return lambda function: Composite(function, name)


class Defined(Composite[..., Any]):
    """One call of a user's composite. It keeps its traces, whatever becomes of what the function read."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.name, self.function, self._bodies = name, function, dict[tuple[object, ...], Block]()

    def body(self, inputs: Sequence[TensorType], attrs: dict[str, Any]) -> Block:
        if (key := (*inputs, repr(attrs))) not in self._bodies:
            block = traced(lambda params: self.expand(params, attrs), inputs)
            if problem := _impurity(block, symbols_in((*inputs, *attrs.values()))):
                raise located(ArgumentError, f"{self.name} {problem}")
            self._bodies[key] = block
        return self._bodies[key]


def _impurity(body: Block, known: set[Symbol]) -> str | None:
    if body.owner and body.owner.variables:
        return f"uses the variables {list(body.owner.variables)}; pass parameters and random numbers as operands"
    if any(map(is_effectful, body.ops)):
        return "prints, calls Python or communicates, which only a plain function may"
    if not all(symbols_in(value.type) <= known for value in body.results):
        return "has a result whose size depends on data, which only a plain function may"
    return None


class Routine(Composite[P, R]):
    """A composite for which a back end may have a kernel. Then `decompose` leaves it whole, like a primitive.

    Its body is for all else: other back ends, `vmap` and derivatives. Its type rule states all that a kernel relies on.
    """

    takes_halves = False  # Otherwise it is expanded for them.

    def __init__(
        self, function: Callable[P, R], name: str, rule: TypeRule, computed: Sequence[int], dense: Sequence[int]
    ) -> None:
        super().__init__(function, name)
        self.rule, self.computed, self.dense = rule, computed, dense
        self.shortcut: Callable[..., Array] | None = None

    def in_numpy(self, shortcut: Rule) -> Rule:
        """Give a routine whose result has no gradient a faster way for arrays."""
        self.shortcut = shortcut
        return shortcut

    def evaluate(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        return self.expand(operands, attrs) if self.shortcut else super().evaluate(operands, attrs)

    def expand(self, operands: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        if self.shortcut is None or current_frame() is not None or (GPU_IS_USED and common_card(operands)):
            return super().expand(operands, attrs)
        try:
            self.infer(Constraints(), [x.type for x in operands], attrs, ())
        except GraphcError as error:
            raise at_users_line(error, values_of(operands)) from None
        return [Tensor(EagerValue(self.shortcut(*(x.array for x in operands), **attrs)))]

    def infer(
        self, sizes: Constraints, inputs: Sequence[TensorType], attrs: dict[str, Any], blocks: Sequence[Block]
    ) -> Sequence[TensorType]:
        return self.rule(sizes, *inputs, **attrs)

    def passes_gradient(self, inputs: Sequence[TensorType], attrs: dict[str, Any], index: int) -> bool:
        return self.infer(Constraints(), inputs, attrs, ())[index].dtype.is_inexact


def routine(
    name: str, rule: TypeRule, computed: Sequence[int] = (), dense: Sequence[int] = ()
) -> Callable[[Callable[P, R]], Routine[P, R]]:
    """A kernel gets the `computed` operands as expressions to evaluate in pieces, and the `dense` ones row-major."""
    return lambda function: Routine(function, name, rule, computed, dense)


class Whole(Composite[..., Any]):
    """A call of a pure function as one eager op. No Program holds one, so its name is not registered."""

    def __init__(self, function: Callable[..., Any]) -> None:
        def _call(*operands: Tensor, call: bytes, sizes: tuple[object, ...] = ()) -> Any:
            places, arguments, keywords = marshal.loads(call)
            for place, x in zip(places, (*operands, *sizes), strict=True):
                (arguments if isinstance(place, int) else keywords)[place] = x
            return function(*arguments, **keywords)

        self.name, self.function = function.__name__.lstrip("_"), _call


def whole(function: Callable[P, R], size: str | None = None) -> Callable[P, R]:
    """Make all that a function does one op in eager mode, so that it has one kernel and its Python is skipped.

    It follows a composite's rules, but its tensors and other arguments may come in any order. The argument named `size`
    is a number that a kernel may leave free, as it may the tensors' sizes.
    """
    kind, plain_calls = Whole(function), set[bytes]()
    size_places = () if size is None else (size, function.__code__.co_varnames.index(size))

    def _call(*args: Any, **kwargs: Any) -> Any:
        interpreter = current_interpreter()
        if not interpreter.takes_wholes:
            return function(*args, **kwargs)
        operands, places, arguments, keywords = [], [], list(args), kwargs.copy()
        attrs, free = dict[str, Any](), list[Any]()
        place: Any
        for place, item in itertools.chain(enumerate(args), kwargs.items()) if kwargs else enumerate(args):
            if isinstance(item, Tensor):
                operands.append(item)
                places.append(place)
                (arguments if type(place) is int else keywords)[place] = None
            elif type(item) is Size:
                (arguments if type(place) is int else keywords)[place] = list(item)
            elif type(item) is int and item > 1 and place in size_places:
                attrs["sizes"], free = (item,), [place]
                (arguments if type(place) is int else keywords)[place] = None
        places += free
        try:
            attrs["call"] = call = marshal.dumps(rest := (places, arguments, keywords), 2)
        except ValueError:
            return function(*args, **kwargs)
        if call not in plain_calls:
            if not operands or repr(marshal.loads(call)) != repr(rest):  # NumPy's numbers come back as bytes.
                return function(*args, **kwargs)
            if len(plain_calls) == _MOST_CALLS:
                plain_calls.clear()
            plain_calls.add(call)
        results = interpreter.bind(kind, operands, attrs)
        return results[0] if len(results) == 1 else tuple(results)

    return cast(Callable[P, R], functools.wraps(function)(_call))
