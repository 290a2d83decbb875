"""The members of `Tensor` that say where it is, and those that move it."""

from __future__ import annotations

from typing import Any

from graphc.gpu.cards import Card
from graphc.ops.math.common import tensor_members
from graphc.tracing.bind import eager_rules
from graphc.tracing.device_arrays import card_at, place_of_card
from graphc.tracing.placement import card_of_tensor, sent_to
from graphc.tracing.places import GPU_IS_USED, CUDAPlace, Place, as_place, current_place
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import tape_step


def moved(x: Tensor, card: Card | None) -> Tensor:
    """`x`, or a copy on that device through which gradients flow. A Program is on one device as a whole."""
    if hasattr(x, "components"):
        return x.with_components([moved(part, card) for part in x.components])  # type: ignore[attr-defined, no-any-return]
    if not GPU_IS_USED or (x.graph_block is not None and eager_rules() is None):
        return x
    array, home = x.array, card_of_tensor(x.resident())  # Under `to_static`, asking for the data ends the trace.
    if home is card:
        return x

    def backward(gradients: list[Any], needs: list[bool]) -> list[Tensor]:
        return [moved(gradients[0], home)]

    return tape_step([x], [sent_to(card, array)], backward)[0]


@tensor_members
class _Devices(Tensor):
    @property
    def place(self) -> Place:
        """Where the elements are. For a value of a Program, the current device."""
        return current_place() if self.graph_block is not None else place_of_card(card_of_tensor(self))

    @property
    def is_cuda(self) -> bool:
        """Whether it is on a GPU."""
        return self.place.is_gpu_place()

    def get_device(self) -> int:
        """The number of the tensor's GPU, or -1 on the CPU."""
        return self.place.get_device_id() if self.is_cuda else -1

    def cpu(self) -> Tensor:
        """The tensor itself if it is on the CPU, and otherwise a copy there."""
        return moved(self, None)

    def cuda(self, device_id: Any = None, blocking: bool = True) -> Tensor:
        """The tensor itself if it is on that GPU, and otherwise a copy there, which later ops wait for."""
        if device_id is None and self.graph_block is None and self.is_cuda:
            return self
        wanted = CUDAPlace(device_id) if isinstance(device_id, int) else device_id
        return moved(self, card_at(as_place(wanted or (current_place() if current_place().is_gpu_place() else "gpu"))))

    device = place
