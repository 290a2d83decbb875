"""Primitives that hold blocks, and those that can end a run with an error."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.errors import CHECK_ERRORS, ArgumentError, DTypeError, ShapeError
from graphc.graph.nodes import Block, Op, Value, primitive
from graphc.graph.primitives.sources import valid_shape
from graphc.graph.sizes import Shape, Size
from graphc.graph.types import Constraints, TensorType

PREDICATE = TensorType(DType.bool, ())


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _match(
    sizes: Constraints, what: str, wanted: Sequence[TensorType], given: Sequence[TensorType], free: Shape = ()
) -> None:
    """Require the same types, except for the sizes that are `free` symbols in `wanted`."""
    if len(wanted) != len(given):
        raise ShapeError(f"{what}: expected {len(wanted)} tensors, but there are {len(given)}")
    for position, (a, b) in enumerate(zip(wanted, given, strict=True)):
        if a.dtype is not b.dtype:
            raise DTypeError(f"{what}: tensor {position} is {b.dtype.label}, but it must be {a.dtype.label}")
        if a.rank != b.rank:
            raise ShapeError(f"{what}: tensor {position} is {b}, but it must have the rank of {a}")
        for m, n in zip(a.shape, b.shape, strict=True):
            if m not in free:
                sizes.equal(m, n, f"{what}: tensor {position} must have size {{}} where it has {{}}")


@primitive("cond")
def cond(
    sizes: Constraints,
    predicate: TensorType,
    *captures: TensorType,
    blocks: Sequence[Block],
    types: tuple[TensorType, ...],
    defines: Shape = (),
) -> Sequence[TensorType]:
    """Run the first block or the second. A size in which their results differ is a symbol that the op defines."""
    _match(sizes, "the predicate", [PREDICATE], [predicate])
    if_true, if_false = blocks
    for branch in (if_true, if_false):
        _match(sizes, "a branch's operands", _types(branch.params), captures)
        _match(sizes, "a branch's results", types, _types(branch.results), defines)
    return types


@primitive("while")
def while_(sizes: Constraints, *operands: TensorType, blocks: Sequence[Block], defines: Shape = ()) -> list[TensorType]:
    """Operands are carries, then captures; both blocks take them all. The first tests, the second steps.

    A size that changes from step to step is a symbol that the op defines.
    """
    test, body = blocks
    params = _types(body.params)
    carries = params[: len(body.results)]
    _match(sizes, "the loop's operands", carries, operands[: len(carries)], defines)
    _match(sizes, "the loop's captures", params[len(carries) :], operands[len(carries) :])
    _match(sizes, "the test's operands", params, _types(test.params))
    _match(sizes, "the loop's test", [PREDICATE], _types(test.results))
    _match(sizes, "the loop body's results", carries, _types(body.results), defines)
    return carries


@primitive("scan")
def scan(
    sizes: Constraints,
    *operands: TensorType,
    blocks: Sequence[Block],
    length: Size,
    carries: int,
    sequences: int,
    reverse: bool,
) -> list[TensorType]:
    """A loop of known length. Operands are carries, sequences, then captures; results are carries, then sequences.

    Step `i` sees row `i` of each sequence and gives row `i` of each resulting one.
    """
    (body,) = blocks
    params, results = _types(body.params), _types(body.results)

    def stacked(types: Sequence[TensorType]) -> list[TensorType]:
        return [TensorType(type.dtype, (length, *type.shape)) for type in types]

    valid_shape(sizes, (length,))
    if min(carries, sequences) < 0 or carries + sequences > len(operands) or carries > len(results):
        raise ArgumentError(f"a loop cannot have {carries} carries and {sequences} sequences")
    end = carries + sequences
    _match(sizes, "the loop's operands", [*params[:carries], *stacked(params[carries:end]), *params[end:]], operands)
    _match(sizes, "the loop body's results", params[:carries], results[:carries])
    return [*params[:carries], *stacked(results[carries:])]


@primitive("custom_gradient")
def custom_gradient(
    sizes: Constraints, *operands: TensorType, blocks: Sequence[Block], outputs: int
) -> Sequence[TensorType]:
    """Return the first `outputs` operands. The block maps their gradients, and the other operands, to the gradients
    of as many of those other operands as it has results."""
    (backward,) = blocks
    if not 0 <= outputs <= len(operands):
        raise ArgumentError(f"cannot return {outputs} of {len(operands)} operands")
    _match(sizes, "the backward block's operands", _types(backward.params), operands)
    _match(sizes, "the gradients", operands[outputs:][: len(backward.results)], _types(backward.results))
    return operands[:outputs]


def captured(op: Op, block: Block) -> dict[Value, Value]:
    """The last parameters of one of the op's Blocks, which are the same at every entry, with their operands."""
    if op.kind is scan:
        varying = op.attrs["carries"] + op.attrs["sequences"]
    else:
        varying = 0 if op.kind is cond else len(op.results)
    return dict(zip(block.params[varying:], op.inputs[len(op.inputs) - len(block.params) + varying :], strict=True))


def blocks_run_by(op: Op) -> Sequence[Block]:
    """The Block of a `custom_gradient` runs only as a part of a derivative."""
    return () if op.kind is custom_gradient else op.blocks


def _reportable(failed: TensorType, culprits: Sequence[TensorType], error: str, message: str) -> None:
    if failed != PREDICATE or any(type.rank or type.dtype not in (DType.int64, DType.float64) for type in culprits):
        raise DTypeError("a check takes a 0-d bool, and 0-d int64 or float64 numbers for its message")
    if error not in CHECK_ERRORS or not isinstance(message, str) or len(culprits) > 4:
        raise ArgumentError(f"a check raises one of {', '.join(CHECK_ERRORS)}, with a text and at most 4 numbers")


@primitive("check")
def check(
    sizes: Constraints, x: TensorType, failed: TensorType, *culprits: TensorType, error: str, message: str
) -> TensorType:
    """Return `x`, unless `failed`: then raise, with the culprits in place of each `{}`. It runs only if `x` is used."""
    _reportable(failed, culprits, error, message)
    return x


@primitive("fail_if", differentiable=False, effectful=True)
def fail_if(
    sizes: Constraints, failed: TensorType, *culprits: TensorType, error: str, message: str
) -> list[TensorType]:
    """A check that always runs."""
    _reportable(failed, culprits, error, message)
    return []
