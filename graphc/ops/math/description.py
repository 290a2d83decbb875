"""The members of `Tensor` that say what it is, and those that convert it to another dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import DTypeError, located
from graphc.ops.math.common import tensor_members
from graphc.ops.math.conversion import cast, clone
from graphc.ops.math.devices import moved
from graphc.tracing import aliases
from graphc.tracing.bind import acts_eagerly, in_dynamic_mode
from graphc.tracing.float8 import converted
from graphc.tracing.placement import card_of_tensor, named_card
from graphc.tracing.shapes import ElementCount
from graphc.tracing.tensor import Tensor, UnknownSize, attach

if TYPE_CHECKING:
    from graphc.sparse.tensor import CooTensor, CsrTensor


@tensor_members
class _Description(Tensor):
    @property
    def size(self) -> int:
        """The number of elements, or -1 if that is known only at run time. `size()` is the shape."""
        if not isinstance(self.count, int):
            return UnknownSize(self.count)
        count = ElementCount(self.count)
        count.shape_of_tensor = self.shape
        return count

    @property
    def is_leaf(self) -> bool:
        """Whether the tensor has no history that a gradient could follow."""
        return self.stop_gradient or self.value.producer is None or not self.value.producer.inputs

    @property
    def grad_fn(self) -> object:
        """What made the tensor, as its gradient sees that, or None for a leaf."""
        return None if self.is_leaf else self.value.producer

    def is_dist(self) -> bool:
        """False, since no tensor is spread over processes."""
        return False

    def is_selected_rows(self) -> bool:
        """False, since a sparse gradient reads as a dense tensor."""
        return False

    def is_same_shape(self, y: Tensor) -> bool:
        """Whether `y` has this shape."""
        return self.sizes == y.sizes

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    def element_size(self) -> int:
        """The bytes that one element takes."""
        return self.dtype.itemsize

    def astype(self, dtype: DTypeLike) -> Tensor:
        """The tensor converted to `dtype`. In eager mode, that is the tensor itself if it has that dtype."""
        return self if as_dtype(dtype) is self.dtype and acts_eagerly() else cast(self, dtype)

    def type_as(self, other: Tensor) -> Tensor:
        """`astype(other.dtype)`."""
        return self.astype(other.dtype)

    def to(self, *args: Any, copy: bool = False, **kwargs: Any) -> Tensor:
        """Convert to a `dtype` and move to a `device`, or to those of an `other` tensor. Later ops wait for the copy.

        As in Paddle, naming a dtype gives a copy even if the tensor has it.
        """
        unknown = kwargs.keys() - {"device", "dtype", "other", "blocking", "non_blocking"}
        if unknown:
            raise located(DTypeError, f"there is no argument named {min(unknown)!r}")
        x: Tensor = self
        dtype, is_named = self.dtype, False
        for target in (*args, *kwargs.values()):
            if isinstance(target, Tensor):
                x, dtype = x if target.graph_block else moved(x, card_of_tensor(target)), target.dtype
            elif isinstance(target, DType | np.dtype | type) or str(target).lower() in DType.__members__:
                dtype, is_named = as_dtype(target.lower() if isinstance(target, str) else target), True
            elif not isinstance(target, bool | None):
                x = moved(x, named_card(target))
        return cast(x, dtype) if is_named or copy else converted(x, dtype)

    def contiguous(self) -> Tensor:
        """The tensor itself, or a copy if it is a view whose elements are out of order or have gaps."""
        place = aliases.place_of(self) if in_dynamic_mode() else None
        return self if place is None or place.layout.is_packed else clone(self)

    ndimension = dim
    itemsize = property(element_size)


def _conversion(dtype: DType) -> Callable[[Tensor], Tensor]:
    def convert(self: Tensor) -> Tensor:
        return converted(self, dtype)

    convert.__doc__ = f"The tensor as {dtype.label}."
    return convert


_C_NAMES = {"half": "float16", "float": "float32", "double": "float64", "int": "int32", "long": "int64"}
_C_NAMES |= {"byte": "uint8", "char": "int8", "short": "int16"}
for _name in (*_C_NAMES, *DType.__members__.keys() - {"uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"}):
    attach(_name, _conversion(DType[_C_NAMES.get(_name, _name)]))


@tensor_members
class _Density(Tensor):
    """What a dense tensor answers where a sparse one has methods of its own. `sparse` is loaded on first use."""

    def to_sparse_coo(self, sparse_dim: int) -> CooTensor:
        """The slices over the first `sparse_dim` axes that are not all zero, in the COO layout."""
        from graphc.sparse.tensor import coo_of_dense

        return coo_of_dense(self, sparse_dim)

    def to_sparse_csr(self) -> CsrTensor:
        """The elements of a matrix, or a batch of matrices, that are not zero, in the CSR layout."""
        from graphc.sparse.tensor import csr_of_dense

        return csr_of_dense(self)

    def to_dense(self) -> Tensor:
        return self

    def dense_dim(self) -> int:
        return self.ndim

    def sparse_dim(self) -> int:
        return 0

    def is_dense(self) -> bool:
        return True

    def is_sparse(self) -> bool:
        return False

    is_sparse_coo = is_sparse_csr = is_sparse
