from collections import Counter

import numpy as np
import pytest
from harness import check_op

import graphc
from graphc import to_tensor
from graphc.geometric import reindex_graph, sample_neighbors

ROW, COLPTR = [3, 7, 0, 9, 1, 4, 2], [0, 2, 2, 7]


def sample(nodes, *args, **options):
    return [x.tolist() for x in sample_neighbors(to_tensor(ROW), to_tensor(COLPTR), to_tensor(nodes), *args, **options)]


def test_all_neighbours_come_in_order_with_their_edges():
    found = sample([2, 1, 0], eids=graphc.arange(10, 17), return_eids=True)
    assert found == [[0, 9, 1, 4, 2, 3, 7], [5, 0, 2], [12, 13, 14, 15, 16, 10, 11]]


def test_a_sample_is_fair_has_no_repeats_and_follows_the_seed():
    graphc.seed(1)
    neighbours, counts = sample([0, *[2] * 1000], 3)
    assert counts == [2, *[3] * 1000] and neighbours[:2] == [3, 7]
    assert all(len(set(neighbours[k : k + 3])) == 3 for k in range(2, len(neighbours), 3))
    shares = Counter(neighbours[2:])
    assert shares.keys() == set(ROW[2:]) and all(540 < count < 660 for count in shares.values())
    graphc.seed(1)
    assert sample([0, *[2] * 1000], 3)[0] == neighbours != sample([0, *[2] * 1000], 3)[0]


def test_nodes_are_numbered_as_they_appear():
    found = reindex_graph(to_tensor([5, 1, 2]), to_tensor([8, 9, 5, 4, 7, 6, 7]), to_tensor([2, 3, 2], "int32"))
    assert [x.tolist() for x in found] == [[3, 4, 0, 5, 6, 7, 6], [0, 0, 1, 1, 1, 2, 2], [5, 1, 2, 8, 9, 4, 7, 6]]


def test_bad_graphs():
    with pytest.raises(IndexError, match="node 3 is not among the 3"):
        sample([3])
    with pytest.raises(ValueError, match="colptr must rise"):
        sample_neighbors(to_tensor(ROW), to_tensor([0, 9]), to_tensor([0]))
    with pytest.raises(TypeError, match="eids"):
        sample([0], return_eids=True)
    with pytest.raises(ValueError, match="share out the 2 neighbors"):
        reindex_graph(to_tensor([0]), to_tensor([1, 2]), to_tensor([3]))


def test_edges_are_drawn_by_weight():
    graphc.seed(0)
    row, bounds, weights = map(graphc.to_tensor, ([5, 6, 7], [0, 3], [1.0, 0, 3]))
    drawn, counts = graphc.geometric.weighted_sample_neighbors(row, bounds, weights, graphc.zeros([4000], "int64"), 1)
    assert counts.tolist() == [1] * 4000
    np.testing.assert_allclose(np.bincount(drawn.numpy())[5:] / 4000, [0.25, 0, 0.75], atol=0.03)


def test_samples_of_several_kinds_of_edge_share_their_numbers():
    nodes, first, second, counts = map(graphc.to_tensor, ([9, 4], [7, 9], [3, 7], [1, 1]))
    found = graphc.geometric.reindex_heter_graph(nodes, [first, second], [counts, counts])
    assert [part.tolist() for part in found] == [[2, 0, 3, 2], [0, 1, 0, 1], [9, 4, 7, 3]]


def test_sampling_and_reindexing_in_a_program():
    def function(row, bounds, nodes):
        neighbours, counts = sample_neighbors(row, bounds, nodes, 5)
        return [*reindex_graph(nodes, neighbours, counts), sample_neighbors(row, bounds, nodes, 2)[1]]

    expected = [1, 2, 3, 4, 0, 5, 6], [0, 0, 0, 0, 0, 1, 1], [2, 0, 9, 1, 4, 3, 7], [2, 2]
    check_op(function, lambda *arrays: list(map(np.array, expected)), ROW, COLPTR, [2, 0], unknown=[0])
