"""Saving to folders, as Paddle 1.8 did. The files are graphc's own."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from graphc import static
from graphc.base.persistables import is_parameter, is_persistable, load_vars, save_vars
from graphc.files.disk import PathLike
from graphc.framework.program import Program
from graphc.io import DataLoader
from graphc.reader import batch, buffered, shuffle
from graphc.static import load, load_program_state, save, set_program_state
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "DataLoader", "PyReader", "batch", "buffered", "get_program_parameter", "is_parameter", "is_persistable", "load",
    "load_inference_model", "load_params", "load_persistables", "load_program_state", "load_vars", "save",
    "save_inference_model", "save_params", "save_persistables", "save_vars", "set_program_state", "shuffle",
]
# fmt: on

_MODEL = "__model__"

PyReader, get_program_parameter = DataLoader.from_generator, Program.all_parameters


def _of(transfer: Callable[..., None], predicate: Callable[[Tensor], bool]) -> Callable[..., None]:
    def chosen(
        executor: object, dirname: PathLike, main_program: Program | None = None, filename: str | None = None
    ) -> None:
        transfer(executor, dirname, main_program, None, predicate, filename)

    return chosen


save_params, save_persistables = _of(save_vars, is_parameter), _of(save_vars, is_persistable)
load_params, load_persistables = _of(load_vars, is_parameter), _of(load_vars, is_persistable)


def save_inference_model(
    dirname: PathLike,
    feeded_var_names: Sequence[str],
    target_vars: Sequence[Tensor],
    executor: object,
    main_program: Program | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> None:
    """The weights' file is named after the model's, whatever `params_filename`."""
    program = main_program or static.default_main_program()
    feeds = [program.var(name) for name in feeded_var_names]
    static.save_inference_model(
        os.path.join(dirname, model_filename or _MODEL), feeds, target_vars, executor, program=program
    )


def load_inference_model(
    dirname: PathLike, executor: object, model_filename: str | None = None, params_filename: str | None = None
) -> list[Any]:
    return static.load_inference_model(os.path.join(dirname, model_filename or _MODEL), executor)
