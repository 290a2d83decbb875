"""Making parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphc.framework.initializers import Constant, Initializer, XavierUniform
from graphc.framework.variables import Parameter
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.types import TensorType
from graphc.ops.api import as_int
from graphc.regularizer import WeightDecayRegularizer
from graphc.tracing.mode import mode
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
        kinds: dict[str, Any] = {"name": str | None, "initializer": Initializer | None, "learning_rate": int | float}
        for field, kind in kinds.items():
            if not isinstance(getattr(self, field), kind):
                raise located(DTypeError, f"ParamAttr: {getattr(self, field)!r} cannot be the {field}")
        if self.name == "":
            raise located(ArgumentError, "ParamAttr: the name must not be empty")


def _as_attr(attr: Any) -> ParamAttr:
    if isinstance(attr, ParamAttr):
        return attr
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    if isinstance(attr, WeightDecayRegularizer):
        return ParamAttr(regularizer=attr)
    raise located(DTypeError, f"expected a ParamAttr, a name, an initializer or a regularizer, not {attr!r}")


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """Replace the layers' default initializers from now on, or with None restore them. A ParamAttr's still wins."""
    for given in (weight_init, bias_init):
        if not isinstance(given, Initializer | None):
            raise located(DTypeError, f"expected an initializer or None, not {given!r}")
    _global_initializers.update({False: weight_init, True: bias_init})


def new_parameter(
    owner: str, shape: Sequence[int], dtype: DTypeLike | None, attr: Attr, is_bias: bool, default: Initializer | None
) -> Parameter:
    """A parameter that is named after `owner`, unless `attr` names it."""
    if not isinstance(default, Initializer | None):
        raise located(DTypeError, f"default_initializer must be an initializer, not {default!r}")
    if not hasattr(shape, "__iter__"):
        raise located(DTypeError, f"a parameter's shape must be a list of sizes, not {shape!r}")
    settings, sizes = _as_attr(attr), tuple(int(as_int(size, "a parameter's size")) for size in shape)
    if any(size < 0 for size in sizes):
        raise located(ShapeError, f"a parameter's sizes must be known and not negative, but they are {list(sizes)}")
    element = mode.default_dtype if dtype is None else as_dtype(dtype)
    initializer = (
        settings.initializer or _global_initializers[is_bias] or default or (Constant() if is_bias else XavierUniform())
    )
    name = settings.name or unique_name.generate(f"{owner}.{'b' if is_bias else 'w'}")
    parameter = Parameter.create(name, TensorType(element, sizes), lambda: initializer.sample(sizes, element))
    parameter.trainable = settings.trainable and element.is_inexact
    parameter.optimize_attr["learning_rate"] = settings.learning_rate
    parameter.regularizer, parameter.need_clip = settings.regularizer, settings.need_clip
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
    return new_parameter(owner, shape, dtype, name if attr is None else attr, bool(is_bias), default_initializer)
