"""Data sets of images, from local files or downloaded into `~/.cache/paddle/dataset`."""

from graphc.vision.datasets.folder import DatasetFolder, ImageFolder
from graphc.vision.datasets.published import MNIST, VOC2012, Cifar10, Cifar100, FashionMNIST, Flowers

__all__ = ["MNIST", "VOC2012", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "Flowers", "ImageFolder"]
