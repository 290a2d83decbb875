"""Exporting eager code as a model, and loading a model as a Layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.files import pairs
from graphc.files.disk import FileFormatError, PathLike
from graphc.files.objects import check_options
from graphc.graph.errors import DTypeError, located
from graphc.jit.exporting import Pruning, exported
from graphc.jit.translated import TranslatedLayer, can_name_a_method
from graphc.paddle_models import read_model

__all__ = ["TranslatedLayer", "load", "save"]


def save(layer: Callable[..., Any], path: PathLike, input_spec: Sequence[Any] | None = None, **configs: Any) -> None:
    """Export a function, or a Layer's `forward` and `to_static` methods, as `path.pdmodel` and `path.pdiparams`.

    Each is traced in evaluation mode, and if it can be, in training mode too. `input_spec` is for `forward`, or for
    the only method. Otherwise the inputs are those that `to_static` was given, or else those of its latest call, with
    any batch size if the code allows that. `skip_forward` leaves out a Layer's `forward`. `output_spec` has the
    positions of the outputs to keep, and `input_names_after_prune` the names of the inputs.

    `jit.load` and `static.load_inference_model` read the result, and need none of the model's source.
    """
    for settled in ("combine_params", "separate_parameters", "clip_extra", "skip_prune_program", "with_hook"):
        configs.pop(settled, None)  # One file holds all weights and inputs, and hooks are part of a call.
    skip_forward = bool(configs.pop("skip_forward", False))
    pruning = Pruning(configs.pop("input_names_after_prune", None), configs.pop("output_spec", None))
    check_options(configs)
    if not callable(layer):
        raise located(DTypeError, f"expected a Layer or a function, not {type(layer).__name__}")
    pairs.write_model(path, exported(layer, input_spec, skip_forward, pruning))


def load(path: PathLike, **configs: Any) -> TranslatedLayer:
    """The model that `jit.save` or `static.save_inference_model` exported, as a Layer that can be trained further.

    graphc or Paddle may have exported it. With `model_filename` or `params_filename`, `path` is their folder.
    """
    model = read_model(path, configs)
    for name in model.methods:
        if not can_name_a_method(name):
            raise FileFormatError(f"cannot load {path}: {name!r:.80} cannot be the name of a method")
    return TranslatedLayer(model)
