"""Which device an eager op runs on, and where its results lie.

An op runs where its operands are. What ops make for themselves, such as a number or a table, starts on the host and is
sent along. So tensors on two devices are an error only if the user has brought them together.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from graphc.gpu.cards import Card
from graphc.graph.dtypes import Array
from graphc.graph.errors import DeviceError, entry_frame, located
from graphc.tracing.device_arrays import DeviceArray, card_at, card_of, moved_to, place_of_card, uploaded
from graphc.tracing.mode import mode, using
from graphc.tracing.places import GPU_IS_USED, as_place
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

T = TypeVar("T")


def card_of_tensor(x: Tensor) -> Card | None:
    """Without reading its elements, which may be a copy or may not exist yet."""
    if not GPU_IS_USED:
        return None
    if (place := x.place_in_storage) is not None and vars(x).get("value") is place.value:
        return card_of(place.family.storage.array)
    if hasattr(x, "components"):
        return card_of_tensor(x.components[-1])
    if isinstance(value := x.value, EagerValue):
        return card_of(value.rows if hasattr(type(value), "rows") else value.array)  # type: ignore[attr-defined]
    return None if x.graph_block is not None else card_of(x.held_in_scope())


def named_card(device: object) -> Card | None:
    """Without a name, that of the op which is running, or else the current one."""
    if device is None and (mode.device is not None or not GPU_IS_USED):
        return mode.device and mode.device[0]
    return card_at(as_place(device))


def on_card(card: Card | None) -> Any:
    """For a `with` block in which new tensors and variables are made there."""
    return using(device=(card,))


def tensors_in(items: Iterable[Any], depth: int = 3) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif depth and isinstance(item, list | tuple | dict):
            yield from tensors_in(item.values() if isinstance(item, dict) else item, depth - 1)


def is_uniform(array: Array) -> bool:
    """Whether it is one number, however often repeated."""
    return array.size > 0 and all(
        size == 1 or not stride for size, stride in zip(array.shape, array.strides, strict=True)
    )


@functools.lru_cache(maxsize=1024)
def _number(card: Card, dtype: np.dtype[Any], content: bytes) -> DeviceArray:
    return uploaded(card, np.frombuffer(content, dtype).reshape(()))


def sent_to(card: Card | None, array: Array) -> Array:
    """Elements that never change, on this device. A number is sent only once, however often it is repeated."""
    if card_of(array) is card or card is None or isinstance(array, DeviceArray) or not is_uniform(array):
        return moved_to(card, array)
    send = _number.__wrapped__ if array.dtype == np.uint64 else _number  # A random key never comes again.
    return cast(Array, send(card, array.dtype, array[(0,) * array.ndim + (...,)].tobytes()).broadcast(array.shape))


def settled(result: T, card: Card | None) -> T:
    """New tensors that are still on the host go to the card. They keep their histories."""
    for x in tensors_in([result]) if card is not None else ():
        if hasattr(x, "components"):
            settled(x.components, card)
        elif type(value := x.value) is EagerValue and not isinstance(value.array, DeviceArray):
            x.value = value.history.holding(sent_to(card, value.array))
    return result


def _first_card(tensors: Iterable[Tensor]) -> Card | None:
    return next(filter(None, map(card_of_tensor, tensors)), None)


def beside(others: object, result: T) -> T:
    """For what a Layer or a helper makes from nothing and hands to the user: it goes where the `others` are."""
    return settled(result, _first_card(tensors_in([others]))) if GPU_IS_USED else result


def on_device_of(function: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]) -> T:
    """The call of a public op, on the device of its tensors."""
    tensors = list(tensors_in((*args, *kwargs.values())))
    card = _first_card(tensors) if tensors else named_card(None)
    with on_card(card):
        result = function(*args, **kwargs)
    if card is not None:
        given = set(map(id, tensors))
        settled([x for x in tensors_in([result]) if id(x) not in given], card)
    return result


def common_card(operands: Sequence[Tensor]) -> Card | None:
    """Where an op on these runs."""
    cards = list(map(card_of_tensor, operands))
    card = next(filter(None, cards), None)
    if card is None:
        return None
    for x, own in zip(operands, cards, strict=True):
        if own is not card and (own is not None or (x.ndim and (x.is_parameter or _user_gave_host_tensor()))):
            places = f"{place_of_card(card)} and {place_of_card(own)}"
            hint = "hint: move one with .cuda(), .cpu() or .to(place), and a Layer with .to(place)"
            raise located(DeviceError, f"the tensors are on different devices: {places}", hint)
    return card


def _user_gave_host_tensor() -> bool:
    """Only an op with a host operand beside a card's asks, so the others pay nothing for telling whose that is."""
    frame = entry_frame(sys._getframe())
    code, names = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags >> 2 & 3).bit_count()  # With *args and **kwargs.
    given = tensors_in(names.get(name) for name in code.co_varnames[:count])
    return any(x.ndim and x.is_eager and card_of_tensor(x) is None for x in given)
