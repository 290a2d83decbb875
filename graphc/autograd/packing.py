"""Letting the user decide how the tape keeps what derivatives will read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph.dtypes import Array
from graphc.graph.errors import DTypeError, located
from graphc.graph.nodes import SERIALS, Block, OpKind
from graphc.graph.types import TensorType
from graphc.tracing.bind import current_interpreter, in_dynamic_mode
from graphc.tracing.interpreter import Interpreter
from graphc.tracing.mode import Settings, mode, using
from graphc.tracing.tape import EagerValue, TapeEntry
from graphc.tracing.tensor import Tensor


class _Active(Settings):
    hooks: saved_tensors_hooks | None = None


active = _Active()


class saved_tensors_hooks:
    """In the `with` block, the tape and `PyLayer` keep `pack_hook(tensor)` in place of each tensor that they save.

    The backward pass calls `unpack_hook` on that, once, for a tensor of the same shape and dtype. Compiled functions
    and Programs keep what they save themselves.
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._previous: list[tuple[saved_tensors_hooks | None, Interpreter | None]] = []

    def __enter__(self) -> None:
        self._previous.append((active.hooks, mode.interpreter))
        if in_dynamic_mode():
            active.hooks, mode.interpreter = self, _Packer(self)

    def __exit__(self, *exception: object) -> None:
        active.hooks, mode.interpreter = self._previous.pop()

    def _packed(self, array: Array) -> Callable[[], Array]:
        """What gives the array back."""
        type = TensorType.of(array)
        with using(grad_enabled=False):
            kept = self.pack_hook(Tensor(EagerValue(array)))

        @functools.cache
        def unpacked() -> Array:
            x = self.unpack_hook(kept)
            if not isinstance(x, Tensor) or x.type != type:
                raise located(DTypeError, f"unpack_hook must return a Tensor of {type}, not {getattr(x, 'type', x)}")
            return x.array

        return unpacked


class _Packed(Sequence[Any]):
    """The `saved` of an entry of the tape."""

    def __init__(self, getters: list[Callable[[], Array] | None]) -> None:
        self._getters = getters

    def __len__(self) -> int:
        return len(self._getters)

    def __getitem__(self, position: Any) -> Any:
        getter = self._getters[position]
        return getter and getter()


class _Packer(Interpreter):
    def __init__(self, hooks: saved_tensors_hooks) -> None:
        self._inner, self._hooks = current_interpreter(), hooks

    def bind(
        self, kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> list[Tensor]:
        start, results = next(SERIALS), self._inner.bind(kind, operands, attrs, blocks)
        for entry in [y.value.producer for y in results] if active.hooks is self._hooks else ():
            if isinstance(entry, TapeEntry) and entry.serial > start and not isinstance(entry.saved, _Packed):
                entry.saved = _Packed([None if array is None else self._hooks._packed(array) for array in entry.saved])
        return results

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        self._inner.rebind(tensor, new)
