"""From an ONNX file to a Program with its feeds and fetches."""

from __future__ import annotations

import os
from typing import IO, Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, load_model_from_string

from graphc.files import disk
from graphc.files.disk import FileFormatError, PathLike
from graphc.files.reading import starts_with
from graphc.framework.program import Program
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, UnsupportedError, located, user_location
from graphc.graph.liveness import live_ops
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.onnx import definitions, structure
from graphc.onnx.graphs import Namespace
from graphc.onnx.halves import Half
from graphc.onnx.operands import NOTHING, Value
from graphc.onnx.skeleton import skeleton
from graphc.onnx.tensors import dtype_of
from graphc.onnx.weights import Weights
from graphc.static.arrays import TensorArray
from graphc.tracing.bind import apply, recording
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor


def load(model: PathLike | ModelProto) -> list[Any]:
    if isinstance(model, ModelProto):
        return _checked(model, None)
    if not isinstance(model, str | os.PathLike):
        raise located(DTypeError, f"takes a path or an onnx.ModelProto, not {type(model).__name__}")
    with disk.unchanging(disk.file_name(model)) as file:
        return _checked(_parse(file), file)


def _checked(model: ModelProto, file: IO[bytes] | None) -> list[Any]:
    if not (model.graph.output and model.opset_import):
        source = file.name if file else "the model"
        raise FileFormatError(f"cannot load {source}: it lacks a graph or its opsets, so it is truncated or not ONNX")
    structure.require_expandable(model)
    lacking = [f"{what}: {_some(where)}" for what, where in definitions.unsupported(model).items()]
    if any(line.startswith("com.microsoft.nchwc.") for line in lacking):
        lacking.append(
            "hint: ONNX Runtime laid this file out for one processor; save it at the level ORT_ENABLE_EXTENDED"
        )
    if lacking:
        raise located(UnsupportedError, "the model uses what graphc cannot import", *lacking)
    return _convert(model, file)


def _some(places: list[str]) -> str:
    return ", ".join(places[:3]) + (f" and {len(places) - 3} more" if places[3:] else "")


def _parse(file: IO[bytes]) -> ModelProto:
    data = skeleton(file)
    try:
        return load_model_from_string(data)
    except DecodeError as error:
        cause = f"it is truncated, or is not an ONNX model ({error})"
        raise FileFormatError(f"cannot load {file.name}: {cause}{starts_with(data)}") from None


def _convert(model: ModelProto, file: IO[bytes] | None) -> list[Any]:
    graph, program = model.graph, Program()
    stored = {initializer.name for initializer in graph.initializer}
    inputs = [info for info in graph.input if info.name not in stored]
    weights = Weights(file, {info.name for info in [*inputs, *graph.output]})
    opsets = definitions.opsets_of(model.opset_import)
    outermost = Namespace(weights, definitions.functions_of(model), opsets, user_location())
    with recording(program), using(grad_enabled=True, group=0):
        feeds = {info.name: _feed(program, info) for info in inputs}
        namespace = outermost.enter(
            graph, feeds | {default.name: weights.variable(default) for default in _defaults(model)}
        )
        fetches = [_fetch(namespace.output(info.name), info) for info in graph.output]
    # Shape arithmetic has become sizes, and its ops would only clutter the dumps.
    tensors = [x for fetch in fetches for x in (fetch if isinstance(fetch, list) else [fetch])]
    live = set(live_ops(program.block, [*(x.graph_value for x in tensors), *program.updates.values()]))
    edit.keep_only(program.block, live.union(op for op in program.block.ops if op.kind in (prim.data, prim.state)))
    _name_values(program, graph, namespace, fetches)
    weights.store(program)
    return [program, list(feeds), fetches]


def _defaults(model: ModelProto) -> list[TensorProto]:
    """The initializers that are inputs too, so that a feed may take their place.

    Old formats and some exporters list every initializer, among them shapes and axes that are best left constants.
    """
    inputs, stored = {info.name for info in model.graph.input}, model.graph.initializer
    listed = [tensor for tensor in stored if tensor.name in inputs]
    is_habit = len(listed) == len(stored) and any(len(tensor.dims) > 1 for tensor in stored)
    return [] if model.ir_version < 4 or is_habit else listed


def _fetch(value: Value, info: ValueInfoProto) -> Tensor | TensorArray:
    if isinstance(value, Tensor):
        return apply(prim.identity, value)
    if value is NOTHING:
        raise located(UnsupportedError, f"the output {info.name!r} is an empty optional")
    tensors = [apply(prim.identity, x) for x in value.tensors()]
    array = TensorArray(tensors[0].dtype if tensors else DType.float32)
    array += tensors
    return array


def _feed(program: Program, info: ValueInfoProto) -> Tensor:
    """Each free size is one of its own, since exporters give one name to sizes that differ."""
    declared = info.type.tensor_type
    if not declared.HasField("shape"):
        raise located(UnsupportedError, f"the input {info.name!r} must declare its rank")
    sizes: list[Size] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else program.fresh_symbol()
        for dim in declared.shape.dim
    ]
    labels = tuple("" if dim.dim_param == "?" else dim.dim_param for dim in declared.shape.dim)
    type = TensorType(dtype_of(declared.elem_type), tuple(sizes))
    feed = apply(prim.data, name=info.name, type=type, **({"labels": labels} if any(labels) else {}))
    program.set_name(feed.graph_value, info.name, exact=True)
    return feed


def _name_values(
    program: Program, graph: GraphProto, namespace: Namespace, fetches: list[Tensor | TensorArray]
) -> None:
    """Give values their ONNX names, so that dumps read like the model and any of them can be fetched."""
    for info, fetch in zip(graph.output, fetches, strict=True):
        if isinstance(fetch, Tensor):
            program.set_name(fetch.graph_value, info.name)
    ops = set(program.block.ops)
    for name, value in namespace.values.items():
        for x in (value.wide, value.rounded) if isinstance(value, Half) else (value,):
            if isinstance(x, Tensor) and x.value.producer in ops and not (x.graph_value.name or program.named(name)):
                program.set_name(x.graph_value, name)
