"""What a Program became. The passes run again on first use, so that a cache hit lacks nothing."""

from __future__ import annotations

import dataclasses
import itertools
import re
import time
from collections.abc import Mapping
from pathlib import Path

from graphc.debug import kernels
from graphc.debug.kernels import KernelInfo
from graphc.debug.memory import Memory, describe_memory
from graphc.debug.profiler import Profile, measure
from graphc.debug.tables import table
from graphc.debug.viewer import page
from graphc.files.disk import PathLike
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, located
from graphc.graph.forking import remembered
from graphc.graph.graph import Graph
from graphc.graph.nodes import Value
from graphc.graph.sizes import Atom
from graphc.graph.text.printer import print_graph
from graphc.passes.plan.scalars import Role
from graphc.passes.plan.steps import ExternCall, Kernel, Plan
from graphc.passes.plan.text import PlanPrinter, plan_text
from graphc.passes.target import Target
from graphc.runtime import jit
from graphc.runtime.execution.executable import Executable
from graphc.runtime.execution.feeds import feed_sizes
from graphc.runtime.execution.runner import Runner
from graphc.runtime.execution.store import VariableStore
from graphc.runtime.loops.text import module_text
from graphc.runtime.stages import Lowered, lower_source
from graphc.tracing.host_calls import dropped_output


class Compilation:
    """What `Executor.compile` returns: the stages, kernels, memory plan and code of one kind of run."""

    def __init__(
        self,
        runner: Runner,
        sample: Mapping[Atom, int] | None = None,
        arrays: tuple[Array, ...] | None = None,
        store: VariableStore | None = None,
    ) -> None:
        self._runner, self._sample, self._arrays, self._store = runner, sample, arrays, store
        self._source, self._target = runner.source, runner.options.backend.target
        self._sizes = {} if arrays is None else feed_sizes(runner.inputs, arrays)
        self._texts: dict[str, str] = {}
        self._seconds: dict[str, float] = {}
        self._graphs: dict[str, Graph] = {"source": runner.source.program}
        self._printer = PlanPrinter()

    @remembered
    def _lowered(self) -> Lowered:
        self._texts["source"] = print_graph(self._source.program, renumber=True) + "\n"
        last = time.perf_counter()

        def observe(name: str, subject: Graph | Plan, seconds: float) -> None:
            nonlocal last
            if isinstance(subject, Plan):
                text = plan_text(subject, self._printer.buffers)
            else:
                text, self._graphs[name] = print_graph(subject, renumber=True) + "\n", subject
            self._texts[name], self._seconds[name], last = text, seconds, time.perf_counter()

        options = dataclasses.replace(self._runner.options, verifies=True)
        lowered = lower_source(self._source, options, self._sample, observe)
        self._seconds["loop_ir"] = time.perf_counter() - last
        modules = (lowered.generated.module.device, lowered.generated.module)
        self._texts["loop_ir"] = "\n".join(module_text(module) for module in modules if module and module.functions)
        list(self._printer.steps(lowered.plan.steps, ""))  # So that kernels are named as in the last plan.
        return lowered

    @property
    def stages(self) -> dict[str, str]:
        """The IR text by stage, in order: "source", then what each pass gave, then "loop_ir"."""
        _ = self._lowered
        return dict(self._texts)

    @property
    def pass_times(self) -> dict[str, float]:
        """The seconds that each stage took to make."""
        _ = self._lowered
        return dict(self._seconds)

    @property
    def llvm(self) -> str:
        """The LLVM IR, as it is handed to LLVM. For a GPU, the kernels' module comes before the host's."""
        return self._lowered.device_llvm + self._lowered.llvm

    @remembered
    def ptx(self) -> str:
        """The kernels as a GPU's driver gets them. It is empty for the CPU."""
        return self._lowered.device_llvm and jit.assembly(self._lowered.device_llvm, self._target)

    @remembered
    def assembly(self) -> str:
        """The machine code, as assembly text. For a GPU, that of the host, which queues the kernels."""
        return jit.assembly(self._lowered.llvm, self._runner.options.backend.host_target)

    @remembered
    def kernels(self) -> list[KernelInfo]:
        """The kernels in the order of the plan, each with the ops and source lines that it came from."""
        program = self._source.program
        ops, outputs = list(program.block.walk()), dict[tuple[Role, object], Value]()
        outputs.update({(Role.FETCH, position): value for position, value in enumerate(program.block.results)})
        outputs.update({(Role.STATE, name): value for name, value in program.updates.items()})
        return [
            KernelInfo(
                self._printer.kernel(step),
                function,
                own := kernels.source_ops(step, ops, outputs),
                "\n".join(self._printer.steps([step], "")),
                kernels.flops(step, self._sizes),
                kernels.traffic(step, self._sizes),
                kernels.scope_of(step, own),
            )
            for step, function in self._lowered.generated.functions.items()
            if isinstance(step, Kernel | ExternCall)
        ]

    @remembered
    def memory(self) -> Memory:
        """The planned memory."""
        return describe_memory(self._lowered.memory, self._printer.buffer, self._sizes)

    def profile(self, runs: int = 20) -> Profile:
        """Time each kernel over this many runs of the feed. They use a copy of the Scope, so nothing is trained."""
        if self._arrays is None or self._store is None:
            raise located(ArgumentError, "a profile needs inputs: pass feed= to compile")
        if runs < 1:
            raise located(ArgumentError, f"runs must be at least 1, not {runs}")
        self._runner.set_up(self._store)
        copy = VariableStore()
        copy.write(self._runner.state(self._store))
        with dropped_output():
            return measure(self._timed, self.kernels, self._arrays, copy, runs)

    @remembered
    def _timed(self) -> Executable:
        return Executable(self._source, dataclasses.replace(self._runner.options, timed=True), self._sample)

    def to_html(self, path: PathLike | None = None) -> str:
        """One self-contained page with the graph, the kernels and every stage, also written to `path` if given."""
        html = page(self, self._graphs, self._lowered, self._printer, self._sizes)
        if path is not None:
            Path(path).write_text(html, "utf-8")
        return html

    def dump(self, folder: PathLike) -> Path:
        """Write everything as numbered files into the next free numbered folder under `folder`, and return that."""
        place, numbers = _new_folder(Path(folder)), itertools.count()

        def write(name: str, text: str) -> None:
            file = place / f"{next(numbers):02}-{re.sub(r'[^A-Za-z0-9_.]', '_', name)}"
            file.write_text(text.rstrip("\n") + "\n", "utf-8", "backslashreplace")

        try:
            _ = self._lowered
        finally:  # The stages before a pass that fails are the ones most wanted.
            for name, text in self._texts.items():
                write(f"{name}.ir", text)
        write("llvm.ll", self.llvm)
        write("assembly.s", self.assembly)
        if self.ptx:
            write("kernels.ptx", self.ptx)
        write("kernels.txt", repr(self))
        write("memory.txt", str(self.memory))
        write("times.txt", table(["stage", ">ms"], [[k, f"{v * 1e3:.2f}"] for k, v in self.pass_times.items()]))
        write("target.txt", _described(self._target))
        write("viewer.html", self.to_html())
        return place

    def __repr__(self) -> str:
        rows = [[k.name, k.function, k.flops or "-", k.bytes or "-", k.scope, k.where, k.summary] for k in self.kernels]
        return table(["kernel", "function", ">flops", ">bytes", "scope", "source", "ops"], rows)


def _described(target: Target) -> str:
    """A line for each field, those of its tuning and its accuracy included."""
    rows: list[tuple[str, object]] = []
    for name, item in dataclasses.asdict(target).items():
        rows += [(f"{name}.{key}", part) for key, part in item.items()] if isinstance(item, dict) else [(name, item)]
    return table(["field", "value"], rows)


def _new_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    number = 0
    while True:
        try:
            (parent / f"{number:03}").mkdir()
        except FileExistsError:
            number += 1
        else:
            return parent / f"{number:03}"
