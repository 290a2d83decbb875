"""`SparseTensor`: dense index and value tensors plus a shape, in the COO or the CSR layout."""

from __future__ import annotations

import abc
import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.graph.sizes import Shape, Size, product
from graphc.ops.api import as_int
from graphc.ops.manipulation.arguments import as_operand, flat, with_shape
from graphc.ops.manipulation.joining import stack, unstack
from graphc.ops.manipulation.positions import histogram, ravel_index, run_numbers, unravel_index
from graphc.sparse.entries import Entries, aligned
from graphc.tracing import core
from graphc.tracing.bind import apply, current_frame, eagerly
from graphc.tracing.places import Place
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import RarelyNone, Tensor, UnknownSize

Result = TypeVar("Result", bound="Tensor | SparseTensor")
Sparse = TypeVar("Sparse", bound="SparseTensor")


class SparseTensor(abc.ABC):
    """A tensor that stores only some of its elements; the others are zero. Entries at one position add up.

    Its gradient is that of its values, and so is sparse on the same entries.
    """

    layout: str
    _index_names: tuple[str, ...]

    def __init__(self, indices: Sequence[Tensor], values: Tensor, sizes: Shape, coalesced: bool = False) -> None:
        self._indices, self._values, self.sizes, self._coalesced = tuple(indices), values, sizes, coalesced
        fixed = all(isinstance(size, int) for size in sizes)
        self._run_time_shape = () if fixed else (stack([as_operand(size) for size in sizes]),)

    @abc.abstractmethod
    def entries(self) -> Entries:
        """The stored entries in their order, with one coordinate vector for each sparse axis."""

    @classmethod
    @abc.abstractmethod
    def from_entries(cls, entries: Entries) -> Self:
        """These entries in this layout."""

    @property
    def components(self) -> tuple[Tensor, ...]:
        """The dense tensors that make this one: its indices, its values, and its shape unless that is fixed."""
        return (*self._indices, self._values, *self._run_time_shape)

    def with_components(self, tensors: Sequence[Tensor]) -> Self:
        """This tensor with a stand-in for each of its `components`, such as the values that a run gave them."""
        count = len(self._indices)
        with eagerly():
            sizes = tuple(as_shape(tensors[-1])) if self._run_time_shape else self.sizes
        return type(self)(tensors[:count], tensors[count], sizes, self._coalesced)

    def with_values(self, values: Tensor) -> Self:
        """Other values on the same entries."""
        twin = copy.copy(self)
        twin._values = apply(prim.identity, values) if values is self._values else values
        return twin

    @property
    def shape(self) -> list[int]:
        """The shape of the dense tensor that this one stands for."""
        return [size if isinstance(size, int) else UnknownSize(size) for size in self.sizes]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.sizes)

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self._values.dtype

    @property
    def place(self) -> Place:
        """Where the values are."""
        return self._values.place

    @property
    def name(self) -> str:
        """The name of the values."""
        return self._values.name

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients stop at the values."""
        return self._values.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._values.stop_gradient = stop

    @property
    def grad(self) -> Self | RarelyNone:
        """What `backward` has accumulated, on this tensor's entries."""
        return None if self._values.grad is None else self.with_values(self._values.grad)

    def values(self) -> Tensor:
        """The stored values, one for each entry."""
        return self._values

    def nnz(self) -> int:
        """The number of entries, or -1 where only a run of the Program can tell."""
        return self._values.shape[0]

    def dense_dim(self) -> int:
        """The number of trailing axes that each entry fills."""
        return self._values.ndim - 1

    def sparse_dim(self) -> int:
        """The number of leading axes on which entries have coordinates."""
        return self.ndim - self.dense_dim()

    def is_sparse(self) -> bool:
        """True."""
        return True

    def is_dense(self) -> bool:
        """False."""
        return False

    def is_sparse_coo(self) -> bool:
        """Whether the layout is COO."""
        return self.layout == "coo"

    def is_sparse_csr(self) -> bool:
        """Whether the layout is CSR."""
        return self.layout == "csr"

    def is_coalesced(self) -> bool:
        """Whether the entries are known to be distinct and in row-major order."""
        return self._coalesced

    def to_dense(self) -> Tensor:
        """The dense tensor that this one stands for."""
        return self.entries().to_dense()

    def to_sparse_coo(self, sparse_dim: int) -> CooTensor:
        """The same tensor in the COO layout, with coordinates on the first `sparse_dim` axes."""
        sparse_dim = _as_sparse_dim(sparse_dim, self.ndim)
        if sparse_dim < self.sparse_dim():
            raise located(UnsupportedError, f"sparse_dim={sparse_dim} is below this tensor's {self.sparse_dim()}")
        return CooTensor.from_entries(self.entries().spread(sparse_dim))

    def to_sparse_csr(self) -> CsrTensor:
        """The same matrix, or batch of matrices, in the CSR layout."""
        return CsrTensor.from_entries(self.entries())

    def to_scipy(self) -> Any:
        """A copy of an eager tensor as a `scipy.sparse.csr_array` if it is one CSR matrix, else as a `coo_array`."""
        import scipy.sparse

        with eagerly():
            indices, values, _, _ = self.entries().spread(self.ndim)
        array = scipy.sparse.coo_array(
            (values.host_array, [index.host_array for index in indices]), self.shape, copy=True
        )
        return array.tocsr() if self.is_sparse_csr() and self.ndim == 2 else array

    def numpy(self) -> Array:
        """The dense tensor as a NumPy array."""
        with eagerly():
            return np.array(self.to_dense().array)

    def astype(self, dtype: DTypeLike) -> Self:
        """The same entries with their values cast."""
        return self.with_values(core.cast(self._values, as_dtype(dtype)))

    def detach(self) -> Self:
        """The same entries, without a gradient history."""
        return self.with_values(core.detach(self._values))

    def copy_(self, other: SparseTensor, blocking: bool = True) -> Self:
        """Take the entries of a tensor of this layout and shape."""
        if not isinstance(other, type(self)):
            raise located(DTypeError, f"takes a sparse tensor in the {self.layout} layout, not {type(other).__name__}")
        require_same_shape(self, other)
        vars(self).update(vars(other), _values=other.values().clone())
        return self

    def sample(self, other: Tensor | SparseTensor) -> Tensor:
        """What a tensor of this shape holds at each of these entries."""
        if isinstance(other, Tensor):
            return core.gather(with_shape(other, self.sizes, "the dense tensor"), *self.entries().indices)
        require_same_shape(self, other)
        _, theirs, places = aligned(self.entries(), other.entries())
        return core.reshape(core.gather(theirs.values, places), self._values.sizes)

    def backward(self, grad_tensor: Tensor | SparseTensor | None = None, retain_graph: bool = False) -> None:
        """Backpropagate from the stored values, weighted by ones or by what `grad_tensor` holds at their positions."""
        self._values.backward(None if grad_tensor is None else self.sample(grad_tensor), retain_graph)

    def retain_grads(self) -> None:
        """Make `backward` fill `.grad` although this tensor is not a leaf."""
        self._values.retain_grads()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Set `.grad` to zeros, or with `set_to_zero=False` to None."""
        self._values.clear_grad(set_to_zero)

    clear_gradient = clear_grad

    def __repr__(self) -> str:
        lines = [
            f"Tensor(shape={self.shape}, dtype={self.dtype}, place={self.place}, stop_gradient={self.stop_gradient}"
        ]
        for name, part in zip((*self._index_names, "values"), self.components, strict=False):
            array, prefix = part.host_array if part.is_eager else None, f"       {name}="
            lines.append(
                prefix + (str(part.type) if array is None else np.array2string(array, separator=", ", prefix=prefix))
            )
        return ",\n".join(lines) + ")"

    if TYPE_CHECKING:
        # `graphc.sparse` attaches these.
        def coalesce(self, name: str | None = None) -> Self: ...
        def __neg__(self) -> Self: ...
        def __add__(self, y: SparseTensor | Tensor) -> Self: ...
        def __sub__(self, y: SparseTensor) -> Self: ...
        def __mul__(self, y: SparseTensor | Tensor | float) -> Self: ...
        def __rmul__(self, y: Tensor | float) -> Self: ...
        def __truediv__(self, y: SparseTensor | float) -> Self: ...
        @overload
        def __matmul__(self, y: Tensor) -> Tensor: ...
        @overload
        def __matmul__(self, y: SparseTensor) -> Self: ...
        def __matmul__(self, y: SparseTensor | Tensor) -> Self | Tensor: ...

        # Each of these belongs to one layout, and the layout of a result is known only at run time.
        def indices(self) -> Tensor: ...
        def crows(self) -> Tensor: ...
        def cols(self) -> Tensor: ...


class CooTensor(SparseTensor):
    """The coordinate layout: a column of `indices` for each entry. Trailing axes may be dense."""

    layout = "coo"
    _index_names = ("indices",)

    def indices(self) -> Tensor:
        """The coordinates, with the shape [sparse_dim, nnz]."""
        return self._indices[0]

    def entries(self) -> Entries:
        return Entries(unstack(core.cast(self.indices(), DType.int64)), self._values, self.sizes, self._coalesced)

    @classmethod
    def from_entries(cls, entries: Entries) -> Self:
        return cls([stack(entries.indices)], apply(prim.identity, entries.values), entries.shape, entries.coalesced)


class CsrTensor(SparseTensor):
    """Compressed rows, for a matrix or a batch of matrices."""

    layout = "csr"
    _index_names = ("crows", "cols")

    def crows(self) -> Tensor:
        """For each matrix in turn, where each row starts among that matrix's entries, and then their number."""
        return self._indices[0]

    def cols(self) -> Tensor:
        """The column of each entry."""
        return self._indices[1]

    def entries(self) -> Entries:
        rows = self.sizes[-2]
        offsets = core.reshape(core.cast(self.crows(), DType.int64), (product(self.sizes[:-2]), rows + 1))
        ends = core.slice_axis(offsets, 1, 1, rows)
        if self.ndim > 2:
            counts = core.slice_axis(offsets, 1, rows, 1)
            ends = ends + (core.cumulate(counts, "add", 0) - counts)
        leading = unravel_index(run_numbers(flat(ends), length=self.cols().count), self.sizes[:-1])
        return Entries([*leading, core.cast(self.cols(), DType.int64)], self._values, self.sizes, self._coalesced)

    @classmethod
    def from_entries(cls, entries: Entries, *, in_row_order: bool = False) -> Self:
        """These entries in this layout. They are coalesced first, unless they are known to be `in_row_order`."""
        require_csr_rank(entries.shape)
        entries = entries.spread(len(entries.shape))
        (*batch, rows, columns), values, shape, coalesced = entries if in_row_order else entries.coalesce()
        grid = (*shape[:-2], shape[-2] + 1)
        counts = core.reshape(histogram(ravel_index([*batch, rows + 1], grid), product(grid)), grid)
        crows = flat(core.cumulate(counts, "add", len(batch)))
        return cls([crows, columns], apply(prim.identity, values), shape, coalesced)


def require_csr_rank(shape: Sequence[Size]) -> None:
    if len(shape) not in (2, 3):
        raise located(ShapeError, f"the CSR layout holds a matrix or a batch of matrices, not the shape {list(shape)}")


def require_sparse(x: object, what: str = "x") -> None:
    if not isinstance(x, SparseTensor):
        raise located(DTypeError, f"{what} must be a sparse tensor, not {type(x).__name__}")


def require_same_shape(x: SparseTensor, y: SparseTensor) -> None:
    if x.sizes != y.sizes:
        raise located(ShapeError, f"the shapes {list(x.sizes)} and {list(y.sizes)} must be equal")


def named(result: Result, name: str | None) -> Result:
    """Give an op's result, or the values of a sparse one, the name that the user asked for."""
    if name is not None:
        (result.values() if isinstance(result, SparseTensor) else result).name = name
    return result


def _as_sparse_dim(sparse_dim: int, rank: int) -> int:
    sparse_dim = as_int(sparse_dim, "sparse_dim")
    if not 1 <= sparse_dim <= rank:
        raise located(ArgumentError, f"sparse_dim must be between 1 and the rank, {rank}, but it is {sparse_dim}")
    return sparse_dim


def _retaining(x: Sparse) -> Sparse:
    """As in Paddle, a conversion's result gets `.grad`, though it is no leaf."""
    if current_frame() is None and not x.stop_gradient:
        x.retain_grads()
    return x


def coo_of_dense(x: Tensor, sparse_dim: int) -> CooTensor:
    return _retaining(CooTensor.from_entries(Entries.of_dense(x, _as_sparse_dim(sparse_dim, x.ndim))))


def csr_of_dense(x: Tensor) -> CsrTensor:
    require_csr_rank(x.sizes)
    return _retaining(CsrTensor.from_entries(Entries.of_dense(x, x.ndim)))
