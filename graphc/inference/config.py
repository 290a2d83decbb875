"""What a predictor is to serve, and how."""

from __future__ import annotations

import enum
import operator
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from graphc import onnx, static
from graphc.files.disk import PathLike
from graphc.files.objects import MODEL_WEIGHTS
from graphc.files.pairs import MODEL_GRAPH
from graphc.files.sources import importing
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.utils.threads import thread_count

# These choose among ways to the same result. Paddle too ignores those for TensorRT unless it runs on a GPU.
_HARMLESS = """
    delete_pass disable_mkldnn_fc_passes disable_onednn_fc_passes disable_onnxruntime enable_cinn enable_memory_optim
    enable_new_executor enable_onnxruntime enable_ort_optimization enable_profile enable_tensorrt_engine
    enable_tensorrt_memory_optim enable_tuned_tensorrt_dynamic_shape exp_disable_tensorrt_ops set_mkldnn_cache_capacity
    set_mkldnn_op set_onednn_cache_capacity set_onednn_op set_optim_cache_dir set_optimization_level
    set_trt_dynamic_shape_info switch_ir_debug
"""
# So do these, which a script can ask about: the questions that each answers, and its answer if it is given none.
_SWITCHES = {
    "disable_glog_info": ("glog_info_disabled", True),
    "enable_new_ir": ("new_ir_enabled", True),
    "switch_ir_optim": ("ir_optim", True),
    "switch_specify_input_names": ("specify_input_name", True),
    "switch_use_feed_fetch_ops": ("use_feed_fetch_ops_enabled", True),
    **dict.fromkeys(["enable_mkldnn", "enable_onednn"], ("mkldnn_enabled onednn_enabled", True)),
    **dict.fromkeys(["disable_mkldnn", "disable_onednn"], ("mkldnn_enabled onednn_enabled", False)),
}
_ON_AT_FIRST = "ir_optim new_ir_enabled"
_OFF_AT_FIRST = """
    glog_info_disabled lite_engine_enabled mkldnn_enabled onednn_enabled onnxruntime_enabled specify_input_name
    tensorrt_engine_enabled use_feed_fetch_ops_enabled
"""
_SUFFIX_BY_START = {b"{": ".json", b"\x08": ".onnx"}


class PrecisionType(enum.Enum):
    """The precision that a script would ask of a GPU's engine."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class PlaceType(enum.Enum):
    """The kinds of device that a script may name."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class Config:
    """Which model to serve: its graph and weights, its folder and prefix, either alone, or an `.onnx` file.

    Another Config is copied. Paddle's switches for its passes, its logs and its engines are accepted where they cannot
    change a result, and change nothing.
    """

    Precision = PrecisionType

    def __init__(self, prog_file: PathLike | Config = "", params_file: PathLike = "") -> None:
        self._device = "cpu"
        self._threads: int | None = None
        self._answers = dict.fromkeys(_ON_AT_FIRST.split(), True) | dict.fromkeys(_OFF_AT_FIRST.split(), False)
        if isinstance(prog_file, Config):
            vars(self).update(vars(prog_file))
        else:
            self.set_model(prog_file, params_file)

    def set_model(self, prog_file: PathLike, params_file: PathLike = "") -> None:
        self._graph, self._weights = os.fspath(prog_file), os.fspath(params_file)
        self._buffers: tuple[bytes, bytes] | None = None

    def set_model_buffer(self, prog_buffer: bytes, prog_size: int, params_buffer: bytes, params_size: int) -> None:
        """Serve the content of the two files. Neither the graph nor the weights are written to a disk."""
        graph, weights = (part.encode() if isinstance(part, str) else part for part in (prog_buffer, params_buffer))
        self._buffers = bytes(graph[:prog_size]), bytes(weights[:params_size])

    def set_prog_file(self, prog_file: PathLike) -> None:
        self.set_model(prog_file, self._weights)

    def set_params_file(self, params_file: PathLike) -> None:
        self.set_model(self._graph, params_file)

    def prog_file(self) -> str:
        return self._graph

    def params_file(self) -> str:
        return self._weights

    def model_dir(self) -> str:
        return self._graph if os.path.isdir(self._graph) else ""

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def set_cpu_math_library_num_threads(self, cpu_math_library_num_threads: int) -> None:
        """Have each run use at most so many threads. Without this, it may use all of the process's."""
        self._threads = max(1, operator.index(cpu_math_library_num_threads))

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or thread_count()

    def enable_use_gpu(self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: object = None) -> None:
        """Run on that GPU, in the model's own dtypes. Its memory is taken as it is needed, whatever the first size."""
        if precision_mode not in (None, PrecisionType.Float32):
            raise located(
                UnsupportedError,
                f"precision_mode={precision_mode} is not supported",
                "hint: export the model in that dtype",
            )
        self._device = f"gpu:{device_id}"

    def disable_gpu(self) -> None:
        self._device = "cpu"

    def use_gpu(self) -> bool:
        return self._device != "cpu"

    def summary(self) -> str:
        """The settings, one on each line."""
        rows = {"model_file": self._graph, "params_file": self._weights, "device": self._device}
        settings = rows | {"cpu_math_thread": self.cpu_math_library_num_threads()} | self._answers
        return "".join(f"{name}: {setting}\n" for name, setting in settings.items())

    def __getattr__(self, name: str) -> Any:
        if name in _HARMLESS.split():
            return lambda *args, **kwargs: None
        if name in _SWITCHES:
            questions, usual = _SWITCHES[name]
            return lambda x=usual: setattr(self, "_answers", self._answers | dict.fromkeys(questions.split(), bool(x)))
        if name in vars(self).get("_answers", ()):
            return lambda: self._answers[name]
        raise AttributeError(f"graphc's Config has no {name!r}: it has no other engines, devices or precisions")

    def _load(self) -> list[Any]:
        return _load_files(self._graph, self._weights) if self._buffers is None else _load_buffers(*self._buffers)


def _load_buffers(graph: bytes, weights: bytes) -> list[Any]:
    """The loaders take paths, so they get links to files that exist only in memory."""
    if not hasattr(os, "memfd_create"):
        raise located(UnsupportedError, "a model can be served from buffers only on Linux")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as files, importing.using(is_secret=True):
        path = Path(folder, "model" + _SUFFIX_BY_START.get(graph[:1], MODEL_GRAPH))
        for link, content in ((path, graph), (path.with_suffix(MODEL_WEIGHTS), weights)):
            file = files.enter_context(open(os.memfd_create(link.name), "wb"))
            file.write(content)
            file.flush()
            link.symlink_to(f"/proc/self/fd/{file.fileno()}")
        return _load_files(str(path), "")


def _load_files(graph: str, weights: str) -> list[Any]:
    if not graph:
        raise located(ArgumentError, "the Config names no model", "hint: pass its files to Config or to set_model")
    if os.path.isdir(graph):
        exports = [weights] if weights else [path.stem for path in Path(graph).glob(f"*{MODEL_WEIGHTS}")]
        graph, weights = os.path.join(graph, exports[0]) if len(exports) == 1 else graph, ""
    if graph.lower().endswith(".onnx"):
        return onnx.load(graph)
    return static.load_inference_model(os.curdir, None, model_filename=graph, params_filename=weights or None)
