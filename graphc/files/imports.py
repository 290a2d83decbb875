"""The cache of imported models, with which a later process needs neither the importer nor its libraries.

An entry has the Program's text and the digest of every file that the importer opened. It has the place of each array
that lies in one of those files, and the bytes of the others.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import os
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from graphc.files.sources import Sources, array_at, importing, state_at
from graphc.framework.program import Program
from graphc.framework.scope import global_scope
from graphc.framework.variables import with_value
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.graph.errors import Location, user_location
from graphc.graph.forking import COMPILING
from graphc.graph.nodes import Value
from graphc.graph.text.printer import MAX_LISTED_ELEMENTS, lossless_text
from graphc.graph.text.syntax import digest
from graphc.ir import parsed
from graphc.runtime import cache
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import has_own_value
from graphc.utils.signals import aside, collector_paused

_CONSTANT, _VARIABLE = "constant", "variable"


def cached_import(key: tuple[object, ...], convert: Callable[[], list[Any]]) -> list[Any]:
    """The `[program, feed_names, fetch_targets]` of `convert`, whose weights are also put in the global Scope.

    `convert` opens files only through `disk`. The key has their absolute paths, and all else that it depends on.
    """
    is_cached = not importing.is_secret and mode.casts is None
    place = cache.place_for((key, mode.default_dtype, mode.scope), of_import=True) if is_cached else None
    if place is not None and (entry := cache.read(place)) is not None:
        with contextlib.suppress(OSError, ValueError):
            return _restored(entry)
    with importing.using(sources=(sources := Sources())):
        loaded = convert()
    with contextlib.suppress(OSError):
        if place is not None and (entry := _entry(sources, *loaded)) is not None and sources.are_unchanged():
            cache.write(place, entry, of_import=True)
    return loaded


def _entry(sources: Sources, program: Program, feeds: list[str], fetches: list[Any]) -> cache.Entry | None:
    """None if it would be too large, or if a fetch is a sequence or a variable has no op, which no text says."""
    named = {op.attrs["name"] for op in program.block.ops if op.kind is prim.state} | program.updates.keys()
    if not all(isinstance(fetch, Tensor) for fetch in fetches) or not named.issuperset(program.variables):
        return None
    pool: dict[str, Array] = {}
    for op in program.block.walk():  # Equal constants are one array, as in the next process, which so finds this code.
        if op.kind is prim.constant and (array := op.attrs["value"]).size > MAX_LISTED_ELEMENTS:
            edit.redefine(op, {"value": pool.setdefault(digest(array), array)})
    text = lossless_text(program, pool)
    weights = global_scope().values({name: x for name, x in program.variables.items() if has_own_value(x)})
    listed: dict[str, list[Any]] = {path: [] for path in ("", *sources.files)}  # The entry itself has no path.
    held, size = [], 0
    for role, arrays in ((_CONSTANT, pool), (_VARIABLE, weights)):
        for name, array in arrays.items():
            path, offset = sources.place_of(array) or ("", size)
            listed[path].append([role, name, offset, array.shape, as_dtype(array.dtype).label])
            if not path:
                held.append(array)
                size += array.nbytes
    if size > cache.SIZE_LIMIT // 4:
        return None
    here, ops = user_location()[:2], list(program.block.walk())
    plan = {
        "files": {path: state[0] for path, state in sources.files.items()},
        "arrays": listed,
        "text": text,
        "modules": sorted({op.kind.module for op in ops if op.kind.module.startswith("graphc.")}),
        "locations": [op.location[2:] if op.location[:2] == here else op.location for op in ops],
        "variables": list(program.variables),
        "seed": program.random_seed,
        "feeds": feeds,
        "fetches": None if program.block.results else [fetch.value.name for fetch in fetches],
    }
    return cache.Entry(plan, b"".join(array.tobytes() for array in held))


def _restored(entry: cache.Entry) -> list[Any]:
    plan, arrays = entry.plan, {_CONSTANT: dict[str, Array](), _VARIABLE: dict[str, Array]()}
    for path, listed in plan["arrays"].items():
        with _checked(path, plan["files"][path]) if path else io.BytesIO(entry.code) as file:
            for role, name, offset, shape, dtype in listed:
                arrays[role][name] = array_at(file, offset, tuple(shape), DType[dtype].numpy)
    with COMPILING, collector_paused():
        for module in plan["modules"]:  # They define the ops.
            importlib.import_module(module)
        program, here = parsed(plan["text"], "<cache>", arrays[_CONSTANT], is_trusted=True), user_location()
    for op, fields in zip(program.block.walk(), plan["locations"], strict=True):
        op.location = Location._make([*here[: len(here) - len(fields)], *fields])
    program.variables = {name: program.variables[name] for name in plan["variables"]}
    for name, array in arrays[_VARIABLE].items():
        with_value(program.variables[name], array)
    program.random_seed = plan["seed"]
    global_scope().assign(program.variables, {})
    fetches = program.block.results or [cast(Value, program.find(name)) for name in plan["fetches"]]
    return [program, plan["feeds"], list(map(Tensor, fetches))]


@contextlib.contextmanager
def _checked(path: str, content: str) -> Iterator[IO[bytes]]:
    """The file. Raises afterwards unless it had this content all the while."""
    if not os.path.isfile(path):
        raise OSError(f"{path} is no file")
    with open(path, "rb") as file:
        before, hashed = os.fstat(file.fileno()), aside(lambda: state_at(path))  # That takes as long as reading it.
        yield file
    if hashed() != (content, before.st_ino, before.st_ctime_ns) or os.stat(path).st_ctime_ns != before.st_ctime_ns:
        raise OSError(f"{path} has changed")
