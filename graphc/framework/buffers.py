"""Turning tensors into variables, as a Layer does with the buffers that it registers."""

from __future__ import annotations

from collections.abc import Callable

from graphc.framework.program import Program
from graphc.framework.variables import Persistent
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Op
from graphc.tracing import core
from graphc.tracing.bind import current_frame, rebind, snapshot
from graphc.tracing.mode import using
from graphc.tracing.random_bits import RNG_STATE, next_key, random_bits
from graphc.tracing.replay import replay
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import has_own_value


def recipe_for(tensor: Tensor) -> Callable[[], Tensor]:
    """A function that computes `tensor` again, wherever it is called: in a startup Program, for one."""
    block = tensor.graph_block
    if block is None:
        array = tensor.array.copy()
        return lambda: core.constant(array.copy())
    program, wanted = block.owner, [tensor.graph_value]
    recipe = edit.silenced(edit.excerpt(live_ops(block, wanted, effects=False), wanted))
    if not isinstance(program, Program) or any(op.kind is prim.data for op in recipe.ops):
        raise located(
            ArgumentError, "a starting value is needed before any run, so it cannot depend on a feed or on a loop"
        )

    def source(op: Op) -> Tensor:
        # The startup Program's own stream would repeat the numbers that a parameter drew.
        is_random = op.attrs["name"] == RNG_STATE
        return random_bits(next_key(), shape=()) if is_random else program.variables[op.attrs["name"]]

    return lambda: replay(recipe, [], source=source)[0]


def as_buffer(tensor: Tensor, name: str) -> Tensor:
    """The variable that starts as `tensor`. An eager tensor becomes it, so that its holder sees later updates."""
    if tensor.graph_block is not None:
        return Persistent.create(name, tensor.type, recipe_for(tensor))
    if tensor.state_name is None and type(tensor) is Tensor:
        tensor.__class__, tensor.state_name = Persistent, name
    return tensor


def replace_buffer(held: Tensor | None, new: Tensor) -> Tensor:
    """What a Layer holds after `layer.buffer = new`. In a Program, that is an assignment to the variable."""
    if held is None or held is new or held.state_name is None or held.is_parameter:
        return new
    if current_frame() is not None:
        return rebind(held, new)
    if type(new) not in (Tensor, Persistent):
        return new
    is_shared = held.is_in_program or not has_own_value(held)  # A Program must go on seeing what the Layer does.
    if is_shared and new.type == held.type:
        with using(grad_enabled=False):
            return rebind(held, new)
    # The variable moves to a handle of its own: whoever kept the old tensor, or holds the new one, keeps a value.
    successor = Persistent(snapshot(new).value)
    successor.state_name = held.state_name
    return successor
