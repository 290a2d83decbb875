"""Walking an ONNX graph node by node, recording what each converter does."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, defs, helper

from graphc.files.disk import FileFormatError
from graphc.graph.errors import ArgumentError, GraphcError, Location, UnsupportedError
from graphc.onnx import definitions, halves, structure
from graphc.onnx.halves import Operand, rounded
from graphc.onnx.operands import Value
from graphc.onnx.operators.registry import Converter
from graphc.onnx.weights import Weights
from graphc.tracing.bind import eagerly, snapshot
from graphc.tracing.folding import folded, is_small_constant
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor


@dataclass(frozen=True)
class Namespace:
    """What the nodes of one graph or function can refer to."""

    weights: Weights
    functions: definitions.Functions
    opsets: definitions.Opsets
    location: Location
    values: ChainMap[str, Operand | TensorProto | None] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)  # The attributes of the function's call.
    ranks: Mapping[str, int] = field(default_factory=dict)  # Those that the graph declares.
    depth: int = 0
    converted: Iterator[int] = field(default_factory=itertools.count)  # A loop's body counts each time it is converted.

    def enter(self, graph: GraphProto, inputs: Mapping[str, Value]) -> Namespace:
        """Convert a graph that sees this one's values, and return its own namespace."""
        values = self.values.new_child({stored.name: stored for stored in graph.initializer})
        types = {info.name: info.type.tensor_type for info in [*graph.value_info, *graph.output]}
        ranks = {name: len(type.shape.dim) for name, type in types.items() if type.HasField("shape")}
        inner = replace(self, values=values, ranks=ranks, depth=self.depth + 1)
        inner.values.update(inputs)
        inner._convert_all(graph.node)
        return inner

    def output(self, name: str) -> Value:
        return rounded(self._result(name))

    def _result(self, name: str) -> Operand:
        result = self._operand(name)
        if result is None:
            raise FileFormatError(f"the model never computes its output {name!r}")
        return result

    def _value(self, name: str) -> Operand | TensorProto | None:
        """The empty name stands for an input that is left out, whatever else has that name."""
        if name and name not in self.values:
            raise FileFormatError(f"the model uses the value {name!r} before anything defines it")
        return self.values[name] if name else None

    def _operand(self, name: str, constant: bool = False) -> Operand | None:
        value = self._value(name)
        if isinstance(value, TensorProto):
            return self.weights.constant(value) if constant else self.weights.operand(value)
        return value

    def _convert_all(self, nodes: Sequence[NodeProto]) -> None:
        searched: dict[str, Sequence[Operand | None]] = {}
        for node in structure.in_order(nodes):
            structure.require_within_limits(next(self.converted), self.depth - 1)
            # PyTorch searches a mask anew for each tensor that it indexes, and each count would be a run-time size.
            mask = node.input[0] if definitions.operator_of(node) == "NonZero" and node.input else ""
            results = searched[mask] if mask and mask in searched else self._convert(self._with_arguments(node))
            searched[mask] = results
            if any(node.output[len(results) :]):
                raise FileFormatError(f"the node {definitions.label(node)} has more outputs than {node.op_type} gives")
            self.values.update({name: result for name, result in zip(node.output, results, strict=False) if name})

    def _with_arguments(self, node: NodeProto) -> NodeProto:
        """Inside a function, an input or an attribute may refer to one of the call's, and is absent if that is."""
        inputs = ["" if self._value(name) is None else name for name in node.input]
        if inputs == list(node.input) and not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        resolved = NodeProto()
        resolved.CopyFrom(node)
        resolved.input[:] = inputs
        del resolved.attribute[:]
        for attribute in node.attribute:
            source = self.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if source is not None:
                resolved.attribute.append(source)
                resolved.attribute[-1].name = attribute.name
        return resolved

    def _convert(self, node: NodeProto) -> Sequence[Operand | None]:
        given = {attribute.name: attribute for attribute in node.attribute}
        function = definitions.local_function(node, self.functions)
        if function is not None:
            return self._call(function, node, {default.name: default for default in function.attribute_proto} | given)
        what = f"{node.op_type} node {definitions.label(node)}"
        schema, converter = definitions.schema_of(node, self.opsets), definitions.converter_of(node, self.opsets)
        try:
            attributes = _with_defaults(schema, node, given) if schema else given
            if converter:
                with using(location=self.location._replace(call=what)):
                    return self._apply(converter, schema, node, attributes)
            if schema is None:
                raise UnsupportedError("the operator is not supported")
            inputs = [None if x is None else rounded(x) for x in map(self._operand, node.input)]
            body = definitions.body_of(schema, self.opsets, node, inputs)
            if not body.node:
                raise UnsupportedError("the specification has no function body for these operands and attributes")
            return self._call(body, node, attributes)
        except (GraphcError, FileFormatError) as error:
            raise type(error)(f"{what}: {str(error).removeprefix('load: ')}") from None
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            raise ArgumentError(f"{what}: its operands and attributes do not fit together: {error}") from error

    def _call(
        self, function: FunctionProto, node: NodeProto, arguments: Mapping[str, AttributeProto]
    ) -> list[Operand | None]:
        operands = dict.fromkeys(function.input) | dict(zip(function.input, map(self._value, node.input), strict=False))
        opsets = {**self.opsets, **definitions.opsets_of(function.opset_import)}
        inner = replace(
            self, opsets=opsets, values=ChainMap(operands), arguments=arguments, ranks={}, depth=self.depth + 1
        )
        inner._convert_all(function.node)
        return [
            inner._result(formal) if name else None for formal, name in zip(function.output, node.output, strict=False)
        ]

    def _apply(
        self,
        converter: Converter,
        schema: defs.OpSchema | None,
        node: NodeProto,
        attributes: Mapping[str, AttributeProto],
    ) -> list[Operand]:
        inputs = [self._operand(name, position in converter.constants) for position, name in enumerate(node.input)]
        while not schema and inputs and inputs[-1] is None:
            inputs.pop()
        four_bit = [position for position, x in enumerate(inputs) if id(x) in self.weights.four_bit]
        facts = {
            "version": schema and schema.since_version,
            "outputs": _count_outputs(schema, node),
            "ranks": [self.ranks.get(name) for name in node.output],
            "four_bit": four_bit,
            "variable": lambda array: self.weights.own_variable(next(filter(None, node.output), ""), array),
        }
        keywords = {name: self._attribute(attribute) for name, attribute in attributes.items()}
        has_graph = any(attribute.HasField("g") for attribute in attributes.values())
        # A product of dequantized operands is an integer one, but only while their codes can be seen.
        may_fold = not (has_graph or "variable" in converter.parameters or node.op_type == "DequantizeLinear")

        def build(operands: list[Value | None]) -> list[Value]:
            convert = converter.bind(operands, keywords, **facts)
            if may_fold and all(x is None or _is_small(x) for x in operands):
                # A node that fails may lie in a branch that is never taken, so its error waits until it runs.
                with eagerly(), suppress(GraphcError):
                    results = convert()
                    if not operands or all(map(_is_small, results)):
                        return results
            return [folded(y) if isinstance(y, Tensor) else y for y in convert()]

        results = halves.convert(definitions.operator_of(node), schema, inputs, build)
        if schema and four_bit:
            narrow = {definitions.type_name(schema, "inputs", position) for position in four_bit}
            for position, y in enumerate(results):
                if definitions.type_name(schema, "outputs", position) in narrow:
                    self.weights.four_bit[id(y)] = y
                elif id(y) in self.weights.four_bit and isinstance(y, Tensor):  # A cast to 8 bits gave its operand.
                    results[position] = snapshot(y)
        return results

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            return self.weights.constant(value)
        if isinstance(value, GraphProto):
            return self._subgraph(value)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if isinstance(value, bytes) else value

    def _subgraph(self, graph: GraphProto) -> Callable[..., list[Value]]:
        def run(*inputs: Value) -> list[Value]:
            inner = self.enter(graph, {info.name: x for info, x in zip(graph.input, inputs, strict=True)})
            return [inner.output(info.name) for info in graph.output]

        return run


def _is_small(x: Value) -> bool:
    return isinstance(x, Tensor) and is_small_constant(x)


def _count_outputs(schema: defs.OpSchema | None, node: NodeProto) -> int:
    """Optional outputs at the end that have no name are not asked for."""
    wanted = (
        i for i, name in enumerate(node.output) if name or (schema and not definitions.is_optional(schema.outputs, i))
    )
    return max(wanted, default=-1) + 1


def _with_defaults(
    schema: defs.OpSchema, node: NodeProto, given: dict[str, AttributeProto]
) -> dict[str, AttributeProto]:
    """The node's attributes and the specification's defaults, once the node is known to have the specified form."""
    specified = schema.attributes
    valid = (name or definitions.is_optional(schema.inputs, i) for i, name in enumerate(node.input))
    if not schema.min_input <= len(node.input) <= schema.max_input or not all(valid):
        raise FileFormatError(f"it cannot have the inputs {list(node.input)}")
    for name, attribute in given.items():
        if name not in specified or attribute.type != int(specified[name].type):  # type: ignore[call-overload]
            raise FileFormatError(f"it cannot have the attribute {name!r}, or not with a value of this type")
    for name, formal in specified.items():
        if formal.required and name not in given:
            raise FileFormatError(f"it lacks the attribute {name!r}")
    return {name: formal.default_value for name, formal in specified.items() if formal.default_value.type} | given
