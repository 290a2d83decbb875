"""Products of tensors whose axes carry labels, as one `contract` of transposed views; and `einsum` on top of that."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size, join
from graphc.ops.api import as_axes, as_int, public
from graphc.tracing import core
from graphc.tracing.arithmetic import select, widest
from graphc.tracing.composite import composite
from graphc.tracing.matrices import with_sizes
from graphc.tracing.precision import widened
from graphc.tracing.tensor import Tensor

# A letter, or the negative position of a broadcast axis counted from the last of them.
Label: TypeAlias = "str | int"

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_ASSUMED_SIZE = 64  # What a run-time size counts as when the order of the products is chosen.


class Labelled(NamedTuple):
    """A tensor with a distinct label on each axis."""

    tensor: Tensor
    labels: Sequence[Label]

    @property
    def sizes(self) -> dict[Label, Size]:
        return dict(zip(self.labels, self.tensor.sizes, strict=True))

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        return core.transpose(self.tensor, [self.labels.index(label) for label in labels])

    def summed_to(self, kept: Collection[Label]) -> Labelled:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return Labelled(core.reduce(self.tensor, "add", axes), [label for label in self.labels if label in kept])


def stacked(x: Tensor, *last: Label) -> Labelled:
    """Label the last axes as given, and the ones before them as broadcast axes."""
    return Labelled(x, [*range(len(last) - x.ndim, 0), *last])


def _fitted(x: Labelled, other: Labelled, elastic: Collection[Label]) -> Labelled:
    """Broadcast `x` against `other`. An axis of size 1 is dropped rather than repeated, so a weight is read once."""
    theirs = {label: size for label, size in other.sizes.items() if label in elastic}
    own = {label: size for label, size in x.sizes.items() if size != 1 or theirs.get(label, 1) == 1}
    shape = [join(size, theirs.get(label, 1)) for label, size in own.items()]
    return Labelled(core.broadcast(core.reshape(x.tensor, list(own.values())), shape), list(own))


def multiplied(x: Labelled, y: Labelled, kept: Collection[Label], elastic: Collection[Label]) -> Labelled:
    """The product, summed over the labels that are not `kept`. Along `elastic` labels, a size of 1 broadcasts."""
    for label in x.labels:
        sizes = (x.sizes[label], y.sizes.get(label, 1))
        if label in elastic and all(isinstance(size, int) for size in sizes) and len({*sizes} - {1}) > 1:
            what = f"the axis {label!r}" if isinstance(label, str) else "a batch axis"
            raise located(ShapeError, f"{what} has sizes {sizes[0]} and {sizes[1]}; they must be equal or 1")
    x, y = _fitted(x, y, elastic), _fitted(y, x, elastic)
    x, y = x.summed_to({*kept, *y.labels}), y.summed_to({*kept, *x.labels})
    batch = [label for label in x.labels if label in y.labels and label in kept]
    depth = [label for label in x.labels if label not in kept]
    rows = [label for label in x.labels if label not in y.labels]
    columns = [label for label in y.labels if label not in x.labels]
    left, right = x.arranged(batch + rows + depth), y.arranged(batch + depth + columns)
    if depth:
        return Labelled(core.contract(left, right, len(batch), len(depth)), batch + rows + columns)
    left = core.insert_axes(left, range(left.ndim, left.ndim + len(columns)))
    right = core.insert_axes(right, range(len(batch), len(batch) + len(rows)))
    return Labelled(left * right, batch + rows + columns)


def _labels(term: str, broadcast_axes: int) -> list[Label]:
    before, dots, after = term.partition("...")
    return [*before, *range(-broadcast_axes if dots else 0, 0), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[Label]], list[Label]]:
    if not re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", equation):
        raise located(ArgumentError, f"{equation!r} is not an equation such as 'ij,jk->ik' or '...i,i'")
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise located(ArgumentError, f"{equation!r} has {len(terms)} terms, but there are {len(operands)} operands")
    spare = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    inputs = [_labels(term, count) for term, count in zip(terms, spare, strict=True)]
    for term, labels, x in zip(terms, inputs, operands, strict=True):
        if len(labels) != x.ndim:
            raise located(ShapeError, f"the term {term!r} does not fit an operand of type {x.type}")
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter, count in uses.items() if count == 1))
    for letter in filter(str.isalpha, right):
        if letter not in uses:
            raise located(ArgumentError, f"the result's label {letter!r} appears in no operand")
    return inputs, _labels(right, max(spare))


def _diagonal(x: Tensor, labels: list[Label]) -> Labelled:
    """Where a label repeats, keep the elements whose indices along those axes agree."""
    for label, count in Counter(labels).items():
        if count > 1:
            axes = [axis for axis, other in enumerate(labels) if other == label]
            x = core.move_axes(x, axes, range(count))
            message = f"the label {label!r} repeats on axes of sizes {{}} and {{}}"
            x = with_sizes(x, x.sizes[:1] * count + x.sizes[count:], message)
            x = core.gather(x, *[core.iota(x.sizes[0])] * count)
            labels = [label, *(other for other in labels if other != label)]
    return Labelled(x, labels)


def _spread(x: Labelled, labels: list[Label]) -> Tensor:
    """Order the axes by `labels`. Where a label repeats, the elements lie on the diagonal, among zeros."""
    copies = [axis for axis, label in enumerate(labels) if labels.index(label) < axis]
    result = core.insert_axes(x.arranged(list(dict.fromkeys(labels))), copies)
    shape = [x.sizes[label] for label in labels]
    for axis in copies:
        result = select(core.positions(shape, axis) == core.positions(shape, labels.index(labels[axis])), result, 0)
    return result


@composite("einsum")
@widened
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parse(equation, operands)
    terms = [_diagonal(x, labels) for x, labels in zip(operands, inputs, strict=True)]

    def needed_beyond(pair: tuple[int, int]) -> set[Label]:
        return set(output).union(*(term.labels for index, term in enumerate(terms) if index not in pair))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        """The size of the product, then the work that it takes."""
        sizes = terms[pair[0]].sizes | terms[pair[1]].sizes
        guesses = {label: size if isinstance(size, int) else _ASSUMED_SIZE for label, size in sizes.items()}
        return math.prod(guesses[label] for label in needed_beyond(pair) & set(sizes)), math.prod(guesses.values())

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms[first] = multiplied(terms[first], terms[second], needed_beyond(pair), terms[first].labels)
        del terms[second]
    return _spread(terms[0].summed_to(output), output)


@public()
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sum products of the operands' elements, in Einstein notation such as `"bij,bjk->bik"`.

    Without `->`, the result has the axes of `...` and then the labels that appear once, in alphabetical order.
    Several operands are multiplied pair by pair, the pair with the smallest product first.
    """
    if not isinstance(equation, str) or not operands or not all(isinstance(x, Tensor) for x in operands):
        raise located(DTypeError, "takes an equation and one or more Tensors")
    dtype = functools.reduce(widest, (x.dtype for x in operands))
    return _einsum(*(core.cast(x, dtype) for x in operands), equation=equation.replace(" ", ""))


def _paired_axes(axes: Any, x: Tensor, y: Tensor) -> tuple[list[int], list[int]]:
    axes = axes.tolist() if hasattr(axes, "tolist") else axes
    if not isinstance(axes, list | tuple):
        count = as_int(axes, "axes")
        if not 0 <= count <= min(x.ndim, y.ndim):
            raise located(ShapeError, f"cannot sum over {count} axes of {x.type} and {y.type}")
        return list(range(x.ndim - count, x.ndim)), list(range(count))
    axes = [part.tolist() if hasattr(part, "tolist") else part for part in axes]
    lists = [list(part) for part in axes] if axes and isinstance(axes[0], list | tuple) else [list(axes)]
    if len(lists) > 2:
        raise located(ArgumentError, f"axes must hold one list for each of x and y, not {len(lists)}")
    first, second = lists[0] + lists[-1][len(lists[0]) :], lists[-1] + lists[0][len(lists[-1]) :]
    return (list(as_axes(first, x.ndim)), list(as_axes(second, y.ndim))) if first else ([], [])


@composite("tensordot")
def _tensordot(x: Tensor, y: Tensor, *, x_axes: tuple[int, ...], y_axes: tuple[int, ...]) -> Tensor:
    left = [f"x{axis}" for axis in range(x.ndim)]
    shared = {y_axis: left[x_axis] for x_axis, y_axis in zip(x_axes, y_axes, strict=True)}
    right = [shared.get(axis, f"y{axis}") for axis in range(y.ndim)]
    kept = [label for label in left + right if label not in shared.values()]
    return multiplied(Labelled(x, left), Labelled(y, right), kept, left).arranged(kept)


@public(method=True)
def tensordot(x: Tensor, y: Tensor, axes: Any = 2) -> Tensor:
    """Sum products over pairs of axes: the last `axes` of `x` with the first of `y`, or those that `axes` lists.

    One list names the axes of both. Of two lists, the shorter is completed from the longer.
    """
    x_axes, y_axes = _paired_axes(axes, x, y)
    dtype = widest(x.dtype, y.dtype)
    return _tensordot(core.cast(x, dtype), core.cast(y, dtype), x_axes=tuple(x_axes), y_axes=tuple(y_axes))
