"""A Model's files: `path.pdparams`, and if there is such state, `path.pdopt` and `path.pdscaler`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from graphc.files.objects import load, save
from graphc.files.paddle_view import NAME_TABLE
from graphc.graph.errors import ArgumentError, located, warn_at_user
from graphc.nn.layer.layers import Layer


def write(path: str, network: Layer, optimizer: Any, scaler: Any) -> None:
    if not os.path.basename(path):
        raise located(ArgumentError, f"the path must end in a prefix for the files' names, but it is {path!r}")
    save(network.state_dict(), f"{path}.pdparams")
    for suffix, owner in ((".pdopt", optimizer), (".pdscaler", scaler)):
        if owner is not None and (state := owner.state_dict()):
            save(state, path + suffix)


def read(path: str, network: Layer, optimizer: Any, scaler: Any, skip_mismatch: bool) -> None:
    stem, suffix = os.path.splitext(path)
    path = stem if suffix in (".pdparams", ".pdopt", ".pdmodel") else path
    saved, own = load(f"{path}.pdparams", keep_name_table=True), network.state_dict()
    fitting = {key: saved[key] for key in own if key in saved and list(saved[key].shape) == own[key].shape}
    for key in (key for key in own if key not in fitting):
        problem = f"{path}.pdparams has no {key!r} of the shape {own[key].shape}"
        if not skip_mismatch:
            raise located(ArgumentError, problem, "hint: skip_mismatch=True loads the rest")
        warn_at_user(f"{problem}, so that stays as it is, and so does the optimizer")
        optimizer = None
    if optimizer is not None and os.path.exists(f"{path}.pdopt"):
        names = {name: own[key].name for key, name in saved.get(NAME_TABLE, {}).items() if key in own}
        optimizer.set_state_dict(_renamed(load(f"{path}.pdopt"), names))
    if scaler is not None and os.path.exists(f"{path}.pdscaler"):
        scaler.load_state_dict(load(f"{path}.pdscaler", return_numpy=True))
    network.set_state_dict(own | fitting)


def _renamed(state: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """An optimizer's keys start with the parameters' names, which differ in each network that a process builds."""

    def new_key(key: str) -> str:
        ends = [len(key), *(end for end in reversed(range(len(key))) if key[end] == "_")]
        return next((names[key[:end]] + key[end:] for end in ends if key[:end] in names), key)

    return {new_key(key): _renamed(item, names) if key == "master_weights" else item for key, item in state.items()}
