"""Where an operator is easily misread: empty names, rounding, float16, and empty or extreme operands."""

import numpy as np
import pytest
from onnx_graphs import check, floats, ints, model_of

import graphc


def run(model, *arrays):
    program, names, fetches = graphc.onnx.load(model)
    return graphc.static.Executor().run(program, dict(zip(names, arrays, strict=True)), fetches)


def test_an_unnamed_output_is_not_an_omitted_input():
    text = """g (float[2,2] x) => (y) { n, "" = LayerNormalization(x, s)  y = local.Linear(n, x, "") }
        <domain: "local", opset_import: ["": 18]> Linear (a, w, bias) => (r) { r = Gemm(a, w, bias) }"""
    (y,) = run(model_of(text, s=np.float32([1, 1])), np.float32([[10, 12], [100, 104]]))
    np.testing.assert_allclose(y, [[90, 92], [90, 92]], 1e-4)


def test_an_omitted_argument_is_omitted_in_the_specifications_body():
    text = """g (float[2,3] x, int64[2] t) => (y) { y = local.Loss(x, t) }
        <domain: "local", opset_import: ["": 18]> Loss (a, b, w) => (r) { r = NegativeLogLikelihoodLoss(a, b, w) }"""
    assert run(model_of(text), np.float32([[1, 2, 3], [4, 5, 6]]), ints(0, 2)) == [-3.5]


def test_unnamed_outputs_do_not_ask_for_training():
    model = model_of("g (float[1,1] x, float[1] v) => (y) { y = BatchNormalization(x, v, v, v, v) }", 9)
    model.graph.node[0].output.extend([""] * 4)
    np.testing.assert_allclose(run(model, np.float32([[6]]), np.float32([4]))[0], [[8]], 1e-4)


def test_an_omitted_input_before_a_given_one():
    text = 'g (float[1,2,4,4] x, float[1,8,3,3] at, float[1,4,3,3] mask) => (y) { y = DeformConv(x, w, at, "", mask) }'
    check(model_of(text, 19, w=floats(2, 2, 2, 2)), [floats(1, 2, 4, 4), floats(1, 8, 3, 3), floats(1, 4, 3, 3)])


@pytest.mark.parametrize("node", ['Sum(x, "")', 'local.Plus(x, "")', "local.Plus(x)"])
def test_a_required_input_cannot_be_omitted(node):
    text = f"""g (float[2] x) => (y) {{ y = {node} }}
        <domain: "local", opset_import: ["": 18]> Plus (a, b) => (r) {{ r = Add(a, b) }}"""
    with pytest.raises(ValueError, match="cannot have the inputs"):
        graphc.onnx.load(model_of(text))
