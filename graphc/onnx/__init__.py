"""Importing ONNX models as Programs. This needs the `onnx` extra: `pip install ".[onnx]"` in a clone."""

from graphc.onnx.loading import load

__all__ = ["load"]
