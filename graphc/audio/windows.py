"""Window functions, which SciPy computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.ops.api import as_int
from graphc.ops.math import to_tensor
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


def _placed(
    window: Tensor, dtype: DTypeLike, layout: str | None, device: object, pin_memory: bool, requires_grad: bool
) -> Tensor:
    if pin_memory or layout not in (None, "strided"):
        raise located(UnsupportedError, f"pin_memory={pin_memory} with layout={layout!r} is not supported")
    return to_tensor(window, dtype, device, stop_gradient=not requires_grad)


def _plain(name: str) -> Callable[..., Tensor]:
    def window(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: DTypeLike = "float32",
        layout: str | None = None,
        device: object = None,
        pin_memory: bool = False,
        requires_grad: bool = False,
    ) -> Tensor:
        return _placed(get_window(name, window_length, periodic), dtype, layout, device, pin_memory, requires_grad)

    window.__name__ = window.__qualname__ = f"{name}_window"
    window.__doc__ = f"{name.title()}'s window, which is symmetric unless it is `periodic`."
    return window


bartlett_window, blackman_window, hann_window = _plain("bartlett"), _plain("blackman"), _plain("hann")


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DTypeLike = "float32",
    layout: str | None = None,
    device: object = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
) -> Tensor:
    """`alpha - beta * cos(angle)` over one turn, which is symmetric unless it is `periodic`."""
    window = get_window(("general_cosine", [alpha, beta]), window_length, periodic)
    return _placed(window, dtype, layout, device, pin_memory, requires_grad)


def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: DTypeLike = "float32",
    layout: str | None = None,
    device: object = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
) -> Tensor:
    """Kaiser's window, which is the narrower the larger `beta` is, and symmetric unless it is `periodic`."""
    window = get_window(("kaiser", beta), window_length, periodic)
    return _placed(window, dtype, layout, device, pin_memory, requires_grad)
