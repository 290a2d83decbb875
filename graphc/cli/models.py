"""The files that the command line takes: saved models, ONNX models, IR text, and arrays."""

from __future__ import annotations

import io
import os
import sys
import zipfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import graphc
from graphc import static
from graphc.files import disk
from graphc.files.disk import FileFormatError
from graphc.files.objects import MODEL_WEIGHTS
from graphc.files.pairs import MODEL_GRAPH
from graphc.files.reading import starts_with
from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.nodes import Value
from graphc.ir import parse
from graphc.paddle_models.finding import JSON_GRAPH, PADDLE_1_GRAPH, find
from graphc.static.fetches import resolve_fetch
from graphc.tracing.bind import recording
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


class Model(NamedTuple):
    program: Program
    fetches: dict[str, Tensor]  # By the names that they are reported under.


def load_model(path: str, fetch_names: Sequence[str]) -> Model:
    """Read a model, and put its weights in the global Scope."""
    if path.lower().endswith(".onnx"):
        program, _, outputs = graphc.onnx.load(path)
        values = [output.value for output in outputs]
        _place_in_file(program, path)
    elif _is_export(path):
        program = static.load_inference_model(path, None)[0]
        values = program.block.results
        if find(path):
            _place_in_file(program, path)
    else:
        content = sys.stdin.buffer.read() if path == "-" else disk.read(path)
        name = "<stdin>" if path == "-" else path
        program = parse(disk.as_text(content, name), name)
        values = program.block.results or _unused(program)
    if fetch_names:
        return Model(program, {name: Tensor(resolve_fetch(program, name)) for name in fetch_names})
    with recording(program) as frame:
        values = [frame.read_as_result(Tensor(value)) for value in values]
    program.name_values()
    return Model(program, {str(value.name): Tensor(value) for value in values})


def _place_in_file(program: Program, path: str) -> None:
    """No line of the user's made an imported model's ops."""
    for op in program.block.walk():
        op.location = op.location._replace(file=path, line=0)


def _is_export(path: str) -> bool:
    """Whether it names a model of graphc's or Paddle's, rather than IR text."""
    if os.path.isfile(path):
        return path.endswith((MODEL_GRAPH, MODEL_WEIGHTS, JSON_GRAPH)) or os.path.basename(path) == PADDLE_1_GRAPH
    return path.endswith((MODEL_GRAPH, MODEL_WEIGHTS)) or os.path.exists(path + MODEL_GRAPH) or find(path) is not None


def _unused(program: Program) -> list[Value]:
    used = {*program.updates.values(), *(value for op in program.block.ops for value in op.inputs)}
    computed = (op for op in program.block.ops if op.kind not in (prim.data, prim.state))
    return [value for op in computed for value in op.results if value not in used]


def read_arrays(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """The arrays that NAME=FILE.npy and FILE.npz give for `names`. If there is just one name, FILE.npy will do."""
    arrays: dict[str, Array] = {}
    for argument in arguments:
        name = max((name for name in names if argument.startswith(f"{name}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.exists(argument):
            raise ValueError(f"{argument} does not start with one of the names {list(names)}")
        path = argument if name is None else argument.removeprefix(f"{name}=")
        content = _read_numpy(path)
        if isinstance(content, dict):
            if name is not None and name not in content:
                raise ValueError(f"{path} has no array named {name!r}; it has {list(content)}")
            arrays |= content if name is None else {name: content[name]}
        elif name is None and len(names) != 1:
            raise ValueError(f"say which of {list(names)} {path} is for: NAME={path}")
        else:
            arrays[names[0] if name is None else name] = content
    return arrays


def _read_numpy(path: str) -> Array | dict[str, Array]:
    file = io.BytesIO(disk.read(path))
    try:
        content = np.load(file)
        return content if isinstance(content, np.ndarray) else dict(content)
    except Exception as error:  # Damaged headers and archives fail in many ways.
        raise FileFormatError(f"cannot load {path} as .npy or .npz: {error}{starts_with(file.getvalue())}") from None


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. `np.savez` would take an array named "file" for its own argument."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, Tensor(EagerValue(array)).numpy())
    disk.write(path, [content.getvalue()])
