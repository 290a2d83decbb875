"""Every in-place form against its op: the same elements, and the same gradients for the target and the operands."""

import inspect

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import Tensor

ROWS = np.array([2, 0, 2])
ALONG = np.array([[1, 0, 2, 2], [2, 0, 1, 0]])


def ids(array):
    return graphc.to_tensor(array)


# The arguments after the target, from an operand `y` of the target's shape, [3, 4]. Other ops take `y` or nothing.
SCATTERS = [
    ("index_add", lambda y: (ids(ROWS), 0, y)),
    ("index_add", lambda y: (ids(ROWS), 1, y[:, :3], 0.5)),
    ("index_fill", lambda y: (ids(ROWS), 1, -1.0)),
    ("index_fill", lambda y: (ids(ROWS[:2]), 0, y[0, 0])),
    ("index_put", lambda y: ([ids(ROWS)], y)),
    ("index_put", lambda y: ([ids(ROWS)], y, True)),
    ("scatter", lambda y: (ids(ROWS), y)),
    ("scatter", lambda y: (ids(ROWS), y, False)),
    ("scatter", lambda y: (0, ids(ALONG), y)),
    ("scatter_add", lambda y: (0, ids(ALONG), y)),
    *(
        ("put_along_axis", lambda y, how=how, own=own: (ids(ALONG), y[:2], 0, how, own))
        for how in ("assign", "add", "mul", "mean", "amax")
        for own in (True, False)
    ),
]
OTHERS = [
    ("addmm", lambda y: (y[:, :3], y)),
    ("clip", lambda y: (0.4, y.max())),
    ("cumprod", lambda y: (1,)),
    ("cumsum", lambda y: (1,)),
    ("fill_diagonal_tensor", lambda y: (y[:, 0],)),
    ("lerp", lambda y: (y, y.cos())),
    ("masked_fill", lambda y: (y > 0.5, y[0, 0])),
    ("masked_scatter", lambda y: (y > 0.5, y)),
    ("pow", lambda y: (3,)),
    ("renorm", lambda y: (2, 0, 0.5)),
    ("scale", lambda y: (2.0, 1.0)),
]


def plain_ops():
    """Those that take the target alone, or one more operand."""
    for name, form in sorted(vars(Tensor).items()):
        if getattr(form, "in_place_of", None) is None or "bitwise" in name or name[:-1] in ("gcd", "lcm"):
            continue
        needed = [p.name for p in inspect.signature(form).parameters.values() if p.default is p.empty]
        if needed[1:] in ([], ["y"]) and hasattr(Tensor, name[:-1]) and name[:-1] not in dict(OTHERS):
            yield name[:-1], (lambda y: (y,)) if needed[1:] else lambda y: ()


def outcome(name, arguments, target, in_place):
    x, y = (
        graphc.to_tensor(abs(normal(3, 4, dtype="float64", seed=k)) % 0.8 + 0.1, stop_gradient=False) for k in (0, 1)
    )
    whole = {"tracked": x * 1, "untracked": x.detach().clone(), "view": graphc.stack([x, x * 2])}[target]
    part = whole[1] if target == "view" else whole
    result = getattr(part, name + "_" * in_place)(*arguments(y))
    if in_place:
        assert result is part
        result = whole[1] if target == "view" and result.type == x.type else result
    (result.astype("float64") * graphc.arange(12.0, dtype="float64").reshape(result.shape)).sum().backward()
    return [result.numpy(), *(np.zeros((3, 4)) if t.grad is None else t.grad.numpy() for t in (x, y))]


def check(name, arguments):
    for target in ("tracked", "untracked", "view"):
        expected = outcome(name, arguments, target, in_place=False)
        for got, want in zip(outcome(name, arguments, target, in_place=True), expected, strict=True):
            assert_close(got, want)


@pytest.mark.parametrize(("name", "arguments"), SCATTERS + OTHERS)
def test_ops_with_further_arguments(name, arguments):
    check(name, arguments)


def test_all_the_others():
    ops = list(plain_ops())
    assert len(ops) > 60
    for name, arguments in ops:
        check(name, arguments)


def test_a_sum_of_messages_into_zeros_has_their_gradient():
    messages = graphc.to_tensor([[1.0], [2], [3]], stop_gradient=False)
    totals = graphc.zeros([3, 1]).index_add_(ids(ROWS), 0, messages)
    (totals * graphc.to_tensor([[10.0], [20], [30]])).sum().backward()
    assert messages.grad.tolist() == [[30], [10], [30]]


def test_the_version_counts_writes_to_shared_memory():
    x = graphc.zeros([2, 3])
    assert x.inplace_version == 0
    x.add_(1)
    row, apart = x[0], x.clone()
    row[1] = 2
    x.unsqueeze_(0)
    assert (x.inplace_version, row.inplace_version, x.detach().inplace_version, apart.inplace_version) == (3, 3, 3, 0)
    assert graphc.ones([2]).exp_().exp_().inplace_version == 2
