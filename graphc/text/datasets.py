"""Film reviews and house prices, read from the files in which they are published."""

from __future__ import annotations

import collections
import os
import re
import string
import tarfile

import numpy as np

from graphc.files.disk import opened
from graphc.files.reading import decoding
from graphc.graph.dtypes import Array
from graphc.io import Dataset
from graphc.nn.functional.support import one_of
from graphc.tracing.mode import get_default_dtype
from graphc.utils.download import data_set_file

__all__ = ["Imdb", "UCIHousing"]

_REVIEW = re.compile(r"aclImdb/(train|test)/(pos|neg)/.*\.txt")
_PUNCTUATION = string.punctuation.encode()


class UCIHousing(Dataset[tuple[Array, Array]]):
    """13 features, each less its mean and over its range, and a price of shape [1]. "train" has the first 80%."""

    URL, MD5 = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data", "d4accdce7a25600298819f8e28e8d593"

    def __init__(
        self, data_file: str | os.PathLike[str] | None = None, mode: str = "train", download: bool = True
    ) -> None:
        self.mode, self.dtype = one_of(mode.lower(), ("train", "test"), "mode"), get_default_dtype()
        self.data_file = data_set_file(data_file, "uci_housing", self.URL, self.MD5, download)
        with opened(self.data_file) as file, decoding(self.data_file):
            table = np.array(file.read().decode("utf-8-sig").split(), np.float64).reshape(-1, 14)
            features = table[:, :-1]
            features[...] = (features - features.mean(0)) / np.ptp(features, axis=0)
        self.data = np.split(table, [len(table) * 4 // 5])[self.mode == "test"]

    def __getitem__(self, idx: int) -> tuple[Array, Array]:
        row = self.data[idx].astype(self.dtype)
        return row[:-1], row[-1:]

    def __len__(self) -> int:
        return len(self.data)


class Imdb(Dataset[tuple[Array, Array]]):
    """The ids of a review's words, and a label of shape [1] that is 0 for praise.

    `word_idx` has the words, as bytes, that both modes together use more than `cutoff` times, and then "<unk>".
    """

    URL, MD5 = "https://dataset.bj.bcebos.com/imdb%2FaclImdb_v1.tar.gz", "7c2ac02c03563afcf9b574c7e56c153a"

    def __init__(
        self,
        data_file: str | os.PathLike[str] | None = None,
        mode: str = "train",
        cutoff: int = 150,
        download: bool = True,
    ) -> None:
        self.mode = one_of(mode.lower(), ("train", "test"), "mode")
        self.data_file = data_set_file(data_file, "imdb", self.URL, self.MD5, download)
        counts, reviews = collections.Counter[bytes](), list[tuple[int, bytes]]()
        with opened(self.data_file) as file, decoding(self.data_file), tarfile.open(fileobj=file) as archive:
            for member in archive:
                if (path := _REVIEW.fullmatch(member.name)) and (content := archive.extractfile(member)):
                    text = content.read().translate(None, _PUNCTUATION).lower()
                    counts.update(text.split())
                    if path[1] == self.mode:
                        reviews.append((int(path[2] == "neg"), text))
        common = sorted((word for word in counts if counts[word] > cutoff), key=lambda word: (-counts[word], word))
        self.word_idx: dict[bytes | str, int] = {word: index for index, word in enumerate([*common, "<unk>"])}  # type: ignore[misc]
        reviews.sort(key=lambda review: review[0])
        self.labels = [label for label, _ in reviews]
        self.docs = [[self.word_idx.get(word, len(common)) for word in text.split()] for _, text in reviews]

    def __getitem__(self, idx: int) -> tuple[Array, Array]:
        return np.array(self.docs[idx], np.int64), np.array([self.labels[idx]], np.int64)

    def __len__(self) -> int:
        return len(self.docs)
