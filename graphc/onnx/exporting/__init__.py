"""Writing a Layer or a Program as an ONNX model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from graphc import __version__
from graphc.files import disk
from graphc.files.disk import PathLike
from graphc.files.objects import check_options
from graphc.framework.program import Program
from graphc.framework.program_state import read_state
from graphc.framework.scope import global_scope
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located, warn_at_user
from graphc.graph.sizes import as_symbol
from graphc.jit.exporting import exported
from graphc.onnx.exporting import bits, composites, control, primitives  # noqa: F401 (They fill the table.)
from graphc.onnx.exporting.writer import Writer, described
from graphc.static.inference import for_inference
from graphc.static.io import tensor_list
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor

_OLDEST_OPSET, _NEWEST_OPSET = 18, 22  # The operators that are written mean the same in all of these.
_LARGEST_FILE = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.


def export(
    layer: Callable[..., Any] | Program,
    path: PathLike,
    input_spec: Sequence[Any] | None = None,
    opset_version: int | None = None,
    **configs: Any,
) -> None:
    """Write `path.onnx`: a Layer's `forward` or a function in evaluation mode, with inputs as for `jit.save`.

    For a Program, `input_spec` has its feeds and `output_spec=` its fetches, and the weights are the global Scope's.
    A loaded one needs neither. The opset is 18, or a later one up to 22.
    """
    target, opset = disk.file_name(path) + ".onnx", _opset(opset_version)
    fetches = configs.pop("output_spec", None) if isinstance(layer, Program) else None
    check_options(configs, output_spec=None, enable_onnx_checker=True)
    if isinstance(layer, Program):
        program, feeds = _served(layer, input_spec, fetches)
        weights = read_state({name: x for name, x in program.variables.items() if name != RNG_STATE}, global_scope())
    elif callable(layer):
        model = exported(layer, input_spec)
        program, feeds, _, keys = model.first
        weights = {name: model.weights[key].array for name, key in keys.items()}
    else:
        raise located(DTypeError, f"expected a Layer, a function or a Program, not {type(layer).__name__}")
    disk.write(target, [_model(program, feeds, weights, opset).SerializeToString()])


def _opset(wanted: int | None) -> int:
    if wanted is not None and (type(wanted) is not int or not 7 <= wanted <= _NEWEST_OPSET):
        raise located(ArgumentError, f"opset_version must be an integer from 7 to {_NEWEST_OPSET}, not {wanted!r}")
    if wanted is not None and wanted < _OLDEST_OPSET:
        warn_at_user(f"the model is written in opset {_OLDEST_OPSET}, since {wanted} lacks operators that it may need")
    return max(wanted or 0, _OLDEST_OPSET)


def _served(program: Program, feeds: Any, fetches: Any) -> tuple[Program, list[str]]:
    results = list(map(Tensor, program.block.results)) if fetches is None else tensor_list(fetches, "output_spec")
    if not results:
        raise located(ArgumentError, "say what the Program is to compute, with output_spec=[...]")
    return for_inference(program, [] if feeds is None else tensor_list(feeds, "input_spec"), results)


def _model(program: Program, feeds: list[str], weights: Mapping[str, Array], opset: int) -> onnx.ModelProto:
    _require_fit(sum(array.nbytes for array in weights.values()))
    types = {op.attrs["name"]: op.attrs["type"] for op in program.block.ops if op.kind is prim.data}
    writer = Writer(feeds, weights, program.supplied)
    for name in feeds:
        writer.learn_sizes(name, types[name], [size for size in types[name].shape if as_symbol(size)], once=True)
    results = writer.block(program.block, [])
    for name in program.updates.keys() - {RNG_STATE}:
        writer.lacks(f"the assignment to {name!r}")
    if writer.lacking:
        lines = [f"{what}, at {where}" if where else what for what, where in writer.lacking.items()]
        raise located(UnsupportedError, "ONNX has no form for", *lines)
    _require_fit(sum(len(tensor.raw_data) for tensor in writer.initializers))
    outputs = []
    for position, (value, result) in enumerate(zip(program.block.results, results, strict=True)):
        is_named = value.name is not None and not value.name.isdigit() and value.name not in feeds
        name = writer.fresh(str(value.name) if is_named else f"output_{position}")
        writer.nodes.append(helper.make_node("Identity", [result], [name]))
        outputs.append(described(name, value.type, names_sizes=True))
    inputs = [described(name, types[name], names_sizes=True) for name in feeds]
    graph = helper.make_graph(writer.nodes, "graphc", inputs, outputs, writer.initializers)
    opsets = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=version, producer_name="graphc", producer_version=__version__
    )
    onnx.checker.check_model(model)
    return model


def _require_fit(size: int) -> None:
    if size > _LARGEST_FILE:
        raise located(UnsupportedError, f"the weights take {size:,} bytes, and an ONNX file holds at most 2 GiB")
