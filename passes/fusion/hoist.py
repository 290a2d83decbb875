"""Moving work to where it is done less often: out of loops, and out of the run if it depends on fixed weights alone.

This is how a weight matrix comes to be packed once, rather than at each step of a loop or at each run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container

from graphc.graph.errors import CheckError
from graphc.graph.sizes import Symbol, symbols_of
from graphc.passes.plan.indexing import estimate, offsets_of
from graphc.passes.plan.scalars import Buffer, Lookup, Role
from graphc.passes.plan.steps import Axis, Control, Copy, Fail, Form, Nest, Plan, SetSizes, Step, walk
from graphc.passes.tuning import Tuning


def hoist_invariants(plan: Plan) -> None:
    writers: defaultdict[Buffer, list[Step]] = defaultdict(list)
    for step in walk(plan.steps):
        for buffer in () if isinstance(step, Control) else step.writes:
            writers[buffer.root].append(step)
    _out_of_loops(plan.steps, writers)
    if not plan.target.tuning.prepares:
        return

    def is_fixed(buffer: Buffer) -> bool:
        return buffer.role in (Role.STATE, Role.POOLED, Role.CONSTANT) and not writers[buffer]

    bodies = [plan.steps, *(body for step in walk(plan.steps) if isinstance(step, Control) for body in step.bodies)]
    done, prepared = set[Buffer](), list[Step]()
    for body in bodies:  # Outer ones first.
        found = _extract(
            body, writers, lambda b: b in done or is_fixed(b), lambda symbols: not symbols, plan.conditional
        )
        done.update(step.writes[0].root for step in found)
        prepared += found
    if prepared:
        plan.steps.insert(0, Control(Form.PREPARE, _recipes(prepared, plan.target.tuning)))


def _recipes(steps: list[Step], tuning: Tuning) -> list[list[Step]]:
    """Parts that share no temporary, each of which is kept until its own variables change. The small ones are one."""
    part_of: dict[Buffer, list[Buffer]] = {}
    for step in steps:
        own = part_of.setdefault(step.writes[0].root, [step.writes[0].root])
        for buffer in step.reads:
            if (other := part_of.get(buffer.root, own)) is not own:
                own, other = sorted((own, other), key=len, reverse=True)
                own += other
                part_of.update(dict.fromkeys(other, own))
    is_large = {id(part): any(estimate(b.bytes) >= tuning.smallest_recipe for b in part) for part in part_of.values()}
    recipes: defaultdict[int, list[Step]] = defaultdict(list)
    for step in steps:
        part = id(part_of[step.writes[0].root])
        recipes[part if is_large[part] else 0].append(step)
    return list(recipes.values())


def _out_of_loops(steps: list[Step], writers: dict[Buffer, list[Step]]) -> None:
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Control):
            for body in step.bodies:
                _out_of_loops(body, writers)
            if step.form is Form.LOOP:
                result += _loop_invariants(step.bodies[0], writers)
        result.append(step)
    steps[:] = result


def _loop_invariants(body: list[Step], writers: dict[Buffer, list[Step]]) -> list[Step]:
    written = {buffer.root for step in body for buffer in step.writes}
    varying = {symbol for step in walk(body) if isinstance(step, SetSizes) for symbol in step.values}
    # A nest cannot fault, but one with run-time sizes may be valid only behind a check of those sizes.
    checked = any(isinstance(step, Fail) and step.error is CheckError.SHAPE for step in body)
    return _extract(
        body, writers, lambda buffer: buffer not in written, lambda s: not s or (not checked and s.isdisjoint(varying))
    )


def _size_symbols(step: Nest | Copy) -> set[Symbol]:
    sizes = [buffer.count for buffer in (*step.reads, *step.writes)]
    if isinstance(step, Nest):
        sizes += [*offsets_of(step), *(access.offset for access in step.loads), step.points, step.cost]
    return {symbol for size in sizes for symbol in symbols_of(size) if not isinstance(symbol, Axis | Lookup)}


def _extract(
    steps: list[Step],
    writers: dict[Buffer, list[Step]],
    is_given: Callable[[Buffer], bool],
    has_stable_sizes: Callable[[set[Symbol]], bool],
    staying: Container[Buffer] = (),
) -> list[Step]:
    """Take out of `steps` those that fill temporaries from given Buffers alone."""
    done: set[Buffer] = set()
    able: set[Step] = set()
    seen_unfinished: set[Buffer] = set()  # Moving their later writers up would change what was seen.
    for step in steps:
        seen_unfinished.update(buffer.root for buffer in step.reads if buffer.root not in done)
        if isinstance(step, Nest | Copy) and all(b.root in done or is_given(b.root) for b in step.reads):
            target = step.writes[0].root
            if (
                target.role is Role.TEMPORARY
                and step.writes[0] not in staying
                and has_stable_sizes(_size_symbols(step))
            ):
                able.add(step)
                if step is writers[target][-1] and able.issuperset(writers[target]) and target not in seen_unfinished:
                    done.add(target)
    extracted = [step for step in steps if step in able and step.writes[0].root in done]
    steps[:] = [step for step in steps if step not in able or step.writes[0].root not in done]
    return extracted
