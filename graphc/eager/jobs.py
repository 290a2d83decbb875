"""The bounded cache of kernels. A job is some ops on operands of known sizes; jobs that differ in no more share one."""

from __future__ import annotations

import operator
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphc.eager.orders import Order
from graphc.eager.patterns import Pattern, Sizes
from graphc.eager.warming import BUDGET, Heat, Policy, earnings, policy
from graphc.eager.work import Work
from graphc.graph.dtypes import Array
from graphc.graph.errors import GraphcError
from graphc.graph.forking import COMPILING, remembered
from graphc.graph.sizes import Size
from graphc.graph.types import MAX_RANK, TensorType
from graphc.tracing.tensor import Tensor
from graphc.tracing.variants import MAX_FOR_ONE_CAUSE

if TYPE_CHECKING:
    from graphc.eager.kernel import Kernel
    from graphc.gpu.cards import Card

Run: TypeAlias = Callable[[Sequence[Any]], "list[Array] | None"]  # None if the kernel refuses the sizes.
Declare: TypeAlias = Callable[[TensorType, Order], Tensor]

MAX_JOBS = 16384  # Of 4 KB each. A model has a few dozen for each batch size or length.
MAX_FAMILIES = 1024  # With kernels, and as many again without.
_STEADY_SIZES = 2  # So many recurring sizes of a family get a kernel each, and one more if it has products.
_SAMPLES = 16


class Family:
    """The jobs that differ only in sizes above 1. Those of weight matrices and filters must be equal too."""

    def __init__(self, key: Hashable, policy: Policy) -> None:
        self.key, self.policy, self.heat = key, policy, Heat()
        self.kernels: list[Kernel] = []  # The first that fits is taken, so that a job never changes its kernel.
        self.facts: dict[Hashable, Any] = {}  # What its jobs have found out for each other.
        self._attempts = self._calls = self._reuses = 0
        self._takes_symbols = True
        self._samples: list[Sizes] = []  # That kernels were made for.
        self._seen: dict[Sizes, int] = {}  # Since then, each with the number of its first call.

    @remembered
    def _weights(self) -> weakref.WeakValueDictionary[int, Array]:
        return weakref.WeakValueDictionary()

    @property
    def may_compile(self) -> bool:
        return self.policy is not Policy.NUMPY and self._attempts < MAX_FOR_ONE_CAUSE

    @property
    def reuses_weights(self) -> bool:
        """Whether most calls had a weight that had not changed since an earlier one, as in a recurrent network."""
        return self._reuses > 0

    def count_call(self, job: Job, arrays: Sequence[Any]) -> None:
        """Of a job that has no kernel. It may get one."""
        self._calls += 1
        if job.weight is not None:
            weight = arrays[job.weight]
            self._reuses += 1 if id(weight) in self._weights else -1
            self._weights[id(weight)] = weight
        if job.sizes not in self._seen and len(self._seen) < _SAMPLES:
            self._seen[job.sizes] = self._calls
        if self.policy is Policy.NATIVE or self.heat.is_due(job.counted_call()):
            kernels = self.kernels
            with COMPILING:
                if self.kernels is kernels:  # Or another thread has just made one, which may fit.
                    self._compile(job)

    def _is_steady(self, sizes: Sizes, most: int) -> bool:
        """Whether these sizes keep coming back, as those of one layer do, while others come and go with the batch."""
        if len({sizes, *self._seen, *self._samples}) == 1:
            return True
        is_old = 2 * self._seen.get(sizes, self._calls) <= self._calls
        return is_old and len(self._seen) + len(self._samples) <= most

    def _compile(self, job: Job) -> None:
        self._attempts += 1
        samples = [*self._samples, *self._seen, job.sizes]
        pattern = Pattern(samples)
        is_general = self._takes_symbols and len(pattern.typical) < MAX_RANK
        is_general &= job.card is None or not job.work.factorises  # A free order would send them to the host.
        if is_general and not self._is_steady(job.sizes, _STEADY_SIZES + bool(job.work.products)):
            BUDGET.credit -= 0.8 * job.work.compiling  # Symbols take longer.
            self._takes_symbols = self._add(job, pattern)
            if self._takes_symbols:
                self._samples, self._seen, self._calls = list(dict.fromkeys(samples)), {}, 0
                return
        if self._add(job, Pattern([job.sizes])):
            self._samples.append(job.sizes)
            self._seen.pop(job.sizes, None)

    def _add(self, job: Job, pattern: Pattern) -> bool:
        import logging  # A script that compiles nothing is spared its 3 ms.

        from graphc.eager.kernel import Kernel  # The compiler is loaded on first use.

        logger = logging.getLogger("graphc")
        logger.info("compiling the eager %s, with %d free sizes", job.name, len(pattern.typical))
        try:
            kernel = Kernel(job, pattern)
        except (GraphcError, TypeError) as error:  # Such as Python that needs the value of a size.
            logger.info("the eager %s cannot be compiled so: %s", job.name, error)
            return False
        BUDGET.kernels += 1
        self.kernels = [*self.kernels, kernel]
        _cold.pop(self.key, None)
        _keep(_compiled, self)
        return True


_cold: dict[Hashable, Family] = {}
_compiled: dict[Hashable, Family] = {}  # Apart, so that ops which never recur push out no kernel.
JOBS: dict[Hashable, Any] = {}  # By all that a call shows at a glance.


def _keep(families: dict[Hashable, Family], family: Family) -> None:
    families.pop(family.key, None)
    families[family.key] = family
    if len(families) > MAX_FAMILIES:
        for key in list(families)[: MAX_FAMILIES // 8]:
            families.pop(key, None)


def family_of(key: Hashable, card: Card | None = None) -> Family:
    """A card has no NumPy to start with."""
    key = key if card is None else (card, key)
    family = _compiled.get(key) or _cold.get(key) or Family(key, policy() if card is None else Policy.NATIVE)
    _keep(_compiled if family.kernels else _cold, family)
    return family


def remember(key: Hashable, job: object) -> None:
    if len(JOBS) >= MAX_JOBS:
        JOBS.clear()  # Each finds its family again.
    JOBS[key] = job


def forget_all() -> None:
    """Start again as a new process does."""
    for table in (JOBS, _cold, _compiled):
        table.clear()
    BUDGET.reset()


def taker(positions: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return (lambda arrays: (arrays[positions[0]],)) if positions else lambda arrays: ()


class Job(ABC):
    name: str
    family: Family
    sizes: Sizes
    work: Work
    weight: int | None = None  # Which array of a call is a large parameter that a product packs.
    card: Card | None = None
    run: Run | None = None
    notes: Any = None  # What `record` said about the results of that kernel.
    earnings = 0.0
    is_worth_compiling = True
    was_refused = False
    _tried = 0  # Of the family's kernels.
    _script: Run | None = None
    _until_script = 24  # Calls, which take longer than tracing does.

    @property
    def keeps_weight(self) -> bool:
        """Whether its kernel should keep the packed weight from call to call."""
        return self.family.reuses_weights

    @abstractmethod
    def record(self, sizes: Sequence[Size], declare: Declare) -> tuple[list[tuple[Tensor, Order]], Any]:
        """Do the ops with these sizes in place of its own, on one declared tensor for each array of a call."""

    def warm(self, arrays: Sequence[Any]) -> Run | None:
        """Count a call that found no `run`, and return one if there is a kernel for it now."""
        family = self.family
        if self.is_worth_compiling and self._tried < len(family.kernels):
            self._look_for_kernel()
        if self.run is None and self.is_worth_compiling and family.may_compile:
            family.count_call(self, arrays)
            if self._tried < len(family.kernels):
                self._look_for_kernel()
        return self.run

    def attempt(self, run: Run, arrays: Sequence[Any]) -> list[Array] | None:
        """None if no kernel takes the sizes, or it raises. NumPy then raises it again, at the user's line."""
        try:
            results = run(arrays)
        except GraphcError:
            return None
        if results is None:
            return self.after_refusal(arrays)
        BUDGET.credit += self.earnings
        return results

    def scripted(self) -> Run | None:
        """Count a call on NumPy, and return a quicker way to make it once a small job has come often enough."""
        self._until_script -= 1
        if self._until_script == 0 and self.gains_by_script:
            from graphc.eager.scripts import script_for

            if script := script_for(self):
                self._script, self.notes = script, script.notes
        return self._script

    @property
    def gains_by_script(self) -> bool:
        """With another policy, a job gives the same bits at each call."""
        return self.family.policy is Policy.AUTO and self.work.is_small

    def counted_call(self) -> Work:
        return self.work

    def _look_for_kernel(self) -> None:
        for count, kernel in enumerate(self.family.kernels[self._tried :], self._tried + 1):
            self._tried = count
            if (symbols := kernel.pattern.match(self.sizes)) is not None:
                self.notes, self.earnings = kernel.notes, earnings(self.work)
                self.run = kernel.bound(symbols)
                return

    def compile_alone(self) -> Run:
        """A kernel for these sizes that its family does not keep."""
        from graphc.eager.kernel import Kernel

        with COMPILING:
            self.run = Kernel(self, Pattern([self.sizes])).bound(())
        return self.run

    def after_refusal(self, arrays: Sequence[Any]) -> list[Array] | None:
        """The sizes fit the kernel's pattern, but not what the compiler assumed of them. A later one may take them."""
        self.run, self.was_refused = None, True
        return self.attempt(run, arrays) if (run := self.warm(arrays)) else None
