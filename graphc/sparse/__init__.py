"""Sparse tensors in the COO and CSR layouts. Time and memory follow the stored entries, in both modes."""

from typing import TYPE_CHECKING

from graphc.sparse import unary
from graphc.sparse.arithmetic import add, divide, multiply, subtract, sum
from graphc.sparse.creation import from_scipy, sparse_coo_tensor, sparse_csr_tensor
from graphc.sparse.manipulation import cast, coalesce, is_same_shape, mask_as, reshape, slice, transpose
from graphc.sparse.products import addmm, masked_matmul, matmul, mv
from graphc.sparse.tensor import SparseTensor
from graphc.sparse.unary import *  # noqa: F403

if TYPE_CHECKING:
    from graphc.sparse import nn as nn  # It is loaded on first use.

for _name, _method in {
    "coalesce": coalesce,
    "__add__": add,
    "__sub__": subtract,
    "__mul__": multiply,
    "__rmul__": multiply,
    "__truediv__": divide,
    "__matmul__": matmul,
    "__neg__": lambda self: self.with_values(-self.values()),
}.items():
    setattr(SparseTensor, _name, _method)

# fmt: off
__all__ = [
    "SparseTensor", "add", "addmm", "cast", "coalesce", "divide", "from_scipy", "is_same_shape", "mask_as",
    "masked_matmul", "matmul", "multiply", "mv", "reshape", "slice", "sparse_coo_tensor", "sparse_csr_tensor",
    "subtract", "sum", "transpose",
]
# fmt: on
__all__ += unary.__all__
