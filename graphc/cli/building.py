"""`graphc build`: a model as an object file, with its header, its weights and an example in C."""

from __future__ import annotations

import hashlib
import os
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np

from graphc.cli.models import Model
from graphc.files import disk
from graphc.framework.scope import global_scope
from graphc.graph import primitives as prim
from graphc.graph.arrays import byte_pieces
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import UnsupportedError
from graphc.graph.sizes import Atom, substitute
from graphc.graph.types import MAX_RANK, Relation, TensorType, symbols_in
from graphc.passes.plan.scalars import Role
from graphc.passes.plan.steps import ExternCall, HostCall, walk
from graphc.runtime import jit
from graphc.runtime.execution.runner import Runner
from graphc.runtime.host.caller import Interface
from graphc.runtime.host.messages import MESSAGE_BYTES
from graphc.runtime.host.standalone import ALIGNMENT, CCaller, StandaloneBackend, Status, WeightsFile
from graphc.runtime.options import standalone_options
from graphc.runtime.stages import Lowered, lower_source

_MAGIC = b"graphc weights 1\n".ljust(32, b"\0")
_C_TYPES = {DType.float32: "float", DType.float64: "double", DType.bool: "uint8_t"}


def build(model: Model, folder: str, name: str, processor: str | None) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name) or name == "example":
        raise ValueError(f"--name must be a name in C, and not 'example', but it is {name!r}")
    program, options = model.program, standalone_options(processor, model.program.passes)
    assert isinstance(options.backend, StandaloneBackend)
    fetches = [fetch.graph_value for fetch in model.fetches.values()]
    runner = Runner(program, fetches, program.updates, options)
    arrays = _arrays(runner)
    weights = _laid_out(arrays)
    caller = CCaller(name, options.backend, weights, runner.source.locations)
    lowered = lower_source(runner.source, options, None, None, caller)
    _refuse_python(lowered)
    fields = _fields(name, caller.interface, list(model.fetches)) | {"processor": options.backend.target.processor}
    contents = {
        f"{name}.o": [jit.object_code(lowered.llvm, options.backend.target)],
        f"{name}.weights": _pieces(weights, arrays),
        f"{name}.h": [_filled("model.h", fields)],
        "example.c": [_filled("example.c", fields)],
    }
    for file, pieces in contents.items():
        disk.write(os.path.join(folder, file), pieces)


def _arrays(runner: Runner) -> dict[tuple[Role, Any], Array]:
    runner.set_up(global_scope())
    state = runner.state(global_scope())
    if missing := [name for name in runner.inputs.reads if name not in state]:
        raise ValueError(f"the variables {missing} have no value; give them with --state")
    for name, value in runner.source.program.updates.items():
        state.setdefault(name, np.zeros(value.type.shape, value.type.dtype.numpy))  # type: ignore[type-var]
    variables: dict[tuple[Role, Any], Array] = {(Role.STATE, name): array for name, array in state.items()}
    return variables | {(Role.POOLED, index): array for index, array in enumerate(runner.source.pooled)}


def _laid_out(arrays: Mapping[tuple[Role, Any], Array]) -> WeightsFile:
    offsets, end, digest = {}, 2 * len(_MAGIC), hashlib.sha256()
    for key, array in arrays.items():
        offsets[key], end = end, end + array.nbytes + -array.nbytes % ALIGNMENT
        digest.update(str(TensorType.of(array)).encode())
        for piece in byte_pieces(array):
            digest.update(piece)
    return WeightsFile(_MAGIC + digest.digest(), end, offsets)


def _pieces(weights: WeightsFile, arrays: Mapping[Any, Array]) -> Iterator[Any]:
    yield weights.header
    for array in arrays.values():
        yield from byte_pieces(array)
        yield bytes(-array.nbytes % ALIGNMENT)


def _refuse_python(lowered: Lowered) -> None:
    has_lapack = any(symbol.startswith(("lapack_", "blas_")) for symbol in jit.outside_symbols(lowered.llvm))
    needs = []
    for step in walk(lowered.plan.steps):
        if isinstance(step, HostCall):
            needs.append(f"{step.attrs['function']}, which calls Python")
        elif isinstance(step, ExternCall) and (step.is_effectful or (has_lapack and step.kind in prim.FACTORISATIONS)):
            needs.append(f"{step.location.call}, which calls {'MPI' if step.is_effectful else 'LAPACK'}")
    if needs:
        raise UnsupportedError(f"a program without Python cannot do {'; '.join(dict.fromkeys(needs))}")


def _fields(name: str, interface: Interface, fetch_names: Sequence[str]) -> dict[str, object]:
    outputs = list(zip(fetch_names, (type for _, type in interface.plan.fetches), strict=True))
    free = _example_size(interface)
    sizes: dict[Atom, int] = dict.fromkeys(symbols_in(tuple(type for _, type in interface.feeds)), free)

    def listed(tensors: Sequence[tuple[str, TensorType]]) -> str:
        rows = (
            f'    {{{_literal(label)}, "{type.dtype.label}", {type.dtype.itemsize}, {type.rank}, '
            f"{{{', '.join(str(n if isinstance(n, int) else -1) for n in type.shape) or 0}}}}}, /* {_c_type(type)} */\n"
            for label, type in tensors
        )
        return "".join(rows) + "    {0, 0, 0, 0, {0}}"

    shapes = (", ".join(str(substitute(size, sizes)) for size in type.shape) or 0 for _, type in interface.feeds)
    return {
        "name": name,
        "NAME": name.upper(),
        "max_rank": MAX_RANK,
        "message_bytes": MESSAGE_BYTES,
        "statuses": ",\n".join(f"    {name.upper()}_{status.name} = {status.value}" for status in Status),
        "input_count": len(interface.feeds),
        "output_count": len(outputs),
        "inputs": listed(interface.feeds),
        "outputs": listed(outputs),
        "shapes": "".join(f"{{{shape}}}, " for shape in shapes) + "{0}",
    }


def _example_size(interface: Interface) -> int:
    """The least value for all free sizes that the code takes."""

    def fits(size: int) -> bool:
        excesses = [(guard.relation, guard.left - guard.right) for guard in interface.guards]
        found = [(relation, substitute(x, dict.fromkeys(symbols_in(x), size))) for relation, x in excesses]
        return all(x == 0 or (relation is not Relation.EQUAL and isinstance(x, int) and x < 0) for relation, x in found)

    return next(filter(fits, range(1, 1025)), 1)


def _c_type(type: TensorType) -> str:
    dtype = type.dtype.real
    element = "uint16_t" if dtype.is_half else _C_TYPES.get(dtype, f"{dtype.label}_t")
    sizes = (*type.shape, 2) if type.dtype.is_complex else type.shape
    return element + "".join(f"[{size}]".replace("*", " x ") for size in sizes)


def _literal(text: str) -> str:
    """Three octal digits end an escape, whatever follows, and make no trigraph or comment."""
    plain = (string.ascii_letters + string.digits + " _.-").encode()
    data = text.encode("utf-8", "backslashreplace")
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'


def _filled(template: str, fields: Mapping[str, object]) -> bytes:
    text = (resources.files(__package__) / f"{template}.in").read_text("utf-8")
    return string.Template(text).substitute(fields).encode()
