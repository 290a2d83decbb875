"""For tests of what is done to whole Programs. They build into the default ones."""

import numpy as np

import graphc
from graphc import nn, static

ROWS = np.float32([[1, 2], [3, 5], [-2, 0]])


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def weight(name, values, **options):
    start = nn.initializer.Assign(np.float32(values))
    return static.create_parameter(np.shape(values), "float32", attr=graphc.ParamAttr(name, start, **options))


def differentiable(name, shape):
    x = static.data(name, shape)
    x.stop_gradient = False
    return x


def start():
    static.Executor().run(static.default_startup_program())


def run(feed, fetches=(), program=None, **options):
    return static.Executor().run(program, feed, list(fetches), **options)


def stored(name):
    return np.array(static.global_scope().find_var(name).get_tensor())


def for_test():
    return static.default_main_program().clone(for_test=True)


def kinds(program):
    return [op.kind.name for op in program.block.walk()]


def swapping(name, replacement):
    def swap(program):
        return graphc.passes.rewrite(program, lambda op, inputs: replacement(*inputs) if op.kind.name == name else None)

    return swap


def exported(folder, feeds, fetches):
    static.save_inference_model(folder / "model", feeds, fetches, None)
    return static.load_inference_model(folder / "model", None)
