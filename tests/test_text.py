import itertools

import numpy as np
import pytest
from harness import check_op, normal

import graphc
from graphc import text


def best_of_all_paths(potentials, transitions, lengths, has_ends):
    scores, paths = [], np.zeros((len(lengths), max(lengths)), np.int64)
    for row, length, found in zip(potentials, lengths, paths, strict=True):

        def score(path, row=row):
            ends = has_ends * (transitions[-1, path[0]] + transitions[-2, path[-1]])
            return row[range(len(path)), path].sum() + transitions[path[:-1], path[1:]].sum() + ends

        found[:length] = best = max(map(list, itertools.product(range(len(transitions)), repeat=length)), key=score)
        scores.append(score(best))
    return np.float32(scores), paths


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize("has_ends", [False, True])
def test_the_best_path_is_found(has_ends, unknown):
    check_op(
        lambda x, transitions, lengths: text.ViterbiDecoder(transitions, has_ends)(x, lengths),
        lambda *arrays: best_of_all_paths(*arrays, has_ends),
        normal(3, 6, 4),
        normal(4, 4, seed=1),
        np.array([5, 1, 3]),
        unknown=unknown,
    )


@pytest.mark.parametrize("length", [0, 7])
def test_a_length_must_fit(length):
    with pytest.raises(ValueError, match=f"viterbi_decode: a length must be .* not {length}"):
        text.viterbi_decode(graphc.ones([1, 6, 4]), graphc.ones([4, 4]), graphc.to_tensor([length]))


def test_a_decoder_compiles_and_follows_its_transitions():
    decoder, x = text.ViterbiDecoder(graphc.create_parameter([4, 4], "float32")), graphc.rand([2, 5, 4])
    compiled = graphc.jit.to_static(lambda x, lengths: decoder(x, lengths), full_graph=True)
    for seed, lengths in enumerate(map(graphc.to_tensor, ([5, 2], [3, 4]))):
        decoder.transitions.set_value(normal(4, 4, seed=seed))
        assert compiled(x, lengths)[1].tolist() == decoder(x, lengths)[1].tolist()
