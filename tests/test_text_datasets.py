import io
import tarfile

import numpy as np
import pytest

import graphc
from graphc.text import datasets


def test_house_prices_are_split_and_their_features_scaled(tmp_path):
    table = np.arange(140.0).reshape(10, 14)
    np.savetxt(file := tmp_path / "housing.data", table, newline="\r\n\r\n", encoding="utf-8-sig")
    train, test = (datasets.UCIHousing(file, mode) for mode in ("train", "TEST"))
    assert (len(train), len(test)) == (8, 2)
    assert train[0][0].tolist() == [-0.5] * 13 and test[1][0].tolist() == [0.5] * 13
    assert test[1][1].tolist() == [139] and test[1][1].dtype == np.float32
    file.write_text("1 2 3")
    with pytest.raises(ValueError, match=r"housing\.data"):
        datasets.UCIHousing(file)


def test_reviews_share_one_dictionary_and_praise_comes_first(tmp_path):
    reviews = {
        "train/neg/0": b"Bad, bad film!\r\n",
        "train/pos/1": b"A film",
        "test/pos/2": b"film",
        "train/unsup/3": b"a a",
    }
    with tarfile.open(file := tmp_path / "imdb.tar.gz", "w:gz") as archive:
        for name, text in reviews.items():
            member = tarfile.TarInfo(f"aclImdb/{name}.txt")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    train = graphc.text.Imdb(file, cutoff=1)
    assert train.word_idx == {b"film": 0, b"bad": 1, "<unk>": 2} == datasets.Imdb(file, "test", 1).word_idx
    assert [[part.tolist() for part in train[k]] for k in range(len(train))] == [[[2, 0], [0]], [[1, 1, 0], [1]]]
