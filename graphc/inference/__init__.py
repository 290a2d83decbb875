"""Serving a model through Paddle's predictor: an export of graphc's or Paddle's, or an ONNX file."""

from graphc import version
from graphc.graph.dtypes import DType
from graphc.inference.config import Config, PlaceType, PrecisionType
from graphc.inference.predictor import DataType, Handle, Predictor, PredictorPool, create_predictor

__all__ = [
    "Config",
    "DataType",
    "Handle",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]

Tensor = Handle


def get_num_bytes_of_data_type(dtype: DType) -> int:
    """The size of one element."""
    return dtype.itemsize


def get_version() -> str:
    """The release of Paddle whose API this is, in the form that Paddle gives it."""
    return f"version: {version.full_version}\ncommit: {version.commit}\n"
