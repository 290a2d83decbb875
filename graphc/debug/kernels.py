"""What each kernel is made of: the user's ops and lines, its arithmetic and its memory traffic."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.errors import Location
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import Atom, Size, substitute, total
from graphc.passes.plan.scalars import Buffer, Leaf, Role, multiply_add
from graphc.passes.plan.steps import Duty, ExternCall, Kernel, Nest, Step
from graphc.tracing.composite import Routine

_NOT_ARITHMETIC = (prim.select, prim.cast)
_SHOWN_OPS = 6
_DUTIES = (Duty.VIEW, Duty.PACK, Duty.PARTS, "grad", "")  # Of several for one op, the last is shown.


class SourceOp(NamedTuple):
    """An op of the "source" stage: its position there, its name, its results' types and the line that made it.

    A kernel's `duty` for it is empty if it computes the op. Otherwise that is "grad" for its derivative, "pack" for
    laying out an operand, "parts" for adding up the threads' parts, or the name of the routine that it became.
    """

    position: int
    name: str
    type: str
    file: str
    line: int
    scope: str = ""
    duty: str = ""

    @property
    def label(self) -> str:
        return f"{self.duty}({self.name})" if self.duty else self.name

    @property
    def where(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


class KernelInfo(NamedTuple):
    """One kernel. An op may be spread over several, and kernels with identical code share their `function`.

    `flops` and `bytes` are for one launch, and None where a size is unknown or a library does the arithmetic.
    """

    name: str
    function: str
    ops: list[SourceOp]
    plan: str
    flops: int | None
    bytes: int | None
    scope: str = ""  # That of its product, or else of most of its ops.

    @property
    def lines(self) -> list[tuple[str, int]]:
        """The files and lines that its ops came from."""
        return list(dict.fromkeys((op.file, op.line) for op in self.ops))

    @property
    def summary(self) -> str:
        """The names of its ops, shortened to fit in a table."""
        names = [name if n == 1 else f"{name}*{n}" for name, n in Counter(op.label for op in self.ops).items()]
        return " ".join(names[:_SHOWN_OPS] + ["..."] * (len(names) > _SHOWN_OPS)) or "(copy)"

    @property
    def where(self) -> str:
        """Its lines, shortened to fit in a table."""
        files: dict[str, list[str]] = {}
        for file, line in self.lines[:_SHOWN_OPS]:
            files.setdefault(os.path.basename(file), []).append(str(line))
        shown = " ".join(f"{file}:{','.join(lines)}" for file, lines in files.items())
        return shown + ",..." * (len(self.lines) > _SHOWN_OPS)


def origins_of(step: Step) -> list[tuple[str, Location]]:
    parts: Sequence[object] = step.nests if isinstance(step, Kernel) else [step]
    return [origin for part in parts for origin in getattr(part, "origins", ())]


def duties(step: Step) -> dict[int, str]:
    """For the position of each op behind a step, its duty."""
    pairs = (
        (where.origin, str(name) if isinstance(name, Duty) else "grad" * where.is_backward)
        for name, where in origins_of(step)
    )
    found = dict(sorted(pairs, key=lambda pair: _DUTIES.index(pair[1])))
    if isinstance(step, ExternCall) and isinstance(step.kind, Routine):
        found[step.location.origin] = step.kind.name
    return {position: found[position] for position in sorted(found) if position >= 0}


def source_ops(
    step: Kernel | ExternCall, ops: Sequence[Op], outputs: Mapping[tuple[Role, object], Value]
) -> list[SourceOp]:
    """Views count only where copying them is all that the kernel does. One that stores a number has its output's op."""
    makers = (outputs[key].producer for b in step.writes if (key := (b.root.role, b.root.source)) in outputs)
    found = duties(step) or {op.location.origin: "" for op in makers if op is not None}
    found = {position: duty for position, duty in found.items() if duty != Duty.VIEW} or dict.fromkeys(found, "")
    described = []
    for position, duty in found.items():
        op, type = ops[position], ", ".join(str(value.type) for value in ops[position].results)
        duty = "" if duty == op.kind.name else duty
        described.append(
            SourceOp(position, op.kind.name, type, op.location.file, op.location.line, op.location.scope, duty)
        )
    return described


def scope_of(step: Kernel | ExternCall, ops: Sequence[SourceOp]) -> str:
    nests = step.nests if isinstance(step, Kernel) else []
    products = [where for nest in nests for name, where in nest.origins if name == prim.contract.name]
    if products or isinstance(step, ExternCall):
        return (step.location if isinstance(step, ExternCall) else min(products, key=lambda where: where.origin)).scope
    return next((scope for scope, _ in Counter(op.scope for op in reversed(ops)).most_common(1)), "")


def flops(step: Kernel | ExternCall, sizes: Mapping[Atom, int]) -> int | None:
    """A multiply-add counts as two, and any other floating-point op, even `exp`, as one."""
    if isinstance(step, ExternCall):
        return None
    return _known(total(nest.points * _flops_per_point(nest) for nest in step.nests), sizes)


def _flops_per_point(nest: Nest) -> Size:
    nodes = [node for node in nest.nodes if not isinstance(node.op, Leaf) and node.op not in _NOT_ARITHMETIC]
    count = sum(node.dtype.is_float + (node.op is multiply_add) for node in nodes)
    count += sum(store.combine is not None and store.value.dtype.is_float for store in nest.stores)
    return count + (2 * nest.matmul.products if nest.matmul else 0)


def traffic(step: Kernel | ExternCall, sizes: Mapping[Atom, int]) -> int | None:
    """The bytes that must be moved: each buffer read once and written once, or the part that a lookup touches."""
    moved = 0
    for direction in ("reads", "writes"):
        touched: dict[Buffer, Size] = {}
        for part in [step] if isinstance(step, ExternCall) else step.nests:
            for buffer in getattr(part, direction):
                most = part.points if isinstance(part, Nest) and not part.matmul else buffer.count
                touched[buffer.root] = touched.get(buffer.root, 0) + most
        for buffer, accesses in touched.items():
            if isinstance(step, ExternCall) or buffer not in step.local:
                count, most = _known(buffer.count, sizes), _known(accesses, sizes)
                if count is None or most is None:
                    return None
                moved += min(count, most) * buffer.dtype.itemsize
    return moved


def _known(size: Size, sizes: Mapping[Atom, int]) -> int | None:
    value = substitute(size, sizes)
    return value if isinstance(value, int) else None
