"""Paddle 3's `.json`: values with numbers, each assigned once, unless an op whose name ends in `_` overwrites it."""

from __future__ import annotations

import json
from typing import Any

from graphc.graph.dtypes import DType, as_dtype
from graphc.paddle_models.nodes import ASSERTED, Body, Declared, Name, Node, Source, as_shape

_NEWEST_VERSION = 4
_PARAMETER, _BUILTIN, _OPERATOR, _CONTROL = "p", "0.", "1.", "2."
_SCRATCH = "__non_persistable"  # In the name of an `rnn`'s random state, which is not saved.
# fmt: off
_DTYPES = {
    "bool": DType.bool, "i8": DType.int8, "ui8": DType.uint8, "i16": DType.int16, "i32": DType.int32,
    "i64": DType.int64, "f16": DType.float16, "bf16": DType.bfloat16, "f32": DType.float32, "f64": DType.float64,
    "c64": DType.complex64, "c128": DType.complex128,
}
# fmt: on
# Which operand an op overwrites with its first result, where that is not the first.
_OVERWRITTEN = {"assign_out_": 1, "where_": 1} | dict.fromkeys(("batch_norm_", "sync_batch_norm_", "rnn_"))


def read_pir(data: bytes) -> Source:
    try:
        content = json.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"it is truncated, or is not JSON ({error})") from None
    header = content.get("base_code") if isinstance(content, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise ValueError("it is not a graph that Paddle exported")
    if header["version"] > _NEWEST_VERSION:
        raise ValueError(
            f"it has version {header['version']} of Paddle's format, and graphc reads up to {_NEWEST_VERSION}"
        )
    reader = _Reader()
    body = reader.body(content["program"]["regions"][0])
    fetches = [fetch for _, fetch in sorted(reader.fetches, key=lambda pair: pair[0])]
    return Source(body, reader.feeds, reader.weights, fetches)


class _Reader:
    def __init__(self) -> None:
        self.feeds, self.weights = dict[Name, Declared](), dict[Name, Declared]()
        self.fetches: list[tuple[int, tuple[str, Name]]] = []
        self.names: dict[int, Name | None] = {0: None}  # Value 0 is an operand that is left out.

    def define(self, number: int, name: Name | None = None) -> Name:
        self.names[number] = name = name or Name(f"%{number}")
        return name

    def body(self, region: dict[str, Any]) -> Body:
        body = Body([])
        for block in region["blocks"]:
            body = body._replace(params=[self.define(param["#"]) for param in block["args"]])
            for op in block["ops"]:
                if op["#"] == _PARAMETER:
                    self.parameter(op)
                elif op["#"] == f"{_CONTROL}yield":
                    body = body._replace(results=self.operands(op))
                else:
                    body.nodes.extend(self.nodes(op))
        return body

    def operands(self, op: dict[str, Any]) -> list[Name | None]:
        if any(operand["%"] not in self.names for operand in op["I"]):
            raise ValueError(f"the op {op['#']!r:.80} uses a value before anything defines it")
        return [self.names[operand["%"]] for operand in op["I"]]

    def parameter(self, op: dict[str, Any]) -> None:
        number, name = op["O"]["%"], Name(op["A"][3])
        is_saved, stop_gradient, _ = op.get("OA", (_SCRATCH not in name, False, True))
        if is_saved:
            self.weights[self.define(number, name)] = _declared(op["O"], True, bool(stop_gradient))
        elif _SCRATCH in name:
            self.names[number] = None

    def nodes(self, op: dict[str, Any]) -> list[Node]:
        kind, inputs, attrs = op["#"], self.operands(op), _attributes(op["A"])
        if kind in (f"{_OPERATOR}data", f"{_OPERATOR}feed"):
            flags = _attributes(op.get("OA", []))
            table = self.weights if any(flags.get("persistable", ())) else self.feeds
            table[self.define(op["O"][0]["%"], Name(attrs["name"]))] = _declared(op["O"][0], False, True)
            return []
        if kind == f"{_OPERATOR}fetch":
            (fetched,), copy = inputs, self.define(op["O"][0]["%"])
            self.fetches.append((attrs["col"], (str(attrs["name"]), copy)))
            return [Node("share_data", [fetched], [copy])]
        if kind == f"{_BUILTIN}shadow_output":  # It only gives a value a name.
            return []
        if kind == f"{_OPERATOR}assert":
            return [Node("assert", [ASSERTED, inputs[0]], [ASSERTED])]
        blocks = [self.body(region) for region in op.get("regions", ())]
        outputs = [self.define(result["%"]) if result["%"] else None for result in op["O"]]
        if kind == f"{_BUILTIN}combine":
            return [Node("share_data", [inputs], outputs)]
        if kind == f"{_BUILTIN}split":
            return [Node("share_data", inputs, [outputs])]
        kind = kind.removeprefix(_OPERATOR).replace(_BUILTIN, "builtin.")
        if kind == "array_pop":  # It has no `_`, though its first result is the array that it shortens.
            kind += "_"
        if kind.endswith("_") and (overwritten := _OVERWRITTEN.get(kind, 0)) is not None and inputs:
            outputs[0] = self.define(op["O"][0]["%"], inputs[overwritten])
        if kind in ("assign_value_", "full_"):  # They do not read what they overwrite.
            inputs = []
        return [Node(kind.removesuffix("_"), inputs, outputs, attrs, blocks)]


def _declared(result: dict[str, Any], is_parameter: bool, stop_gradient: bool) -> Declared:
    type = result["TT"]
    element = type["D"][0]["#"].removeprefix(f"{_BUILTIN}t_") if type["#"] == f"{_BUILTIN}t_dtensor" else type["#"]
    if element not in _DTYPES:
        raise ValueError(f"it has an input or a weight of the type {element!r:.80}, which graphc lacks")
    return Declared(_DTYPES[element], as_shape(type["D"][1]), is_parameter, stop_gradient)


def _attributes(listed: list[dict[str, Any]]) -> dict[str, Any]:
    """`lambda` is the threshold of `mish`, and could not be a keyword."""
    return {entry["N"].replace("lambda", "threshold"): _attribute(entry["AT"]) for entry in listed}


def _attribute(attribute: dict[str, Any]) -> Any:
    kind, value = attribute["#"].partition(".a_")[2], attribute.get("D")
    if "VD" in attribute:  # JSON has no infinity or NaN.
        return float(attribute["VD"])
    if kind == "array":
        return [_attribute(item) for item in attribute["D"]]
    if kind == "dtype":
        return None if attribute["D"].startswith("Undefined") else as_dtype(attribute["D"])
    if kind == "scalar":
        value = attribute["D"][1:]
        return value[0] if len(value) == 1 else complex(*value)
    return complex(*attribute["D"]) if kind in ("c64", "c128") else value
