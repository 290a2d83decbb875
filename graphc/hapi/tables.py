"""`summary` and `flops`: one call of a Layer, watched by hooks. Both count as Paddle does."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from graphc import nn
from graphc.framework.defaults import program_guard
from graphc.framework.program import Program
from graphc.graph.dtypes import as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.jit.static_function import _switches
from graphc.static.input_spec import InputSpec
from graphc.tracing import core
from graphc.tracing.mode import mode, using
from graphc.tracing.placement import beside
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import leaves


@contextlib.contextmanager
def _watching(net: nn.Layer, layers: Iterable[nn.Layer], hook: Callable[..., None]) -> Iterator[None]:
    """Evaluate without compiling, and leave the Layer and the Programs as they were."""
    with contextlib.ExitStack() as stack:
        stack.callback(_switches.update, dict(_switches))
        _switches["enabled"] = False
        for layer in net.sublayers(include_self=True):
            stack.callback(setattr, layer, "training", layer.training)
        net.eval()
        for layer in layers:
            stack.callback(layer.register_forward_post_hook(hook).remove)
        if mode.static:
            stack.enter_context(program_guard(Program(), Program()))
        with using(grad_enabled=False):
            yield


def _example(size: Any, dtype: Any) -> Any:
    """Zeros for a shape or an InputSpec, and a list for a list of those."""
    if isinstance(size, InputSpec):
        size, dtype = size.shape, dtype or size.dtype
    size = size if isinstance(size, list | tuple) else (size,)
    if any(isinstance(part, list | tuple | InputSpec) for part in size):
        dtypes = dtype if isinstance(dtype, list | tuple) else [dtype] * len(size)
        if len(dtypes) < len(size):
            raise located(ArgumentError, f"there are {len(size)} inputs, but the dtypes are {dtype}")
        return list(map(_example, size, dtypes))
    shape = [1 if length in (None, -1) else int(length) for length in size]
    if min(shape, default=1) < 1:
        raise located(ShapeError, f"an input's sizes must be positive, None or -1, not {list(size)}")
    return core.full(shape, 0, as_dtype((dtype[0] if isinstance(dtype, list | tuple) else dtype) or "float32"))


def _shapes(nest: Any) -> Any:
    return [_shapes(part) for part in nest] if isinstance(nest, list | tuple) else list(getattr(nest, "shape", ()))


def _elements(nest: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in leaves(nest) if isinstance(leaf, Tensor))


def _print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    top, *lines = ("   ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in cells)
    print("-" * len(top), top, "=" * len(top), *lines, "=" * len(top), sep="\n")


def summary(net: nn.Layer, input_size: Any = None, dtypes: Any = None, input: Any = None) -> dict[str, int]:
    """Print the shapes and the parameters of each sublayer that runs. Returns "total_params" and "trainable_params".

    `input_size` is a shape or an InputSpec, or a list with one for each argument. Or `input` is the only argument.
    """
    if input_size is None and input is None:
        raise located(ArgumentError, "give an input_size or an input")
    rows: dict[nn.Layer, tuple[Any, Any, int]] = {}

    def note(layer: nn.Layer, inputs: Any, outputs: Any) -> None:
        rows[layer] = _shapes(inputs), _shapes(outputs), _elements(outputs)

    # A recurrent network is one row, as if it had no cells.
    inner = {part for layer in net.sublayers(True) if isinstance(layer, _RECURRENT) for part in layer.sublayers()}
    layers = [layer for layer in net.sublayers() if layer not in inner and not _is_container(layer)]
    with _watching(net, layers or [net], note):
        example = beside(net.parameters(), _example(input_size, dtypes)) if input is None else [input]
        net(*(example if isinstance(example, list) else [example]))
    owned = {layer: layer.parameters(isinstance(layer, _RECURRENT)) for layer in rows}
    table = [(_label(layer), *rows[layer][:2], _elements(parameters)) for layer, parameters in owned.items()]
    _print_table(["Layer (type)", "Input Shape", "Output Shape", "Param #"], table)
    total, trainable = _elements(owned), _elements([p for own in owned.values() for p in own if p.trainable])
    print(f"Total params: {total:,}\nTrainable params: {trainable:,}\nNon-trainable params: {total - trainable:,}")
    sizes = {"Input": _elements(example), "Forward/backward pass": 2 * sum(row[2] for row in rows.values())}
    for name, count in (*sizes.items(), ("Params", total), ("Estimated total", sum(sizes.values()) + total)):
        print(f"{name} size (MB): {4 * count / 2**20:.2f}")
    return {"total_params": total, "trainable_params": trainable}


_RECURRENT = (nn.LSTM, nn.GRU, nn.SimpleRNN)


def _is_container(layer: nn.Layer) -> bool:
    return isinstance(layer, nn.Sequential | nn.LayerList) and not isinstance(layer, _RECURRENT)


def _label(layer: nn.Layer) -> str:
    number = layer.full_name().rpartition("_")[2]
    return type(layer).__name__ + (f"-{int(number) + 1}" if number.isdigit() else "")


def _convolution(layer: Any, x: Tensor, y: Tensor) -> int:
    filters = layer.weight.shape[1] * layer._groups if "Transpose" in type(layer).__name__ else layer.weight.shape[0]
    return _elements(layer.weight) // int(filters) + (layer.bias is not None)


def _adaptive_mean(layer: Any, x: Tensor, y: Tensor) -> int:
    return math.prod(before // after for before, after in zip(x.shape[2:], y.shape[2:], strict=True)) + 1


def _family(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


# The operations for each element of the result, by the name of the class in `nn`.
_COSTS: dict[str, Callable[[Any, Tensor, Tensor], int]] = {
    **dict.fromkeys(_family("Conv{}D", "Conv{}DTranspose"), _convolution),
    **dict.fromkeys(_family("AdaptiveAvgPool{}D"), _adaptive_mean),
    **dict.fromkeys([*_family("AvgPool{}D"), "LeakyReLU"], lambda *_: 1),
    **dict.fromkeys(["BatchNorm", "BatchNorm2D"], lambda *_: 2),
    "Linear": lambda layer, *_: layer.weight.shape[0],
}


def flops(
    net: nn.Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[type, Callable[..., object]] | None = None,
    print_detail: bool = False,
) -> int:
    """The multiply-adds of one call, in convolutions, linear layers, average pools, LeakyReLU and 2-D batch norms.

    `custom_ops` maps other classes to a `function(layer, inputs, output)` that adds to `layer.total_ops`.
    """
    if not isinstance(net, nn.Layer):
        raise located(DTypeError, f"net must be a Layer, not {type(net).__name__}")
    rows: dict[nn.Layer, list[Any]] = {}

    def count(layer: Any, inputs: Any, output: Any) -> None:
        kind, operations = type(layer), 0
        if custom_ops and kind in custom_ops:
            layer.total_ops = 0
            custom_ops[kind](layer, inputs, output)
            operations = int(layer.total_ops)
            del layer.total_ops
        elif kind.__name__ in _COSTS and kind is getattr(nn, kind.__name__):
            operations = _elements(output) * _COSTS[kind.__name__](layer, inputs[0], output)
        shapes = (_shapes(next(leaves(nest), None)) for nest in (inputs, output))
        earlier = rows[layer][-1] if layer in rows else 0
        rows[layer] = [layer.full_name(), *shapes, _elements(layer.parameters()), earlier + operations]

    with _watching(net, [layer for layer in net.sublayers(True) if not layer.sublayers()], count):
        net(beside(net.parameters(), _example(input_size, None)))
    if print_detail:
        _print_table(["Layer Name", "Input Shape", "Output Shape", "Params", "Flops"], rows.values())
    parameters, total = (sum(row[column] for row in rows.values()) for column in (3, 4))
    print(f"Total Flops: {total}     Total Params: {parameters}")
    return int(total)
