import numpy as np
import pytest

import graphc
from graphc import io


class Counting(io.IterableDataset):
    def __iter__(self):
        return iter(range(2))


def test_data_sets_side_by_side_and_one_after_another():
    assert list(io.ComposeDataset([[1, 2], [(3, 4), (5, 6)]])) == [(1, 3, 4), (2, 5, 6)]
    joined = io.ConcatDataset([[1, 2], [], [3]])
    assert (list(joined), joined[-1], joined[-3]) == ([1, 2, 3], 3, 1)
    assert list(io.ChainDataset([Counting(), Counting()])) == [0, 1, 0, 1]


def test_samplers_draw_in_proportion_and_from_their_subset():
    np.random.seed(0)
    drawn = list(io.WeightedRandomSampler(graphc.to_tensor([1.0, 0.0, 3.0]), 4000))
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.25, 0, 0.75], atol=0.03)
    rows = io.WeightedRandomSampler([[1, 1, 0], [0, 1, 1]], 2, replacement=False)
    assert (len(rows), sorted(rows)) == (4, [0, 1, 1, 2])
    order = list(io.SubsetRandomSampler(range(10, 40)))
    assert order != sorted(order) == list(range(10, 40))


def test_a_loader_describes_itself_as_in_paddle():
    loader = io.DataLoader(range(5), batch_sampler=[[0, 1], [4]])
    assert (loader.batch_size, len(loader()), [batch.tolist() for batch in loader]) == (None, 2, [[0, 1], [4]])
    assert isinstance(io.default_collate_fn([graphc.ones([2])] * 3), graphc.Tensor)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: io.ComposeDataset([[1], [1, 2]]), ValueError),
        (lambda: io.ConcatDataset([]), ValueError),
        (lambda: io.ConcatDataset([Counting()]), TypeError),
        (lambda: io.ConcatDataset([[1]])[-2], ValueError),
        (lambda: list(io.WeightedRandomSampler([1, np.nan], 1)), ValueError),
        (lambda: list(io.WeightedRandomSampler([1, 0], 2, False)), ValueError),
    ],
)
def test_bad_arguments(make, error):
    with pytest.raises(error):
        make()
