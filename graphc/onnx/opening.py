"""Loading a model through the cache of imports. Only a miss needs the `onnx` package."""

from __future__ import annotations

import glob
import importlib.util
import os
from typing import TYPE_CHECKING, Any

from graphc.files import disk
from graphc.files.disk import PathLike
from graphc.files.imports import cached_import
from graphc.files.sources import absolute

if TYPE_CHECKING:
    from onnx import ModelProto


def load(model: PathLike | ModelProto) -> list[Any]:
    """Return `[program, feed_names, fetch_targets]` of an ONNX model.

    Feeds and fetches keep their ONNX names, and free dimensions become run-time sizes. Float initializers become
    trainable parameters with values of their own, as those of `load_inference_model` have.
    """

    def convert() -> list[Any]:
        from graphc.onnx import loading

        return loading.load(model)

    if not isinstance(model, str | os.PathLike):
        return convert()
    return cached_import((absolute(disk.file_name(model)), _release_of_onnx()), convert)


def _release_of_onnx() -> list[str]:
    """Its specification has the defaults and the function bodies. `importlib.metadata` is slow to import."""
    package = importlib.util.find_spec("onnx")
    folder = os.path.dirname(os.path.dirname(package.origin)) if package and package.origin else None
    return [] if folder is None else sorted(glob.glob("onnx*.dist-info", root_dir=folder))
