"""What scripts ask of their GPUs. All of a card's work is on one stream, so it happens in the order of the calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from graphc.gpu import driver
from graphc.gpu.cards import Card, card, started_cards
from graphc.graph.errors import ArgumentError, located
from graphc.tracing import random_bits
from graphc.tracing.places import CUDAPlace, as_place, current_place

# fmt: off
__all__ = [
    "Event", "Stream", "current_device", "current_stream", "device_count", "empty_cache", "get_device_capability",
    "get_device_name", "get_device_properties", "is_available", "manual_seed_all", "max_memory_allocated",
    "max_memory_reserved", "mem_get_info", "memory_allocated", "memory_reserved", "reset_max_memory_allocated",
    "reset_max_memory_reserved", "reset_peak_memory_stats", "stream_guard", "synchronize",
]
# fmt: on

_WITHOUT_TIMING, _BLOCKING = 2, 1


def _number(device: object) -> int:
    """Of a GPU that is named by its number, by a name or by a Place. None is the current one."""
    if device is None:
        device = current_place() if current_place().is_gpu_place() else "gpu"
    place = CUDAPlace(device) if isinstance(device, int) else as_place(device)
    if not place.is_gpu_place():
        raise located(ArgumentError, f"{device!r} is not a GPU")
    return place.get_device_id()


def _card(device: object) -> Card:
    return card(_number(device))


def _if_started(device: object) -> list[Card]:
    """A question about a card that has done nothing need not start it, nor need there be one."""
    started = started_cards()
    return [each for each in started if each.number == _number(device)]


def device_count() -> int:
    """The number of GPUs that graphc can use."""
    return driver.card_count()


def is_available() -> bool:
    """Whether there is a GPU to use."""
    return device_count() > 0


def current_device() -> int:
    """The number of the GPU that "gpu" means."""
    return _number(None)


def synchronize(device: object = None) -> None:
    """Return once the work of this device is done, by default that of all. The CPU's is when its call returns."""
    is_host = device is not None and not isinstance(device, int) and as_place(device).is_cpu_place()
    for each in started_cards() if device is None else () if is_host else _if_started(device):
        each.synchronize()


def empty_cache() -> None:
    """Give the memory that no tensor or Program holds back to the driver."""
    for each in started_cards():
        each.pool.trim()


def manual_seed_all(seed: int) -> None:
    """`graphc.seed` if there is a GPU, since all devices draw from one generator. Otherwise nothing."""
    if is_available():
        random_bits.seed(seed)


def memory_allocated(device: object = None) -> int:
    """The bytes that tensors and Programs hold."""
    return sum(each.pool.used for each in _if_started(device))


def max_memory_allocated(device: object = None) -> int:
    """The most that `memory_allocated` has been."""
    return sum(each.pool.most_used for each in _if_started(device))


def memory_reserved(device: object = None) -> int:
    """The bytes that graphc has from the driver, idle ones too."""
    return sum(each.pool.reserved for each in _if_started(device))


def max_memory_reserved(device: object = None) -> int:
    """The most that `memory_reserved` has been."""
    return sum(each.pool.most_reserved for each in _if_started(device))


def reset_max_memory_allocated(device: object = None) -> None:
    """Start `max_memory_allocated` again from what is held now."""
    for each in _if_started(device):
        each.pool.most_used = each.pool.used


def reset_max_memory_reserved(device: object = None) -> None:
    """Start `max_memory_reserved` again from what is reserved now."""
    for each in _if_started(device):
        each.pool.most_reserved = each.pool.reserved


def reset_peak_memory_stats(device: object = None) -> None:
    """Start both maxima again."""
    reset_max_memory_allocated(device)
    reset_max_memory_reserved(device)


def mem_get_info(device: object = None) -> tuple[int, int]:
    """The card's free bytes, and all its bytes."""
    free, total = _card(device).call("cuMemGetInfo")
    return free, total


def get_device_name(device: object = None) -> str:
    """The card's model."""
    return _card(device).name


def get_device_capability(device: object = None) -> tuple[int, int]:
    """The major and the minor number of its compute capability."""
    return _card(device).capability


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: object = None) -> DeviceProperties:
    """Its name, its compute capability, its bytes and its multiprocessors."""
    found = _card(device)
    total = found.call("cuDeviceTotalMem", found.device)
    return DeviceProperties(found.name, *found.capability, total, found.attribute("MULTIPROCESSOR_COUNT"))


class Event:
    """A point in a card's work."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._card = _card(None)
        self._handle = self._card.call("cuEventCreate", _WITHOUT_TIMING * (not enable_timing) + _BLOCKING * blocking)
        self._card.release_with(self, "cuEventDestroy", self._handle)

    def record(self, stream: Stream | None = None) -> None:
        """Put it after all work so far."""
        self._card.call("cuEventRecord", self._handle, (stream or self)._card.stream)

    def query(self) -> bool:
        """Whether the card has come that far."""
        return self._card.is_ready("cuEventQuery", self._handle)

    def synchronize(self) -> None:
        """Return once the card has come that far."""
        self._card.call("cuEventSynchronize", self._handle)

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this one to a later one. Both need `enable_timing`."""
        end_event.synchronize()
        return float(self._card.call("cuEventElapsedTime", self._handle, end_event._handle))


class Stream:
    """A card's one stream. Any order that several could give is kept by that, so `priority` has nothing to decide."""

    def __init__(self, device: object = None, priority: int = 2) -> None:
        self._card = _card(device)
        self.place, self.cuda_stream = CUDAPlace(self._card.number), self._card.stream

    def query(self) -> bool:
        """Whether all work is done."""
        return self._card.is_ready("cuStreamQuery", self.cuda_stream)

    def synchronize(self) -> None:
        """Return once all work is done."""
        self._card.synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        """Put an event, by default a new one, after all work so far."""
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Have later work wait for it."""
        self._card.call("cuStreamWaitEvent", self.cuda_stream, event._handle, 0)

    def wait_stream(self, stream: Stream) -> None:
        """Have later work wait for that stream's so far."""
        if stream._card is not self._card:
            stream.synchronize()


def current_stream(device: object = None) -> Stream:
    """The stream that the card's work is on."""
    return Stream(device)


@contextlib.contextmanager
def stream_guard(stream: Stream | None) -> Iterator[None]:
    """A `with` block whose work is on this stream, as all of its card's is."""
    if not isinstance(stream, Stream | None):
        raise located(ArgumentError, f"takes a Stream, not {type(stream).__name__}")
    yield
