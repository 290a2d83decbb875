"""Reading a Program: the views of its ops, and their scopes."""

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.graph.text.printer import fingerprint
from graphc.nn import functional as F

pytestmark = pytest.mark.usefixtures("static_mode")


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.parts = nn.LayerList([nn.Linear(8, 8), nn.Linear(8, 8)])

    def forward(self, x):
        with static.name_scope("first"):
            x = self.parts[0](x).tanh()
        return self.parts[1](x)


def test_an_op_shows_all_that_it_is():
    x = static.data("x", [-1, 4])
    y = F.softmax(x, 0)
    z = y * y + y
    program = static.default_main_program()
    data, softmax, mul, add = program.ops
    assert program.global_block().ops == program.ops and y.get_defining_op() == softmax
    assert (softmax.name, dict(softmax.attrs), softmax.inputs[0].name) == ("softmax", {"axis": 0}, "x")
    assert (softmax.file, add.results[0].shape, add.line) == (__file__, [-1, 4], softmax.line + 1)
    assert y.all_used_ops() == softmax.users == [mul, add] and data.users == [softmax] and not add.users
    assert repr(softmax) == "softmax(f32[n0,4], axis=0) -> f32[n0,4]"
    z.exp()
    assert [op.name for op in add.users] == ["exp"]
    with pytest.raises(TypeError):
        softmax.attrs["axis"] = 1
    with pytest.raises(AttributeError):
        softmax.name = "relu"
    graph = program.to_networkx()
    assert graph.nodes[1]["attrs"] == {"axis": 0} and graph.edges[0, 1, 0]["type"].dtype is graphc.float32


def test_blocks_and_the_users_of_a_parameter():
    x, layer = static.data("x", [2, 2]), nn.Linear(2, 2)
    y = static.nn.cond(layer(x).sum() > 0, x.exp, x.sin)
    taken, other = y.get_defining_op().blocks
    assert [op.name for op in taken.ops + other.ops] == ["exp", "sin"]
    assert taken.params[0].get_defining_op() is None and taken.params[0].all_used_ops() == taken.ops
    assert taken.results[0].get_defining_op() == taken.ops[0]
    assert [op.name for op in layer.weight.all_used_ops()] == ["matmul"]


def test_a_rule_emits_ops_again_with_their_blocks():
    x = static.data("x", [2, 3])
    y = static.nn.cond(x.sum() > 0, F.softmax(x).exp, x.sin)

    def rule(op, inputs):
        if op.name == "softmax":
            with pytest.raises(ValueError, match="has the attributes"):
                op.emit(*inputs, dim=0)
            return op.emit(inputs[0] * 2, axis=0)
        return op.emit(*inputs) if op.name == "cond" else None

    program, given = graphc.passes.rewrite(static.default_main_program(), rule), abs(normal(2, 3))
    (got,) = static.Executor().run(program, {"x": given}, [y])
    assert_close(got, np.exp(np.exp(2 * given) / np.exp(2 * given).sum(0)))


def test_scopes_follow_layers_and_reach_backward_ops_and_the_text():
    model = nn.Sequential(("body", Block()))
    with static.name_scope('a "model"\n'):
        loss = model(static.data("x", [4, 8])).sum()
    graphc.optimizer.SGD(0.1).minimize(loss)
    program, root = static.default_main_program(), f'a "model"\n/{model.full_name()}/body'
    scopes = [op.scope for op in program.ops if op.name in ("matmul", "tanh", "sgd_update")]
    assert scopes == [f"{root}/first/parts.0", f"{root}/first", f"{root}/parts.1", *["SGD"] * 4]
    parsed = graphc.ir.parse(program.to_text())
    assert [op.scope for op in parsed.ops] == [op.scope for op in program.ops]
    products = []

    def note(differentiated):
        products.extend(op.scope for op in differentiated.ops if op.name in ("matmul", "contract"))
        return differentiated

    graphc.passes.add(program, note, after="autodiff")
    static.Executor().compile(fetch_list=[loss])
    assert set(products[2:]) == set(products[:2])


def test_scopes_are_no_part_of_the_caches_key():
    digests = set()
    for name in "ab":
        with static.program_guard(program := static.Program()), static.name_scope(name):
            static.data("x", [2]).exp()
        digests.add(fingerprint(program))
    assert len(digests) == 1


def test_a_traced_layer_has_scopes():
    graphc.disable_static()
    model = Block()
    compiled = graphc.jit.to_static(lambda x: model(x), full_graph=True)
    compiled(graphc.ones([2, 8]))
    scopes = [op.scope for op in compiled.main_program.ops if op.name == "matmul"]
    assert scopes == [f"{model.full_name()}/first/parts.0", f"{model.full_name()}/parts.1"]
