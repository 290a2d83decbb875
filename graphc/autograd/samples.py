"""Recording a function for one sample, and replaying it for all."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.framework.program import Program
from graphc.graph import edit
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import SERIALS, Block, Value
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.passes.program.autodiff import expand_with_ancestors
from graphc.tracing import core
from graphc.tracing.bind import current_frame, snapshot
from graphc.tracing.mode import using
from graphc.tracing.random_bits import RNG_STATE, next_key, random_bits
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor
from graphc.transforms.batching.batcher import Batcher


class _SampleFrame(Frame):
    """What it uses from outside is shared by the samples, so it may assign to none of that."""

    def __init__(self, parent: Frame | None) -> None:
        self._is_eager, self._start = parent is None, next(SERIALS)
        if parent is None:
            scratch = Program()
            parent = Frame(scratch, scratch.block)
            parent.captures_taped = True
        super().__init__(parent.program, Block(), parent)

    def origins(self) -> dict[Value, Value]:
        return {} if self._is_eager else super().origins()

    def write(self, tensor: Tensor, value: Value) -> None:
        is_number = tensor.is_eager and tensor.place_in_storage is None and tensor.value.identity > self._start
        is_local = tensor.state_name is None and (tensor.graph_block is self.block or is_number)
        if not is_local and tensor.state_name != RNG_STATE:
            what = repr(tensor.state_name) if tensor.state_name else f"an outer {tensor.type}"
            hint = "hint: return the new value instead; put a Layer that keeps statistics in eval mode"
            raise located(UnsupportedError, f"under vmap, {what} is shared by the samples and cannot be assigned", hint)
        super().write(tensor, value)


def for_each_sample(
    function: Callable[[list[Tensor]], Sequence[Tensor]], batches: Sequence[Tensor], size: Size
) -> list[tuple[Tensor, bool]]:
    """`function` of each row of the `batches`. With each result comes whether it is a batch, or the same for all."""
    frame = _SampleFrame(current_frame())
    block = frame.block
    with using(interpreter=frame):
        samples = [block.add_param(TensorType(x.dtype, x.sizes[1:]), x.stop_gradient) for x in batches]
        block.results = [frame.read(y) for y in function([Tensor(param) for param in samples])]
    # A gradient is batched as the ops that compute it, which gives each sample its own for what they share.
    expand_with_ancestors(frame)
    edit.keep_only(block, set(live_ops(block, block.results)))
    used = {*block.results, *(value for op in block.ops for value in op.inputs)}
    arguments, varies = [snapshot(x) for x in batches], [True] * len(batches)
    for tensor, param in frame.captures.values():
        if param in used:
            is_generator = tensor.state_name == RNG_STATE
            block.params.append(param)
            arguments.append(random_bits(next_key(), shape=(size,)) if is_generator else snapshot(tensor))
            varies.append(is_generator)
    pairs = zip(arguments, block.params, strict=True)
    arguments = [core.detach(x) if param.stop_gradient and not x.stop_gradient else x for x, param in pairs]
    batcher = Batcher(block, varies, size)
    return list(zip(batcher.run(block, arguments), batcher.flags(block.results), strict=True))
