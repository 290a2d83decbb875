"""Random Python, run eagerly and under `to_static`: results, gradients, output and all reachable state must agree."""

import argparse
import collections
import contextlib
import io
import linecache
import multiprocessing
import random
import textwrap
import warnings
from unittest import mock

import numpy as np
from observing import assert_same, observed

import graphc
from graphc.jit.native import NativeFunction
from graphc.tracing.replay import interpret

MODULE = """
import types
import graphc
from graphc import nn

SCALE, CALLS, OFFSET = 0.5, 0, graphc.full([3], 0.25, "float64")
config = types.SimpleNamespace(rate=0.75, flag=True, sizes=[1, 2])

def make_helper():
    total = 0
    def helper(self, a, b, k, cache):
        nonlocal total
        global CALLS
        c = a * 1
{helper}
        return c
    return helper

helper = make_helper()

class Model(nn.Layer):
    factor = 1.5

    def __init__(self):
        super().__init__()
        self.sub, self.drop, self.norm = nn.Linear(3, 3), nn.Dropout(0.5), nn.BatchNorm1D(3)
        self.w = self.create_parameter([3])
        self.register_buffer("buffer", graphc.zeros([2, 3]))
        self.memory, self.count, self.log, self.options = graphc.ones([3]), 0, [], {{"mode": "a"}}
        self.to(dtype="float64")

    def forward(self, x, y, k, cache):
        global CALLS
        a, b, c, total = x * 1, y, x + y, 0
{forward}
        return {result}
"""
VIEWS = ["{}[::-1]", "{}[:, ::-1]", "{}.reshape([-1, 3])", "{}.T.T", "{}.detach()", "{}.data", "{}[None][0]", "{}"]
ROWS = ["self.w", "self.memory", "self.buffer[0]", "cache['row']", "OFFSET", "{}[0]", "{}.mean(0)", "{}[-1]"]
NUMBERS = ["SCALE", "config.rate", "self.factor", "k", "0.5", "(self.count % 3)", "len(config.sizes)", "(1 / len(a))"]
PYTHON_TESTS = ["config.flag", "self.training", "self.options['mode'] == 'a'", "k > 1", "a.shape[0] > 2", "CALLS % 2"]
WRITES = [
    "{v}.scale_(0.5)", "{v}.add_({t})", "{v}[0] = {r}", "{v}[0].zero_()", "{v}[:, 1] = {t}[:, 0]", "{v}[1][2] = {n}",
    "{v}.reshape([-1])[4] = 0.5", "{v}.T[0].add_({t}.sum(1))", "{v}.data.scale_(0.75)", "{v}[{v} > 0.5] = 0.25",
    "{v}.unbind(1)[1].fill_(0.5)", "self.buffer[1] = {r}", "self.memory[1] = {t}.mean()", "self.w.data.scale_(0.9)",
    "cache['row'].add_({r})", "self.buffer.scale_(0.5)",
]  # fmt: skip
EFFECTS = [
    "self.memory = {r} * 1", "self.buffer = graphc.stack([{r}, {r}])", "self.count += 1", "self.log.append({t}.sum())",
    "cache['row'] = cache['row'] * 0.5 + {r}", "cache['last'] = {t}.max()", "CALLS += 1", "total += 1",
    "self.options['seen'] = self.options.get('seen', 0) + 1", "cache['items'].append({t}.mean().item())",
    "print('at', k, f'{{{v}.sum().item():.4f}}')", "assert {t}.max() < 50, 'too large'", "self.extra = {t} * 2",
    "{v} = {v} * (1 + total / 8)", "{v} = {v} + (0 if self.w.grad is None else self.w.grad.tanh())",
]  # fmt: skip


class Writer:
    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), iter(range(1000))

    def variable(self):
        return self.rng.choice("abc")

    def number(self):
        return self.rng.choice(NUMBERS)

    def row(self):
        return self.rng.choice(ROWS).format(self.variable())

    def tensor(self, depth=2):
        if depth == 0 or self.rng.random() < 0.2:
            return self.variable()
        inner = self.tensor(depth - 1)
        forms = [
            lambda: f"({inner} * {self.number()}).tanh()",
            lambda: f"({inner} + {self.row()})",
            lambda: f"({inner} * {self.tensor(depth - 1)}).sin()",
            lambda: f"self.{self.rng.choice(['sub', 'sub', 'drop', 'norm'])}({inner})",
            lambda: f"({inner} * 2 if {self.test(0)} else {self.tensor(depth - 1)} - 1)",
            lambda: self.rng.choice(VIEWS).format(inner),
        ]
        return self.rng.choices(forms, [3, 3, 2, 3, 1, 2])[0]()

    def test(self, depth=1):
        if depth and self.rng.random() < 0.3:
            return self.rng.choice(["not {}", "({} and {})", "({} or {})"]).format(self.test(0), self.test(0))
        if self.rng.random() < 0.3:
            return self.rng.choice(PYTHON_TESTS)
        measure = self.variable() + self.rng.choice([".mean()", "[0, 1]", ".sin().sum()"])
        return f"{measure} > {self.rng.uniform(-0.4, 0.4):.4f}"

    def filled(self, forms):
        return self.rng.choice(forms).format(v=self.variable(), t=self.tensor(1), r=self.row(), n=self.number())

    def aliased_write(self):
        view, whole, other = self.rng.sample("abc", 3)
        write = self.rng.choice(WRITES[:11]).format(v=self.rng.choice([view, whole]), t=other, r=self.row(), n=0.5)
        return (
            f"{view} = {self.rng.choice(VIEWS).format(whole)}\n{write}\n{other} = ({other} + {view} * {whole}).tanh()"
        )

    def block(self, count, depth, in_loop, result, calls):
        return "\n".join(self.statement(depth, in_loop, result, calls) for _ in range(count))

    def statement(self, depth, in_loop, result, calls):
        def inner(is_loop=in_loop):
            return textwrap.indent(self.block(self.rng.randint(1, 2), depth - 1, is_loop, result, calls), "    ")

        v, i = self.variable(), f"i{next(self.names)}"
        jump = self.rng.choice([f"return {result()}", *["break", "continue"] * 2 * in_loop])
        over = self.rng.choice(["range(2)", "range(len(a))", "range(k)"])
        simple = [
            (6, lambda: f"{v} = {self.tensor()}"),
            (3, lambda: self.filled(WRITES)),
            (2, self.aliased_write),
            (1, lambda: f"with graphc.no_grad():\n    {self.filled(WRITES)}"),
            (4, lambda: self.filled(EFFECTS)),
            (0.5, lambda: f"{v} = {self.tensor()} * 1\n{v}.stop_gradient = True"),
            (calls, lambda: f"{v} = helper(self, {self.tensor(1)}, {self.variable()}, k, cache)"),
            (1 + in_loop, lambda: f"if {self.test()}:\n    {jump}"),
        ]
        compound = [
            (2, lambda: f"if {self.test()}:\n{inner()}"),
            (1.5, lambda: f"if {self.test()}:\n{inner()}\nelse:\n{inner()}"),
            (1, lambda: f"{i} = 0\nwhile {i} < 3 and {self.test(0)}:\n    {i} += 1\n{inner(True)}"),
            (1, lambda: f"for {i} in {over}:\n    {v} = {v} + {i} / 4\n{inner(True)}"),
            (0.5, lambda: f"for {i} in {self.variable()} * 1:\n    {v} = ({v} + {i}).tanh()\n{inner(True)}"),
            (1, lambda: f"{i} = [{v}.mean(0)]\nfor _ in {over}:\n{inner(True)}\n    {i}.append({self.row()} * 1)\n"
                        f"{v} = {v} + graphc.stack({i}).mean(0)"),
        ]  # fmt: skip
        weights, forms = zip(*simple, *(compound if depth else ()), strict=True)
        return self.rng.choices(forms, weights)[0]()

    def module(self):
        form = self.rng.choice(["{}", "{}, {}.sum()", "{{'first': {}, 'rest': [{}, k]}}"])

        def result():
            return form.format(self.tensor(1), self.variable())

        helper = self.block(self.rng.randint(1, 2), 1, False, self.variable, 0)
        forward = self.block(self.rng.randint(2, 5), 2, False, result, 1)
        return MODULE.format(
            helper=textwrap.indent(helper, " " * 8), forward=textwrap.indent(forward, " " * 8), result=result()
        )


def change(rng, space, model, hooks):
    """One of the things that a script does between two calls."""

    def hook():
        if hooks:
            return hooks.pop().remove()
        hooks.append(model.sub.register_forward_post_hook(lambda layer, inputs, output: output + model.memory))

    changes = [
        lambda: space.update(SCALE=rng.random()),
        lambda: space.update(OFFSET=graphc.full([3], rng.random(), "float64")),
        lambda: setattr(space["config"], "rate", rng.random()),
        lambda: setattr(space["config"], "flag", not space["config"].flag),
        lambda: space["config"].sizes.append(3),
        lambda: setattr(rng.choice([model, type(model)]), "factor", rng.random()),
        lambda: model.options.update(mode=rng.choice("ab")),
        lambda: model.train(not model.training),
        lambda: setattr(model.w, "stop_gradient", not model.w.stop_gradient),
        lambda: model.w.set_value(np.full(3, rng.random())),
        lambda: setattr(model, "memory", graphc.full([3], rng.random(), "float64")),
        lambda: model.clear_gradients(rng.random() < 0.5),
        hook,
    ]
    rng.choice(changes)()


def history(seed, text, wrap):
    """What can be seen after each of several calls."""
    rng, data, space, hooks = random.Random(seed), np.random.default_rng(seed), {"__name__": "drawn"}, []
    graphc.seed(seed)
    exec(compile(text, f"<function {seed}>", "exec"), space)
    model = wrap(space["Model"]())
    cache, retains, rows, k = {"row": graphc.ones([3], "float64"), "items": []}, rng.random() < 0.7, 2, 2
    varies = rng.random() < 0.5
    for _ in range(4):
        rows, k = rng.choice([rows, rows, 3, 4]), rng.choice([k, k, 0, 1, 3])
        x, y = (graphc.to_tensor(data.uniform(-1, 1, (rows, 3)), stop_gradient=stop) for stop in (False, True))
        if varies:
            x, y = rng.choice([(x, x), (x, x * 1), (x, graphc.to_tensor(y, stop_gradient=False))])
        with contextlib.redirect_stdout(io.StringIO()) as output:
            try:
                result = model(x, y, k, cache)
            except AssertionError as error:
                result = str(error)
        yield observed([result, x, y, cache, output.getvalue(), model, space["CALLS"], graphc.rand([1])])
        first = result["first"] if isinstance(result, dict) else result[0] if isinstance(result, tuple) else result
        if isinstance(first, graphc.Tensor) and not first.stop_gradient:
            try:
                (first * first).sum().backward(retain_graph=retains)
            except ValueError as error:
                yield "freed" if "freed" in str(error) else str(error)
                return
        yield observed([x.grad, [parameter.grad for parameter in model.parameters()]])
        for _ in range(rng.choice([0, 1, 2])):
            change(rng, space, model, hooks)


def interpreted():
    """Run the Programs in NumPy, which tests all but the code generator, in a tenth of the time."""

    def start(self, program, names):
        self.program, self.names = program, names

    def on_arrays(self, arrays, card=None):
        given = dict(zip(self.names, arrays, strict=True))
        return interpret(self.program, given, self.program.block.results, given)

    def call(self, tensors):
        return list(map(graphc.to_tensor, on_arrays(self, [x.array for x in tensors])))

    return mock.patch.multiple(NativeFunction, __init__=start, on_arrays=on_arrays, __call__=call)


def check_function(seed, natively=True):
    """Returns the first reason for which a call ran eagerly, or None if all compiled whole."""
    text, file = Writer(seed).module(), f"<function {seed}>"
    linecache.cache[file] = len(text), None, text.splitlines(True), file
    try:
        with warnings.catch_warnings(record=True) as caught, contextlib.nullcontext() if natively else interpreted():
            warnings.simplefilter("always")
            wanted = list(history(seed, text, lambda model: model))
            for step, (want, got) in enumerate(zip(wanted, history(seed, text, graphc.jit.to_static), strict=True)):
                if want == "freed":  # Eager code itself has raised, so there is nothing more to compare with.
                    break
                assert_same(got, want, f"{['after call', 'after backward'][step % 2]} {step // 2}")
    except Exception as error:
        error.add_note(f"seed {seed}:\n{text[text.index('def make_helper') :]}")
        raise
    finally:
        del linecache.cache[file]
    return next(
        (str(found.message).partition("eagerly: ")[2] for found in caught if "eagerly" in str(found.message)), None
    )


def _job(job):
    try:
        return job[0], check_function(*job), None
    except Exception as error:
        return job[0], None, f"{type(error).__name__}: {str(error).strip()[:200]}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--native-every", type=int, default=1, help="the others' Programs are interpreted")
    options, reasons, failures = parser.parse_args(), collections.defaultdict(list), 0
    jobs = [(seed, seed % options.native_every == 0) for seed in range(options.start, options.start + options.count)]
    with multiprocessing.Pool(options.jobs, maxtasksperchild=50) as pool:
        for seed, reason, failure in pool.imap_unordered(_job, jobs):
            reasons[reason and reason[:110]].append(seed)
            if failure:
                failures += 1
                print(f"seed {seed}: {failure}", flush=True)
    whole = len(reasons.pop(None, ())) - failures
    for reason, seeds in sorted(reasons.items(), key=lambda pair: -len(pair[1])):
        print(f"{len(seeds)} ran eagerly, such as seed {seeds[0]}: {reason}")
    print(f"{options.count - failures} of {options.count} functions agree, and {whole} compiled whole in every call")
    raise SystemExit(bool(failures))
