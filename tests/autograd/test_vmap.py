"""`vmap` against a loop over the samples."""

import collections
import itertools

import numpy as np
import pytest
from harness import assert_close, build, check_gradient, listed, normal, run_compiled, run_eagerly

import graphc
from graphc import ir, nn, static, vmap
from graphc.autograd import PyLayer
from graphc.graph import primitives as prim
from graphc.graph.nodes import Primitive
from graphc.nn import functional as F
from graphc.static.nn import cond, while_loop
from graphc.tracing import control_flow
from graphc.tracing.bind import bind
from graphc.transforms.batching.batcher import BATCHING


def double(*shape, seed=0):
    return normal(*shape, dtype="float64", seed=seed)


def looped(function, in_axes=0):
    def loop(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        size = next(x.shape[0] for x, axis in zip(args, axes, strict=True) if axis is not None)
        rows = [
            listed(function(*(x if axis is None else x[i] for x, axis in zip(args, axes, strict=True))))
            for i in range(size)
        ]
        return [graphc.stack(column) for column in zip(*rows, strict=True)]

    return loop


def trainable(*tensors):
    for x in tensors:
        x.stop_gradient = not x.dtype.is_inexact
    return tensors


def gradients_of(function):
    """The results, and the gradients of a sum of them, which may be differentiated again."""

    def both(*args):
        results, wanted = listed(function(*args)), [x for x in args if x.dtype.is_inexact]
        total = sum(graphc.sin(y).sum() for y in results if y.dtype.is_inexact)
        found = graphc.grad(total, wanted, create_graph=True, allow_unused=True)
        return results + [x * 0 if g is None else g for x, g in zip(wanted, found, strict=True)]

    return both


def assert_same(batched, loop, *arrays, unknown=(), compiles=True):
    expected = run_eagerly(lambda *args: loop(*trainable(*args)), *arrays)
    runs = [run_eagerly(lambda *args: batched(*trainable(*args)), *arrays)]
    runs += [run_compiled(batched, *arrays, unknown=unknown)] if compiles else []
    for results in runs:
        for got, want in zip(results, expected, strict=True):
            assert got.dtype == want.dtype
            assert_close(got, want, 1e-8 if got.dtype == np.float64 else None)


def check(function, *arrays, in_axes=0, **options):
    """With gradients both inside and outside."""
    inner = gradients_of(function)
    assert_same(gradients_of(vmap(inner, in_axes)), gradients_of(looped(inner, in_axes)), *arrays, **options)


def test_every_primitive_has_a_rule_or_is_refused():
    primitives = {kind for name in prim.__all__ if isinstance(kind := getattr(prim, name), Primitive)}
    without_operands = {prim.data, prim.state, prim.constant, prim.pooled, prim.size, prim.iota}
    effects = {kind for kind in primitives if kind.effectful} - {prim.fail_if}
    assert primitives - set(BATCHING) == without_operands | effects | {prim.gradient}  # That is expanded first.


@pytest.mark.parametrize("kind", [prim.all_reduce, prim.all_gather, prim.barrier])
def test_effects_are_refused_by_name(kind):
    def function(x):
        bind(kind, *[x][: kind is not prim.barrier], ranks=1)
        return x

    with pytest.raises(graphc.UnsupportedError, match=rf"(?s){kind.name} cannot be batched.*bind\(kind"):
        vmap(function)(graphc.ones([2, 3]))


def _set_row(a, b):
    a = a * 1
    a[b[0].argmax()] = b[1]
    return a


OPS = {
    "broadcasting": lambda a, b: graphc.where(a > b[0, 0], a * b[0], b.sum()),
    "products": lambda a, b: [a @ b, graphc.einsum("ij,ij->i", a, b), graphc.outer(a[0], b[1])],
    "movement": lambda a, b: graphc.concat([a.T.flip(0)[::2], graphc.roll(b, 1, 1), b.tile([1, 1])]).split([1, 7]),
    "indexing": lambda a, b: [a[b.argsort(1)], _set_row(a, b), graphc.topk(a * b, 2)[0]],
    "reductions": lambda a, b: [(a + b).prod(0), a.max(1), (a * b).cumprod(1), graphc.logsumexp(b), a.cumsum(0)],
    "activations": lambda a, b: [F.gelu(a), F.softmax(a * b), F.layer_norm(a, [3], b[0]), F.relu(b)],
    "solvers": lambda a, b: [graphc.linalg.solve(a, b), graphc.linalg.det(a), graphc.linalg.slogdet(b)[1]],
    "factors": lambda a, b: [graphc.linalg.cholesky(a @ a.T), graphc.linalg.qr(b)[1], graphc.linalg.eigh(b + b.T)[0]],
    "images": lambda a, b: F.max_pool2d(F.conv2d(a[None, None], b[None, None], padding=1), 2),
    "embedding": lambda a, b: F.embedding(b.argmax(1), a, padding_idx=1) * b,
    "complex": lambda a, b: (graphc.complex(a, b) * graphc.complex(b, a).exp().conj()).abs(),
}


@pytest.mark.parametrize("name", OPS)
def test_ops_with_each_operand_shared_or_not(name):
    for in_axes in [(0, 0), (0, None), (None, 0)]:
        arrays = [double(*[2] * (axis == 0), 3, 3, seed=seed) for seed, axis in enumerate(in_axes)]
        check(OPS[name], *arrays, in_axes=in_axes, compiles=False)


def test_compiled_with_unknown_sizes():
    def function(a, b):
        return [F.softmax(a @ b.T).sum(0), a[b.argmax(1) % 2] * b]

    check(function, double(4, 3, 2), double(4, 3, 2, seed=1), unknown=(0, 1))


def test_nested_maps_keep_a_composites_own_derivative():
    def function(x, scale):
        return [F.relu(x) * scale, F.layer_norm(x, [2], scale), graphc.linalg.norm(x * 0)]

    x, scale = double(3, 2), double(4, 2, seed=1)
    x[0, 0] = 0
    nested = [gradients_of(over(over(function, (0, None)), (None, 0))) for over in (vmap, looped)]
    assert_same(*nested, x, scale)
    check_gradient(vmap(vmap(F.silu)), double(2, 2, 2), order=2)


def test_structures_and_axes():
    Pair = collections.namedtuple("Pair", "first second")
    a, b, c = (graphc.to_tensor(double(*shape)) for shape in ([3, 5], [5, 3], [3]))

    def function(tree, count, nothing, *, shift):
        total = tree["a"] + tree["rest"][0] + tree["rest"][1]
        return {"sum": total * count + shift, "pair": Pair(c * 2, c), "label": "text", "none": nothing}

    in_axes = [{"rest": (0, None), "a": -1}, None, 0]
    out_axes = {"sum": -1, "pair": (None, 0), "label": None, "none": 0}
    result = vmap(function, in_axes, out_axes)({"a": a, "rest": [b.numpy(), c]}, 2, None, shift=c)
    assert_close(result["sum"].array, ((a.T + b + c) * 2 + c).T.array)
    assert isinstance(result["pair"], Pair) and (result["label"], result["none"]) == ("text", None)
    assert_close(result["pair"].first.array, c.array * 2)
    assert_close(result["pair"].second.array, np.tile(c.array, (5, 1)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: vmap(graphc.add)(x, x[:1]), graphc.ShapeError, r"args\[0\] has 2 samples, but args\[1\] has 1"),
        (lambda x: vmap(graphc.exp, 2)(x), graphc.ShapeError, r"in_axes has the axis 2 for args\[0\]"),
        (lambda x: vmap(graphc.exp, 0, -3)(x), graphc.ShapeError, "out_axes has the axis -3 for result"),
        (lambda x: vmap(graphc.exp, (0, 0))(x), graphc.ArgumentError, r"in_axes has \(0, 0\) for args"),
        (lambda x: vmap(graphc.exp, None)(x), graphc.ArgumentError, "no argument has an axis"),
        (lambda x: vmap(graphc.exp, 0, None)(x), graphc.ArgumentError, "differs between the samples"),
        (lambda x: vmap(graphc.exp, 0.5), graphc.DTypeError, "integers or None"),
        (lambda x: vmap(x), graphc.DTypeError, "expected a function"),
        (lambda x: vmap(graphc.add)(x, 1.0), graphc.DTypeError, r"args\[1\] must be a dense Tensor"),
        (lambda x: vmap(lambda row: 1.0)(x), graphc.DTypeError, "result must be a dense Tensor"),
        (lambda x: vmap(lambda row: row if row[0] > 0 else -row)(x), graphc.DTypeError, "static.nn.cond"),
        (lambda x: vmap(lambda row: row[row > 0].sum())(x), graphc.UnsupportedError, "depends on a sample's data"),
        (lambda x: vmap(lambda row: graphc.ones(row.argmax()))(x), graphc.UnsupportedError, "a sample's data"),
        (lambda x: vmap(lambda r: cond(r[0] > 0, lambda: r, lambda: r[1:]))(x), graphc.UnsupportedError, "3 and 2"),
        (lambda x: vmap(lambda row: x.add_(row))(x), graphc.UnsupportedError, "shared by the samples"),
        (lambda x: vmap(lambda r: cond(r[0] > 0, lambda: x.add_(r), lambda: x))(x), graphc.UnsupportedError, "shared"),
        (lambda x: vmap(nn.BatchNorm1D(3))(graphc.stack([x, x])), graphc.UnsupportedError, "eval mode"),
    ],
)
def test_errors_name_the_users_line(call, error, message):
    x = graphc.ones([2, 3])
    with pytest.raises(error, match=rf"(?s){message}.*test_vmap.py:\d+: .*vmap\("):
        call(x)
    assert x.tolist() == [[1] * 3] * 2 and graphc.in_dynamic_mode()


def test_unknown_sizes_that_differ_are_reported_by_the_run():
    with pytest.raises(graphc.ShapeError, match=r"(?s)args\[0\] has 2 samples, but args\[1\] has 1.*test_vmap.py"):
        run_compiled(lambda a, b: vmap(graphc.add)(a, b), double(2, 3), double(1, 3), unknown=[0])


def test_a_shared_size_may_depend_on_data():
    check(lambda x, mask: x[mask] * 2, double(2, 3), np.array([True, False, True]), in_axes=(0, None))


def branching(x, index):
    def safe():
        return graphc.sqrt(x[index] ** 2 * x[0]) * (7 // (index + 1)).astype(x.dtype)

    return cond((index >= 0) & (index < 3) & (x[0] > 0), safe, lambda: x.sum())


def test_a_branch_sees_only_the_samples_that_take_it():
    x = np.abs(double(5, 3)) * np.array([[1], [1], [1], [-1], [1]])
    check(branching, x, np.array([7, 2, -1, 0, 1]), unknown=[0])
    check(branching, x[0], np.array([7, -1]), in_axes=(None, 0), compiles=False)
    check(branching, x[:3], np.array(1), in_axes=(0, None), compiles=False)


def test_a_check_reports_the_first_sample_that_fails():
    for run in (run_eagerly, run_compiled):
        with pytest.raises(graphc.OutOfRangeError, match=r"(?s)\b7\b.*x\[index\]"):
            run(vmap(lambda x, index: x[index]), double(3, 2), np.array([1, 7, 9]))


def stepping(x, rate, steps):
    return while_loop(lambda i, y: i < steps, lambda i, y: [i + 1, graphc.tanh(y * rate) + x[i]], [0, x])[1]


def test_loops_with_their_own_numbers_of_steps():
    check(stepping, double(4, 3), double(3), np.array([3, 0, 1, 2]), in_axes=(0, None, 0), unknown=[0])
    check(stepping, double(3), double(4, 3), np.array(2), in_axes=(None, 0, None), compiles=False)
    check(stepping, double(3), double(3), np.array([1, 2]), in_axes=(None, None, 0), compiles=False)


def test_nested_control_flow_and_maps():
    def function(x, steps):
        def count_down():  # It would never end for a negative number.
            return while_loop(lambda i, y: i != 0, lambda i, y: [i - 1, graphc.sin(y) * x], [steps, x])[1]

        return cond(steps >= 0, count_down, lambda: x * x)

    x, steps = double(2, 3, 2), np.array([[2, -1, 0], [1, 3, -4]])
    inner = gradients_of(gradients_of(function))
    assert_same(vmap(vmap(inner)), looped(looped(inner)), x, steps, compiles=False)


def test_scan():
    def function(xs, weight):
        def step(carries, rows):
            return [graphc.tanh(carries[0] * weight + rows[0]), carries[1] + 1], [carries[0], rows[0]]

        finals, stacks = control_flow.scan(step, list(graphc.ones([2, 2], "float64")), [xs], reverse=True)
        return finals + stacks

    check(function, double(3, 4, 2), double(2), in_axes=(0, None), compiles=False)
    check(function, double(4, 2), double(3, 2), in_axes=(None, 0))


def test_a_loop_may_grow_if_the_samples_keep_step():
    def grown(x, steps):
        return while_loop(lambda i, y: i < steps, lambda i, y: [i + 1, graphc.concat([y, x * 2])], [0, x])[1]

    assert_same(vmap(grown, (0, None)), looped(grown, (0, None)), double(3, 2), np.array(2))
    with pytest.raises(graphc.UnsupportedError):
        run_eagerly(vmap(grown), double(2, 2), np.array([1, 2]))


def test_an_empty_batch():
    def function(x, index):
        return gradients_of(lambda x: branching(x, index) + stepping(x, x, index))(*trainable(x))

    for results in (run(vmap(function), double(0, 3), np.zeros(0, "int64")) for run in (run_eagerly, run_compiled)):
        assert [result.shape for result in results] == [(0, 3), (0, 3)]


class Exaggerated(PyLayer):
    @staticmethod
    def forward(ctx, x, weight):
        y = graphc.tanh(x * weight)
        ctx.save_for_backward(y, weight)
        return y

    @staticmethod
    def backward(ctx, gradient):
        y, weight = ctx.saved_tensor()
        return 3 * gradient * y * weight, gradient * y


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_a_pylayer_keeps_its_derivative(in_axes):
    arrays = [double(*[3] * (axis == 0), 2, seed=seed) for seed, axis in enumerate(in_axes)]
    check(Exaggerated.apply, *arrays, in_axes=in_axes, compiles=in_axes == (0, None))
    twice = [gradients_of(gradients_of(over(Exaggerated.apply, in_axes))) for over in (vmap, looped)]
    assert_same(*twice, *arrays, compiles=False)


def test_stop_gradient_holds_inside():
    def function(x, y):
        with graphc.no_grad():
            constant = x * y
        stopped = x * 2
        stopped.stop_gradient = True
        return constant * stopped * x.detach() * y + x

    check(function, double(3, 2), double(2), in_axes=(0, None), compiles=False)


def model_and_data():
    model = nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 2))
    return model, graphc.to_tensor(normal(5, 3)), graphc.to_tensor([0, 1, 1, 0, 1])


def test_per_sample_gradients_of_a_layer_in_all_modes():
    model, x, labels = model_and_data()

    def gradients(x, label):
        return graphc.grad(F.cross_entropy(model(x[None]), label[None]), model.parameters())

    expected, batched = looped(gradients)(x, labels), vmap(gradients)
    eager = batched(x, labels)
    assert all(g.stop_gradient for g in eager)
    compiled = run_compiled(batched, x.array, labels.array, unknown=[0])
    for results in (eager, graphc.jit.to_static(batched)(x, labels), compiled):
        for got, want in zip(results, expected, strict=True):
            assert_close(np.asarray(got), want.array)


def test_backward_reaches_what_the_function_closes_over():
    (model, x, _), (scale,) = model_and_data(), trainable(graphc.to_tensor([2.0, 3.0]))
    found = []
    for over in (looped, vmap, lambda function: graphc.jit.to_static(vmap(function))):
        shift = scale * scale
        (y,) = listed(over(lambda r, s=shift: cond(r[0] > 0, lambda: model(r) * scale, lambda: model(-r) + s))(x))
        (y * y).sum().backward()
        found.append([p.grad.numpy() for p in [*model.parameters(), scale]])
        model.clear_gradients(), scale.clear_grad()
    for got, want in zip(found[1] + found[2], found[0] * 2, strict=True):
        assert_close(got, want)


def test_a_gradient_inside_follows_what_was_computed_outside():
    def function(over, x, weight):
        (slope,) = graphc.grad((weight**3).sum(), weight, create_graph=True)
        return over(lambda row: graphc.grad((row * slope * weight).sum(), [weight, slope], create_graph=True))(x)

    batched, loop = (gradients_of(lambda *args, over=over: function(over, *args)) for over in (vmap, looped))
    assert_same(batched, loop, double(3, 2), double(2))


def test_a_gradient_inside_a_branch():
    def function(x, weight):
        hidden = x * weight
        return cond(x[0] > 0, lambda: graphc.grad(hidden * hidden, weight, create_graph=True)[0], lambda: hidden)

    check(function, np.array([[1.0, 2.0], [-3.0, 4.0]]), double(2), in_axes=(0, None), compiles=False)


def test_a_shared_table_keeps_its_sparse_gradient():
    table = nn.Embedding(1000, 2, sparse=True)
    vmap(table)(graphc.to_tensor([[1, 2], [2, 999]])).sum().backward()
    assert table.weight.grad.value.ids.tolist() == [1, 2, 2, 999]


def test_each_sample_has_its_own_random_numbers():
    def draws(x):
        dropped = F.dropout(x)
        later = cond(x[0] > 0, lambda: graphc.rand([64]), lambda: graphc.randn([64]))
        return [graphc.rand([64]), later, dropped, graphc.grad(dropped.sum(), x)[0]]

    def twice(x):
        return [y for _ in range(2) for y in vmap(vmap(draws))(*trainable(x))]

    for run in (run_eagerly, run_compiled):
        results = run(twice, np.ones((2, 3, 64), "float32"))
        assert_close(results[2], results[3])
        rows = np.concatenate([results[k].reshape(6, 64) for k in (0, 1, 2, 4, 5, 6)])
        assert not any((a == b).all() for a, b in itertools.combinations(rows, 2))


def test_a_test_clone_and_the_text_of_a_batched_program():
    x = normal(3, 40)
    main, _, (y,) = build(vmap(vmap(lambda item: F.relu(F.dropout(item)))), x, unknown=[0])
    name, parsed = y.name, ir.parse(main.to_text())
    assert parsed.to_text() == main.to_text()
    assert_close(static.Executor().run(parsed.clone(for_test=True), {"x0": x}, [name])[0], np.maximum(x, 0))
    with pytest.raises(ir.ParseError, match="cannot batch"):
        ir.parse(main.to_text().replace('op="relu"', 'op="add"'))
