"""Window functions, which SciPy computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.ops.api import as_int
from graphc.ops.math import to_tensor
from graphc.ops.math.common import factory
from graphc.tracing.tensor import Tensor

Window: TypeAlias = str | tuple[Any, ...]


def get_window(window: Window, win_length: int, fftbins: bool = True, dtype: DTypeLike = "float64") -> Tensor:
    """A window by its name, such as "hann", or its name and parameters. With `fftbins` it is periodic."""
    import scipy.signal

    if not isinstance(window, str | tuple):
        raise located(ArgumentError, f"window must be a name, or a tuple of a name and parameters, not {window!r}")
    length = as_int(win_length, "win_length")
    try:
        return to_tensor(scipy.signal.get_window(window, length, bool(fftbins)), dtype)
    except ValueError as error:
        raise located(ArgumentError, f"there is no window {window!r} of {length} samples: {error}") from None


def _strided(window: Window, length: int, periodic: bool, dtype: DTypeLike, layout: str | None) -> Tensor:
    if layout not in (None, "strided"):
        raise located(UnsupportedError, f"layout={layout!r} is not supported")
    return get_window(window, length, periodic, dtype)


def _plain(kind: str) -> Callable[..., Tensor]:
    def window(
        window_length: int, periodic: bool = True, *, dtype: DTypeLike = "float32", layout: str | None = None
    ) -> Tensor:
        return _strided(kind, window_length, periodic, dtype, layout)

    window.__name__ = window.__qualname__ = f"{kind}_window"
    window.__doc__ = f"{kind.title()}'s window, which is symmetric unless it is `periodic`."
    return factory()(window)


bartlett_window, blackman_window, hann_window = _plain("bartlett"), _plain("blackman"), _plain("hann")


@factory()
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DTypeLike = "float32",
    layout: str | None = None,
) -> Tensor:
    """`alpha - beta * cos(angle)` over one turn, which is symmetric unless it is `periodic`."""
    return _strided(("general_cosine", [alpha, beta]), window_length, periodic, dtype, layout)


@factory()
def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: DTypeLike = "float32",
    layout: str | None = None,
) -> Tensor:
    """Kaiser's window, which is the narrower the larger `beta` is, and symmetric unless it is `periodic`."""
    return _strided(("kaiser", beta), window_length, periodic, dtype, layout)
