"""Programs that between them use every part of the text format."""

import numpy as np

import graphc
from graphc import nn, static
from graphc.framework.defaults import statically


def built(function):
    """The main and startup Programs that `function` records, and what it returns."""
    main, startup = static.Program(), static.Program()
    with statically(), static.program_guard(main, startup), graphc.utils.unique_name.guard():
        return main, startup, function()


def training():
    x, label = static.data("x", [-1, 4]), static.data("label", [-1, 1], "int64")
    hidden = nn.functional.dropout(nn.BatchNorm1D(6)(nn.Linear(4, 6)(x)), 0.25)
    loss = nn.functional.cross_entropy(nn.Linear(6, 3)(hidden), label)
    graphc.optimizer.Adam(graphc.optimizer.lr.StepDecay(0.05, 2)).minimize(loss)
    return [loss]


def control_flow():
    x = static.data("x", [-1, 4])
    x.stop_gradient = False
    y = static.nn.cond(x.sum() > 0, lambda: graphc.concat([x, x]), lambda: x * 0.1)
    start = graphc.full([], 0, "int64")
    _, z = static.nn.while_loop(lambda i, z: i < 3, lambda i, z: [i + 1, z * y], [start, y])
    return [z, graphc.masked_select(x, x > 0), *static.gradients([z], [x])]


def convolution():
    image = static.data("x", [-1, 4]).reshape([1, 1, -1, 4])
    pooled = nn.functional.max_pool2d(nn.Conv2D(1, 2, 3, padding=1)(image), 2)
    return [pooled * graphc.to_tensor(np.float32([0.1, -0.0])), graphc.sort(pooled.flatten())[::-2]]


SAMPLES = [training, control_flow, convolution]
FEED = {"x": np.linspace(-1, 2, 24, dtype="float32").reshape(6, 4), "label": np.arange(6).reshape(6, 1) % 3}


def feed_for(program):
    return {name: array for name, array in FEED.items() if program.find(name) is not None}
