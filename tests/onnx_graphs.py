"""Small ONNX models from text, the published graphs that ship with onnx, and a comparison with ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import graphc
from graphc.tracing.replay import interpret


def model_of(text, opset=18, **initializers):
    """A model from the text of its graph, which may be followed by that of its functions."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in initializers.items())
    return model


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def check(model, *feeds, tolerance=1e-4):
    """Compiled and interpreted, the model must give what ONNX Runtime gives for each list of inputs."""
    program, names, fetches = graphc.onnx.load(model)
    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for arrays in feeds:
        feed = dict(zip(names, map(np.asarray, arrays), strict=True))
        compiled = graphc.static.Executor().run(program, feed, fetches)
        interpreted = interpret(program, feed, [x.value for x in fetches], graphc.static.global_scope().arrays)
        for found, expected in zip(compiled + interpreted, session.run(None, feed) * 2, strict=True):
            np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    return program


def with_random_weights(name):
    """A graph of onnx's test data, whose constant fills become random weights. It ends before its Softmax."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    stored = {tensor.name: tensor for tensor in graph.initializer}
    factors = {node.input[i] for node in graph.node if node.op_type == "BatchNormalization" for i in (1, 4)}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = numpy_helper.to_array(stored[node.input[0]])
        if node.output[0] in factors:
            weight = random.uniform(0.5, 1, shape)
        else:
            weight = random.standard_normal(shape) * (np.sqrt(2 / shape[1:].prod()) if len(shape) > 1 else 0.1)
        graph.initializer.remove(stored[node.input[0]])
        graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    for info in [info for info in graph.input if info.name in stored]:
        graph.input.remove(info)
    graph.node[-1].op_type = "Identity"  # Probabilities of 0 and 1 would hide most errors.
    del graph.node[-1].attribute[:]
    model.ir_version = 10
    return model
