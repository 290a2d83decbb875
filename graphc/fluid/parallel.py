"""Paddle 1's executor for all devices of a machine."""

from __future__ import annotations

from typing import Any

from graphc import static
from graphc.framework.program import Program
from graphc.framework.scope import Scope
from graphc.graph.errors import UnsupportedError, located
from graphc.static.strategy import check_strategy
from graphc.tracing.places import require_one_place


class ParallelExecutor:
    """An Executor with its Program and Scope. There must be one place, on which a run uses all cores."""

    device_count = 1

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: ParallelExecutor | None = None,
        exec_strategy: static.ExecutionStrategy | None = None,
        build_strategy: static.BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        check_strategy(build_strategy)
        if (num_trainers, trainer_id) != (1, 0):
            raise located(UnsupportedError, f"num_trainers={num_trainers} is not supported", "hint: use fleet")
        require_one_place((static.cuda_places() or "gpu") if use_cuda else None)
        self._executor = static.Executor("gpu" if use_cuda else "cpu")
        self._program = static.default_main_program() if main_program is None else main_program
        self._scope: Scope = scope or (share_vars_from._scope if share_vars_from else static.global_scope())

    def run(self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True) -> list[Any]:
        feed = feed_dict if feed is None else feed
        return self._executor.run(self._program, feed, fetch_list, scope=self._scope, return_numpy=return_numpy)
