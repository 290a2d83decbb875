"""The names, attributes and meanings of the composites are part of the file format.

version1/composites.ir was written by the release of that format, and composites.npz has its feeds and its results.
"""

import importlib
import pkgutil
from pathlib import Path

import numpy as np
from harness import assert_close

import graphc
from graphc import ir, static
from graphc.graph.nodes import OpKind
from graphc.tracing.composite import Composite
from graphc.tracing.replay import interpret

FILES = Path(__file__).parent / "version1"
TEXT = (FILES / "composites.ir").read_text()


def test_every_released_composite_is_in_the_file_and_keeps_its_name():
    for module in pkgutil.walk_packages(graphc.__path__, "graphc."):
        if module.name != "graphc.__main__":
            importlib.import_module(module.name)
    composites = (kind for kind in OpKind.by_name.values() if isinstance(kind, Composite))
    own = {kind.name for kind in composites if kind.function.__module__.startswith("graphc.")}
    frozen = {op.kind.name for op in ir.parse(TEXT).block.ops} - {"data"}
    assert len(frozen) == 143
    assert frozen <= own


def test_each_composite_means_what_it_meant():
    program, arrays = ir.parse(TEXT), dict(np.load(FILES / "composites.npz"))
    names = [value.name for value in program.block.results]
    feed = {name: array for name, array in arrays.items() if name not in names}
    compiled, interpreted = static.Executor().run(program, feed, names), interpret(program, feed, program.block.results)
    for name, *results in zip(names, compiled, interpreted, strict=True):
        for result in results:
            assert result.dtype == arrays[name].dtype, name
            assert_close(result, arrays[name])
    assert program.to_text().splitlines()[1:] == TEXT.splitlines()[1:]
