"""Keeping a model's weights in half precision."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from graphc import nn
from graphc.amp.lists import half_dtype, is_switched_on, known_level
from graphc.framework.variables import Persistent
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.nn.layer.norm import _BatchNorm
from graphc.tracing import core
from graphc.tracing.casts import start_casting
from graphc.tracing.tensor import Tensor

_TOO_FINE_FOR_FLOAT16 = (nn.LayerNorm, nn.InstanceNorm1D, nn.InstanceNorm2D, nn.InstanceNorm3D)


def _listed(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def _kept_in_float32(layers: Sequence[nn.Layer], dtype: DType, excluded: list[Any]) -> set[nn.Layer]:
    if not all(isinstance(x, nn.Layer) or (isinstance(x, type) and issubclass(x, nn.Layer)) for x in excluded):
        raise located(DTypeError, f"excluded_layers must be Layers or their classes, not {excluded}")
    kinds = (
        _BatchNorm,
        *_TOO_FINE_FOR_FLOAT16 * (dtype is DType.float16),
        *(x for x in excluded if isinstance(x, type)),
    )
    roots = [layer for layer in layers if isinstance(layer, kinds)] + [x for x in excluded if isinstance(x, nn.Layer)]
    marked = {layer for layer in layers if not getattr(layer, "_cast_to_low_precision", True)}
    return marked | {layer for root in roots for layer in root.sublayers(include_self=True)}


def _halve(layer: nn.Layer, dtype: DType, master_grad: bool) -> None:
    layer._dtype = dtype.label
    for name, x in (*layer._parameters.items(), *layer._buffers.items()):
        if x is None or x.dtype is not DType.float32:
            continue
        if isinstance(x, Persistent):
            x.convert(dtype)
            vars(x)["_has_float32_grad"] = master_grad
        else:
            layer._buffers[name] = core.cast(x, dtype)


def _saved_as(dtype: DType, state: dict[str, Tensor]) -> None:
    for key, x in state.items():
        if x.dtype.is_float and x.dtype is not dtype:
            state[key] = core.cast(core.detach(x), dtype)
            state[key].name = x.name


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At level "O2", cast the float32 weights of the `models` in place. Returns them, with the `optimizers` if given.

    Batch normalisation and the `excluded_layers` stay, and with float16 so do layer and instance normalisation. Unless
    `master_weight` is False, the optimizers update float32 copies. `master_grad` makes each `.grad` float32, and
    `save_dtype` is the dtype of the floats in a model's `state_dict`.
    """
    half, saved = half_dtype(dtype), None if save_dtype is None else as_dtype(save_dtype)
    if saved is not None and not saved.is_float:
        raise located(ArgumentError, f"save_dtype must be a floating-point type, not {saved.label}")
    if known_level(level) == "O2" and is_switched_on():
        if not all(isinstance(model, nn.Layer) for model in _listed(models)):
            raise located(DTypeError, f"models must be a Layer or a list of them, not {models!r}")
        if not all(hasattr(optimizer, "_multi_precision") for optimizer in _listed(optimizers)):
            raise located(DTypeError, f"optimizers must be an Optimizer or a list of them, not {optimizers!r}")
        start_casting()
        layers = [layer for model in _listed(models) for layer in model.sublayers(include_self=True)]
        kept = _kept_in_float32(layers, half, _listed(excluded_layers))
        for layer in layers:
            if layer not in kept:
                _halve(layer, half, bool(master_grad))
        for optimizer in _listed(optimizers):
            optimizer._multi_precision = master_weight is not False
        if saved is not None:
            for model in _listed(models):
                model.register_state_dict_hook(functools.partial(_saved_as, saved))
    return models if optimizers is None else (models, optimizers)
