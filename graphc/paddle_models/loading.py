"""From the files of Paddle's export to a model."""

from __future__ import annotations

import io
from collections import ChainMap, Counter
from collections.abc import Mapping

from graphc.files import disk
from graphc.files.models import FORWARD, Member, Method, Model, ModelGraph
from graphc.files.reading import Reader, decoding
from graphc.files.trees import Stored
from graphc.framework.program import Program
from graphc.framework.variables import declared_variable
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import UnsupportedError, located, user_location
from graphc.graph.liveness import live_ops
from graphc.graph.types import TensorType
from graphc.paddle_models.converting import Namespace, lacks
from graphc.paddle_models.finding import JSON_GRAPH, Export
from graphc.paddle_models.legacy import read_legacy
from graphc.paddle_models.nodes import ASSERTED, Declared, Name, Source, names_in
from graphc.paddle_models.operators.registry import TRAINS
from graphc.paddle_models.pir import read_pir
from graphc.paddle_models.values import tensors_in
from graphc.paddle_models.weights import read_weights
from graphc.tracing import core
from graphc.tracing.bind import apply, rebind, recording
from graphc.tracing.folding import MAX_TRACKED
from graphc.tracing.mode import using
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


def load(export: Export, first_only: bool) -> Model:
    source = _read_graph(export.graph)
    arrays = read_weights(export, source.weights)
    evaluation = _convert(source, arrays, export.graph, training=False)
    trains = not first_only and any(node.op in TRAINS for node in source.body.walk())
    training = _convert(source, arrays, export.graph, training=True) if trains else None
    used = {*evaluation.keys, *(training.keys if training else ())}
    weights, members = {}, {}
    for name in map(Name, sorted(used)):
        weights[str(name)] = Stored(arrays[name], str(name))
        members[str(name)] = Member(str(name), *_role(source, name))
    return Model({FORWARD: Method(evaluation, training)}, weights, members)


def _read_graph(path: str) -> Source:
    data = disk.read(path)
    with decoding(path, Reader(io.BytesIO(data))):
        source = read_pir(data) if path.endswith(JSON_GRAPH) or data.startswith(b"{") else read_legacy(data)
        if not source.fetches:
            raise ValueError("it has no outputs, so it is truncated or is not a model for inference")
    counts = Counter(lack for node in source.body.walk() for lack in lacks(node))
    if counts:
        lines = [what + f" ({count} times)" * (count > 1) for what, count in sorted(counts.items())]
        raise located(UnsupportedError, f"{path} uses what graphc cannot import", *lines)
    norms = (node for node in source.body.walk() if node.op in ("batch_norm", "sync_batch_norm"))
    for name in {name for node in norms for name in names_in(node.inputs[1:3])} & source.weights.keys():
        source.weights[name] = source.weights[name]._replace(stop_gradient=True)  # Old files do not say so.
    return source


def _role(source: Source, name: Name) -> tuple[bool, bool]:
    """Whether a weight is a parameter, and its `stop_gradient`."""
    dtype, _, is_parameter, stop_gradient = source.weights[name]
    return is_parameter, stop_gradient or not (is_parameter and dtype.is_inexact)


def _convert(source: Source, arrays: Mapping[Name, Array], path: str, training: bool) -> ModelGraph:
    program, assigned = Program(), set(source.body.assigned())
    constants = {name: Tensor(EagerValue(array)) for name, array in arrays.items()}
    variables: dict[Name, Tensor] = {}
    for name, array in arrays.items():
        # A few integers are likely to be a shape or indices, which the compiler should see.
        if source.weights[name].dtype.is_inexact or array.size > MAX_TRACKED or name in assigned:
            is_parameter, stop_gradient = _role(source, name)
            variables[name] = declared_variable(str(name), TensorType.of(array), is_parameter)
            variables[name].stop_gradient = stop_gradient
    with recording(program), using(grad_enabled=True, group=0):
        feeds = {name: _feed(program, str(name), declared) for name, declared in source.feeds.items()}
        settings = {name: constant for name, constant in constants.items() if name not in assigned}
        namespace = Namespace(ChainMap({**constants, **variables, **feeds}), settings, path, user_location(), training)
        namespace.values[ASSERTED] = core.scalar(True, DType.bool)
        namespace.run(source.body)
        fetches = [(label, y) for label, name in source.fetches for y in _outputs(namespace, name)]
        for name in sorted(assigned & variables.keys()):
            rebind(variables[name], namespace.read(name))
    program.block.results = [x.graph_value for _, x in fetches]
    # Shape arithmetic has become sizes, and its ops would only clutter the dumps.
    live = set(live_ops(program.block, [*program.block.results, *program.updates.values()]))
    edit.keep_only(program.block, live.union(op for op in program.block.ops if op.kind in (prim.data, prim.state)))
    for label, x in fetches:
        program.set_name(x.graph_value, label)
    outputs = list(range(len(fetches))) if len(fetches) > 1 else 0
    keys = {name: name for name in program.variables if name in arrays}
    return ModelGraph(program, list(map(str, feeds)), outputs, keys)


def _outputs(namespace: Namespace, name: Name) -> list[Tensor]:
    """An array whose length is fixed gives one for each element."""
    value, held = namespace.read(name), namespace.read(ASSERTED)
    if not isinstance(value, Tensor | list):
        raise located(UnsupportedError, f"the output {name!r} must be a tensor, or an array whose length is fixed")
    if held.is_eager and held.array:
        return [apply(prim.identity, y) for y in tensors_in(value)]
    return [core.check(y, ~held, "value", "an assertion of the model fails") for y in tensors_in(value)]


def _feed(program: Program, name: str, declared: Declared) -> Tensor:
    sizes = tuple(program.fresh_symbol() if size < 0 else size for size in declared.shape)
    feed = apply(prim.data, name=name, type=TensorType(declared.dtype, sizes))
    program.set_name(feed.graph_value, name, exact=True)
    return feed
