"""Digits as 784 numbers from -1 to 1."""

from graphc.dataset.images import reader_of
from graphc.vision.datasets import MNIST

train, test = reader_of(MNIST, "train", -1), reader_of(MNIST, "test", -1)
