"""The loop IR of each kind of multiply-add."""

from __future__ import annotations

import functools
import operator

from graphc.graph.dtypes import DType
from graphc.passes.cpu.dots import Dot, pair_dot
from graphc.passes.cpu.target import as_cpu
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Type, Val


def regrouped(vector: Val, dtype: DType) -> Val:
    """The same bits, in lanes of another size."""
    return vector.view(Type(dtype, vector.type.lanes * vector.type.dtype.itemsize // dtype.itemsize))


def widened(numbers: Val, dtype: DType) -> Val:
    """As float32, from the bits of numbers of this dtype."""
    if not dtype.is_half:
        return numbers.view(dtype).to(DType.float32)
    if dtype is DType.bfloat16:
        return (numbers.to(DType.int32) << 16).view(DType.float32)
    if as_cpu(lir.current_module().target).converts_halves:
        return numbers.view(dtype).to(DType.float32)
    bits = numbers.to(DType.int32)
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.view(DType.float32) * 2.0 ** (127 - 15)).view(DType.int32)
    unsigned = lir.select(magnitude < 0x7C00 << 13, finite, magnitude | 0x7F800000)
    return (unsigned | (bits & 0x8000) << 16).view(DType.float32)


def right_operand(dot: Dot, words: Val) -> Val:
    """From a vector of a panel."""
    if dot.is_plain:
        return words
    if dot.group == 1:
        return widened(words, dot.right)
    numbers = regrouped(words, dot.right)
    return numbers.to(dot.left) if dot.left.itemsize > dot.right.itemsize else numbers


def left_operand(dot: Dot, address: Val, lanes: int) -> Val:
    """The group at this address, in all lanes."""
    if dot.group == 1:
        return lir.lift(lir.load(address), Type(dot.left, lanes))
    return regrouped(lir.lift(lir.load(address.view(DType.int32)), Type(DType.int32, lanes)), dot.left)


def pair_sums(dot: Dot, left: Val, right: Val) -> Val:
    """The first half of a saturating dot."""
    return lir.emit("call", Type(DType.int16, left.type.lanes // 2), left, right, detail=f"llvm.{dot.instruction}")


def added_pairs(sums: Val, factor: int = 1) -> Val:
    """Its second half: neighbours of 16 bits as one int32, times a factor."""
    instruction, wide = pair_dot(lir.current_module().target).instruction, Type(DType.int32, sums.type.lanes // 2)
    return lir.emit("call", wide, sums, lir.const(factor, sums.type), detail=f"llvm.{instruction}")


def with_signs_of(numbers: Val, signs: Val) -> Val:
    """Bytes that are negated where the others are negative. Where those are 0, they may be anything."""
    if numbers.type.lanes == 32:
        return lir.emit("call", numbers.type, numbers, signs, detail="llvm.x86.avx2.psign.b")
    return lir.select(signs < 0, -numbers, numbers)


def even_and_odd(numbers: Val) -> tuple[Val, Val]:
    """Of a vector of bytes, as int16."""
    pairs = regrouped(numbers, DType.int16 if numbers.type.dtype is DType.int8 else DType.uint16)
    return ((pairs << 8) >> 8).view(DType.int16), (pairs >> 8).view(DType.int16)


def exact_multiply_add(dot: Dot, left: Val, right: Val, total: Val) -> Val:
    """For any operands: a saturating dot takes its bytes as 16-bit numbers."""
    if not dot.saturates:
        return multiply_add(dot, left, right, total)
    for x, y in zip(even_and_odd(left), even_and_odd(right), strict=True):
        total = multiply_add(pair_dot(lir.current_module().target), x, y, total)
    return total


def multiply_add(dot: Dot, left: Val, right: Val, total: Val) -> Val:
    if dot.group == 1:
        return lir.fma(left, right, total)
    if not dot.instruction:
        products = left.to(dot.total) * right.to(dot.total)
        terms = (lir.shuffle(products, products, range(k, products.type.lanes, dot.group)) for k in range(dot.group))
        return functools.reduce(operator.add, terms, total)
    instruction = functools.partial(lir.emit, "call", detail=f"llvm.{dot.instruction}")
    if dot.saturates:
        return total + added_pairs(pair_sums(dot, left, right))
    if dot.left is DType.int16:  # This one multiplies and adds pairs, but does not accumulate.
        return total + instruction(total.type, left, right)
    return instruction(total.type, total, left, right)


def multiply_step(dot: Dot, rows: list[Val], rights: list[Val], sums: list[list[lir.Var]]) -> None:
    """Each row has sums for one panel after another."""
    lanes, columns = sums[0][0].type.lanes, range(len(sums[0]) // len(rights))
    vectors = [right_operand(dot, lir.load(right + k * lanes, lanes)) for right in rights for k in columns]
    for row, row_sums in zip(rows, sums, strict=True):
        element = left_operand(dot, row, lanes)
        for total, vector in zip(row_sums, vectors, strict=True):
            total.value = exact_multiply_add(dot, element, vector, total.value)
