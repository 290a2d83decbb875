"""Loading and storing the lanes of one vector step, whatever their spacing, and never past the end of the axis."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.forking import remembered
from graphc.graph.sizes import Call, Size
from graphc.passes.cpu.schedule import SHUFFLED_STRIDES, step_along
from graphc.passes.cpu.target import as_cpu
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar
from graphc.passes.plan.steps import Axis
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val


class VectorStep:
    """`lanes` points along `axis`, from `start` on. In the last step of a row only the first `count` are real."""

    def __init__(self, outer: Evaluator, axis: Axis, start: Val, lanes: int, count: Val | None = None) -> None:
        self.axis, self.start, self.lanes = axis, start, lanes
        self.count = lir.lift(lanes) if count is None else count
        self.first = outer.inner({axis: start})  # Offsets of the first lane.

    @remembered
    def mask(self) -> Val | None:
        if self.count.literal is None:
            return lir.lane_numbers(self.lanes, DType.int32) < self.count.to(DType.int32)
        real = tuple(lane < self.count.literal for lane in range(self.lanes))
        return None if all(real) else lir.const(real, lir.Type(DType.bool, self.lanes))

    @remembered
    def each(self) -> Evaluator:
        """Offsets of all lanes. Those past the end repeat the last real one."""
        numbers = lir.lane_numbers(self.lanes)
        each = self.first.inner(
            {self.axis: self.start + (numbers if self.mask is None else lir.minimum(numbers, self.count - 1))}
        )
        each.atoms = {a: v for a, v in each.atoms.items() if not (isinstance(a, Call) and self.axis in a.symbols)}
        each.values = self.first.values
        return each

    def compute(self, node: Scalar) -> None:
        """A node whose operands are known."""
        if node.op is Leaf.LOAD:
            self.first.values[node] = self.load(node.detail, node.offset)
        elif node.op is Leaf.INDEX:
            self.first.values[node] = self.each.size(node.offset)
        else:
            self.first.compute(node)

    def addresses(self, buffer: Buffer, offset: Size) -> list[Val]:
        step = step_along(offset, self.axis)
        if step is None:
            base, offsets = (
                self.first.pointer(buffer, 0),
                lir.lift(self.each.size(offset), lir.Type(DType.int64, self.lanes)),
            )
            return [base + offsets[lane] for lane in range(self.lanes)]
        base, spacing = self.first.pointer(buffer, offset), self.first.size(step)
        if self.count.literal is not None:
            return [base + spacing * min(lane, self.count.literal - 1) for lane in range(self.lanes)]
        return [base + spacing * lir.minimum(lane, self.count - 1) for lane in range(self.lanes)]

    def load(self, buffer: Buffer, offset: Size, *, reloaded: bool = False) -> Val:
        """What was just stored is `reloaded` in the same pieces, which the processor can then forward."""
        step, count = step_along(offset, self.axis), self.count.literal
        if self.lanes == 1 or step == 0 or (count == 1 and step is not None):
            return lir.lift(lir.load(self.first.pointer(buffer, offset)), lir.Type(buffer.dtype, self.lanes))
        has_masks = as_cpu(lir.current_module().target).has_masked_loads and buffer.dtype.itemsize >= 4
        if step == 1 and (
            count is None or count == self.lanes or (has_masks and not reloaded and count.bit_count() > 1)
        ):
            return lir.load(self.first.pointer(buffer, offset), self.lanes, self.mask)
        if count is not None and isinstance(step, int) and step in (1, *SHUFFLED_STRIDES):
            span = lir.load(self.first.pointer(buffer, offset), (count - 1) * step + 1)
            picks = [lane * step if lane < count else span.type.lanes for lane in range(self.lanes)]
            return lir.shuffle(span, lir.const(0, span.type), picks)
        return lir.vector([lir.load(address) for address in self.addresses(buffer, offset)])

    def store(self, buffer: Buffer, offset: Size, value: Val) -> None:
        value, count = lir.lift(value, lir.Type(buffer.dtype, self.lanes)), self.count.literal
        if self.lanes == 1 or step_along(offset, self.axis) == 1:
            if count is None or count == self.lanes:
                lir.store(self.first.pointer(buffer, offset), value, self.mask)
            else:
                lir.store(self.first.pointer(buffer, offset), lir.shuffle(value, value, range(count)))
            return
        # Backwards, so that a lane past the end, which has the last real lane's address, is overwritten by it.
        addresses = self.addresses(buffer, offset)
        for lane in reversed(range(count or self.lanes)):
            lir.store(addresses[lane], value[lane])


def transposed(rows: list[Val]) -> list[Val]:
    """Turn a square of vectors. Each round swaps one bit of the row number with that bit of the lane number."""
    size, bit = len(rows), 1
    while bit < size:
        low = [lane - bit + size if lane & bit else lane for lane in range(size)]
        high = [lane + size if lane & bit else lane + bit for lane in range(size)]
        rows = [lir.shuffle(rows[row & ~bit], rows[row | bit], high if row & bit else low) for row in range(size)]
        bit *= 2
    return rows
