"""Sparse tensors in the COO and CSR layouts. Time and memory follow the stored entries, in both modes."""

from graphc.sparse import unary
from graphc.sparse.arithmetic import add, multiply, subtract, sum
from graphc.sparse.creation import from_scipy, sparse_coo_tensor, sparse_csr_tensor
from graphc.sparse.manipulation import coalesce, reshape, slice, transpose
from graphc.sparse.products import matmul, mv
from graphc.sparse.tensor import SparseTensor
from graphc.sparse.unary import *  # noqa: F403

for _name, _method in {
    "coalesce": coalesce,
    "__add__": add,
    "__sub__": subtract,
    "__mul__": multiply,
    "__rmul__": multiply,
    "__matmul__": matmul,
    "__neg__": lambda self: self.with_values(-self.values()),
}.items():
    setattr(SparseTensor, _name, _method)

# fmt: off
__all__ = [
    "SparseTensor", "add", "coalesce", "from_scipy", "matmul", "multiply", "mv", "reshape", "slice",
    "sparse_coo_tensor", "sparse_csr_tensor", "subtract", "sum", "transpose",
]
# fmt: on
__all__ += unary.__all__
