"""`vmap`: a function of one sample as a function of a batch."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import extract, fill, map_leaves, parts_of


class _Leaf(NamedTuple):
    item: Any
    axis: int | None
    path: str  # What errors call it.

    def position(self, rank: int, what: str) -> int:
        assert self.axis is not None
        if not -rank <= self.axis < rank:
            raise located(ShapeError, f"{what} has the axis {self.axis} for {self.path}, whose batch has rank {rank}")
        return self.axis % rank


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Make a function of one sample into one of a batch, by batching each of its ops.

    `in_axes` says along which axis the positional arguments hold the samples, and `out_axes` where the results get
    them. Each is an int, None for what all samples share, or a list, tuple or dict of those in the structure of the
    arguments or the results. Keyword arguments, and whatever the function closes over, are shared. The function is
    recorded as in a Program, so it branches and loops on tensors with `static.nn.cond` and `static.nn.while_loop`.
    """
    if not callable(function):
        raise located(DTypeError, f"expected a function or a Layer, not {type(function).__name__}")
    for what, axes in {"in_axes": in_axes, "out_axes": out_axes}.items():
        for axis in extract(axes, object)[0]:
            if axis is not None and (isinstance(axis, bool) or not isinstance(axis, numbers.Integral)):
                raise located(DTypeError, f"{what} must hold integers or None, not {axis!r}")

    def vmap(*args: Any, **kwargs: Any) -> Any:  # Errors name it.
        return _call(functools.partial(function, **kwargs), args, in_axes, out_axes)

    functools.update_wrapper(vmap, function, updated=())
    del vars(vmap)["__wrapped__"]  # Given the function's signature, a caller might pass its defaults as batches.
    return vmap


def _call(function: Callable[..., Any], args: Sequence[Any], in_axes: Any, out_axes: Any) -> Any:
    from graphc.autograd.samples import for_each_sample  # The rules load on first use.

    leaves = list(_leaves(args, in_axes, "args", "in_axes"))
    mapped = [leaf for leaf in leaves if _is_mapped(leaf)]
    if not mapped:
        raise located(ArgumentError, "no argument has an axis to map over")
    batches = _of_one_size(mapped, [_as_batch(leaf) for leaf in mapped])
    returned: list[Any] = []

    def on_sample(samples: list[Tensor]) -> list[Tensor]:
        remaining = iter(samples)
        items = [next(remaining) if _is_mapped(leaf) else leaf.item for leaf in leaves]
        returned.append(function(*fill(extract(args, object)[1], items)))
        return [leaf.item for leaf in _leaves(returned[0], out_axes, "result", "out_axes") if _is_result(leaf)]

    size = batches[0].sizes[0]
    results = iter(for_each_sample(on_sample, batches, size))
    outputs = _leaves(returned[0], out_axes, "result", "out_axes")

    def finished(item: Any) -> Any:
        leaf = next(outputs)
        return _placed(leaf, *next(results), size) if _is_result(leaf) else item

    return map_leaves(returned[0], finished)


def _leaves(structure: Any, axes: Any, path: str, what: str) -> Iterator[_Leaf]:
    """An entry of `axes` holds for everything below its place."""
    parts, entries = parts_of(structure), parts_of(axes)
    if entries is not None and (parts is None or parts.keys() != entries.keys()):
        found = f"a {type(structure).__name__}" + ("" if parts is None else f" with the keys {list(parts)}")
        raise located(ArgumentError, f"{what} has {axes!r} for {path}, which is {found}")
    if parts is None:
        yield _Leaf(structure, None if axes is None else int(axes), path)
    for key, part in (parts or {}).items():
        yield from _leaves(part, axes if entries is None else entries[key], f"{path}[{key!r}]", what)


def _is_mapped(leaf: _Leaf) -> bool:
    return leaf.axis is not None and leaf.item is not None


def _is_result(leaf: _Leaf) -> bool:
    if _is_mapped(leaf) and not isinstance(leaf.item, Tensor):
        hint = "hint: give it None in out_axes if it is the same for all samples"
        raise located(DTypeError, f"{leaf.path} must be a dense Tensor, not {type(leaf.item).__name__}", hint)
    return isinstance(leaf.item, Tensor)


def _as_batch(leaf: _Leaf) -> Tensor:
    x = core.constant(np.array(leaf.item)) if isinstance(leaf.item, np.ndarray) else leaf.item
    if not isinstance(x, Tensor):
        hint = "hint: give it None in in_axes to share it"
        raise located(DTypeError, f"{leaf.path} must be a dense Tensor, not {type(x).__name__}", hint)
    return core.move_axes(x, [leaf.position(x.ndim, "in_axes")], [0])


def _of_one_size(leaves: Sequence[_Leaf], batches: Sequence[Tensor]) -> list[Tensor]:
    """Sizes that are not known yet are compared when the Program runs."""
    sizes = [x.sizes[0] for x in batches]
    model = next((position for position, size in enumerate(sizes) if isinstance(size, int)), 0)
    size, results = sizes[model], []
    for leaf, x, own in zip(leaves, batches, sizes, strict=True):
        if own != size:
            message = f"{leaves[model].path} has {{}} samples, but {leaf.path} has {{}}"
            if isinstance(own - size, int):
                raise located(ShapeError, message.replace("{}", str(size), 1).replace("{}", str(own), 1))
            x = core.check(x, core.scalar(own - size, DType.int64) != 0, "shape", message, size, own)
        results.append(core.reshape(x, (size, *x.sizes[1:])))
    return results


def _placed(leaf: _Leaf, y: Tensor, is_batch: bool, size: Size) -> Tensor:
    if leaf.axis is not None:
        y = y if is_batch else core.broadcast(y, (size, *y.sizes))
        y = core.move_axes(y, [0], [leaf.position(y.ndim, "out_axes")])
    elif is_batch:
        raise located(ArgumentError, f"out_axes has None for {leaf.path}, which differs between the samples")
    return apply(prim.identity, y)  # Two results, or a result and an argument, may be one tensor.
