"""Images: transforms, detection ops, models and data sets. The names of all but `ops` are here too."""

# ruff: noqa: F403

from graphc.vision import datasets, models, ops, transforms
from graphc.vision.datasets import *
from graphc.vision.image import get_image_backend, image_load, set_image_backend
from graphc.vision.models import *
from graphc.vision.transforms import *

__all__ = ["datasets", "get_image_backend", "image_load", "models", "ops", "set_image_backend", "transforms"]
