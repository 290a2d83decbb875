"""The attributes of a traced Tensor that its Value cannot answer."""

from __future__ import annotations

from typing import Any

from graphc.jit.python import numbers
from graphc.jit.python.guards import ABSENT, Source
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing.bind import current_frame, read
from graphc.tracing.shapes import Size
from graphc.tracing.tensor import Tensor

# What an input has apart from its elements.
_OF_THE_ORIGINAL = (
    "grad",
    "name",
    "persistable",
    "is_parameter",
    "state_name",
    "optimize_attr",
    "regularizer",
    "need_clip",
)
_NEEDS_GRADIENT = ("trainable", "requires_grad")


def source_of(x: Tensor) -> Source | None:
    source = tracer.outside.sources.get(id(x))
    return source if source is not None and isinstance(source.value, Tensor) else None


def attribute(x: Tensor, name: str) -> Any:
    source = source_of(x)
    if name == "shape":
        return tracer.journal.born(Size(numbers.from_size(size) for size in x.sizes))
    if name == "size":
        return numbers.from_size(x.count)
    if name == "stop_gradient" or (name in _NEEDS_GRADIENT and hasattr(source.value if source else x, name)):
        return read(x).stop_gradient == (name == "stop_gradient")
    if name == "is_leaf":
        return read(x).stop_gradient or (x not in tracer.sharing.views and tracer.sharing.is_leaf(x))
    if name == "__class__":
        return Tensor if source is None else type(source.value)
    if source is not None and (name in _OF_THE_ORIGINAL or not hasattr(Tensor, name)):
        if name == "grad" and any(line.startswith(f"{source.name}.") and "grad" in line for line, _ in tracer.later):
            refuse(f"it reads {source.path}.grad after changing it")
        guards = tracer.guards
        if not hasattr(source.value, name):
            guards.require(f"not hasattr({source.name}, {guards.constant(name)})", f"{source.path}.{name}")
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        return tracer.outside.load(
            guards.derive(f"getattr({source.name}, {guards.constant(name)})", f"{source.path}.{name}")
        )
    return getattr(x, name)


def set_attribute(x: Tensor, name: str, value: Any) -> None:
    source = source_of(x)
    if name == "stop_gradient" or name in _NEEDS_GRADIENT:
        tracer.sharing.set_stop_gradient(x, bool(value) == (name == "stop_gradient"))
    elif name == "data" and not isinstance(value, Tensor):
        x.set_value(value)
    elif name == "data":
        tracer.sharing.share(x, value)
        _later(x, ".data = {}", value)
    elif name == "grad" and source is not None and (value is None or isinstance(value, Tensor)):
        _later(x, ".grad = {}", value if value is None else Tensor(read(value)))
    elif name == "name" and source is None and value is not ABSENT:
        x.name = value
    else:
        refuse(f"it sets the attribute {name!r} of a tensor")


def clear_gradient(x: Tensor, set_to_zero: bool = True) -> None:
    _later(x, ".clear_grad({})", bool(set_to_zero))


def _later(x: Tensor, code: str, value: object) -> None:
    """Do it to an input, once the run has ended."""
    frame, source = current_frame(), source_of(x)
    if source is not None:
        if frame is None or frame.parent is not None:
            refuse(f"it changes the gradient of {source.path} inside a branch or a loop that depends on a tensor")
        tracer.later.append((source.name + code, value))


def item(x: Tensor, *index: Any) -> Any:
    from graphc.jit.python.objects import item as subscripted

    if index:
        x = subscripted(x.reshape([-1]) if len(index) == 1 else x, index)
    return numbers.from_tensor(x)


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    tracer.sharing.set_stop_gradient(x, not requires_grad)
    return x


def detach_(x: Tensor) -> Tensor:
    tracer.sharing.become(x, tracer.sharing.detached(x))
    return requires_grad_(x, False)


def contiguous(x: Tensor) -> Tensor:
    sharing = tracer.sharing
    given, layout = tracer.inputs.by_handle.get(sharing.root(x)), sharing.layout(x)
    if given is not None:
        given.is_reshaped = True
    if layout is not None and layout.is_packed:
        return x
    copy = x.clone()
    if layout is None or not all(isinstance(size, int) for size in x.sizes):
        tracer.copies.link(copy, [x])
    return copy
