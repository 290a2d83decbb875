"""Importing and exporting ONNX models. This needs the `onnx` extra: `pip install ".[onnx]"` in a clone."""

from graphc.onnx.exporting import export
from graphc.onnx.loading import load

__all__ = ["export", "load"]
