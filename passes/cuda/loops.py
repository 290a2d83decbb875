"""Loops without a wait for the card at each step: a small one runs inside a kernel, and the host counts for others."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Atom, Size, Symbol, substitute, symbols_of
from graphc.passes.cuda.scatters import applies_in_order
from graphc.passes.cuda.target import GpuTuning, as_gpu
from graphc.passes.plan.indexing import may_exceed
from graphc.passes.plan.scalars import Buffer, Leaf, Lookup, Role, Scalar, in_order, index, load, lookup, node, rebuild
from graphc.passes.plan.steps import (
    Control,
    Copy,
    Fail,
    Form,
    Kernel,
    Leave,
    Nest,
    Plan,
    SetCounters,
    SetSizes,
    Step,
    is_barrier,
    loaded_by,
    walk,
)


@dataclass(eq=False, repr=False)
class ResidentLoop(Control):
    """One block takes its steps. Unless it `ends_in_time`, the host asks whether it is over, and starts it again."""

    ends_in_time: bool = False
    outlasting: set[Buffer] = field(default_factory=set)  # What is used outside it too.


def outside_kernels(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in step.bodies if type(step) is Control else ():
            yield from outside_kernels(body)


def _bodies(plan: Plan) -> list[list[Step]]:
    return [
        plan.steps,
        *(body for step in outside_kernels(plan.steps) if type(step) is Control for body in step.bodies),
    ]


def nests_of(step: Step) -> Sequence[Nest]:
    return step.nests if isinstance(step, Kernel) else [step] if isinstance(step, Nest) else ()


def _assignments(steps: Sequence[Step]) -> defaultdict[Buffer, list[Scalar | None]]:
    """The value that each writer of a buffer gives it, or None where that is not one number."""
    found = defaultdict[Buffer, list[Scalar | None]](list)
    for step in walk(steps):
        if isinstance(step, Copy):
            found[step.target.root].append(load(step.source, 0))
        elif isinstance(step, Kernel | Nest):
            for nest in nests_of(step):
                for store in nest.stores:
                    found[store.buffer.root].append(
                        None if nest.axes or nest.scatters or store.combine else store.value
                    )
        elif not isinstance(step, Control):
            for buffer in step.writes:
                found[buffer.root].append(None)
    return found


def keep_loops_resident(plan: Plan) -> None:
    tuning, assigned = as_gpu(plan.target).tuning, _assignments(plan.steps)
    mentions = Counter(buffer.root for step in plan.steps for buffer in (*step.reads, *step.writes))
    for steps in _bodies(plan):
        for position, step in enumerate(steps):
            if (
                isinstance(step, Control)
                and step.form is Form.LOOP
                and all(_is_small(s, tuning) for s in step.bodies[0])
            ):
                own = Counter(buffer.root for buffer in (*step.reads, *step.writes))
                outlasting = {b for b, count in own.items() if count < mentions[b] or b.role is not Role.TEMPORARY}
                ends_in_time = _ends_within(step.bodies[0], assigned, tuning.resident_steps)
                steps[position] = ResidentLoop(step.form, step.bodies, None, step.origins, ends_in_time, outlasting)


def _is_small(step: Step, tuning: GpuTuning) -> bool:
    if isinstance(step, Kernel | Nest):
        return not any(
            nest.matmul
            or may_exceed(nest.points, tuning.largest_resident_loop)
            or (nest.scatters and not applies_in_order(nest, tuning))
            for nest in nests_of(step)
        )
    if isinstance(step, Copy):
        return not may_exceed(step.target.count, tuning.largest_resident_loop)
    return isinstance(step, Leave) or (isinstance(step, Fail) and not is_barrier(step))


def _ends_within(body: list[Step], assigned: Mapping[Buffer, list[Scalar | None]], steps: int) -> bool:
    """Whether it is `while counter < limit`, with a counter that starts at a constant and goes up by 1."""

    def traced(value: Scalar | None) -> Scalar | None:
        while value is not None and value.op is Leaf.LOAD and len(assigned.get(value.detail.root, ())) == 1:
            (value,) = assigned[value.detail.root]
        return value

    test = traced(next(step for step in body if isinstance(step, Leave)).condition)
    if test is None or test.op is not prim.lt or [arg.op for arg in test.args] != [Leaf.LOAD, Leaf.CONSTANT]:
        return False
    counter, limit = test.args[0].detail.root, test.args[1].detail
    values = list(map(traced, assigned.get(counter, ())))
    if counter.count != 1 or not counter.dtype.is_integer or len(values) != 2 or len(_assignments(body)[counter]) != 1:
        return False
    start, stepped = values
    if start is None or stepped is None or start.op is not Leaf.CONSTANT or stepped.op is not prim.add:
        return False
    old, step = stepped.args
    goes_up = old.op is Leaf.LOAD and old.detail.root is counter and step.op is Leaf.CONSTANT and step.detail == 1
    return goes_up and limit - start.detail < steps


def count_on_host(plan: Plan) -> None:
    """A loop whose test depends on counters alone needs no answer from the card. Kernels take those as arguments."""
    symbols = {buffer: Symbol(f"counter{number}") for number, buffer in enumerate(_counters(plan))}
    for steps in _bodies(plan) if symbols else ():
        steps[:] = [new for step in steps for new in _with_counters(step, symbols)]


def _counters(plan: Plan) -> list[Buffer]:
    assigned, steps = _assignments(plan.steps), list(outside_kernels(plan.steps))
    needed_in_memory, copied = set[Buffer](), defaultdict[Buffer, list[Buffer]](list)
    for step in walk(plan.steps):
        if isinstance(step, ResidentLoop):
            copies = (inner for inner in step.bodies[0] if isinstance(inner, Copy))
            needed_in_memory.update(buffer.root for buffer in (*step.writes, *(copy.source for copy in copies)))
        elif isinstance(step, Copy):
            copied[step.source.root].append(step.target.root)
        elif isinstance(step, Kernel | Nest):
            products = (nest.matmul for nest in nests_of(step) if nest.matmul)
            needed_in_memory.update(access.buffer.root for p in products for access in (p.left, p.right))
        elif not isinstance(step, Control | Fail | SetSizes | Leave):
            needed_in_memory.update(buffer.root for buffer in step.reads)

    def closure(condition: Scalar) -> dict[Buffer, None]:
        found, pending = dict[Buffer, None](), [buffer.root for buffer in loaded_by([condition])]
        while pending:
            if (buffer := pending.pop()) not in found:
                found[buffer], values = None, [value for value in assigned[buffer] if value is not None]
                is_scalar = buffer.role is Role.TEMPORARY and buffer.count == 1 and not buffer.dtype.is_float
                if not is_scalar or buffer in needed_in_memory or len(values) < len(assigned[buffer]):
                    return {}
                pending += [*copied[buffer], *(source.root for source in loaded_by(values))]
        return found

    return list({buffer: None for step in steps if isinstance(step, Leave) for buffer in closure(step.condition)})


def _with_counters(step: Step, symbols: Mapping[Buffer, Symbol]) -> list[Step]:
    def replaced(value: Scalar) -> Scalar:
        loads = (item for item in in_order([value]) if item.op is Leaf.LOAD and item.detail.root in symbols)
        return rebuild([value], {}, {item: _cast(index(symbols[item.detail.root].size), item.dtype) for item in loads})[
            0
        ]

    def moved(offset: Size) -> Size:
        lookups = (symbol for symbol in symbols_of(offset) if isinstance(symbol, Lookup))
        mapping: dict[Atom, Size] = {old: lookup(replaced(old.index), old.extent) for old in lookups}
        return substitute(offset, mapping)

    counters: dict[Symbol, Scalar] = {}
    if not any(buffer.root in symbols for buffer in (*step.reads, *step.writes)):
        return [step]
    if isinstance(step, Copy):
        return [SetCounters({symbols[step.target.root]: index(symbols[step.source.root].size)})]
    if isinstance(step, Kernel | Nest):
        nests = []
        for nest in nests_of(step):
            stores = [store._replace(offset=moved(store.offset), value=replaced(store.value)) for store in nest.stores]
            counters |= {
                symbols[s.buffer.root]: _cast(s.value, DType.int64) for s in stores if s.buffer.root in symbols
            }
            if others := tuple(store for store in stores if store.buffer.root not in symbols):
                nests.append(dataclasses.replace(nest, stores=others))
        kernel = Kernel(nests, step.rows if isinstance(step, Kernel) else None)
        return [*[kernel] * bool(nests), *[SetCounters(counters)] * bool(counters)]
    if isinstance(step, ResidentLoop):
        step.bodies[0][:] = [new for inner in step.bodies[0] for new in _with_counters(inner, symbols)]
    elif isinstance(step, Fail):
        step.failed, step.culprits = replaced(step.failed), list(map(replaced, step.culprits))
    elif isinstance(step, SetSizes):
        step.values = {symbol: replaced(value) for symbol, value in step.values.items()}
    elif isinstance(step, Leave | Control) and step.condition is not None:
        step.condition = replaced(step.condition)
    return [step]


def _cast(value: Scalar, dtype: DType) -> Scalar:
    return value if value.dtype is dtype else node(prim.cast, dtype, (value,))
