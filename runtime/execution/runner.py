"""One kind of run of a Program: a choice of fetches, with the code compiled for it."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, cast

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import CompilerError, warn_at_user
from graphc.graph.forking import remembered
from graphc.graph.graph import Graph
from graphc.graph.nodes import Value
from graphc.graph.sizes import Atom, substitute
from graphc.graph.types import Relation
from graphc.passes.program.autodiff import has_gradients
from graphc.passes.program.extract import Inputs, extract
from graphc.runtime.cache import logger
from graphc.runtime.compiler import differentiated, guards_for, variant_name
from graphc.runtime.execution.executable import Executable
from graphc.runtime.execution.feeds import conform_feeds, feed_sizes
from graphc.runtime.execution.prepared import GivenWeights
from graphc.runtime.execution.store import Variables, VariableStore
from graphc.runtime.options import Options
from graphc.tracing import random_bits
from graphc.tracing.tensor import Tensor
from graphc.utils.switches import is_on


class Observer(Protocol):
    """How a debugging tool sees what a Runner is about to do."""

    def before_compiling(self, runner: Runner, sample: Mapping[Atom, int] | None) -> None: ...

    def before_running(self, runner: Runner, arrays: Sequence[Array], store: Variables) -> None:
        """Called on the slow path only. It may raise, and then the run changes nothing."""


class Runner:
    living: ClassVar[weakref.WeakSet[Runner]] = weakref.WeakSet()
    finds_nans: ClassVar[bool] = is_on("GRAPHC_FIND_NANS")

    def __init__(
        self,
        program: Graph,
        fetches: Sequence[Value],
        updates: dict[str, Value],
        options: Options,
        observer: Observer | None = None,
        seed: random_bits.ProgramSeed | None = None,
    ) -> None:
        self.variables = cast("dict[str, Tensor]", dict(program.variables))
        self.source, self.options, self.observer = extract(program, fetches, updates), options, observer
        self.variants: dict[str | None, Executable] = {}  # By what they assume; None is the usual.
        needs_passes = has_gradients(self.source.program) or options.has_custom_passes
        self.inputs = self.variant().inputs if needs_passes else Inputs.of(self.source.program)
        names, reads = [name for name, _ in self.inputs.feeds], self.inputs.reads
        self.take: Callable[[Any], tuple[Any, ...]] = (
            operator.itemgetter(*names) if len(names) > 1 else lambda feed: (feed[names[0]],) if names else ()
        )
        self.declared = {op.attrs["name"] for op in program.block.ops if op.kind is prim.data}
        self.supplied = [(name, supply, reads[name]) for name, supply in program.supplied.items() if name in reads]
        self.draws = random_bits.RNG_STATE in reads
        self.seed = seed if self.draws else None
        self.initializes = not names and not updates.keys() <= reads.keys()  # As a startup Program does.
        self.needs_set_up = bool(self.supplied or self.draws)
        self.latest: Executable | None = None  # The variant that took the last feed as it came.
        Runner.living.add(self)

    @staticmethod
    def set_finding_nans(enabled: bool) -> None:
        """Without a latest variant, a run takes the slow path, which is the only one that looks at this switch."""
        Runner.finds_nans = enabled
        for runner in list(Runner.living):
            runner.latest = None

    @remembered
    def meaning(self) -> Graph:
        """What the code computes, in ops that the interpreter can run."""
        return differentiated(self.source.program, self.options)

    def variant(self, sample: Mapping[Atom, int] | None = None) -> Executable:
        """The usual code, or with a `sample` of feed sizes, code that assumes only what holds for those."""
        key = None if sample is None else variant_name(self.source, self.options, sample)
        if key not in self.variants:
            if sample is not None:
                logger.info("compiling a variant, since what was assumed of the sizes does not hold: %s", sample)
            if self.observer:
                self.observer.before_compiling(self, sample)
            self.variants[key] = Executable(self.source, self.options, sample, self.variables)
        return self.variants[key]

    def sample_for(self, arrays: Sequence[Array]) -> dict[Atom, int] | None:
        """The sizes of these feeds, if the usual code would refuse them."""
        sizes = feed_sizes(self.inputs, arrays)
        for relation, left, right in guards_for(self.source, self.options, None):
            excess = substitute(left - right, sizes)
            if not isinstance(excess, int) or excess > 0 or (excess < 0 and relation is Relation.EQUAL):
                return sizes
        return None

    def set_up(self, store: VariableStore) -> None:
        """Bring into the VariableStore the state that Python provides."""
        for name, supply, (dtype, shape) in self.supplied:
            store.supply(name, np.array(supply(), dtype.numpy).reshape(shape))  # type: ignore[arg-type]
        if self.seed is not None:
            store.take_seed(self.seed, self.initializes)
        if self.draws and (store.seeding is not random_bits.seeding[0] or random_bits.RNG_STATE not in store.arrays):
            state, jump = random_bits.fork_generator()
            store.write({random_bits.RNG_STATE: state}, jump, *store.steps_to_position())

    def state(self, store: Variables) -> dict[str, Array]:
        """What a run would read, as far as the store has it."""
        if isinstance(store, GivenWeights):
            return {name: store[name] for name in self.inputs.reads}
        return store.values({name: self.variables[name] for name in self.inputs.reads})

    def run_slowly(self, feed: Mapping[str, Any], store: Variables) -> list[Array]:
        """A run whose feed needs converting, or code that does not exist yet."""
        unknown = [name for name in feed if name not in self.declared]
        if unknown:
            self.declared.update(unknown)
            warn_at_user(f"the Program has no feed named {unknown}")
        arrays = conform_feeds(self.source, self.inputs, feed, self.options.backend.card)
        if self.options.fence:
            arrays = tuple(self.options.backend.fenced_copy(array, self.options.fence) for array in arrays)
        if self.observer:
            self.observer.before_running(self, arrays, store)
        self.variant()
        results = self._try_variants(arrays, store)
        if results is None:
            sample = feed_sizes(self.inputs, arrays)
            self.variant(sample)
            results = self._try_variants(arrays, store)
        if results is None:
            raise CompilerError(f"the code compiled for the sizes {sample} refuses them")
        return results

    def _try_variants(self, arrays: tuple[Array, ...], store: Variables) -> list[Array] | None:
        for variant in list(self.variants.values()):
            results = variant.run(arrays, store)
            if results is not None:
                self.latest = None if self.options.fence or Runner.finds_nans else variant
                return results
        return None
