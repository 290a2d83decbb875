"""Which files a path names, and whether Paddle or graphc wrote them: the two use the same suffixes."""

from __future__ import annotations

import glob
import os
from typing import Any, NamedTuple

from graphc.files import container, disk, objects, pairs
from graphc.files.disk import FileFormatError, PathLike
from graphc.files.models import Model
from graphc.files.objects import MODEL_WEIGHTS
from graphc.files.pairs import MODEL_GRAPH
from graphc.files.reading import Reader

JSON_GRAPH = ".json"
_GRAPHS = (JSON_GRAPH, MODEL_GRAPH)
PADDLE_1_GRAPH, _PADDLE_1_WEIGHTS = "__model__", ("__params__", "params")


class Export(NamedTuple):
    """The files of a graph that Paddle exported."""

    graph: str
    weights: str  # One file for all, or the folder that has a file for each.


def read_model(path: PathLike, options: dict[str, Any], *, first_only: bool = False) -> Model:
    """The model at `path`, Paddle's or graphc's. With `first_only`, just its `forward` in evaluation mode."""
    others = dict(options)
    names = others.pop("model_filename", None), others.pop("params_filename", None)
    objects.check_options(others)
    export = find(path, *names)
    if export is None:
        return pairs.read_model(_own_prefix(path, *names), first_only=first_only)
    from graphc.paddle_models.loading import load

    return load(export, first_only)


def find(path: PathLike, model_filename: str | None = None, params_filename: str | None = None) -> Export | None:
    """Paddle's export at `path`, which is a prefix, one of its files or its folder. None if it has none."""
    path = os.fspath(path)
    named = path if model_filename is None else os.path.join(path, model_filename)
    graph = min(filter(os.path.isfile, _candidates(named)), key=_is_other_json, default=None)
    if graph is None:
        return None
    folder = os.path.dirname(graph)
    if params_filename is not None:
        weights = os.path.join(path if os.path.isdir(path) else folder, params_filename)
    elif graph.endswith(_GRAPHS):
        weights = os.path.splitext(graph)[0] + MODEL_WEIGHTS
    else:
        combined = (os.path.join(folder, name) for name in _PADDLE_1_WEIGHTS)
        weights = next(filter(os.path.isfile, combined), folder or os.curdir)
    is_own = container.is_container(_start(weights)) or _start(graph).startswith(b"graphc")
    return None if is_own else Export(graph, weights)


def _candidates(path: str) -> list[str]:
    """The names that the graph may have, the likeliest first."""
    stem, suffix = os.path.splitext(path)
    names = [path + ending for ending in _GRAPHS]
    if suffix in (*_GRAPHS, MODEL_WEIGHTS):  # Scripts written for one of the formats work with the other.
        return [*names, *[path] * (suffix in _GRAPHS), *(stem + ending for ending in _GRAPHS)]
    inside = glob.glob(os.path.join(glob.escape(path), f"*{MODEL_WEIGHTS}"))
    return [*names, path, os.path.join(path, PADDLE_1_GRAPH), *(_candidates(inside[0]) if len(inside) == 1 else ())]


def _is_other_json(path: str) -> bool:
    """Such as settings that are named after the model."""
    return path.endswith(JSON_GRAPH) and b'"base_code"' not in _start(path)


def _start(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with disk.opened(path) as file:
        return Reader(file).first_bytes()


def _own_prefix(path: PathLike, model_filename: str | None, params_filename: str | None) -> PathLike:
    if model_filename is None and params_filename is None:
        return path
    graph = os.path.join(path, model_filename or PADDLE_1_GRAPH)
    prefix = graph.removesuffix(JSON_GRAPH).removesuffix(MODEL_GRAPH)
    weights = os.path.join(path, params_filename) if params_filename else prefix + MODEL_WEIGHTS
    if os.path.exists(prefix + MODEL_GRAPH) and os.path.abspath(weights) != os.path.abspath(prefix + MODEL_WEIGHTS):
        raise FileFormatError(f"cannot load {graph}: its weights must be {prefix}{MODEL_WEIGHTS}, not {weights}")
    return prefix
