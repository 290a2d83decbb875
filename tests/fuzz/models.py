"""Random models, each one Python function that builds a Program in static mode and is its own oracle in eager mode."""

import dataclasses
import itertools

import numpy as np

import graphc
from graphc import nn, static
from graphc.nn import functional as F

WIDTH, ROWS, LAYERS, FLAGS, IDS = 3, 4, 3, 2, 5
NORMS = ({}, {"use_global_stats": False}, {"use_global_stats": True})
OPTIMIZERS = (
    lambda **given: graphc.optimizer.SGD(0.05, **given),
    lambda **given: graphc.optimizer.Momentum(0.05, 0.8, **given),
    lambda **given: graphc.optimizer.Adam(0.05, epsilon=1e-2, **given),
)


@dataclasses.dataclass(eq=False)
class Statement:
    """Makes one more [rows, WIDTH] value from values `a` and `b`. `choice` picks its layer, flag or optimizer."""

    kind: str
    a: int
    b: int
    choice: int
    bodies: tuple = ()


def draw_statements(rng, count, known, depth, optimizers):
    """`optimizers` yields the numbers of those that are left."""
    kinds = ["linear"] * 4 + ["norm", "norm", "dropout", "gelu", "gelu", "silu", "mul", "mul", "embed", "frozen"]
    kinds += ["stop", "slope", "slope", "weight_slope", "minimize"] + ["cond", "cond", "loop"] * (depth < 2)
    statements = []
    for size in range(known, known + count):
        kind, bodies = rng.choice(kinds), ()
        choice = next(optimizers, None) if kind == "minimize" else rng.randrange(6)
        if kind in ("cond", "loop"):
            inner = (rng.randint(1, 3) for _ in range(2 if kind == "cond" else 1))
            bodies = tuple(draw_statements(rng, n, size + (kind == "loop"), depth + 1, optimizers) for n in inner)
        latest = size - 1 if rng.random() < 0.7 else rng.randrange(size)
        statements.append(
            Statement("linear" if choice is None else kind, latest, rng.randrange(size), choice or 0, bodies)
        )
    return statements


def walk(statements):
    for statement in statements:
        yield statement
        yield from walk(itertools.chain(*statement.bodies))


class Steeper(graphc.autograd.PyLayer):
    """The sine, with a derivative that is not the sine's."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1.5 + ctx.saved_tensor()[0].cos())


def straight_through(x):
    change = x.tanh() - x
    change.stop_gradient = True
    return x + change


# The op that each replaces, and what it puts there.
SWAPS = {
    "smooth": ("gelu", lambda x, *_: x.tanh() * 0.7),
    "no_dropout": ("dropout", lambda x, *_: x),
    "no_silu": ("silu", lambda x: x),
    "py_layer": ("gelu", Steeper.apply),
    "straight_through": ("silu", straight_through),
}
INEXACT_SWAPS = {"py_layer", "straight_through"}


class Weights(nn.Layer):
    def __init__(self, seed):
        super().__init__()
        rng = np.random.default_rng(seed)

        def start(*shape):
            return nn.initializer.Assign(rng.standard_normal(shape) * 0.6)

        self.linears = nn.LayerList(nn.Linear(WIDTH, WIDTH, start(WIDTH, WIDTH), start(WIDTH)) for _ in range(LAYERS))
        self.norms = nn.LayerList(nn.BatchNorm1D(WIDTH, epsilon=0.1, bias_attr=start(WIDTH), **mode) for mode in NORMS)
        self.table = nn.Embedding(IDS, WIDTH, sparse=True, weight_attr=start(IDS, WIDTH))
        self.linears[-1].bias.stop_gradient = True


class Model:
    """What the two modes share."""

    def __init__(self, seed):
        with graphc.utils.unique_name.guard():
            self.weights = Weights(seed)
        self.feeds = {}

    def run(self, statements, values):
        values = list(values)
        for statement in statements:
            values.append(self.statement(statement, values))
        return values

    def statement(self, s, values):
        a, b = values[s.a], values[s.b]
        match s.kind:
            case "linear":
                return self.use(self.weights.linears[s.choice % LAYERS], a)
            case "frozen":
                weight = self.weights.linears[s.choice % LAYERS].weight
                return a @ self.frozen(weight)
            case "norm":
                return self.normalize(self.weights.norms[s.choice % len(NORMS)], a)
            case "embed":
                return a + self.use(self.weights.table, self.feeds["ids"])
            case "dropout" | "gelu" | "silu":
                return self.activate(s.kind, a)
            case "mul":
                return (a * b).tanh()
            case "stop":
                stopped = a * 0.9
                stopped.stop_gradient = True
                return stopped * b
            case "slope":
                slope = self.gradient((a * a).mean(), b)
                return (a if slope is None else a + slope).tanh()
            case "weight_slope":
                slope = self.gradient((a * a).mean(), self.parameter(self.weights.linears[s.choice % LAYERS].weight))
                return (b if slope is None else b + b @ slope).tanh()
            case "minimize":
                self.minimize(s, F.mse_loss(a, self.feeds["label"]))
                return a * 1
            case "cond":
                branches = [lambda body=body: self.run(body, values)[-1] for body in s.bodies]
                return static.nn.cond(self.feeds[f"flag{s.choice % FLAGS}"], *branches) * 1
            case "loop":

                def step(count, carry):
                    return [count + 1, self.iteration(s.bodies[0], values, carry).tanh()]

                first = [graphc.zeros([], "int64"), a]
                return static.nn.while_loop(lambda count, _: count < s.choice % 3, step, first)[1] * 1


class Static(Model):
    def __init__(self, seed):
        super().__init__(seed)
        self.program, self.startup = static.default_main_program(), static.default_startup_program()
        self.steps = {}  # For each `minimize`: what it returned, or None if it was refused.
        rows = ROWS if seed % 2 else -1
        self.feeds = {name: static.data(name, [rows, WIDTH]) for name in ("x", "label")}
        self.feeds |= {"ids": static.data("ids", [rows], "int64")}
        self.feeds |= {f"flag{k}": static.data(f"flag{k}", [], "bool") for k in range(FLAGS)}
        self.feeds["x"].stop_gradient = False

    def parameter(self, weight):
        return self.program.var(weight.name) if self.program.has_var(weight.name) else weight

    def use(self, layer, x):
        return layer(x)

    normalize = use

    def frozen(self, weight):
        weight.stop_gradient = True
        reading = weight * 1
        weight.stop_gradient = False
        return reading

    def activate(self, kind, x):
        return F.dropout(x, 0.3) if kind == "dropout" else getattr(F, kind)(x)

    def iteration(self, body, values, carry):
        return self.run(body, [*values, carry])[-1]

    def gradient(self, target, source):
        return graphc.grad(target, source, allow_unused=True)[0]

    def minimize(self, statement, loss):
        try:
            self.steps[statement] = OPTIMIZERS[statement.choice % len(OPTIMIZERS)]().minimize(loss, self.startup)
        except ValueError as error:
            assert "no trainable parameter" in str(error)
            self.steps[statement] = None


class Eager(Model):
    def __init__(self, seed, steps):
        super().__init__(seed)
        self.steps, self.optimizers = steps, {}
        self.training, self.swaps, self.skipped = True, [], set()
        self.readings, self.carries = {}, []

    def evaluate(self, statements, feed):
        self.feeds, self.readings = {name: graphc.to_tensor(array) for name, array in feed.items()}, {}
        self.feeds["x"].stop_gradient = False
        return [value.numpy() for value in self.run(statements, [self.feeds["x"]])]

    def parameter(self, weight):
        return weight

    def read(self, weight):
        """A step gives the weight another leaf, and a Program's gradient is the sum over all that it has had."""
        reading = weight * 1
        self.readings.setdefault(weight.name, []).append(reading)
        return reading

    def use(self, layer, x):
        if isinstance(layer, nn.Embedding):
            return self.read(layer.weight)[x]
        return x @ self.read(layer.weight) + self.read(layer.bias)

    def frozen(self, weight):
        return graphc.to_tensor(weight.numpy())

    def normalize(self, layer, x):
        by_batch = self.training if layer._use_global_stats is None else not layer._use_global_stats
        mean, variance = graphc.to_tensor(layer._mean.numpy()), graphc.to_tensor(layer._variance.numpy())
        if by_batch:
            mean, variance = x.mean(0), x.var(0, unbiased=False)
            for running, batch in ((layer._mean, mean), (layer._variance, variance)) if self.training else ():
                running.set_value(running.numpy() * 0.9 + batch.numpy() * 0.1)
        return (x - mean) / (variance + 0.1).sqrt() * self.read(layer.weight) + self.read(layer.bias)

    def activate(self, kind, x):
        usual = F.dropout(x, 0.3, training=self.training) if kind == "dropout" else getattr(F, kind)(x)
        swap = next((SWAPS[name][1] for name in self.swaps if SWAPS[name][0] == kind), None)
        return (usual if swap is None else swap(x)) * 1

    def iteration(self, body, values, carry):
        self.carries.append(carry * 1)
        result = self.run(body, [*values, self.carries[-1]])[-1]
        self.carries.pop()
        return result

    def gradient(self, target, source):
        """As in Paddle, one that is taken in a loop does not reach into earlier iterations."""
        sources = [x for x in self.readings.get(source.name, [source]) if not x.stop_gradient]
        stops = [carry for carry in self.carries if carry is not source]
        if (source.is_parameter and source.name not in self.readings) or not sources:
            return None
        found = graphc.grad(target, sources, create_graph=True, allow_unused=True, no_grad_vars=stops)
        parts = [part for part in found if part is not None]
        return sum(parts) if parts else None

    def minimize(self, statement, loss):
        if statement in self.skipped:
            return
        trained = {parameter.name for parameter, _ in (self.steps[statement] or ((), ()))[1]}
        pairs = []
        for parameter in self.weights.parameters():
            gradient = self.gradient(loss, parameter)
            if parameter.name in trained:  # A Program also steps what only a branch that was not taken uses.
                pairs.append((parameter, graphc.zeros_like(parameter) if gradient is None else gradient.detach()))
            else:
                assert gradient is None or not gradient.numpy().any(), f"{parameter.name} is not trained"
        make = OPTIMIZERS[statement.choice % len(OPTIMIZERS)]
        self.optimizers.setdefault(statement, make(parameters=self.weights.parameters())).apply_gradients(pairs)
