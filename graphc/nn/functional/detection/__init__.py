"""The ops of object detectors, which `vision.ops` and ONNX's operators share. A box is (left, top, right, bottom)."""

from graphc.nn.functional.deformable import deform_conv2d
from graphc.nn.functional.detection.anchors import box_coder, prior_box
from graphc.nn.functional.detection.proposals import distribute_fpn_proposals, generate_proposals
from graphc.nn.functional.detection.regions import psroi_pool, roi_align, roi_pool
from graphc.nn.functional.detection.selecting import matrix_nms, multiclass_nms3, nms
from graphc.nn.functional.detection.yolo import yolo_box, yolo_loss

# fmt: off
__all__ = [
    "box_coder", "deform_conv2d", "distribute_fpn_proposals", "generate_proposals", "matrix_nms", "multiclass_nms3",
    "nms", "prior_box", "psroi_pool", "roi_align", "roi_pool", "yolo_box", "yolo_loss",
]
# fmt: on
