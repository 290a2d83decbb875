"""Compiling a function to look at its Plan, or to run it with other thresholds behind guard pages."""

from fuzz.settings import Setting
from harness import assert_close, build, run_compiled, run_eagerly

from graphc.passes.program.extract import extract
from graphc.runtime.execution.runner import Runner
from graphc.runtime.execution.store import VariableStore
from graphc.runtime.options import Options
from graphc.runtime.stages import lower_source


def tuned_runner(main, outputs, cpu="", **tuning):
    options = Setting("after", cpu=cpu, tuning=tuple(tuning.items())).options()
    runner, store = Runner(main, [y.value for y in outputs], main.updates, options), VariableStore()
    runner.set_up(store)
    return runner, store


def run_tuned(function, *arrays, unknown=(), cpu="", **tuning):
    main, _, outputs = build(function, *arrays, unknown=unknown)
    runner, store = tuned_runner(main, outputs, cpu, **tuning)
    return runner.run_slowly({f"x{position}": array for position, array in enumerate(arrays)}, store)


def lowered(program, outputs):
    source = extract(program, [output.value for output in outputs], program.updates)
    return lower_source(source, Options(verifies=True))


def checked(function, *arrays, unknown=()):
    results = run_compiled(function, *arrays, unknown=unknown)
    for got, want in zip(results, run_eagerly(function, *arrays), strict=True):
        assert_close(got, want, 2e-4)
    program, _, outputs = build(function, *arrays, unknown=unknown)
    return lowered(program, outputs)
