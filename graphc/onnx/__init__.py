"""Importing ONNX models as Programs. This needs the `onnx` extra: `pip install graphc[onnx]`."""

from graphc.onnx.loading import load

__all__ = ["load"]
