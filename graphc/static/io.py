"""Saving and loading Programs: checkpoints for training, and exported models for serving."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphc.framework.defaults import defaults
from graphc.framework.program import Program, require_program
from graphc.framework.program_state import is_extra, kept_variables, listed_names, read_state, write_state
from graphc.framework.scope import global_scope
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, DTypeError, located, warn_at_user
from graphc.static.inference import for_inference
from graphc.tracing import world
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:  # The file formats are loaded on first use.
    from graphc.files.disk import PathLike

__all__ = ["load", "load_inference_model", "load_program_state", "save", "save_inference_model", "set_program_state"]


def save(program: Program, model_path: PathLike, protocol: int = 4, **configs: Any) -> None:
    """Write the Program's state in the global Scope as a checkpoint.

    Parameters and buffers go to `model_path.pdparams`, the optimizer's state and the position of the random numbers
    to `model_path.pdopt`. The two replace an earlier checkpoint as one. In a distributed job only rank 0 writes, and
    no rank waits for another.
    """
    from graphc.files import objects, pairs

    objects.check_protocol(protocol, configs)
    objects.check_options(configs)
    variables = kept_variables(require_program(program))
    state = read_state(variables, global_scope())
    extras = {name: state.pop(name) for name, variable in variables.items() if is_extra(variable)}
    job = world.joined()
    if job is None or job.rank == 0:
        pairs.write_checkpoint(model_path, state, extras)


def load(
    program: Program, model_path: PathLike, executor: object = None, var_list: Sequence[Tensor] | None = None
) -> None:
    """Set the Program's variables, or those in `var_list`, from a checkpoint of graphc's or Paddle's, by name.

    No startup run and no `executor` is needed. After an error, the Scope is as it was.
    """
    from graphc.files import pairs

    variables = kept_variables(require_program(program)) if var_list is None else _by_name(var_list)
    state = pairs.read_checkpoint(model_path)
    _require_names([name for name in variables if name != RNG_STATE], state, model_path)
    write_state(variables, state, global_scope(), f"the checkpoint {os.fspath(model_path)}")


def load_program_state(model_path: PathLike, var_list: Sequence[Tensor] | None = None) -> dict[str, Array]:
    """The arrays in a checkpoint by name: all of them, or those of the variables in `var_list`."""
    from graphc.files import pairs

    state = pairs.read_checkpoint(model_path)
    names = list(state if var_list is None else _by_name(var_list))
    _require_names(names, state, model_path)
    return {name: state[name] for name in names}


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Set those of the Program's variables that `state_dict` names, in the global Scope."""
    require_program(program).set_state_dict(state_dict)


def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Tensor | Sequence[Tensor],
    fetch_vars: Tensor | Sequence[Tensor],
    executor: object,
    *,
    program: Program | None = None,
    **kwargs: Any,
) -> None:
    """Export what computes `fetch_vars` from `feed_vars`, in test mode, with the weights in the global Scope.

    The graph goes to `path_prefix.pdmodel` and the weights to `path_prefix.pdiparams`; the two replace an earlier
    export as one. `program` is by default the one that the first fetch belongs to. `executor` is not needed.
    """
    from graphc.files import objects, pairs, trees

    kwargs.pop("clip_extra", None)  # The text has no extra attributes to leave out.
    objects.check_options(kwargs, legacy_format=False, skip_prune_program=False, separate_parameters=False)
    feeds, fetches = _tensors(feed_vars, "feed_vars"), _tensors(fetch_vars, "fetch_vars")
    if not fetches:
        raise located(ArgumentError, "fetch_vars is empty")
    if program is None:
        block = fetches[0].block
        program = block.owner if block and isinstance(block.owner, Program) else defaults.main
    served, names = for_inference(require_program(program), feeds, fetches)
    added = names[len({feed.value for feed in feeds}) :]
    if added:
        warn_at_user(f"the fetches also need {listed_names(added)}, which is not in feed_vars; the model takes it too")
    variables = {name: variable for name, variable in kept_variables(served).items() if name != RNG_STATE}
    weights = {name: trees.Stored(array, name) for name, array in read_state(variables, global_scope()).items()}
    outputs = list(range(len(fetches))) if len(fetches) > 1 else 0
    pairs.write_model(path_prefix, pairs.Model(served, names, weights, outputs))


def load_inference_model(path_prefix: PathLike, executor: object, **kwargs: Any) -> list[Any]:
    """Return `[program, feed_names, fetch_targets]` of an exported model, and put its weights in the global Scope.

    Models whose parameters have the same names need a `scope_guard` each. `executor` is not needed.
    """
    from graphc.files import objects, pairs

    objects.check_options(kwargs, model_filename=None, params_filename=None)
    model = pairs.read_model(path_prefix)
    global_scope().write({str(weight.name): weight.array for weight in model.weights.values()})
    return [model.program, model.feeds, [Tensor(value) for value in model.program.block.results]]


def _tensors(given: Tensor | Sequence[Tensor], what: str) -> list[Tensor]:
    tensors = list(given) if isinstance(given, list | tuple) else [given]
    for item in tensors:
        if not isinstance(item, Tensor):
            raise located(DTypeError, f"{what} must be a Tensor or a list of Tensors, but has a {type(item).__name__}")
    return tensors  # type: ignore[return-value]


def _by_name(var_list: Sequence[Tensor]) -> dict[str, Tensor]:
    return {variable.name: variable for variable in _tensors(var_list, "var_list")}


def _require_names(names: Sequence[str], state: Mapping[str, Array], path: PathLike) -> None:
    missing = [name for name in names if name not in state]
    if missing:
        raise located(
            ArgumentError,
            f"the checkpoint {os.fspath(path)} has no {listed_names(missing)}",
            f"it has {listed_names(state) or 'nothing'}",
            "hint: variables are matched by name; to get the same names again, build under utils.unique_name.guard()",
        )
