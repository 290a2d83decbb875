"""Random Programs, batched over random feeds, against a loop over the samples."""

import random

import numpy as np
import pytest

from fuzz.case import Case
from fuzz.check import _compare, check
from fuzz.oracle import outcome
from fuzz.steps import generate
from graphc import UnsupportedError, vmap
from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.liveness import live_part
from graphc.graph.types import TensorType
from graphc.ir import verify
from graphc.tracing.bind import apply, read, recording
from graphc.tracing.replay import replay

SAMPLES = 3


def batched_case(case, mapped):
    """The Program's fetches, without its updates, for a batch of the `mapped` feeds and variables."""
    block, program, sources = live_part(case.program.block, case.program.block.results), Program(), {}
    program.symbol_prefix = "b"
    size = program.fresh_symbol() if case.seed % 2 else SAMPLES
    with recording(program):
        for op in case.program.block.ops:
            if op.kind in (prim.data, prim.state):
                name, type = op.attrs["name"], op.attrs["type"]
                type = TensorType(type.dtype, (size,) * (name in mapped) + type.shape)
                sources[name] = apply(prim.data, name=name, type=type)
                program.set_name(sources[name].value, name)
        axes = {name: 0 if name in mapped else None for name in sources}
        results = vmap(lambda given: replay(block, [], source=lambda op: given[op.attrs["name"]]), [axes])(sources)
        program.block.results = [read(y) for y in results]
    return Case(program, [run | {"b0": SAMPLES} for run in case.runs[:1]], case.seed)


def check_batching(seed, compiles):
    """Returns whether the Program could be batched."""
    case = generate(seed)
    case.program.updates = {}
    names = [*case.feed(0), *case.initial_state()]
    if not names:
        return False
    mapped = random.Random(seed).sample(names, random.Random(-seed).randint(1, len(names)))
    try:
        batched = batched_case(case, mapped)
    except UnsupportedError as error:
        assert "under vmap" in str(error)
        return False
    verify(batched.program)
    feed = batched.feed(0)
    samples = [{name: np.asarray(x[i]) if name in mapped else x for name, x in feed.items()} for i in range(SAMPLES)]
    got = outcome(batched.program, feed, {})
    if isinstance(got, Exception):
        assert "under vmap" in str(got) or any(isinstance(outcome(case.program, s, s), Exception) for s in samples), got
    else:
        for i, sample in enumerate(samples):
            _compare(case.program, sample, sample, [np.asarray(y[i]) for y in got])
    if compiles:
        check(batched)
    return True


@pytest.mark.parametrize(("seeds", "compiles"), [(range(60), False), (range(60, 64), True)])
def test_random_programs(seeds, compiles):
    assert sum(check_batching(seed, compiles) for seed in seeds) >= len(seeds) / 2
