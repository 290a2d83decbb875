"""Importing and exporting ONNX models. This needs the `onnx` extra: `pip install ".[onnx]"` in a clone."""

from typing import TYPE_CHECKING, Any

from graphc import paddle_layout
from graphc.onnx.opening import load

if TYPE_CHECKING:
    from graphc.onnx.exporting import export

__all__ = ["export", "load"]


def __getattr__(name: str) -> Any:
    """A model that is in the cache loads without the `onnx` package."""
    if name != "export":
        raise paddle_layout.missing(__name__, name)
    from graphc.onnx.exporting import export

    return export
