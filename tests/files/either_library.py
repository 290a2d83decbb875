"""`python either_library.py LIBRARY save|resume FOLDER`: one script that trains on graphc or on Paddle."""

import importlib
import sys

import numpy as np

paddle = importlib.import_module(sys.argv[1])
resumes, folder = sys.argv[2] == "resume", sys.argv[3]
X = np.linspace(-1, 2, 12, dtype="float32").reshape(4, 3) ** 2


def network():
    return paddle.nn.Sequential(
        paddle.nn.Linear(3, 4), paddle.nn.Tanh(), paddle.nn.LayerNorm(4), paddle.nn.Linear(4, 1)
    )


def optimizers(parameters=None):
    rate = paddle.optimizer.lr.StepDecay(0.05, 2) if parameters else 0.05
    return {
        "adam": lambda: paddle.optimizer.Adam(rate, parameters=parameters),
        "adamw": lambda: paddle.optimizer.AdamW(rate, parameters=parameters),
        "momentum": lambda: paddle.optimizer.Momentum(rate, parameters=parameters),
        "rmsprop": lambda: paddle.optimizer.RMSProp(rate, parameters=parameters),
        "sgd": lambda: paddle.optimizer.SGD(rate, parameters=parameters),
    }


def eager(kind):
    model, path = network(), f"{folder}/eager_{kind}"
    optimizer = optimizers(model.parameters())[kind]()

    def step():
        loss = (model(paddle.to_tensor(X)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        optimizer._learning_rate.step()
        return float(loss)

    if resumes:
        model.set_state_dict(paddle.load(f"{path}.pdparams"))
        optimizer.set_state_dict(paddle.load(f"{path}.pdopt"))
    else:
        step()
        paddle.save(model.state_dict(), f"{path}.pdparams")
        paddle.save(optimizer.state_dict(), f"{path}.pdopt")
    return [step() for _ in range(3)]


def static(kind):
    main, startup, executor = paddle.static.Program(), paddle.static.Program(), paddle.static.Executor()
    with paddle.static.program_guard(main, startup):
        loss = (network()(paddle.static.data("x", [4, 3])) - 1).square().mean()
        optimizers()[kind]().minimize(loss)
    executor.run(startup)

    def step():
        return float(executor.run(main, {"x": X}, [loss])[0])

    if resumes:
        paddle.static.load(main, f"{folder}/static_{kind}", executor)
    else:
        step()
        paddle.static.save(main, f"{folder}/static_{kind}")
    return [step() for _ in range(3)]


def tensors():
    if not resumes:
        half = paddle.to_tensor([1.5, 2.0]).astype("bfloat16")
        paddle.save(half, f"{folder}/half.pdtensor")
        paddle.save({"epoch": 7, "nested": [{"half": half}]}, f"{folder}/mixed.pdparams")
    mixed = paddle.load(f"{folder}/mixed.pdparams")
    halves = [paddle.load(f"{folder}/half.pdtensor"), mixed["nested"][0]["half"]]
    assert all(half.dtype == paddle.bfloat16 for half in halves)
    return [mixed["epoch"], *(number for half in halves for number in half.astype("float32").tolist())]


figures = tensors()
for train in (eager, static):
    for kind in optimizers():
        with paddle.utils.unique_name.guard(), paddle.static.scope_guard(paddle.static.Scope()):
            figures += train(kind)
    paddle.enable_static()
np.save(f"{folder}/{sys.argv[2]}.npy", figures)
