"""`graphc.quantize`: a Program or a Layer with narrow weights, for inference."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.framework.program import Program
from graphc.framework.program_state import kept_variables, listed_names, read_state
from graphc.framework.scope import global_scope
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.nn.layer.layers import Layer
from graphc.quantization.choice import Choice
from graphc.quantization.converting import Converter, Scheme, Source
from graphc.quantization.layers import quantized_layer
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor

__all__ = ["quantize"]

_BITS = {"int4": 4, "int8": 8, "float16": 16, "bfloat16": 16}
_BLOCK_SIZES = (16, 32, 64, 128, 256)


def quantize(
    model: Program | Layer,
    dtype: DTypeLike = "int8",
    *,
    samples: Iterable[Any] | None = None,
    input_spec: Sequence[Any] | None = None,
    skip: str | Iterable[str] = (),
    block_size: int | None = None,
    weights_only: bool = False,
    tied_bits: int = 8,
) -> Any:
    """A copy of a Program or a Layer whose products, convolutions and embeddings have weights of `dtype`: "int8",
    "int4", "float16" or "bfloat16". `skip` names weights to leave out, or their layers, with `*` for any text.

    With int8, an op's input is rounded too, unless `weights_only`: to its range at each run, or to that which it has
    on the `samples`, which are feeds or a Layer's inputs. `block_size` weights of a row share a scale: by default 32
    for int4, and all for int8. With int4, an embedding that is also the output layer gets `tied_bits`, 8 or 4.
    A Layer is traced as by `jit.save`, on `input_spec` or the first sample.
    """
    scheme, choice = _scheme(dtype, block_size, weights_only, tied_bits), Choice(skip)
    if samples is not None and not scheme.rounds_tensors:
        raise located(ArgumentError, "samples are only for int8, with neither block_size nor weights_only")
    samples = None if samples is None else _some(samples)
    if isinstance(model, Layer):
        return quantized_layer(model, scheme, choice, samples, input_spec)
    if not isinstance(model, Program):
        raise located(DTypeError, f"expected a Program or a Layer, not {type(model).__name__}")
    if input_spec is not None:
        raise located(ArgumentError, "input_spec is for a Layer; a Program knows its feeds")
    variables = {name: x for name, x in kept_variables(model).items() if name != RNG_STATE}
    converter = Converter(scheme, read_state(variables, global_scope()), choice)
    feeds = None if samples is None else map(_as_feed, samples)
    (program,) = converter.converted([Source(model, {name: name for name in variables}, feeds)])
    return program


def _scheme(dtype: DTypeLike, block: int | None, weights_only: bool, tied_bits: int) -> Scheme:
    label = dtype if isinstance(dtype, str) else as_dtype(dtype).label
    if label not in _BITS:
        raise located(ArgumentError, f"dtype must be one of {listed_names(_BITS)}, not {dtype!r}")
    bits = _BITS[label]
    if block is not None and (bits == 16 or block not in _BLOCK_SIZES):
        message = f"block_size is for int4 and int8, and one of {_BLOCK_SIZES}, but it is {block!r} for {label}"
        raise located(ArgumentError, message)
    if tied_bits not in (8, min(bits, 8)):
        raise located(ArgumentError, f"tied_bits must be 8, or 4 for int4, but it is {tied_bits!r} for {label}")
    block = int(block) if block else 32 if bits == 4 else None
    return Scheme(bits, int(tied_bits), DType[label] if bits == 16 else None, block, bool(weights_only))


def _some(samples: Iterable[Any]) -> Iterator[Any]:
    """They may be too many to hold."""
    if not isinstance(samples, Iterable) or isinstance(samples, Mapping | Tensor | np.ndarray | str):
        raise located(DTypeError, f"samples must be a list or an iterator of inputs, not {type(samples).__name__}")
    for first in (rest := iter(samples)):
        return itertools.chain([first], rest)
    raise located(ArgumentError, "samples is empty", "hint: without samples, the ranges are found at each run")


def _as_feed(sample: Any) -> Mapping[str, Any]:
    if not isinstance(sample, Mapping):
        raise located(DTypeError, f"a Program's sample is a dict of feeds, not {type(sample).__name__}")
    return sample
