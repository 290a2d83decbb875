"""A worker's exception on its way to the loop."""

from __future__ import annotations

import pickle
import traceback
from typing import Any

from graphc.graph.errors import GraphcError, located, user_location


def _survives_pickling(item: object) -> bool:
    try:
        twin = pickle.loads(pickle.dumps(item))
        # Unpickling calls an exception's class with its `args`, which a constructor may format a second time.
        return type(twin) is type(item) and (not isinstance(item, Exception) or str(twin) == str(item))
    except Exception:
        return False


def _identity(kind: type) -> tuple[int, str]:
    """A fork keeps addresses, so this also finds a local class, which a pickle cannot name."""
    return id(kind), kind.__qualname__


def _exception_classes() -> dict[tuple[int, str], type[Exception]]:
    kinds = [Exception]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    return {_identity(kind): kind for kind in kinds}


class Failure:
    """Made in the worker and always picklable, whatever the exception holds."""

    def __init__(self, error: Exception, worker: int) -> None:
        self._note = f"In DataLoader worker {worker}:\n" + "".join(traceback.format_exception(error)).rstrip()
        self._whole = error if _survives_pickling(error) else None
        self._ancestry = [_identity(kind) for kind in type(error).__mro__]
        self._args = tuple(item if _survives_pickling(item) else repr(item) for item in error.args)
        self._attributes: dict[str, Any] = {
            name: item if _survives_pickling(item) else repr(item) for name, item in vars(error).items()
        }
        # The loader's own complaints find no line of the user's here, only the one that started the process.
        self._lacks_line = isinstance(error, GraphcError) and str(error).endswith(f"at {user_location()}")

    def rebuilt(self) -> Exception:
        """The exception, with the worker's traceback as a note."""
        error = self._from_parts() if self._whole is None else self._whole
        if self._lacks_line and isinstance(error, GraphcError):
            message = str(error).partition(": ")[2].rpartition("\n  at ")[0]
            error = located(type(error), message, at=user_location()._replace(call="DataLoader"))
        error.add_note(self._note)
        return error

    def _from_parts(self) -> Exception:
        known = _exception_classes()
        kind = next(known[ancestor] for ancestor in self._ancestry if ancestor in known)
        error = kind.__new__(kind, *self._args)
        error.args = self._args
        vars(error).update(self._attributes)
        return error
