"""Turning the tensors that a Layer registers into variables."""

from __future__ import annotations

from graphc.framework.variables import Persistent
from graphc.ir import primitives as prim
from graphc.ir.errors import ArgumentError, located
from graphc.ir.graph import Block, Op
from graphc.ir.program import Program
from graphc.ops.liveness import live_ops
from graphc.ops.random_bits import RNG_STATE, next_key, random_bits
from graphc.ops.replay import replay
from graphc.ops.tensor import Tensor
from graphc.ops.tracing import current_frame, rebind


def as_buffer(tensor: Tensor, name: str) -> Tensor:
    """The variable that starts as `tensor`. An eager tensor becomes it, so that its holder sees later updates."""
    if tensor.state_name is not None:
        return tensor
    block = tensor.value.block
    if block is None:
        if type(tensor) is Tensor:
            tensor.__class__, tensor.state_name = Persistent, name
        return tensor
    program, recipe = block.owner, Block()
    recipe.ops, recipe.results = live_ops(block, [tensor.value]), [tensor.value]
    if not isinstance(program, Program) or any(op.kind is prim.data for op in recipe.ops):
        raise located(ArgumentError, "a buffer starts before any run, so it cannot depend on a feed or on a loop")

    def source(op: Op) -> Tensor:
        # The startup Program's own stream would repeat the numbers that a parameter drew.
        is_random = op.attrs["name"] == RNG_STATE
        return random_bits(next_key(), shape=()) if is_random else program.variables[op.attrs["name"]]

    return Persistent.create(name, tensor.type, lambda: replay(recipe, [], source=source)[0])


def replace_buffer(held: Tensor | None, new: Tensor) -> Tensor:
    """What a Layer holds after `layer.buffer = new`. In a Program, that is an assignment to the variable."""
    if held is None or held is new or held.state_name is None or held.is_parameter:
        return new
    if current_frame() is not None:
        return rebind(held, new)
    if type(new) not in (Tensor, Persistent):
        return new
    # The variable moves to a handle of its own: whoever kept the old tensor, or holds the new one, keeps a value.
    successor = Persistent(new.value)
    successor.state_name = held.state_name
    return successor
