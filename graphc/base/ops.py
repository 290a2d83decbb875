"""`paddle._C_ops`: the kernels that real code calls directly, for want of a public function."""

from graphc.nn.functional.detection import multiclass_nms3

__all__ = ["multiclass_nms3"]
