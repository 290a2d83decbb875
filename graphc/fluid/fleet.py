"""`fluid.incubate.fleet`: today's collective fleet, which also hands out the Programs."""

from __future__ import annotations

from typing import Any

from graphc import static
from graphc.distributed import fleet as new
from graphc.fluid import io

__all__ = ["DistributedStrategy", "fleet"]

_RENAMED = {
    "exec_strategy": "execution_strategy",
    "forward_recompute": "recompute",
    "use_amp": "amp",
    "use_local_sgd": "localsgd",
}


class DistributedStrategy(new.DistributedStrategy):
    """It takes the old names of its switches, and those of a `BuildStrategy`."""

    def __init__(self) -> None:
        super().__init__()
        self.build_strategy, self.execution_strategy = static.BuildStrategy(), static.ExecutionStrategy()

    def __getattr__(self, name: str) -> Any:
        return getattr(self, _RENAMED[name]) if name in _RENAMED else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or name in _RENAMED:
            super().__setattr__(_RENAMED.get(name, name), value)
        else:
            setattr(self.build_strategy, name, value)


class _Fleet(new.Fleet):
    def init(self, role_maker: new.PaddleCloudRoleMaker | None = None) -> Any:  # type: ignore[override]
        return super().init(role_maker, is_collective=True)

    def distributed_optimizer(self, optimizer: Any, strategy: new.DistributedStrategy | None = None) -> Any:
        self.main_program = self._origin_program = static.default_main_program()
        self.startup_program = static.default_startup_program()
        return super().distributed_optimizer(optimizer, strategy)

    split_files = staticmethod(new.util.get_file_shard)
    save_persistables = staticmethod(io.save_persistables)


fleet = _Fleet()
