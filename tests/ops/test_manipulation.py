import numpy as np
import pytest
from harness import assert_close, build, check_gradient, check_op, normal, run_compiled, run_eagerly

import graphc as g
from graphc.passes.program.autodiff import expanded
from graphc.tracing import core

X = normal(4, 6, 2, dtype="float64")
IDS = np.array([3, 0, 3, -3])
GRID = np.random.default_rng(0).integers(0, 6, (4, 3, 2))
UNKNOWN = pytest.mark.parametrize("unknown", [(), (0,)])


def check_table(table, *arrays, unknown=()):
    """Each row is a function of tensors and its reference; either may return several results."""

    def column(position):
        def function(*inputs):
            results = [row[position](*inputs) for row in table]
            return [part for result in results for part in (result if isinstance(result, list | tuple) else [result])]

        return function

    check_op(column(0), column(1), *arrays, unknown=unknown)
    return column(0)


def at(ufunc, x, key, values):
    x = x.copy()
    ufunc.at(x, key, values) if ufunc else x.__setitem__(key, values)
    return x


SHAPES = [
    (lambda x: g.reshape(x, [0, -1]), lambda x: x.reshape(len(x), 12)),
    (lambda x: x.reshape(-1, 3), lambda x: x.reshape(-1, 3)),
    (lambda x: x.view([x.shape[0] * 2, 6]), lambda x: x.reshape(-1, 6)),
    (lambda x: [g.flatten(x), x.ravel(), x.flatten(1)], lambda x: [x.ravel(), x.ravel(), x.reshape(len(x), 12)]),
    (lambda x: x.unflatten(1, [2, -1]), lambda x: x.reshape(len(x), 2, 3, 2)),
    (lambda x: x.unsqueeze([0, -1, 1]), lambda x: x[None, None, ..., None]),
    (lambda x: [x[None, :, :1].squeeze(), x[:, :1].squeeze([1, 2])], lambda x: [x[:, 0], x[:, 0]]),
    (lambda x: [g.transpose(x, [2, 0, -2]), x.permute(2, 0, 1)], lambda x: [x.transpose(2, 0, 1)] * 2),
    (lambda x: [x.transpose(0, 2), x.T, x.mT, x[:, 0].t()], lambda x: [x.T, x.T, x.mT, x[:, 0].T]),
    (lambda x: g.moveaxis(x, [0, 1], [-1, 0]), lambda x: np.moveaxis(x, [0, 1], [-1, 0])),
    (
        lambda x: [g.flip(x, [0, -1]), g.rot90(x), g.rot90(x, 3)],
        lambda x: [x[::-1, :, ::-1], np.rot90(x), np.rot90(x, 3)],
    ),
    (lambda x: [g.roll(x, 7), g.roll(x, [-1, 8], [0, 1])], lambda x: [np.roll(x, 7), np.roll(x, [-1, 8], [0, 1])]),
    (lambda x: [g.diagonal(x, k, 1, 0) for k in (-3, 1, 9)], lambda x: [x.diagonal(k, 1, 0) for k in (-3, 1, 9)]),
    (lambda x: [g.concat([x, x[:, :1]], 1), g.vstack([x, x])], lambda x: [np.hstack([x, x[:, :1]]), np.vstack([x, x])]),
    (lambda x: [g.stack([x, -x], -2), g.hstack([x, x])], lambda x: [np.stack([x, -x], -2), np.hstack([x, x])]),
    (lambda x: g.split(x, [1, -1, 2], 1) + g.chunk(x, 2), lambda x: np.split(x, [1, 4], 1) + np.split(x, 2)),
    (lambda x: g.split(x, 1) + g.unbind(x, -1), lambda x: [x, x[..., 0], x[..., 1]]),
    (lambda x: [g.tile(x, [2, 1, 1, 3]), x.repeat(1, 2, 1)], lambda x: [np.tile(x, [2, 1, 1, 3]), np.tile(x, [2, 1])]),
    (lambda x: g.expand(x[:, :1], [2, -1, 3, 2]), lambda x: np.broadcast_to(x[:, :1], (2, len(x), 3, 2))),
    (lambda x: [x[:, :1].expand_as(x), *g.broadcast_tensors([x[:, :1], x])], lambda x: [x[:, [0] * 6]] * 2 + [x]),
    (lambda x: [g.repeat_interleave(x, 2, 1), x.repeat_interleave(3)], lambda x: [x.repeat(2, 1), x.repeat(3)]),
]

ROWS = np.arange(4)[:, None, None], GRID, np.arange(2)
INDEXED = [
    (lambda x, i, k: [g.gather(x, i), g.index_select(x, i, 1)], lambda x, i, k: [x[i], x[:, i]]),
    (lambda x, i, k: [g.gather(x, i[0], 1), g.gather(x, i[:, None])], lambda x, i, k: [x[:, 3], x[i]]),
    (lambda x, i, k: g.gather_nd(x, k % 4), lambda x, i, k: x[k[..., 0] % 4, k[..., 1] % 4]),
    (lambda x, i, k: g.gather_nd(x, k[..., :0]), lambda x, i, k: np.broadcast_to(x, (4, 3, 4, 6, 2))),
    (lambda x, i, k: g.take_along_axis(x, k[:1], 1), lambda x, i, k: np.take_along_axis(x, k[:1], 1)),
    (lambda x, i, k: g.gather(x, 1, k[:2]), lambda x, i, k: np.take_along_axis(x[:2], k[:2], 1)),
    (lambda x, i, k: g.index_sample(x[..., 0], k[..., 0]), lambda x, i, k: x[ROWS][..., 0]),
    (
        lambda x, i, k: [g.take(x, i * 50, m) for m in ("wrap", "clip")],
        lambda x, i, k: [x.take(i * 50, mode=m) for m in ("wrap", "clip")],
    ),
    (lambda x, i, k: g.scatter(x, i, x * 2), lambda x, i, k: at(None, x, i, x * 2)),
    (lambda x, i, k: g.scatter(x, i, x, False), lambda x, i, k: at(np.add, at(None, x, i, 0), i, x)),
    (lambda x, i, k: g.scatter_nd_add(x, i[:, None], x), lambda x, i, k: at(np.add, x, i, x)),
    (lambda x, i, k: g.scatter_nd(i[:, None], x, [5, 6, 2]), lambda x, i, k: at(np.add, np.zeros((5, 6, 2)), i, x)),
    (lambda x, i, k: g.index_add(x, i, 1, x[:, :4], 2), lambda x, i, k: at(np.add, x, np.s_[:, i], 2 * x[:, :4])),
    (lambda x, i, k: g.index_fill(x, i, 1, 5), lambda x, i, k: at(None, x, np.s_[:, i], 5)),
    (lambda x, i, k: g.index_put(x, [i, i], x[:, 0], True), lambda x, i, k: at(np.add, x, (i, i), x[:, 0])),
    (lambda x, i, k: g.masked_fill(x, x[:, :1] > 0, 9), lambda x, i, k: np.where(x[:, :1] > 0, 9, x)),
    (lambda x, i, k: g.masked_select(x, x[0] > 0), lambda x, i, k: x[:, x[0] > 0].ravel()),
    (lambda x, i, k: g.repeat_interleave(x, abs(i), 0), lambda x, i, k: x.repeat(abs(i), 0)),
    (lambda x, i, k: g.bincount(abs(i), x[:, 0, 0], 6), lambda x, i, k: np.bincount(abs(i), x[:, 0, 0], 6)),
]


@UNKNOWN
def test_shapes(unknown):
    check_gradient(check_table(SHAPES, X, unknown=unknown), X, unknown=unknown)


@UNKNOWN
def test_shapes_of_an_empty_tensor(unknown):
    check_table(SHAPES, X[:0], unknown=unknown)


@UNKNOWN
@pytest.mark.thorough
def test_gathering_and_scattering(unknown):
    check_gradient(check_table(INDEXED, X, IDS, GRID, unknown=unknown), X, IDS, GRID, unknown=unknown)


@pytest.mark.parametrize("include_self", [True, False])
def test_put_along_axis(include_self):
    combine = {"assign": lambda v: v[-1], "add": np.sum, "mul": np.prod, "mean": np.mean, "amin": min, "amax": max}

    def reference(x, k, v):
        met = {}
        for a, b, c in np.ndindex(k.shape):
            target = a, k[a, b, c], c
            met.setdefault(target, [x[target]] if include_self else []).append(v[a, b, c])
        return [at(None, x, tuple(zip(*met, strict=True)), [*map(f, met.values())]) for f in combine.values()]

    def function(x, k, v):
        return [g.put_along_axis(x, k, v, 1, name, include_self) for name in combine]

    check_op(function, reference, X, GRID, normal(4, 3, 2, dtype="float64"), unknown=[0])
    check_gradient(function, X, GRID, normal(4, 3, 2, dtype="float64"))


def test_sizes_that_the_program_computes():
    table = [
        (lambda x, s: g.reshape(x, s), lambda x, s: x.reshape(4, 4, 3)),
        (lambda x, s: g.reshape(x, [s[2], -1]), lambda x, s: x.reshape(3, -1)),
        (lambda x, s: g.expand(x[:, :1], [s[1], s[2], 2]), lambda x, s: x[:, [0, 0, 0]]),
        (lambda x, s: g.split(x, s, 1), lambda x, s: np.split(x, [0, 3], 1)),
        (lambda x, s: g.tile(x, s[2:]), lambda x, s: np.tile(x, 3)),
        (lambda x, s: g.roll(x, s[1], 0), lambda x, s: np.roll(x, -1, 0)),
        (lambda x, s: g.topk(x, s[2], 1).values, lambda x, s: -np.sort(-x, 1)[:, :3]),
        (lambda x, s: g.slice(x, [0, 1], s[:2], [s[1], 9]), lambda x, s: x[:-1, -1:]),
    ]
    check_table(table, X, np.array([0, -1, 3], "int32"))


def test_zero_dimensional_tensors():
    table = [
        (lambda x: [x.flatten(), x.reshape([-1]), x.unsqueeze(0), g.stack([x]), g.unique(x)], lambda x: [x[None]] * 5),
        (lambda x: [x.squeeze(0), x.t(), x.flip(0), x.roll(1), x.tile([]), x.sort(), x.topk(1)[0]], lambda x: [x] * 7),
        (lambda x: [x.argmax(), x.argmin(0, True), x.argsort(), x.topk(1).indices], lambda x: [0] * 4),
    ]
    check_table(table, np.float32(3))


def test_split_is_one_op_whose_gradient_is_one_concat():
    main, _, _ = build(lambda x: g.static.gradients(g.split(x, 3, 1), x), X)
    names = [op.kind.name for op in expanded(main).block.ops]
    assert (names.count("split"), names.count("concat"), names.count("pad")) == (1, 1, 0)


def test_in_place_forms_rebind():
    x = core.constant(X)
    assert x.reshape_(8, 6).unsqueeze_(0) is x and g.squeeze_(x) is x
    assert_close(x.array, X.reshape(8, 6))


def test_broadcast_shape():
    assert g.broadcast_shape([2, 1, -1, -1], [3, 1, 5]) == [2, 3, -1, 5]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x, i: g.reshape(x, [5, -1]), ValueError, "48 elements"),
        (lambda x, i: g.reshape(x, [-1, -1]), ValueError, "one -1"),
        (lambda x, i: g.reshape(X, [48]), TypeError, "ndarray"),
        (lambda x, i: g.flatten(x, 2, 1), ValueError, "after"),
        (lambda x, i: g.transpose(x, [0, 0, 1]), ValueError, "twice"),
        (lambda x, i: g.concat([x, x[:, 1:]]), ValueError, "6 and 5"),
        (lambda x, i: g.concat([]), ValueError, "at least one"),
        (lambda x, i: g.stack([x, x[0]]), ValueError, "ranks"),
        (lambda x, i: g.split(x, 3), ValueError, "3 equal parts"),
        (lambda x, i: g.split(x, [1, 2]), ValueError, "sections"),
        (lambda x, i: g.expand(x, [4, 7, 2]), ValueError, "broadcast"),
        (lambda x, i: g.roll(x, 1, [0, 1]), ValueError, "each axis"),
        (lambda x, i: g.gather(x, i, 2), IndexError, "out of range for size 2"),
        (lambda x, i: g.gather(x, x[0, 0]), TypeError, "integer"),
        (lambda x, i: g.scatter(x, i + 1, x), IndexError, "index 4"),
        (lambda x, i: g.repeat_interleave(x, i, 0), ValueError, "-3"),
        (lambda x, i: g.repeat_interleave(x, abs(i), 0, output_size=4), ValueError, "output_size"),
        (lambda x, i: g.bincount(i), ValueError, "-3"),
        (lambda x, i: g.topk(x, 3), ValueError, "k must"),
        (lambda x, i: g.argmax(x[:0]), ValueError, "empty"),
    ],
)
@pytest.mark.parametrize("run", [run_eagerly, run_compiled])
def test_bad_arguments(run, function, error, words):
    with pytest.raises(error, match=words):
        run(function, X, IDS)
