"""A Program: a Graph as users hold it, with Tensors for its variables, its startup Program and its compiled code."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

from graphc.framework.program_state import checkpoint_state, is_extra, kept_variables, listed_names, write_state
from graphc.framework.scope import Scope, global_scope
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DTypeError, located, warn_at_user
from graphc.graph.graph import Graph
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Block, Value
from graphc.tracing.bind import recording
from graphc.tracing.mode import mode as tracing_mode
from graphc.tracing.mode import using
from graphc.tracing.operations import Operation, OperationBlock
from graphc.tracing.places import require_one_place
from graphc.tracing.random_bits import RNG_STATE, ProgramSeed
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:  # The passes are loaded on first use.
    from graphc.passes.selection import PassSelection
    from graphc.runtime.execution.runner import Runner

_MAX_DRAWN_OPS = 2000


class _InnerBlock(OperationBlock):
    def all_parameters(self) -> list[Tensor]:
        """As in Paddle, they all belong to the outermost block."""
        return []


class _OutermostBlock(Block):
    def __call__(self, index: int) -> Program | OperationBlock:
        """What the compiler calls `block` is also Paddle's method `block(i)`."""
        assert isinstance(self.owner, Program)
        return self.owner.blocks[index] if index else self.owner


class Program(Graph):
    """A static computation graph. Build it under `program_guard` and run it with an `Executor`."""

    variables: dict[str, Tensor]  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__()
        self.block = _OutermostBlock(self)
        self.startup: Program | None = None  # The Program that initialises this one's variables.
        self.passes: PassSelection = ()
        self.seed: ProgramSeed | None = None
        # Loaders that feed each run. One is given the names that are fed already, and returns more feeds.
        self.readers: tuple[Callable[[Iterable[str]], dict[str, Any]], ...] = ()
        # The code for the current version. Held anywhere else, it could keep a dropped Program alive.
        self.runners: dict[Hashable, Runner] = {}

    def touch(self) -> None:
        super().touch()
        self.runners = {}

    def empty_like(self) -> Self:
        program = super().empty_like()
        program.startup, program.passes, program.seed = self.startup, self.passes, self.seed
        program.readers = self.readers
        return program

    @property
    def random_seed(self) -> int:
        """If not 0, a Scope's random numbers restart from this at the Program's first run there, or at each run of a
        startup Program. Clones share it, and a checkpoint that was saved with the same one takes its place."""
        return 0 if self.seed is None else self.seed.number

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if not isinstance(seed, numbers.Integral):
            raise located(ArgumentError, f"random_seed must be an integer, not {seed!r}")
        self.seed = ProgramSeed(int(seed)) if seed else None
        self.touch()

    @property
    def blocks(self) -> list[Program | OperationBlock]:
        """The Program itself, and then each branch and each loop's body."""
        inner = (block for op in self.block.walk() for block in op.blocks[op.kind is prim.while_ :])
        return [self, *map(_InnerBlock, inner)]

    @property
    def num_blocks(self) -> int:
        """The number of `blocks`."""
        return len(self.blocks)

    def clone(self, for_test: bool = False) -> Program:
        """Copy the Program. The copy shares parameters by name, and this Program's values can be fetched from it.

        With `for_test`, what optimizers added is left out, dropout is off, and batch normalisation updates no
        statistics and uses the running ones, unless it was told to always use the batch's. Gradients that were asked
        for are those of what the clone computes.
        """
        program = self.copy()
        if for_test:
            from graphc.passes.program.updates import leave_training

            leave_training(program)
        return program

    def __deepcopy__(self, memo: dict[int, Any]) -> Program:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        from graphc.framework.pickling import state_of

        return Program, (), state_of(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from graphc.framework.pickling import restore

        restore(self, state)

    def __copy__(self) -> Program:
        return self.clone()

    @property
    def ops(self) -> list[Operation]:
        """The top-level ops, in order. Those of a branch or a loop are in its `blocks`."""
        return list(map(Operation, self.block.ops))

    def to_text(self) -> str:
        """The Program as versioned IR text, with your composites expanded. `graphc.ir.parse` reads it back."""
        from graphc.passes.program.definitions import without_definitions

        return Graph.to_text(without_definitions(self))

    def all_parameters(self) -> list[Tensor]:
        """The parameters that the Program uses, in the order of their first use."""
        return [variable for variable in self.variables.values() if variable.is_parameter]

    def global_block(self) -> Program:
        """Paddle keeps variables on a block; here the Program answers for it."""
        return self

    def current_block(self) -> Program:
        """The same as `global_block`."""
        return self

    program = property(global_block)

    def _optimized_guard(self, param_and_grads: object = None) -> AbstractContextManager[None]:
        """Marks ops as an optimizer's, which a test clone leaves out. Those inside a `minimize` are so already."""
        return using(group=tracing_mode.group or self.fresh_group())

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> AbstractContextManager[None]:
        return self._optimized_guard()

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: object = None,
        exec_strategy: object = None,
        share_vars_from: object = None,
        places: object = None,
    ) -> Program:
        """The Program itself, for scripts of Paddle 1. It raises for several `places`, or a `CPU_NUM` above 1."""
        require_one_place(places)
        return self

    def _prune(self, targets: Tensor | Sequence[Tensor]) -> Program:
        """A copy with only what computes the targets. Private in Paddle, but what its export scripts call."""
        program = self.copy()
        with recording(program) as frame:
            results = [frame.read_as_result(x) for x in ([targets] if isinstance(targets, Tensor) else targets)]
        program.block.results, program.updates = results, {}
        edit.keep_only(program.block, set(live_ops(program.block, results)))
        return program.copy()

    def list_vars(self) -> list[Tensor]:
        """The parameters, buffers and optimizer state that the Program uses."""
        return list(self.variables.values())

    def _value_named(self, name: str) -> Value | None:
        from graphc.passes.program.gradients import backward_value

        return self.find(name) or backward_value(self, name)

    def has_var(self, name: str) -> bool:
        """Whether the Program has a variable or a value of this name."""
        return name in self.variables or self._value_named(name) is not None

    def var(self, name: str) -> Tensor:
        """The parameter, buffer, feed or value of this name."""
        if name in self.variables:
            return self.variables[name]
        value = self._value_named(name)
        if value is None:
            raise located(ArgumentError, f"the Program has nothing named {name!r}")
        return Tensor(value)

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        """Copies of the values that the variables have in the Scope: the parameters ("param"), the rest ("opt") or
        both."""
        if mode not in ("param", "opt", "all"):
            raise located(ArgumentError, f"mode must be 'param', 'opt' or 'all', not {mode!r}")
        kept = kept_variables(self).items()
        chosen = {name: tensor for name, tensor in kept if mode in ("all", "opt" if is_extra(tensor) else "param")}
        arrays = checkpoint_state(self, chosen, scope or global_scope())
        state = {name: Tensor(EagerValue(array)) for name, array in arrays.items()}
        for name, tensor in state.items():
            tensor.name = name
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Copy values into the Scope, by the variables' names. A name that the Program does not use gives a warning."""
        if not isinstance(state_dict, Mapping):
            raise located(DTypeError, f"the state must be a dict, not {type(state_dict).__name__}")
        write_state(kept_variables(self), state_dict, scope or global_scope(), "the dict", self.seed)
        unused = [name for name in state_dict if name not in self.variables and name != RNG_STATE]
        if unused:
            warn_at_user(f"the Program has no variable named {listed_names(unused)}, so that state is not set")

    def to_networkx(self) -> Any:
        """A `networkx.MultiDiGraph` with a node for each op, numbered as in the text, and an edge for each operand.

        A node has `op`, `attrs`, `results` (name to type), `location`, `scope` and `parent` (the op whose block it is
        in, or None). An edge has the value's `name` and `type`, and its key is the operand's position. A type has a
        `dtype` and a `shape`.
        """
        from graphc.debug import drawing

        return drawing.to_networkx(self)

    def to_dot(self) -> str:
        """The graph of the ops in Graphviz's DOT language."""
        from graphc.debug import drawing

        return drawing.to_dot(self)

    def _repr_svg_(self) -> str | None:
        """How a notebook shows the Program, unless it is too large to take in."""
        from graphc.debug.program_graph import program_svg

        return program_svg(self) if sum(1 for _ in self.block.walk()) <= _MAX_DRAWN_OPS else None

    def _repr_pretty_(self, output: Any, cycle: bool) -> None:
        """How IPython shows it where there is no picture."""
        output.text(str(self))


def require_program(program: object) -> Program:
    if not isinstance(program, Program):
        raise located(DTypeError, f"expected a Program, not {type(program).__name__}")
    return program


def program_of(graph: Graph) -> Program:
    """The graph that a user's op is being recorded into. Only the body of a composite is no Program."""
    assert isinstance(graph, Program)
    return graph
