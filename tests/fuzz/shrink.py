"""Making a failing case smaller, one edit at a time."""

from fuzz.steps import pruned
from graphc.graph import primitives as prim
from graphc.graph.primitives.sources import INDEX
from graphc.graph.sizes import as_symbol
from graphc.graph.types import symbols_in


def _edited(case, edit, *arguments):
    case = case._replace(program=case.program.clone())
    edit(case.program, *arguments)
    return pruned(case)


def _keep_only(program, position):
    program.block.results, program.updates = list(program.block.ops[position].results[:1]), {}


def _drop_result(program, position):
    del program.block.results[position]


def _drop_update(program, name):
    del program.updates[name]


def _feed_instead(program, position):
    op = program.block.ops[position]
    op.kind, op.inputs, op.blocks = prim.data, [], []
    op.attrs = {"name": op.results[0].name, "type": op.results[0].type}


def _bypass(program, position, operand):
    op = list(program.block.walk())[position]
    op.kind, op.inputs, op.attrs, op.blocks = prim.identity, [op.inputs[operand]], {}, []


def _smaller(case):
    program = case.program
    ops = list(enumerate(program.block.ops))
    if len(case.runs) > 1:
        for run in range(len(case.runs)):
            yield case._replace(runs=case.runs[:run] + case.runs[run + 1 :])
    for position, op in ops[:-1]:
        if op.inputs and op.results:
            yield _edited(case, _keep_only, position)
    for position in range(len(program.block.results)):
        yield _edited(case, _drop_result, position)
    for name in program.updates:
        yield _edited(case, _drop_update, name)
    for position, op in ops[::-1]:
        if op.inputs and len(op.results) == 1 and "defines" not in op.attrs:
            type = op.results[0].type
            is_plain = all(isinstance(size, int) or as_symbol(size) for size in type.shape)
            if is_plain and all(str(symbol) in case.runs[0] for symbol in symbols_in(type)):
                yield _edited(case, _feed_instead, position)
    for position, op in enumerate(program.block.walk()):
        if len(op.results) == 1 and op.kind is not prim.identity and "defines" not in op.attrs:
            for operand, value in enumerate(op.inputs):
                if value.type == op.results[0].type != INDEX:  # A loop without its counter would never end.
                    yield _edited(case, _bypass, position, operand)


def shrink(case, still_fails, attempts=120):
    """The smallest case found that `still_fails`."""
    tried = 0
    while attempts > 0:
        candidates = list(_smaller(case))
        for offset in range(min(len(candidates), attempts)):  # Go on from the last edit that worked.
            attempts -= 1
            if still_fails(candidate := candidates[(tried + offset) % len(candidates)]):
                case, tried = candidate, (tried + offset) % len(candidates)
                break
        else:
            break
    return case
