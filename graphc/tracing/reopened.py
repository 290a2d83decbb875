"""Recording into a Block that already belongs to an op."""

from __future__ import annotations

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.nodes import Block, Op, Value
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor


class ReopenedFrame(Frame):
    """An outer Value that is used here becomes an operand of the op at once. The op must not be in its Block yet."""

    parent: Frame

    def __init__(self, parent: Frame, op: Op, block: Block) -> None:
        super().__init__(parent.program, block, parent)
        self._op = op
        self._params = {operand: param for param, operand in self.entrances().items()}

    def entrances(self) -> dict[Value, Value]:
        return prim.captured(self._op, self.block)

    def capture(self, tensor: Tensor) -> Value:
        outer = self.parent.read(tensor)
        if outer not in self._params:
            edit.add_capture(self._op, outer)
            self._params[outer] = self.block.params[-1]
        return self._params[outer]

    def write(self, tensor: Tensor, value: Value) -> None:
        if tensor.state_name is not None or tensor.graph_block not in (self.block, None):
            reason = "a rule may not assign to an outer tensor or draw random numbers"
            raise located(UnsupportedError, f"inside a branch or a loop, {reason}")
        tensor.value = value
