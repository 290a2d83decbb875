"""Exporting Programs as models for serving: to files, to bytes, or as another Program."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphc.framework.defaults import defaults
from graphc.framework.program import Program, require_program
from graphc.framework.program_state import is_extra, kept_variables, listed_names, read_state, write_state
from graphc.framework.scope import global_scope
from graphc.framework.variables import with_value
from graphc.graph.errors import ArgumentError, located
from graphc.static.inference import for_inference, warn_of_added
from graphc.static.io import tensor_list
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:  # The file formats are loaded on first use.
    from graphc.files.disk import PathLike
    from graphc.files.models import Model

__all__ = [
    "deserialize_persistables",
    "deserialize_program",
    "load_from_file",
    "load_inference_model",
    "normalize_program",
    "save_inference_model",
    "save_to_file",
    "serialize_persistables",
    "serialize_program",
]

Tensors: TypeAlias = "Tensor | Sequence[Tensor]"


def _served(
    program: Program | None, feed_vars: Tensors, fetch_vars: Tensors, options: dict[str, Any]
) -> tuple[Program, list[str]]:
    from graphc.files import objects

    options.pop("clip_extra", None)  # The text has no extra attributes to leave out.
    options.pop("skip_prune_program", None)  # Every listed feed is kept, used or not.
    options.pop("legacy_format", None)  # A choice between two of Paddle's formats.
    objects.check_options(options, separate_parameters=False)
    feeds, fetches = tensor_list(feed_vars, "feed_vars"), tensor_list(fetch_vars, "fetch_vars")
    if not fetches:
        raise located(ArgumentError, "fetch_vars is empty")
    if program is None:
        block = fetches[0].graph_block
        program = block.owner if block and isinstance(block.owner, Program) else defaults.main
    served, names = for_inference(require_program(program), feeds, fetches)
    warn_of_added(feeds, names, "feed_vars")
    return served, names


def _with_weights(served: Program, feeds: list[str]) -> Model:
    from graphc.files import models, trees

    variables = {name: variable for name, variable in kept_variables(served).items() if name != RNG_STATE}
    weights = {name: trees.Stored(array, name) for name, array in read_state(variables, global_scope()).items()}
    count = len(served.block.results)
    return models.single(served, feeds, list(range(count)) if count > 1 else 0, weights)


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Tensors,
    fetch_vars: Tensors,
    executor: object,
    *,
    program: Program | None = None,
    **kwargs: Any,
) -> None:
    """Export what computes `fetch_vars` from `feed_vars`, in test mode, with the weights in the global Scope.

    The graph goes to `path_prefix.pdmodel` and the weights to `path_prefix.pdiparams`; the two replace an earlier
    export as one. `program` is by default the one that the first fetch belongs to. `executor` is not needed.
    """
    from graphc.files import pairs

    pairs.write_model(path_prefix, _with_weights(*_served(program, feed_vars, fetch_vars, kwargs)))


def load_inference_model(path_prefix: PathLike, executor: object, **kwargs: Any) -> list[Any]:
    """Return `[program, feed_names, fetch_targets]` of an exported model: of its `forward`, in evaluation mode.

    graphc or Paddle may have exported it. With `model_filename` or `params_filename`, `path_prefix` is their folder.

    The Program has weights of its own. The global Scope also shows each under its name, unless it has that name
    already. `executor` is not needed.
    """
    from graphc.files import imports, objects, sources
    from graphc.paddle_models import find

    # Which files the path means can change while those of an earlier import stay as they were.
    path = sources.absolute(path_prefix)
    found = find(path, kwargs.get("model_filename"), kwargs.get("params_filename"))
    key = (path, sorted(kwargs.items()), found or os.path.exists(path + objects.MODEL_WEIGHTS))
    return imports.cached_import(key, lambda: _imported(path_prefix, kwargs))


def _imported(path_prefix: PathLike, kwargs: dict[str, Any]) -> list[Any]:
    from graphc.files import models
    from graphc.paddle_models import read_model

    model = read_model(path_prefix, kwargs, first_only=True)
    if models.FORWARD not in model.methods:
        raise located(ArgumentError, "the model has no forward", "hint: jit.load gives its other methods")
    program, feeds, _, keys = model.first
    for name, key in keys.items():
        with_value(program.variables[name], model.weights[key].array)
    global_scope().assign(program.variables, {})
    return [program, feeds, [Tensor(value) for value in program.block.results]]


def normalize_program(program: Program, feed_vars: Tensors, fetch_vars: Tensors, **kwargs: Any) -> Program:
    """The Program that `save_inference_model` would export. `fetch_vars` can be fetched from it."""
    return _served(require_program(program), feed_vars, fetch_vars, kwargs)[0]


def serialize_program(
    feed_vars: Tensors, fetch_vars: Tensors, *, program: Program | None = None, **kwargs: Any
) -> bytes:
    """The graph of an export, as IR text that holds its own constants."""
    return _served(program, feed_vars, fetch_vars, kwargs)[0].to_text().encode()


def serialize_persistables(
    feed_vars: Tensors, fetch_vars: Tensors, executor: object, *, program: Program | None = None, **kwargs: Any
) -> bytes:
    """The weights of an export, from the global Scope. With its graph, `load_inference_model` reads them."""
    from graphc.files import pairs

    model = _with_weights(*_served(program, feed_vars, fetch_vars, kwargs))
    return b"".join(map(bytes, pairs.model_weights(model, model.first.program.to_text().encode(), {})))


def deserialize_program(data: bytes) -> Program:
    """The Program that `serialize_program` gave. Its values are fetched by their names."""
    from graphc import ir
    from graphc.files import disk

    return ir.parse(disk.as_text(_require_bytes(data, "data"), "<data>"), "<data>")


def deserialize_persistables(program: Program, data: bytes, executor: object) -> None:
    """Set the Program's weights in the global Scope from what `serialize_persistables` gave: all, or none."""
    from graphc.files import objects, pairs

    state = pairs.named_arrays(objects.unpacked(io.BytesIO(_require_bytes(data, "data")), "the data")[0], "the data")
    variables = kept_variables(require_program(program))
    missing = [name for name, variable in variables.items() if name not in state and not is_extra(variable)]
    if missing:
        raise located(
            ArgumentError, f"the data has no {listed_names(missing)}", f"it has {listed_names(state) or 'nothing'}"
        )
    write_state(variables, state, global_scope(), "the data")


def save_to_file(path: PathLike, content: bytes) -> None:
    """Write bytes. The file's folders are created, and its old content stays whole until the new is."""
    from graphc.files import disk

    disk.write(disk.file_name(path), [_require_bytes(content, "content")])


def load_from_file(path: PathLike) -> bytes:
    """The bytes of a file."""
    from graphc.files import disk

    return disk.read(disk.file_name(path))


def _require_bytes(data: object, what: str) -> bytes:
    if not isinstance(data, bytes):
        raise located(ArgumentError, f"{what} must be bytes, not {type(data).__name__}")
    return data
