"""Static mode, and the default Programs that it records into."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from graphc.device import set_device
from graphc.framework.program import Program
from graphc.graph.errors import DTypeError, located
from graphc.graph.nodes import Block, OpKind
from graphc.ops.math.common import tensor_members
from graphc.tracing.interpreter import Interpreter
from graphc.tracing.mode import Settings, set_static, using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor


class _Defaults(Settings):
    main = Program()
    startup = Program()


defaults = _Defaults()


class _MainRecorder(Interpreter):
    """Records into whichever Program is the thread's main one at the moment."""

    @property
    def frame(self) -> Frame:
        return Frame(defaults.main, defaults.main.block)

    def bind(
        self, kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> list[Tensor]:
        return self.frame.bind(kind, operands, attrs, blocks)

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        self.frame.rebind(tensor, new)


_MAIN_RECORDER = _MainRecorder()


def enable_static() -> None:
    """Record ops into the default main Program from now on. Other threads follow the main thread until they choose."""
    set_static(_MAIN_RECORDER)


def disable_static(place: object = None) -> None:
    """Evaluate ops at once from now on. A `place` becomes the current one."""
    if place is not None:
        set_device(place)
    set_static(None)


def statically() -> AbstractContextManager[None]:
    """Be in static mode inside a `with` block."""
    return using(static=_MAIN_RECORDER)


def default_main_program() -> Program:
    """The Program that ops are recorded into."""
    return defaults.main


def default_startup_program() -> Program:
    """The Program that initialises the parameters of the default main Program."""
    return defaults.startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Change this thread's default Programs inside a `with` block."""
    startup = defaults.startup if startup_program is None else startup_program
    for program in (main_program, startup):
        if not isinstance(program, Program):
            raise located(DTypeError, f"program_guard takes Programs, not {type(program).__name__}")
    with defaults.using(main=main_program, startup=startup), using(interpreter=None):
        yield


@tensor_members
class _InProgram(Tensor):
    @property
    def block(self) -> Program:
        """The Program that computes it, and for a variable or an eager tensor the default one."""
        owner = self.graph_block and self.graph_block.owner
        return owner if isinstance(owner, Program) else default_main_program()
