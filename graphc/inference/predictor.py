"""A loaded model with handles for its inputs and outputs."""

from __future__ import annotations

import contextvars
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import static
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, OutOfRangeError, ShapeError, located
from graphc.inference.config import Config
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor
from graphc.utils.threads import THREAD_LIMIT


class DataType:
    """The dtypes, under the names that Paddle's predictor has for them."""

    FLOAT64, FLOAT32, FLOAT16, BFLOAT16 = DType.float64, DType.float32, DType.float16, DType.bfloat16
    INT64, INT32, INT8, UINT8, BOOL = DType.int64, DType.int32, DType.int8, DType.uint8, DType.bool


class Handle:
    """One input or output of a predictor."""

    def __init__(self, declared: Tensor) -> None:
        self._declared, self._shape = declared, list(map(int, declared.shape))
        self._array: Array | None = None

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce a shape. As in Paddle, the array that is copied in decides."""
        self._shape = list(map(int, shape))

    def copy_from_cpu(self, data: Array) -> None:
        self._hold(np.array(data, order="C"))

    def share_external_data(self, data: Tensor) -> None:
        """Take the elements that a tensor has now, without a copy."""
        self._hold(_elements(data))

    def copy_to_cpu(self) -> Array:
        return Tensor(EagerValue(self._held())).numpy()

    def shape(self) -> list[int]:
        return list(self._shape)

    def type(self) -> DType:
        return self._declared.dtype

    def _hold(self, array: Array) -> None:
        self._array, self._shape = array, list(np.shape(array))

    def _held(self) -> Array:
        if self._array is None:
            raise located(
                ArgumentError, f"{self._declared.name!r} has no value yet", "hint: copy_from_cpu each input, then run"
            )
        return self._array


class Predictor:
    """A loaded model with handles for its inputs and outputs. Give each thread a `clone`."""

    def __init__(self, config: Config) -> None:
        self._scope, self._executor, self._threads = static.Scope(), static.Executor(config._device), config._threads
        with static.scope_guard(self._scope):
            self._program, feeds, fetches = config._load()
        self._fetches = [x for fetch in fetches for x in (fetch if isinstance(fetch, list) else [fetch])]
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

    def run(self, inputs: Sequence[Tensor | Array] | None = None) -> Any:
        """Run on what the input handles hold, and return True. Or run on a list of tensors, and return the results."""
        arrays = [handle._held() for handle in self._inputs.values()] if inputs is None else [*map(_elements, inputs)]
        if len(arrays) != len(self._inputs):
            raise located(ShapeError, f"the model takes {list(self._inputs)}, but there are {len(arrays)} inputs")
        feed = dict(zip(self._inputs, arrays, strict=True))
        context = contextvars.copy_context()
        context.run(THREAD_LIMIT.set, self._threads)
        results = context.run(self._executor.run, self._program, feed, self._fetches, scope=self._scope)
        for handle, result in zip(self._outputs.values(), results, strict=True):
            handle._hold(result)
        return True if inputs is None else [Tensor(EagerValue(result)) for result in results]

    def clone(self) -> Predictor:
        """A predictor with the same weights and code, and handles of its own."""
        twin = copy.copy(self)
        twin._inputs, twin._outputs = (
            {name: Handle(handle._declared) for name, handle in handles.items()}
            for handles in (self._inputs, self._outputs)
        )
        return twin

    def try_shrink_memory(self) -> None:
        """Free the working memory that earlier runs, also of clones, have left for later ones."""
        for runner in list(self._program.runners.values()):
            for variant in list(runner.variants.values()):
                variant.shrink()

    clear_intermediate_tensor = try_shrink_memory


class PredictorPool:
    """`size` predictors that share one copy of the model, one for each thread."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if size < 1:
            raise located(ArgumentError, f"a pool must have at least one predictor, not {size}")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, idx: int) -> Predictor:
        if not 0 <= idx < len(self._predictors):
            raise located(OutOfRangeError, f"the pool has {len(self._predictors)} predictors, so none numbered {idx}")
        return self._predictors[idx]


def create_predictor(config: Config) -> Predictor:
    """Load the model. It is compiled at its first run."""
    return Predictor(config)


def _elements(x: Tensor | Array) -> Array:
    return x.array if isinstance(x, Tensor) else x


def _named(handles: dict[str, Handle], name: str) -> Handle:
    if name not in handles:
        raise located(ArgumentError, f"the model has {list(handles)}, and not {name!r}")
    return handles[name]
