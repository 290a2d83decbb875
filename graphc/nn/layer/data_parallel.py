"""The Layer that makes an eager model data-parallel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from typing import Any

from graphc.autograd.replicas import average_in_place, equalise
from graphc.autograd.watchers import LISTENERS
from graphc.graph.errors import DTypeError, UnsupportedError, located
from graphc.nn.layer.layers import Layer
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.groups import Group, team_of
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import leaves


class DataParallel(Layer):
    """Starts all ranks from the first one's parameters and buffers, and makes `backward` average their gradients.

    A gradient that only some ranks have counts as zero on the others, whatever `find_unused_parameters` is. The state
    dict is that of `layers`. In a job of one rank, the wrapper only calls `layers`.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: object = None,
        comm_buffer_size: int = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        if not isinstance(layers, Layer):
            raise located(DTypeError, f"layers must be a Layer, not {type(layers).__name__}")
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self.group, self.find_unused_parameters = layers, group, find_unused_parameters
        team = team_of(group)
        self._is_replicated, self.grad_need_sync = team.size > 1, True
        self._is_due = False  # Whether the next backward pass that reaches a parameter averages.
        if self._is_replicated:
            if mode.static:
                hint = "hint: in a Program, use fleet.distributed_optimizer"
                raise located(UnsupportedError, "DataParallel averages eager gradients", hint)
            equalise([x for x in (*layers.parameters(), *layers.buffers()) if not getattr(x, "no_sync", False)], team)
            LISTENERS[self] = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._is_replicated:
            LISTENERS[self] = None

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        outputs = self._layers(*inputs, **kwargs)
        if self._is_replicated and mode.grad_enabled:
            self._is_due = self.grad_need_sync
            if self.grad_need_sync and in_dynamic_mode():  # Several backward passes may follow.
                for y in leaves(outputs):
                    if isinstance(y, Tensor) and not y.is_leaf and not y.stop_gradient:
                        y.register_hook(self._make_due)
        return outputs

    def _make_due(self, gradient: Tensor) -> None:
        self._is_due = True

    def _after_backward(self, reached: Set[Tensor | None]) -> None:
        if self._is_due and not reached.isdisjoint(parameters := self.parameters()):
            self._is_due = False
            average_in_place([p for p in parameters if not getattr(p, "no_sync", False)], team_of(self.group))

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of what is called in the `with` block add up on each rank, until a later pass averages them."""
        before, self.grad_need_sync = self.grad_need_sync, False
        try:
            yield
        finally:
            self.grad_need_sync = before

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Paddle 1's first step, which `backward` now includes: it returns `loss`."""
        return loss

    def apply_collective_grads(self) -> None:
        """Paddle 1's second step, which `backward` now includes."""

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """That of the wrapped Layer, whose keys have no prefix."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """That of the wrapped Layer."""
        return self._layers.set_state_dict(state_dict, use_structured_name)

    set_dict = load_dict = set_state_dict


def replicated_parameters() -> set[Tensor]:
    """Those whose gradients a `DataParallel` averages."""
    return {parameter for layer in LISTENERS if isinstance(layer, DataParallel) for parameter in layer.parameters()}
