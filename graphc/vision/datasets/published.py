"""MNIST, CIFAR, Oxford's flowers and Pascal VOC, read from the files in which they are published."""

from __future__ import annotations

import gzip
import io
import os
import tarfile
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeAlias

import numpy as np
from PIL import Image

from graphc.files.disk import opened
from graphc.files.paddle_pickles import ArrayUnpickler, admitted
from graphc.files.reading import Reader, decoding
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.io import Dataset
from graphc.nn.functional.support import one_of
from graphc.tracing.mode import get_default_dtype
from graphc.utils.download import data_set_file, unpack
from graphc.vision.image import get_image_backend

File: TypeAlias = "str | os.PathLike[str] | None"
Transform: TypeAlias = "Callable[[Any], Any] | None"

_CIFAR_ROW = 3 * 32 * 32


class _Published(Dataset[tuple[Any, Any]]):
    NAME: str
    URL_PREFIX: str

    def __init__(
        self, mode: str, modes: Sequence[str], transform: Transform, download: bool, backend: str | None
    ) -> None:
        self.mode, self.transform, self.download = one_of(mode.lower(), modes, "mode"), transform, download
        self.backend = one_of(backend or get_image_backend(), ("pil", "cv2"), "backend")
        self.dtype = get_default_dtype()

    def _file(self, given: File, name: str, md5sum: str) -> str:
        return data_set_file(given, self.NAME, self.URL_PREFIX + name, md5sum, self.download)

    def _prepared(self, image: Any) -> Any:
        if self.backend == "cv2":
            image = np.array(image)
        elif isinstance(image, np.ndarray):
            image = Image.fromarray(image.astype(np.uint8))
        image = image if self.transform is None else self.transform(image)
        return image if self.backend == "pil" else image.astype(self.dtype)


def _read_idx(path: str, rank: int) -> Array:
    with opened(path) as file, decoding(path):
        data = gzip.decompress(file.read())
        return np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(np.frombuffer(data, ">u4", rank, 4))


class MNIST(_Published):
    """Grey digits of 28 by 28 pixels, each with an int64 label of shape [1]. `mode` is "train" or "test"."""

    NAME, URL_PREFIX = "mnist", "https://dataset.bj.bcebos.com/mnist/"
    TRAIN_IMAGE_MD5, TRAIN_LABEL_MD5 = "f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"
    TEST_IMAGE_MD5, TEST_LABEL_MD5 = "9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"

    def __init__(
        self,
        image_path: File = None,
        label_path: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, ("train", "test"), transform, download, backend)
        stem, image_md5, label_md5 = {
            "train": ("train", self.TRAIN_IMAGE_MD5, self.TRAIN_LABEL_MD5),
            "test": ("t10k", self.TEST_IMAGE_MD5, self.TEST_LABEL_MD5),
        }[self.mode]
        self.image_path = self._file(image_path, f"{stem}-images-idx3-ubyte.gz", image_md5)
        self.label_path = self._file(label_path, f"{stem}-labels-idx1-ubyte.gz", label_md5)
        images, labels = _read_idx(self.image_path, 3), _read_idx(self.label_path, 1)
        if images.shape != (len(labels), 28, 28):
            raise located(ShapeError, f"there are {len(labels)} labels, but the images have the shape {images.shape}")
        self.images = list(images.reshape(-1, 28 * 28).astype(np.float32))
        self.labels = list(labels.astype(np.int64)[:, None])

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        return self._prepared(np.reshape(self.images[idx], (28, 28))), np.array(self.labels[idx], np.int64)

    def __len__(self) -> int:
        return len(self.labels)


class FashionMNIST(MNIST):
    """Pictures of clothes, in the form of `MNIST`."""

    NAME, URL_PREFIX = "fashion-mnist", "https://dataset.bj.bcebos.com/fashion_mnist/"
    TRAIN_IMAGE_MD5, TRAIN_LABEL_MD5 = "8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe"
    TEST_IMAGE_MD5, TEST_LABEL_MD5 = "bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"


class _Python2Unpickler(ArrayUnpickler):
    def _decode_string(self, value: bytes) -> str | bytes:
        """Python 2 had one type for names and for the bytes of an array."""
        return value.decode("latin1") if len(value) < _CIFAR_ROW else value


def _read_cifar_batch(file: IO[bytes], name: str) -> list[tuple[Array, int]]:
    with decoding(name):
        reader = Reader(file)
        batch = admitted(_Python2Unpickler(reader).load(), [reader.position])
        batch = {os.fsdecode(key): value for key, value in batch.items()}
        labels = batch["labels" if "labels" in batch else "fine_labels"]
        return list(zip(batch["data"].reshape(-1, _CIFAR_ROW), labels, strict=True))


class Cifar10(_Published):
    """RGB pictures of 32 by 32 pixels in 10 classes, each with a 0-d int64 label. `mode` is "train" or "test"."""

    NAME, URL_PREFIX = "cifar", "https://dataset.bj.bcebos.com/cifar/"
    _ARCHIVE = "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
    _BATCHES = "data_batch", "test_batch"

    def __init__(
        self,
        data_file: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, ("train", "test"), transform, download, backend)
        self.data_file, stem = self._file(data_file, *self._ARCHIVE), self._BATCHES[self.mode == "test"]
        with tarfile.open(self.data_file) as tar:
            batches = {
                member.name: _read_cifar_batch(file, f"{member.name} in {self.data_file}")
                for member in tar
                if member.name.rpartition("/")[2].startswith(stem) and (file := tar.extractfile(member))
            }
        if not batches:
            raise located(ArgumentError, f"{self.data_file} has no file whose name starts with {stem!r}")
        self.data = [sample for name in sorted(batches) for sample in batches[name]]

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        row, label = self.data[idx]
        return self._prepared(np.reshape(row, (3, 32, 32)).transpose(1, 2, 0)), np.array(label, np.int64)

    def __len__(self) -> int:
        return len(self.data)


class Cifar100(Cifar10):
    """Pictures in 100 classes, in the form of `Cifar10`."""

    _ARCHIVE = "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
    _BATCHES = "train", "test"


class Flowers(_Published):
    """Photographs of flowers, each with a label from 1 to 102 of shape [1]. The archive is unpacked beside itself.

    `mode` is "train", "valid" or "test". As in Paddle, "train" is the published test set, which is the largest.
    """

    NAME, URL_PREFIX = "flowers", "http://paddlemodels.bj.bcebos.com/flowers/"

    def __init__(
        self,
        data_file: File = None,
        label_file: File = None,
        setid_file: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        from scipy.io import loadmat

        sets = {"train": "tstid", "valid": "valid", "test": "trnid"}
        super().__init__(mode, list(sets), transform, download, backend)
        archive = self._file(data_file, "102flowers.tgz", "52808999861908f626f3c1f4e79d11fa")
        self.labels = loadmat(self._file(label_file, "imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"))["labels"][
            0
        ]
        self.indexes = loadmat(self._file(setid_file, "setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"))[
            sets[self.mode]
        ][0]
        self.data_path = os.path.splitext(archive)[0]
        if not all(os.path.exists(self._photograph(number)) for number in self.indexes):
            unpack(archive, self.data_path)

    def _photograph(self, number: int) -> str:
        return os.path.join(self.data_path, f"jpg/image_{number:05}.jpg")

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        number = int(self.indexes[idx])
        return self._prepared(Image.open(self._photograph(number))), np.array([self.labels[number - 1]], np.int64)

    def __len__(self) -> int:
        return len(self.indexes)


class VOC2012(_Published):
    """Photographs, each with an image of its pixels' classes.

    As in Paddle, the modes "train", "valid" and "test" are the published sets trainval, val and train.
    """

    NAME, URL_PREFIX = "voc2012", "https://dataset.bj.bcebos.com/voc/"

    def __init__(
        self,
        data_file: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        sets, root = {"train": "trainval", "valid": "val", "test": "train"}, "VOCdevkit/VOC2012"
        super().__init__(mode, list(sets), transform, download, backend)
        self.data_file = self._file(data_file, "VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd")
        with tarfile.open(self.data_file) as tar:
            self._members = {member.name: member for member in tar}
        names = self._read(f"{root}/ImageSets/Segmentation/{sets[self.mode]}.txt").read().decode().split()
        self.data = [f"{root}/JPEGImages/{name}.jpg" for name in names]
        self.labels = [f"{root}/SegmentationClass/{name}.png" for name in names]

    def _read(self, name: str) -> io.BytesIO:
        with tarfile.open(self.data_file) as tar:  # Workers that shared one open file would move each other's position.
            file = tar.extractfile(self._members[name])
            return io.BytesIO(file.read() if file else b"")

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        image, label = (Image.open(self._read(names[idx])) for names in (self.data, self.labels))
        return self._prepared(image), label if self.backend == "pil" else np.array(label, self.dtype)

    def __len__(self) -> int:
        return len(self.data)
