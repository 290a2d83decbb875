"""A user's file that must both run and pass `mypy --strict`, which also reports an `ignore` that is not needed."""

from typing import TYPE_CHECKING, Any, assert_type

import numpy as np

import graphc
import graphc.nn.functional as F
from graphc import Tensor
from graphc.sparse import SparseTensor

assert_type(graphc.ones([2]), Tensor)
assert_type(graphc.ones([2]).exp(), Tensor)
assert_type(graphc.ones([2]).exp().reshape([1, 2]), Tensor)
assert_type(graphc.ones([2]).exp().reshape([1, 2]).sum(0), Tensor)

# What decorators add.
x = graphc.ones([2, 2], graphc.float32, name="x", device="cpu", requires_grad=False)
assert_type(F.relu(x, name="r"), Tensor)
assert_type(graphc.add(input=x, other=1, out=graphc.empty_like(x)), Tensor)
assert_type(x.sum(dim=0).add_(other=1), Tensor)
assert_type(graphc.linalg.norm(A=x, ord=1), Tensor)
assert_type(graphc.tensor.concat(tensors=[x, x], dim=1), Tensor)
assert_type(graphc.metric.accuracy(x, graphc.zeros([2, 1], "int64"), name="accuracy"), Tensor)

# The other call forms.
index = graphc.zeros(2, 2, dtype="int64")
assert_type(x.reshape(1, 4).reshape_(4, 1), Tensor)
assert_type(graphc.transpose(x, 0, 1).transpose(dim0=0, dim1=1), Tensor)
assert_type(graphc.transpose(input=x, dim0=0, dim1=1), Tensor)
assert_type(graphc.gather(x, 0, index).gather(dim=1, index=index), Tensor)
assert_type(x.index_select(0, index[0]), Tensor)
assert_type(x.scatter(0, index, value=2.0).scatter_(0, index, x), Tensor)

# Results that depend on arguments.
image = x.reshape(np.array([1, 1, 2, 2]))
assert_type(F.max_pool2d(image, 2), Tensor)
assert_type(F.max_pool2d(image, 2, return_mask=True), tuple[Tensor, Tensor])
assert_type(x.unique(), Tensor)
assert_type(x.unique(return_counts=True), tuple[Tensor, ...])
assert_type(graphc.where(x > 0, x, 0), Tensor)
assert_type(graphc.where(x > 0), tuple[Tensor, ...])
assert_type(graphc.linalg.qr(x), tuple[Tensor, Tensor])
assert_type(graphc.linalg.qr(x, "r"), Tensor)
assert_type(x.topk(1).indices, Tensor)

# Operators and properties.
assert_type(-(2 // x.T) @ x + np.ones(2, "float32") == 1, Tensor)
assert_type([row.float().size for row in x], list[int])
x.requires_grad = True
sparse = x.to_sparse_coo(2)
assert_type((2 * sparse + sparse).coalesce() @ x, Tensor)
assert_type(graphc.sparse.matmul(sparse, sparse), SparseTensor)
assert_type(graphc.sparse.transpose(sparse, [1, 0]).indices(), Tensor)

# Training, and modules that load on first use.
layer = graphc.nn.Linear(2, 3)
optimizer = graphc.optimizer.Adam(parameters=layer.parameters())
assert_type(layer(x), Tensor).mean().backward()
optimizer.step()
assert_type(graphc.nn.ReLU()(x), Tensor)
x.grad.numpy()
graphc.grad(x.exp(), x)[0].numpy()
graphc.enable_static()
total = graphc.static.data("rows", [-1, 2]).sum()
assert_type(graphc.static.Executor().run(feed={"rows": np.ones((3, 2), "float32")}, fetch_list=[total]), list[Any])

if TYPE_CHECKING:
    x.no_such_method()  # type: ignore[attr-defined]
    sparse.no_such_method()  # type: ignore[attr-defined]
    graphc.no_such_function()  # type: ignore[attr-defined]
    F.no_such_function()  # type: ignore[attr-defined]
    F.relu(x, nmae="r")  # type: ignore[call-overload]
    graphc.exp([1.0])  # type: ignore[call-overload]
    x.reshape()  # type: ignore[call-overload]
    x + "1"  # type: ignore[operator]
