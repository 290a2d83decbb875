"""Paddle's experimental names for what graphc has elsewhere, or does by itself."""

from __future__ import annotations

import math

from graphc import geometric
from graphc.autograd import jvp, vjp
from graphc.framework.parameter import Attr
from graphc.nn.functional import dropout, softmax, swiglu
from graphc.nn.layer.function import named
from graphc.nn.layer.layers import Layer
from graphc.ops.linalg import matmul
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.mode import get_default_dtype
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "FusedLinear", "disable_prim", "enable_prim", "fused_dropout_add", "fused_linear", "fused_matmul_bias",
    "graph_reindex", "graph_sample_neighbors", "graph_send_recv", "jvp", "set_dynamic_shape", "softmax_mask_fuse",
    "softmax_mask_fuse_upper_triangle", "swiglu", "vjp",
]
# fmt: on


def enable_prim() -> None:
    """Paddle needs this for higher derivatives in a Program. Here every derivative is made of primitives."""


disable_prim = enable_prim


def set_dynamic_shape(variable: object, shape_list: object) -> None:
    """Paddle needs this where a loop changes a tensor's shape. Here tracing the loop finds that out."""


def fused_matmul_bias(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor:
    product = matmul(x, y, transpose_x, transpose_y)
    return product if bias is None else product + bias


def fused_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, transpose_weight: bool = False, name: str | None = None
) -> Tensor:
    return fused_matmul_bias(x, weight, bias, False, transpose_weight)


class FusedLinear(Layer):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.weight = self.create_parameter([in_features, out_features][:: -1 if transpose_weight else 1], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.transpose_weight, self.name = transpose_weight, name

    def forward(self, input: Tensor) -> Tensor:
        return named(fused_linear(input, self.weight, self.bias, self.transpose_weight), self.name)


def fused_dropout_add(
    x: Tensor, y: Tensor, p: float = 0.5, training: bool = True, mode: str = "upscale_in_train", name: str | None = None
) -> Tensor:
    return dropout(x, p, training=training, mode=mode) + y


def softmax_mask_fuse(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    return softmax(x + mask)


def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    """Each row's softmax over the columns up to its own number."""
    return softmax(select(core.positions(x.sizes, x.ndim - 1) <= core.positions(x.sizes, x.ndim - 2), x, -math.inf))


def graph_send_recv(
    x: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    pool_type: str = "sum",
    out_size: int | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    return geometric.send_u_recv(x, src_index, dst_index, pool_type, out_size, name)


def graph_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    eids: Tensor | None = None,
    perm_buffer: Tensor | None = None,
    sample_size: int = -1,
    return_eids: bool = False,
    flag_perm_buffer: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    return geometric.sample_neighbors(row, colptr, input_nodes, sample_size, eids, return_eids, name=name)


def graph_reindex(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
    flag_buffer_hashtable: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    return geometric.reindex_graph(x, neighbors, count, name=name)
