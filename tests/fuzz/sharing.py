"""Random uses of Layers, Programs, Scopes, views and files, all with colliding names, against NumPy arrays that share
what the tensors should. `python -m fuzz.sharing --count N`, from the tests folder.

Every number stays a small multiple of a half, so the two agree exactly. With GRAPHC_DEVICE=gpu, runs mix devices.
"""

import argparse
import copy
import os
import random
import tempfile
from dataclasses import dataclass, field

import numpy as np

import graphc
from graphc import nn, static
from graphc.framework.defaults import statically

ON_GPU = graphc.get_device() != "cpu"
X = np.float32([[1, 2], [0, -1]])
SLOPE = np.repeat(X.sum(0)[:, None], 2, 1)  # Of sum(X @ w).
VIEWS = [
    (lambda x: x.T if x.ndim > 1 else x[::-1],) * 2,
    (lambda x: x[:1],) * 2,
    (lambda x: x[..., ::-1],) * 2,
    (lambda x: x.reshape([-1]),) * 2,
    (lambda x: x.detach(), lambda x: x[...]),
    (lambda x: x.unsqueeze(0).unbind(0)[0], lambda x: x[...]),
    (lambda x: graphc.from_dlpack(np.from_dlpack(x)) if x.contiguous() is x and not ON_GPU else x, lambda x: x),
    (lambda x: x * 1, lambda x: x.copy()),
    (lambda x: x.clone(), lambda x: x.copy()),
    (lambda x: x.to("float32"), lambda x: x.copy()),
]


@dataclass(eq=False)
class Weight:
    """With `own`, it has its value. Otherwise it is whatever a Scope has under its name."""

    tensor: graphc.Tensor
    layer: nn.Layer | None = None
    own: np.ndarray | None = None
    has_home: bool = False

    @property
    def identity(self):
        return self.tensor.name if self.own is None else self


@dataclass(eq=False)
class Model:
    program: static.Program
    output: graphc.Tensor
    uses: list  # Of weights and factors: the output is the sum of factor * sum(X @ weight).
    trains: bool = False
    checkpoints: list = field(default_factory=list)


class World:
    def __init__(self, seed, folder):
        self.rng, self.folder, self.file_count = random.Random(seed), folder, 0
        self.scopes = {static.global_scope(): {}, static.Scope(): {}}
        self.weights, self.models, self.tensors, self.files = [], [], [], []

    def numbers(self, shape=(2, 2)):
        return np.float32(np.reshape([self.rng.randint(-9, 9) for _ in range(int(np.prod(shape)))], shape))

    def path(self):
        self.file_count += 1
        return os.path.join(self.folder, f"file{self.file_count}")

    def scope(self):
        return self.rng.choices(list(self.scopes), [3, 1])[0]

    def executor(self):
        return static.Executor(self.rng.choice(["cpu", "gpu"]) if ON_GPU else None)

    def entered(self, weight, scope):
        """The array that a run there uses. The first Scope shares a weight's own, and a later one copies it."""
        held = self.scopes[scope]
        if weight.identity not in held:
            held[weight], weight.has_home = weight.own.copy() if weight.has_home else weight.own, True
        return held[weight.identity]

    def eager_array(self, weight):
        return self.scopes[static.global_scope()][weight.identity] if weight.own is None else weight.own

    def new_layer(self, first):
        with graphc.utils.unique_name.guard():
            attr = graphc.ParamAttr(self.rng.choice([None, None, "w"]), nn.initializer.Assign(first))
            return nn.Linear(2, 2, attr, False)

    def build_eagerly(self):
        layer = self.new_layer(first := self.numbers())
        self.weights.append(Weight(layer.weight, layer, first))

    def build_statically(self):
        with statically(), static.program_guard(static.Program(), startup := static.Program()):
            layer = self.new_layer(first := self.numbers())
        self.weights.append(weight := Weight(layer.weight, layer))
        for scope, held in self.scopes.items():
            self.executor().run(startup, scope=scope)
            held.setdefault(weight.identity, first.copy())[...] = first

    def deep_copy(self):
        if (weight := self.rng.choice(self.weights)).own is not None and weight.layer:
            layer = copy.deepcopy(weight.layer)
            self.weights.append(Weight(layer.weight, layer, weight.own.copy()))

    def build_program(self):
        uses = [(self.rng.choice(self.weights), factor) for factor in (1, 2, 4)[: self.rng.randint(1, 3)]]
        trains, in_branch = self.rng.random() < 0.7, self.rng.random() < 0.2

        def total():
            return sum(factor * (x @ weight.tensor).sum() for weight, factor in uses)

        with statically(), static.program_guard(program := static.Program(), static.Program()):
            x = static.data("x", [2, 2])
            output = static.nn.cond(x[0, 0] > 0, total, lambda: x.sum()) if in_branch else total()
            if trains:
                listed = self.rng.choice([None, [weight.tensor for weight, _ in uses]])
                with graphc.utils.unique_name.guard():
                    graphc.optimizer.SGD(0.5, listed).minimize(output)
        self.models.append(Model(program, output, uses, trains))

    def run(self):
        model, scope = self.rng.choice(self.models), self.scope()
        arrays = [(self.entered(weight, scope), factor) for weight, factor in model.uses]
        (found,) = self.executor().run(model.program, {"x": X}, [model.output], scope=scope)
        assert found == sum(factor * (X @ array).sum() for array, factor in arrays)
        for array, factor in arrays if model.trains else ():
            array -= 0.5 * factor * SLOPE

    def step_eagerly(self):
        weight = self.rng.choice(self.weights)
        x = graphc.to_tensor(X, place=weight.tensor.place, stop_gradient=False)
        loss, due = (x @ weight.tensor).sum(), self.eager_array(weight).sum(1)
        if self.models and self.rng.random() < 0.5:
            self.run()  # Whatever that writes, the gradient is that of what was computed.
        weight.tensor.grad = None
        loss.backward()
        assert x.grad.tolist() == [due.tolist()] * 2
        graphc.optimizer.SGD(0.5, [weight.tensor]).step()
        self.eager_array(weight)[...] -= 0.5 * SLOPE

    def any_tensor(self):
        weight = self.rng.choice(self.weights)
        return self.rng.choice([(weight.tensor, self.eager_array(weight)), *self.rng.choices(self.tensors, k=1)])

    def view(self):
        (tensor, array), (ours, numpys) = self.any_tensor(), self.rng.choice(VIEWS)
        self.tensors.append((ours(tensor), numpys(array)))

    def write(self):
        tensor, array = self.any_tensor()
        new, how = self.numbers(array.shape), self.rng.randrange(4)
        with graphc.no_grad():
            if how == 0:
                tensor.set_value(new)
                array[...] = new
            elif how == 1:
                tensor[0], array[0] = graphc.to_tensor(new[0], place=tensor.place), new[0]
            elif how == 2:
                tensor.data.add_(graphc.to_tensor(new, place=tensor.place))
                array += new
            else:
                tensor[[-1]], array[[-1]] = 3, 3

    def seen(self, weight, scope):
        return self.scopes[scope].get(weight.identity, weight.own)

    def keep_state(self):
        model, scope = self.rng.choice(self.models), self.scope()
        weight = self.rng.choice(model.uses)[0]
        self.tensors.append((weight.tensor.get_value(scope), self.seen(weight, scope).copy()))

    def checkpoint(self):
        model, scope = self.rng.choice(self.models), self.scope()
        with static.scope_guard(scope):
            if not model.checkpoints or self.rng.random() < 0.4:
                static.save(model.program, path := self.path())
                model.checkpoints.append((path, [self.seen(weight, scope).copy() for weight, _ in model.uses]))
                return
            path, arrays = self.rng.choice(model.checkpoints)
            static.load(model.program, path)
        for (weight, _), array in zip(model.uses, arrays, strict=True):
            self.entered(weight, scope)[...] = array

    def state_dict(self):
        if (weight := self.rng.choice(self.weights)).layer is None:
            return
        if not self.files or self.rng.random() < 0.4:
            graphc.save(weight.layer.state_dict(), path := self.path() + self.rng.choice(["", ".pdparams"]))
            self.files.append((path, self.eager_array(weight).copy()))
        else:
            path, self.eager_array(weight)[...] = self.rng.choice(self.files)
            weight.layer.set_state_dict(graphc.load(path))

    def export_and_load(self):
        model, source, target, path = self.rng.choice(self.models), self.scope(), self.scope(), self.path()
        with static.scope_guard(source):
            static.save_inference_model(path, model.program.var("x"), model.output, None, program=model.program)
        with static.scope_guard(target):
            program, _, (output,) = static.load_inference_model(path, None)
        originals = {weight.identity: weight for weight, _ in model.uses}
        loaded = {
            identity: Weight(tensor, own=self.seen(weight, source).copy())
            for (identity, weight), tensor in zip(originals.items(), program.all_parameters(), strict=True)
        }
        for weight in loaded.values():
            self.entered(weight, target)
        self.weights += loaded.values()
        self.models.append(Model(program, output, [(loaded[weight.identity], factor) for weight, factor in model.uses]))

    def add_head(self):
        model, first = self.rng.choice(self.models), self.numbers()
        if model.trains or model.checkpoints:
            return
        with statically(), static.program_guard(model.program, startup := static.Program()):
            head = self.new_layer(first)
            model.output = model.output + 8 * head(model.program.var("x")).sum()
        self.weights.append(weight := Weight(head.weight, head))
        model.uses.append((weight, 8))
        for scope, held in self.scopes.items():
            self.executor().run(startup, scope=scope)
            held.setdefault(weight.identity, first.copy())[...] = first

    def check(self):
        for tensor, array in [*self.tensors, *((weight.tensor, self.eager_array(weight)) for weight in self.weights)]:
            assert tensor.tolist() == array.tolist()
        for scope in self.scopes:
            for weight in self.weights:
                assert weight.tensor.get_value(scope).tolist() == self.seen(weight, scope).tolist()


ACTIONS = {
    **dict.fromkeys(["build_eagerly", "build_statically", "deep_copy", "keep_state", "export_and_load", "add_head"], 1),
    **dict.fromkeys(["build_program", "step_eagerly", "checkpoint", "state_dict"], 2),
    **dict.fromkeys(["run", "view", "write"], 4),
}


def check_sharing(seed, length=40):
    with tempfile.TemporaryDirectory() as folder, static.scope_guard(static.Scope()):
        world = World(seed, folder)
        world.tensors.append((graphc.to_tensor(first := world.numbers()), first))
        actions = ["build_eagerly", "build_program", *world.rng.choices([*ACTIONS], [*ACTIONS.values()], k=length)]
        for done, action in enumerate(actions, 1):
            try:
                getattr(world, action)()
                if world.rng.random() < 0.5 or done == len(actions):  # Reading could hide a fault.
                    world.check()
            except Exception as error:
                error.add_note(f"seed {seed}: {' '.join(actions[:done])}")
                raise


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--start", type=int, default=0)
    options = parser.parse_args()
    for number in range(options.start, options.start + options.count):
        check_sharing(number)
    print(f"{options.count} sequences agree")
