"""The table of converters.

A converter takes a node's operands by position and its attributes by keyword, and gives a tuple for several outputs.
What is an operand in one version of Paddle may be an attribute in another, so it may come as a Tensor or a plain value.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}
TRAINS = {"batch_norm", "sync_batch_norm", "dropout", "rnn", "rrelu"}  # Training mode clears their `is_test`.
IMPURE = {"bernoulli", "dropout", "gaussian", "multinomial", "print", "randint", "randperm", "rrelu", "uniform"}
SETTINGS: dict[str, Collection[int]] = {}  # The operands at which a weight is a constant, not a parameter.

# Where a converter does not take one of these, it labels the op, or chooses a device, a kernel or a gradient's form.
# fmt: off
_HINTS = {
    "struct_name", "stop_gradient", "persistable", "place", "place_type", "force_cpu", "dst_place_type", "chunk_id",
    "use_cudnn", "use_mkldnn", "use_onednn", "use_quantizer", "mkldnn_data_type", "onednn_data_type", "use_addto",
    "exhaustive_search", "workspace_size_MB", "force_fp32_output", "Scale_in", "Scale_in_eltwise", "Scale_out",
    "Scale_weights", "Scale_x", "Scale_y", "scale_out", "scale_x", "scale_y", "data_format", "x_data_format",
    "y_data_format", "is_test", "in_dtype", "infer_flags", "im2col_step", "inplace", "sparse", "is_sparse",
    "is_distributed", "remote_prefetch", "grad_inplace", "entry", "entry_config", "epmap", "height_sections", "slot",
    "table_class", "table_names", "trainer_id", "with_quant_attr", "skip_quant", "quantization_type", "bit_length",
    "activation_bits", "weight_bits", "moving_rate", "fuse_alpha", "fuse_beta", "fuse_brelu_threshold",
    "numeric_stable_mode", "seed", "fix_seed", "first_n", "is_forward",
}
# These have no effect at these values.
_NEUTRAL: dict[str, Any] = {
    "fuse_activation": "", "fuse_brelu": False, "fuse_relu": False, "fuse_relu_before_depthwise_conv": False,
    "fuse_residual_connection": False, "fuse_with_relu": False, "head_number": 1, "padding_weights": False,
    "allow_out_of_range": False, "diag_num": 0, "diag_step": 0, "diag_val": 1,
}
# fmt: on
_CALIBRATED = ("out_threshold", "0_threshold")  # The ranges of values that a quantizer has noted on each op.


def has_no_effect(key: str, value: Any) -> bool:
    """For an attribute that the op's converter does not take."""
    if key.startswith(("fused_reshape_", "fused_transpose_")):
        return not value
    is_label = key.startswith(("op_", "print_")) or key.endswith(_CALIBRATED)
    return is_label or key in _HINTS or (key in _NEUTRAL and value == _NEUTRAL[key])


@functools.cache
def keywords_of(op: str) -> Collection[str]:
    return inspect.signature(CONVERTERS[op]).parameters.keys() - {"name", "out"}


def converts(*ops: str, settings: Collection[int] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(ops, function))
        SETTINGS.update(dict.fromkeys(ops, settings))
        return function

    return register


def convert_each(**functions: Callable[..., Any]) -> None:
    CONVERTERS.update(functions)


def convert_as_they_are(module: ModuleType, ops: str) -> None:
    """For ops that have the names and the arguments of public functions."""
    CONVERTERS.update({op: getattr(module, op) for op in ops.split()})
