"""Making parameters."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphc.framework.initializers import Assign, Constant, Initializer, XavierUniform, first_value
from graphc.framework.variables import Parameter, fresh_name, laziness
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.graph.types import TensorType
from graphc.ops.api import as_axis, as_int
from graphc.regularizer import WeightDecayRegularizer
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.mode import mode
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor
from graphc.utils import unique_name

Attr: TypeAlias = "ParamAttr | Initializer | str | bool | None"

_global_initializers: dict[bool, Initializer | None] = {False: None, True: None}  # By `is_bias`.


@dataclass(eq=False)
class ParamAttr:
    """How a parameter is named, initialised and trained. `learning_rate` is a factor on the optimizer's."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True

    def __post_init__(self) -> None:
        kinds: dict[str, Any] = {"name": str | None, "learning_rate": int | float}
        for field, kind in kinds.items():
            if not isinstance(getattr(self, field), kind):
                raise located(DTypeError, f"ParamAttr: {getattr(self, field)!r} cannot be the {field}")
        if self.name == "":
            raise located(ArgumentError, "ParamAttr: the name must not be empty")

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return [ParamAttr._to_attr(item) for item in arg]
        return False if arg is False else _as_attr(arg)


class WeightNormParamAttr(ParamAttr):
    """Makes a Program's weight `g * v / norm(v)`, where the norm is over all axes but `dim`.

    The parameters are `name_v`, which `initializer` sets, and `name_g`, which starts as its norm.
    """

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = False,
        need_clip: bool = True,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average, need_clip)
        self.dim = dim


def _as_attr(attr: Any) -> ParamAttr:
    if isinstance(attr, ParamAttr):
        return attr
    if attr is None or attr is True or (isinstance(attr, str) and not attr):
        return ParamAttr()
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    if isinstance(attr, WeightDecayRegularizer):
        return ParamAttr(regularizer=attr)
    raise located(DTypeError, f"expected a ParamAttr, a name, an initializer or a regularizer, not {attr!r}")


class LazyGuard:
    """Within `with LazyGuard():`, a new eager parameter takes no memory and reads as NaN until its `initialize()`."""

    def __enter__(self) -> None:
        self._was_on, laziness.is_on = laziness.is_on, True

    def __exit__(self, *exception: object) -> None:
        laziness.is_on = self._was_on


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """Replace the layers' default initializers from now on, or with None restore them. A ParamAttr's still wins."""
    for given in (weight_init, bias_init):
        if not isinstance(given, Initializer | None):
            raise located(DTypeError, f"expected an initializer or None, not {given!r}")
    _global_initializers.update({False: weight_init, True: bias_init})


def new_parameter(
    owner: str, shape: Sequence[int], dtype: DTypeLike | None, attr: Attr, is_bias: bool, default: Initializer | None
) -> Any:
    """A parameter that is named after `owner`, unless `attr` names it. A WeightNormParamAttr gives a Tensor of two."""
    settings = _as_attr(attr)
    for what, given in {"default_initializer": default, "ParamAttr's initializer": settings.initializer}.items():
        if not isinstance(given, Initializer | None):
            raise located(DTypeError, f"{what} must be an initializer, not {given!r}")
    if not hasattr(shape, "__iter__"):
        raise located(DTypeError, f"a parameter's shape must be a list of sizes, not {shape!r}")
    sizes = tuple(int(as_int(size, "a parameter's size")) for size in shape)
    if any(size < 0 for size in sizes):
        raise located(ShapeError, f"a parameter's sizes must be known and not negative, but they are {list(sizes)}")
    element = mode.default_dtype if dtype is None else as_dtype(dtype)
    initializer = (
        settings.initializer or _global_initializers[is_bias] or default or (Constant() if is_bias else XavierUniform())
    )
    name = settings.name or fresh_name(f"{owner}.{'b' if is_bias else 'w'}", may_share=True)
    sizes = tuple(initializer._shape) if isinstance(initializer, Assign) else sizes
    type, initial = TensorType(element, sizes), functools.partial(first_value, initializer, sizes, element)
    if not isinstance(settings, WeightNormParamAttr):
        return _configured(Parameter.create(name, type, initial), settings)
    if not mode.static:
        raise located(UnsupportedError, "WeightNormParamAttr works in static mode only")
    kept = None if settings.dim is None else as_axis(settings.dim, len(sizes))

    def length(x: Tensor) -> Tensor:
        squares = core.reduce(widen(x) * widen(x), "add", [a for a in range(len(sizes)) if a != kept], keepdim=True)
        return core.cast(apply(prim.sqrt, squares), element)

    v = _configured(Parameter.create(f"{name}_v", type, initial), settings)
    norm = length(v)
    return v * (_configured(Parameter.create(f"{name}_g", norm.type, lambda: length(v)), settings) / norm)


def _configured(parameter: Parameter, settings: ParamAttr) -> Parameter:
    parameter.trainable = settings.trainable and parameter.dtype.is_inexact
    parameter.optimize_attr["learning_rate"] = settings.learning_rate
    parameter.regularizer, parameter.need_clip = settings.regularizer, settings.need_clip
    parameter.do_model_average = settings.do_model_average
    return parameter


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: Attr = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A parameter outside any Layer. By default a weight starts as Xavier uniform, and a bias as zeros."""
    owner = unique_name.generate("create_parameter")
    parameter: Parameter = new_parameter(
        owner, shape, dtype, name if attr is None else attr, bool(is_bias), default_initializer
    )
    return parameter
