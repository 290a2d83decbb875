"""The bases of the layers that only remember the arguments of one function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, dataclass_transform

from graphc.nn.layer.layers import Layer
from graphc.nn.layer.tree import with_aliases
from graphc.tracing.tensor import Tensor


def named(result: Tensor, name: str | None) -> Tensor:
    """Give a layer's result the `name` that the layer was made with, if any."""
    if name is not None:
        result.name = name
    return result


def alias(attribute: str) -> Any:
    """Another name by which a layer's attribute is read and set."""
    return property(lambda self: getattr(self, attribute), lambda self, value: setattr(self, attribute, value))


class FunctionLayer(Layer):
    """Calls `function(*inputs, **settings)`. Each setting is an attribute, which may be changed later."""

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        super().__init__()
        # Not through __setattr__: a tensor among the settings is no member of the model.
        vars(self).update(settings, _function=function, _setting_names=tuple(settings))

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    def _apply(self, *inputs: Any, **more: Any) -> Tensor:
        result: Tensor = self._function(*inputs, **self._settings(), **more)
        return result

    @with_aliases(input="x")
    def _forward_one(self, x: Any) -> Tensor:
        return self._apply(x)

    forward: Callable[..., Tensor] = _forward_one

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._settings().items() if value is not None)


@dataclass_transform(eq_default=False)
class DeclaredLayer(FunctionLayer):
    """A FunctionLayer whose settings are declared like the fields of a dataclass, and make its constructor.

    The class statement names the `function`. With `private`, each setting is also the attribute `_<name>`, and
    `synonyms` are further names for some, as attributes and as keywords. Those are the names that Paddle has.
    """

    def __init_subclass__(
        cls, function: Callable[..., Any] | None = None, private: bool = False, **synonyms: str
    ) -> None:
        super().__init_subclass__()
        if function is None and DeclaredLayer not in cls.__bases__:
            return  # A user's class, whose annotations are no settings.
        fields = dict(getattr(cls, "_fields", {}))
        for name, annotation in inspect.get_annotations(cls).items():
            kind, default = inspect.Parameter.POSITIONAL_OR_KEYWORD, vars(cls).get(name, inspect.Parameter.empty)
            fields[name] = inspect.Parameter(name, kind, default=default, annotation=annotation)
            if name in vars(cls):
                delattr(cls, name)  # It would hide a tensor that is assigned later, which becomes a buffer.
        for other, name in (synonyms | {f"_{name}": name for name in fields if private}).items():
            setattr(cls, other, alias(name))
        synonyms |= getattr(cls, "_synonyms", {})
        members: dict[str, Any] = {"_fields": fields, "_synonyms": synonyms}
        if function is not None:
            members["__init__"] = with_aliases(**synonyms)(_constructor(cls.__qualname__, function, fields))
        for name, member in members.items():
            setattr(cls, name, member)


def _constructor(owner: str, function: Callable[..., Any], fields: dict[str, inspect.Parameter]) -> Callable[..., None]:
    signature = inspect.Signature(
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD), *fields.values()]
    )

    def __init__(self: FunctionLayer, *args: Any, **kwargs: Any) -> None:
        try:
            given = signature.bind(self, *args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{owner}() {error}") from None
        FunctionLayer.__init__(
            self, function, **{name: given.get(name, field.default) for name, field in fields.items()}
        )

    vars(__init__)["__signature__"] = signature
    return __init__
