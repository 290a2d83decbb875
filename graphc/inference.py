"""Serving an exported model, or an ONNX file, through Paddle's predictor."""

from __future__ import annotations

import copy
import enum
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import static, version
from graphc.files.disk import PathLike
from graphc.files.objects import MODEL_WEIGHTS
from graphc.files.pairs import MODEL_GRAPH
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.tracing.places import CUDAPlace, require_cpu
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

__all__ = ["Config", "Handle", "PrecisionType", "Predictor", "create_predictor", "get_version"]

# These choose among ways to the same result.
_HARMLESS = """
    delete_pass disable_glog_info disable_mkldnn disable_onednn enable_memory_optim enable_mkldnn
    enable_new_executor enable_new_ir enable_onednn set_cpu_math_library_num_threads set_mkldnn_cache_capacity
    set_onednn_cache_capacity set_optimization_level switch_ir_optim switch_specify_input_names
    switch_use_feed_fetch_ops
"""


class PrecisionType(enum.Enum):
    """The precision that a script would ask of a GPU's engine."""

    Float32 = 0
    Half = 1
    Int8 = 2
    Bfloat16 = 3


class Config:
    """Which model to serve: its graph and weights, its folder and prefix, its prefix alone, or an `.onnx` file.

    The graph may be named `.json`, as Paddle 3 would have written it. Paddle's switches for its passes, for oneDNN and
    for threads are accepted, and change nothing.
    """

    Precision = PrecisionType

    def __init__(self, prog_file: PathLike = "", params_file: PathLike = "") -> None:
        self._place: CUDAPlace | None = None
        self.set_model(prog_file, params_file)

    def set_model(self, prog_file: PathLike, params_file: PathLike = "") -> None:
        self._files = os.fspath(prog_file), os.fspath(params_file)

    def prog_file(self) -> str:
        return self._files[0]

    def params_file(self) -> str:
        return self._files[1]

    def enable_use_gpu(self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: object = None) -> None:
        """Ask for a GPU. Unless `disable_gpu` follows, `create_predictor` then raises."""
        self._place = CUDAPlace(device_id)

    def disable_gpu(self) -> None:
        self._place = None

    def use_gpu(self) -> bool:
        return self._place is not None

    def __getattr__(self, name: str) -> Any:
        if name not in _HARMLESS.split():
            raise AttributeError(f"graphc's Config has no {name!r}: it has no other engines, devices or precisions")
        return lambda *args, **kwargs: None

    def _load(self) -> list[Any]:
        require_cpu(self._place)
        graph, weights = self._files
        if graph.lower().endswith(".onnx"):
            from graphc import onnx

            return onnx.load(graph)
        if os.path.isdir(graph) and weights:
            return static.load_inference_model(os.path.join(graph, weights), None)
        prefix = graph.removesuffix(".json").removesuffix(MODEL_GRAPH)
        if weights and os.path.abspath(weights) != os.path.abspath(prefix + MODEL_WEIGHTS):
            raise located(ArgumentError, f"the weights of {graph} must be {prefix}{MODEL_WEIGHTS}, not {weights}")
        return static.load_inference_model(prefix, None)


class Handle:
    """One input or output of a predictor."""

    def __init__(self, declared: Tensor) -> None:
        self._declared, self._shape = declared, list(map(int, declared.shape))
        self._array: Array | None = None

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce a shape. As in Paddle, the array that is copied in decides."""
        self._shape = list(map(int, shape))

    def copy_from_cpu(self, data: Array) -> None:
        self._hold(np.array(data))

    def copy_to_cpu(self) -> Array:
        return Tensor(EagerValue(self._held())).numpy()

    def shape(self) -> list[int]:
        return list(self._shape)

    def type(self) -> DType:
        return self._declared.dtype

    def _hold(self, array: Array) -> None:
        self._array, self._shape = array, list(array.shape)

    def _held(self) -> Array:
        if self._array is None:
            raise located(
                ArgumentError, f"{self._declared.name!r} has no value yet", "hint: copy_from_cpu each input, then run"
            )
        return self._array


class Predictor:
    """A loaded model with handles for its inputs and outputs. Give each thread a `clone`."""

    def __init__(self, config: Config) -> None:
        self._scope = static.Scope()
        with static.scope_guard(self._scope):
            self._program, feeds, self._fetches = config._load()
        self._inputs = {name: Handle(self._program.var(name)) for name in feeds}
        names = [x.name for x in self._fetches]
        names = names if len(set(names)) == len(names) else [f"{name}_{i}" for i, name in enumerate(names)]
        self._outputs = dict(zip(names, map(Handle, self._fetches), strict=True))

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    def get_input_handle(self, name: str) -> Handle:
        return _named(self._inputs, name)

    def get_output_handle(self, name: str) -> Handle:
        return _named(self._outputs, name)

    def run(self, inputs: Sequence[Tensor] | None = None) -> Any:
        """Run on what the input handles hold, and return True. Or run on a list of tensors, and return the results."""
        arrays = [handle._held() for handle in self._inputs.values()] if inputs is None else inputs
        if len(arrays) != len(self._inputs):
            raise located(ShapeError, f"the model takes {list(self._inputs)}, but there are {len(arrays)} inputs")
        feed = dict(zip(self._inputs, arrays, strict=True))
        results = static.Executor().run(self._program, feed, self._fetches, scope=self._scope, return_numpy=False)
        for handle, result in zip(self._outputs.values(), results, strict=True):
            handle._hold(result.array)
        return True if inputs is None else results

    def clone(self) -> Predictor:
        """A predictor with the same weights and code, and handles of its own."""
        twin = copy.copy(self)
        twin._inputs, twin._outputs = (
            {name: Handle(handle._declared) for name, handle in handles.items()}
            for handles in (self._inputs, self._outputs)
        )
        return twin


def _named(handles: dict[str, Handle], name: str) -> Handle:
    if name not in handles:
        raise located(ArgumentError, f"the model has {list(handles)}, and not {name!r}")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    """Load the model. It is compiled at its first run."""
    return Predictor(config)


def get_version() -> str:
    """The release of Paddle whose API this is, in the form that Paddle gives it."""
    return f"version: {version.full_version}\ncommit: {version.commit}\n"
