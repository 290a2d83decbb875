"""What a node means: a converter, a function of the model, or a function body of the operator specification."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs, helper

from graphc.onnx.operators import CONVERTERS
from graphc.onnx.operators.registry import Converter
from graphc.onnx.tensors import FOUR_BIT, code_of, element_name, has_dtype
from graphc.tracing.tensor import Tensor

OLDEST_OPSET, NEWEST_OPSET = 7, 29

Opsets: TypeAlias = Mapping[str, int]
Functions: TypeAlias = Mapping[tuple[str, str, str], FunctionProto]
Formals: TypeAlias = Sequence[defs.OpSchema.FormalParameter]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def functions_of(model: ModelProto) -> Functions:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def local_function(node: NodeProto, functions: Functions) -> FunctionProto | None:
    return functions.get((node.domain, node.op_type, node.overload))


def schema_of(node: NodeProto, opsets: Opsets) -> defs.OpSchema | None:
    """The node's specification. An older opset will do for an operator that had not changed by the oldest one."""
    domain = _domain(node.domain)
    version = opsets.get(domain, 0)
    if version and (domain, node.op_type) == ("", "LayerNormalization"):
        version = max(version, 17)  # ONNX Runtime had it first, and its optimizer writes it into a model of any opset.
    if not 0 < version <= NEWEST_OPSET or not defs.has(node.op_type, version, domain):
        return None
    schema = defs.get_schema(node.op_type, version, domain)
    oldest = 9 if node.op_type == "Scan" else OLDEST_OPSET  # The first Scan had a batch axis.
    if not domain and schema.since_version < defs.get_schema(node.op_type, max(version, oldest)).since_version:
        return None
    return schema


def operator_of(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


def converter_of(node: NodeProto, opsets: Opsets) -> Converter | None:
    """An operator that the onnx package specifies must have a specification at this opset."""
    if defs.has(node.op_type, _domain(node.domain)) and schema_of(node, opsets) is None:
        return None
    return CONVERTERS.get(operator_of(node))


def formal_at(formals: Formals, position: int) -> defs.OpSchema.FormalParameter:
    """The last input or output of a specification may stand for any number of them."""
    return formals[min(position, len(formals) - 1)]


def type_name(schema: defs.OpSchema | None, side: Literal["inputs", "outputs"], position: int) -> str:
    """The specification's name for a type. Without one, the floats of a node are taken to be of one type."""
    return formal_at(getattr(schema, side), position).type_str if schema else "T"


def is_optional(formals: Formals, position: int) -> bool:
    return formal_at(formals, position).option == defs.OpSchema.FormalParameterOption.Optional


def _closest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _parsed(data: bytes) -> FunctionProto:
    function: FunctionProto = FunctionProto.FromString(data)
    return function


def _fixed_body(schema: defs.OpSchema, opset: int) -> FunctionProto:
    version = _closest(schema.function_opset_versions, opset)  # type: ignore[attr-defined]
    return _parsed(schema.get_function_with_opset_version(version))  # type: ignore[attr-defined]


def body_of(schema: defs.OpSchema, opsets: Opsets, node: NodeProto, inputs: Sequence[object]) -> FunctionProto:
    """The specification's definition of this node in other operators."""
    if schema.has_function:  # type: ignore[attr-defined]
        return _fixed_body(schema, opsets[schema.domain])
    types = [
        b""
        if not isinstance(x, Tensor)
        else helper.make_tensor_type_proto(
            code_of(x.dtype), [size if isinstance(size, int) else str(size) for size in x.sizes]
        ).SerializeToString()
        for x in inputs
    ]
    version = _closest(schema.context_dependent_function_opset_versions, opsets[schema.domain])  # type: ignore[attr-defined]
    build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
    return _parsed(build(version, node.SerializeToString(), types))


def _is_supported(node: NodeProto, opsets: Opsets) -> bool:
    if converter_of(node, opsets):
        return True
    schema = schema_of(node, opsets)
    if schema is None:
        return False
    if schema.has_function:  # type: ignore[attr-defined]
        body = _fixed_body(schema, opsets[schema.domain])
        return not any(_unsupported_nodes(body.node, {**opsets, **opsets_of(body.opset_import)}, {}, set()))
    return bool(schema.has_context_dependent_function)  # type: ignore[attr-defined]


def supported_operators() -> dict[str, list[str]]:
    """The names of the current standard operators and of ONNX Runtime's own, by how they are imported."""
    groups: dict[str, list[str]] = {"converter": [], "function": [], "runtime": [], "unsupported": []}
    opsets = {"": min(NEWEST_OPSET, defs.onnx_opset_version())}
    for name in sorted(schema.name for schema in defs.get_all_schemas() if not schema.domain):
        supported = _is_supported(NodeProto(op_type=name), opsets)
        groups["converter" if name in CONVERTERS else "function" if supported else "unsupported"].append(name)
    groups["runtime"] = sorted(name.rpartition(".")[2] for name in CONVERTERS if not defs.has(name))
    return groups


def label(node: NodeProto) -> str:
    """A node without a name is known by its first output."""
    return repr(node.name or next(filter(None, node.output), ""))


def unsupported(model: ModelProto) -> dict[str, list[str]]:
    """Every operator and type in the model that cannot be imported, with the nodes and values that have it."""
    found: dict[str, list[str]] = {}
    inner = _unsupported_in(model.graph, opsets_of(model.opset_import), functions_of(model), set())
    kinds = [(info.type.WhichOneof("value"), info.name) for info in model.graph.input]
    inputs = [
        (f"inputs of {kind.replace('_', ' ')}", repr(name)) for kind, name in kinds if kind not in ("tensor_type", None)
    ]
    for what, where in [*inputs, *inner]:
        found.setdefault(what, []).append(where)
    return found


def _unsupported_in(
    graph: GraphProto, opsets: Opsets, functions: Functions, seen: set[int]
) -> Iterator[tuple[str, str]]:
    yield from _unsupported_nodes(graph.node, opsets, functions, seen)
    codes = [(stored.name, stored.data_type) for stored in graph.initializer if stored.data_type not in FOUR_BIT]
    codes += [(info.name, info.type.tensor_type.elem_type) for info in [*graph.input, *graph.output]]
    for name, code in codes:
        if code and not has_dtype(code):
            yield f"the element type {element_name(code)}", repr(name)
    for sparse in graph.sparse_initializer:
        yield "sparse initializers", repr(sparse.values.name)


def _unsupported_nodes(
    nodes: Iterable[NodeProto], opsets: Opsets, functions: Functions, seen: set[int]
) -> Iterator[tuple[str, str]]:
    for node in nodes:
        function = local_function(node, functions)
        if function is None:
            if not _is_supported(node, opsets):
                opset = opsets.get(_domain(node.domain), "not imported")
                yield f"{operator_of(node)} (opset {opset})", f"node {label(node)}"
        elif id(function) not in seen:
            seen.add(id(function))
            inner = {**opsets, **opsets_of(function.opset_import)}
            yield from _unsupported_nodes(function.node, inner, functions, seen)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _unsupported_in(attribute.g, opsets, functions, seen)
