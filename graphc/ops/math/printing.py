"""How a tensor prints."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from graphc.graph.dtypes import Array
from graphc.graph.errors import DTypeError, located
from graphc.ops.math.common import tensor_members
from graphc.ops.math.conversion import numbers
from graphc.tracing.tensor import Tensor

__all__ = ["set_printoptions"]

_INDENT = " " * len("Tensor(")
_options: dict[str, Any] = {"precision": 8, "threshold": 1000, "edgeitems": 3, "sci_mode": False, "linewidth": 80}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Set the digits shown, the size above which only `edgeitems` at each end are, the notation and the line width."""
    given = dict(zip(_options, (precision, threshold, edgeitems, sci_mode, linewidth), strict=True))
    given = {key: setting for key, setting in given.items() if setting is not None}
    for key, setting in given.items():
        if not isinstance(setting, int) or setting < 0:
            raise located(DTypeError, f"{key} must be a bool or a non-negative integer, not {setting!r}")
    _options.update(given)


def _real_text(number: float) -> str:
    if _options["sci_mode"]:
        return f"{number:.{_options['precision']}e}"
    return f"{number:.0f}." if number.is_integer() else f"{number:.{_options['precision']}f}"


def _text(element: np.generic) -> str:
    number = element.item()
    if isinstance(number, complex):
        return f"({number:.{_options['precision']}{'e' if _options['sci_mode'] else 'f'}})"
    return _real_text(number) if isinstance(number, float) else str(number)


def _elements(array: Array) -> str:
    layout: dict[str, Any] = {key: _options[key] for key in ("threshold", "edgeitems")}
    layout |= {"max_line_width": _options["linewidth"], "separator": ", ", "prefix": _INDENT}
    widths = [0]

    def measure(element: np.generic) -> str:
        widths.append(len(_text(element)))
        return "0"

    def laid_out(show: Callable[[np.generic], str]) -> str:
        return np.array2string(array, formatter=cast(Any, {"all": show}), **layout)

    laid_out(measure)  # Only the elements that are shown set the width.
    width = max(widths)
    return laid_out(lambda element: _text(element).ljust(width))


@tensor_members
class _Printing(Tensor):
    def __repr__(self) -> str:
        heading = (
            f"shape={self.shape}, dtype={self.dtype.label}, place={self.place}, stop_gradient={self.stop_gradient}"
        )
        if not self.is_eager:
            return f"Tensor(name={self.name!r}, {heading})"
        return f"Tensor({heading},\n{_INDENT}{_elements(numbers(self))})"
