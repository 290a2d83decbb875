"""Pictures as 3,072 numbers from 0 to 1, colour by colour."""

from graphc.dataset.images import reader_of
from graphc.vision.datasets import Cifar10, Cifar100

train10, test10 = reader_of(Cifar10, "train", 0), reader_of(Cifar10, "test", 0)
train100, test100 = reader_of(Cifar100, "train", 0), reader_of(Cifar100, "test", 0)
