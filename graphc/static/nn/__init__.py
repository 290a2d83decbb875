"""Control flow, and layers as functions that make their own parameters."""

from graphc.framework.parameter import create_parameter
from graphc.static.nn.control_flow import case, cond, static_pylayer, switch_case, while_loop
from graphc.static.nn.conv import conv2d, conv2d_transpose, conv3d, conv3d_transpose, deform_conv2d
from graphc.static.nn.dense import bilinear_tensor_product, embedding, fc, prelu
from graphc.static.nn.norm import batch_norm, group_norm, instance_norm, layer_norm, spectral_norm
from graphc.static.python_functions import py_func

__all__ = [
    "batch_norm",
    "bilinear_tensor_product",
    "case",
    "cond",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "create_parameter",
    "deform_conv2d",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
    "py_func",
    "spectral_norm",
    "static_pylayer",
    "switch_case",
    "while_loop",
]
