"""Check what is done to Programs: `python -m fuzz.sequences --count 3000`.

A random model is differentiated, trained, cloned, pruned, rewritten, printed and exported, in a random order. After
each step a run must give the values and the weights of the same model run eagerly. Pruned runs and the last run are
compiled, and the others interpreted.
"""

import contextlib
import os
import random
import sys
import tempfile
import warnings

import numpy as np
from runs import scope_contents

import graphc
from fuzz import models
from fuzz.models import FLAGS, IDS, ROWS, SWAPS, WIDTH, Statement
from fuzz.seeds import main
from graphc import static
from graphc.framework.defaults import statically
from graphc.runtime.compiler import differentiated
from graphc.runtime.options import Options
from graphc.tracing import random_bits
from graphc.tracing.replay import interpret

ACTIONS = ("gradients", "minimize", "minimize", "clone", "for_test", "prune", "rewrite", "add_pass", "text", "export")


def swapping(name):
    kind, replacement = SWAPS[name]

    def swap(program):
        return graphc.passes.rewrite(program, lambda op, inputs: replacement(*inputs) if op.kind.name == kind else None)

    return swap


class Sequence:
    def __init__(self, seed, folder):
        self.rng, self.folder, self.scope = random.Random(seed), folder, static.global_scope()
        self.spare_optimizers = iter(self.rng.sample(range(6), 2))
        self.statements = models.draw_statements(self.rng, self.rng.randint(2, 7), 1, 0, self.spare_optimizers)
        with statically():
            self.static = models.Static(seed)
            for position, value in enumerate(self.static.run(self.statements, [self.static.feeds["x"]])[1:], 1):
                value.name = f"v{position}"
        self.eager = models.Eager(seed, self.static.steps)
        self.baked, self.added = [], []  # The swaps that are in the Program's ops, and those among its passes.
        self.foreign = set()  # The steps whose ops belong to a Program that this one is no copy of.
        self.is_exported = False

    @property
    def names(self):
        return ["x", *(f"v{position + 1}" for position in range(len(self.statements)))]

    def append(self, kind, choice):
        program, count = self.static.program, len(self.names)
        statement = Statement(kind, self.rng.randrange(count // 2, count), self.rng.randrange(count), choice)
        with statically(), static.program_guard(program, self.static.startup):
            self.static.feeds["label"] = program.var("label")
            self.static.statement(statement, [program.var(name) for name in self.names]).name = f"v{count}"
        self.statements.append(statement)

    def gradients(self):
        self.append(self.rng.choice(["slope", "weight_slope"]), self.rng.randrange(6))

    def minimize(self):
        if (choice := next(self.spare_optimizers, None)) is not None:
            self.append("minimize", choice)

    def clone(self):
        self.static.program = self.static.program.clone()

    def for_test(self):
        self.static.program = self.static.program.clone(for_test=True)
        self.leave_training()

    def leave_training(self):
        self.eager.training = False
        self.eager.skipped |= set(self.static.steps)

    def prune(self):
        usual = set(self.eager.skipped)
        offered = [step for step, made in self.static.steps.items() if made and step not in usual | self.foreign]
        chosen = [step for step in offered if self.rng.random() < 0.6]
        self.eager.skipped = set(self.static.steps) - set(chosen)
        self.compare(True, [self.static.steps[step] for step in chosen], use_prune=True)
        self.eager.skipped = usual

    def new_swap(self):
        """An export has its backward ops, which no rule for the forward ones changes."""
        name = self.rng.choice(sorted(SWAPS))
        is_taken = any(SWAPS[other][0] == SWAPS[name][0] for other in self.baked + self.added)
        return None if is_taken or self.is_exported else name

    def rewrite(self):
        if name := self.new_swap():
            self.static.program = swapping(name)(self.static.program)
            self.baked.append(name)

    def add_pass(self):
        if name := self.new_swap():
            graphc.passes.add(self.static.program, swapping(name), name=name)
            self.added.append(name)

    def text(self):
        """Text has only the names of variables, so the weights of a loaded export must be put under those."""
        text, state = self.static.program.to_text(), self.state()
        self.static.program = graphc.ir.parse(text)
        if self.is_exported:
            self.scope.write({name: state[name] for name in self.static.program.variables if name in state})
        assert self.static.program.to_text() == text
        self.added, self.foreign = [], set(self.static.steps)

    def export(self):
        program, path = self.static.program, os.path.join(self.folder, "model")
        feeds, fetches = ([program.var(name) for name in names] for names in (self.static.feeds, self.names))
        static.save_inference_model(path, feeds, fetches, None, program=program)
        self.static.program, names, _ = static.load_inference_model(path, None)
        assert names == list(self.static.feeds)
        self.leave_training()
        self.baked, self.added, self.is_exported = self.baked + self.added, [], True

    def draw_feed(self):
        rng = np.random.default_rng(self.rng.randrange(2**32))
        feed = {name: rng.standard_normal((ROWS, WIDTH)) for name in ("x", "label")}
        return (
            feed
            | {"ids": rng.integers(0, IDS, ROWS)}
            | {f"flag{k}": np.array(rng.random() < 0.5) for k in range(FLAGS)}
        )

    def interpreted(self, program, feed, names, state):
        program = program.clone()
        program.block.results = [program.find(name) for name in names]
        state |= {name: np.float64(supply()) for name, supply in program.supplied.items()}
        state[random_bits.RNG_STATE] = random_bits.generator.array
        program = differentiated(program, Options(selection=program.passes, verifies=True))
        graphc.ir.verify(program)
        return interpret(program, feed, program.block.results, state)

    def state(self):
        """A loaded export has weights of its own."""
        return scope_contents(self.scope) | self.scope.values(self.static.program.variables)

    def initialize(self):
        first = {}
        self.interpreted(self.static.startup, {}, [], first)
        self.scope.write({name: array for name, array in first.items() if name not in self.scope.arrays})

    def compare(self, compiled, steps=(), **options):
        feed, seed, program = self.draw_feed(), self.rng.randrange(1000), self.static.program
        self.eager.swaps = self.baked + self.added
        graphc.seed(seed)
        expected = self.eager.evaluate(self.statements, feed)
        graphc.seed(seed)
        if compiled:
            found = static.Executor().run(program, feed, [*self.names, *steps], **options)
        else:
            state = self.state()
            found = self.interpreted(program, feed, self.names, state)
            self.scope.assign(program.variables, {name: state[name] for name in program.updates})
        expected += [parameter.numpy() for parameter in self.eager.weights.parameters()]
        weights = [parameter.name for parameter in self.eager.weights.parameters()]
        found += map(self.state().get, weights)
        for name, got, want in zip(self.names + weights, found, expected, strict=True):
            is_statistic = options and name.startswith("batch_norm") and name.endswith(("w_1", "w_2"))
            if is_statistic:  # A pruned run updates those of the layers that it needs.
                next(p for p in self.eager.weights.parameters() if p.name == name).set_value(got)
            else:
                np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-7, err_msg=name)

    def compare_with_differences(self):
        """Only where nothing stops or bends a gradient, and no weight depends on the feed."""
        active = [s for s in models.walk(self.statements) if s not in self.eager.skipped]
        if {"stop", "minimize"} & {s.kind for s in active} or models.INEXACT_SWAPS & {*self.baked, *self.added}:
            return
        program, feed = self.static.program.clone(), self.draw_feed()
        with statically(), static.program_guard(program):
            (slope,) = static.gradients(program.var(self.names[-1]), program.var("x"))
            (graphc.zeros([ROWS, WIDTH]) if slope is None else slope).name = "slope"
        direction = np.random.default_rng(0).standard_normal((ROWS, WIDTH))

        def at(step, name):
            graphc.seed(0)
            state = self.state()
            return self.interpreted(program, feed | {"x": feed["x"] + step * direction}, [name], state)[0]

        numeric = (at(1e-6, self.names[-1]) - at(-1e-6, self.names[-1])).sum() / 2e-6
        np.testing.assert_allclose((at(0, "slope") * direction).sum(), numeric, rtol=1e-5, atol=1e-6)


@contextlib.contextmanager
def fresh_defaults():
    usual = graphc.get_default_dtype()
    graphc.set_default_dtype("float64")
    try:
        with (
            static.program_guard(static.Program(), static.Program()),
            static.scope_guard(static.Scope()),
            graphc.utils.unique_name.guard(),
            warnings.catch_warnings(),
            tempfile.TemporaryDirectory() as folder,
        ):
            warnings.filterwarnings("ignore", "the Program already minimizes")
            yield folder
    finally:
        graphc.set_default_dtype(usual)


def check_sequence(seed):
    with fresh_defaults() as folder:
        sequence, done = Sequence(seed, folder), []
        try:
            for action in [None, *sequence.rng.choices(ACTIONS, k=sequence.rng.randint(2, 6))]:
                done.append(action)
                if action:
                    getattr(sequence, action)()
                sequence.initialize()
                sequence.compare(False)
            sequence.compare(True)
            sequence.compare_with_differences()
        except Exception as error:
            error.add_note(f"seed {seed}, after {done[1:]}, with {sequence.statements}")
            raise


if __name__ == "__main__":
    sys.exit(main(check_sequence, __doc__))
