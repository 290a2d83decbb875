"""A nest's values at the points that one thread has. What the thread has loaded, computed or stored, it keeps."""

from __future__ import annotations

import contextlib
from collections import ChainMap, Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from graphc.graph import primitives as prim
from graphc.graph.sizes import Atom, Size, symbols_of
from graphc.passes.cuda.sweeps import is_vector
from graphc.passes.cuda.target import VECTOR_BYTES
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar
from graphc.passes.plan.steps import Axis, Combine, Store, axis
from graphc.runtime.cuda.launching import Inside
from graphc.runtime.loops import lir
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val
from graphc.tracing.reference import neutral

NO_LANES = axis(0, 1, "lane")


def identity_of(store: Store) -> Val:
    assert store.combine is not None
    return lir.const(neutral(store.combine, store.buffer.dtype), lir.Type(store.buffer.dtype))


def combined(store: Store, a: Val, b: Val) -> Val:
    return b if store.combine is None else LOWERINGS[store.combine.primitive](a, b)


def accumulated(store: Store, total: Val, at: Evaluator) -> Val:
    term = store.value
    if store.combine is Combine.ADD and term.op is prim.mul and term.dtype.is_float:
        return lir.fma(at.operand(term, term.args[0]), at.operand(term, term.args[1]), total)
    return combined(store, total, at.values[term])


def both(*conditions: Val | None) -> Val | None:
    """None is a condition that always holds."""
    result = None
    for condition in conditions:
        result = result if condition is None else condition if result is None else result & condition
    return result


def provided(condition: Val | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if condition is None else lir.when(condition)


class Point:
    """The positions of some axes, with an evaluator for each lane."""

    def __init__(self, inside: Inside, bound: Mapping[Atom, Val], lane: Axis = NO_LANES) -> None:
        assert isinstance(lane.extent, int)
        self.lane, self.positions = lane, [{**bound, lane: lir.lift(number)} for number in range(lane.extent)]
        self.lanes = [inside.evaluator(positions) for positions in self.positions]

    def pieces(self, buffer: Buffer, offset: Size) -> tuple[Val, int] | None:
        """The address of its lanes' elements, and how many one instruction moves, if they are a vector."""
        if len(self.lanes) == 1 or not is_vector(offset, self.lane):
            return None
        return self.lanes[0].pointer(buffer, offset), min(len(self.lanes), VECTOR_BYTES // buffer.dtype.itemsize)


class Registers:
    def __init__(self, written: Iterable[Buffer], unstored: Collection[Buffer] = ()) -> None:
        """`written` is all that the kernel writes. Of that, `unstored` never leaves the registers."""
        self._written, self._unstored = {buffer.root for buffer in written}, unstored
        self._known, self._versions = ChainMap[Hashable, Val](), Counter[Buffer]()
        self._sources: dict[Scalar, frozenset[Buffer]] = {}  # The written buffers that a node depends on.

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """For the body of a loop or of a branch."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def sources(self, node: Scalar) -> frozenset[Buffer]:
        if node not in self._sources:
            own = self._written.intersection([node.detail.root] if node.op is Leaf.LOAD else [])
            self._sources[node] = frozenset(own).union(*map(self.sources, node.args))
        return self._sources[node]

    def _key(
        self, what: Hashable, symbols: Collection[Atom], sources: Iterable[Buffer], at: Mapping[Atom, Val]
    ) -> Hashable:
        place = frozenset((atom, value.number, value.literal) for atom, value in at.items() if atom in symbols)
        return what, place, frozenset((buffer, self._versions[buffer]) for buffer in sources)

    def evaluate(self, nodes: Iterable[Scalar], point: Point, given: Mapping[Scalar, Val] | None = None) -> None:
        """Each node comes after its operands. The `given` ones are not computed."""
        for node in nodes:
            what = (node.detail.root, node.offset) if node.op is Leaf.LOAD else node
            keys = [self._key(what, node.symbols, self.sources(node), positions) for positions in point.positions]
            if given and node in given:
                self._known[keys[0]] = given[node]
            elif node.op is Leaf.LOAD and keys[0] not in self._known:
                assert node.detail.root not in self._unstored
                self._known.update(zip(keys, self._vector(node, point), strict=False))
            for key, at in zip(keys, point.lanes, strict=True):
                if key not in self._known:
                    self._known[key] = at.compute(node)
                at.values[node] = self._known[key]

    @staticmethod
    def _vector(node: Scalar, point: Point) -> list[Val]:
        if (pieces := point.pieces(node.detail, node.offset)) is None:
            return []
        address, width = pieces
        vectors = [lir.load(address + first, width, aligned=True) for first in range(0, len(point.lanes), width)]
        return [vector[lane] for vector in vectors for lane in range(width)]

    def overwrite(self, buffers: Iterable[Buffer]) -> None:
        """Before they are stored into at any point: what was read from them is out of date."""
        self._versions.update({buffer.root for buffer in buffers})

    def store(self, results: Mapping[Store, Sequence[Val]], point: Point, condition: Val | None) -> None:
        """Each has a value for each lane, or one for all if its offset has no lane."""
        for store, values in results.items():
            root, symbols = store.buffer.root, symbols_of(store.offset)
            for value, positions in zip(values, point.positions, strict=False):
                self._known[self._key((root, store.offset), symbols, [root], positions)] = value
        stored = {store: values for store, values in results.items() if store.buffer.root not in self._unstored}
        with provided(condition if stored else None):
            for store, values in stored.items():
                write(store, values, point)


def write(store: Store, values: Sequence[Val], point: Point) -> None:
    """It leaves no value in the point's evaluators, so it may stand in a branch."""
    lanes, point.lanes = point.lanes, [at.inner() for at in point.lanes]
    if (pieces := point.pieces(store.buffer, store.offset)) is None:
        for value, at in zip(values, point.lanes, strict=False):
            lir.store(at.pointer(store.buffer, store.offset), value)
    else:
        address, width = pieces
        for first in range(0, len(values), width):
            lir.store(address + first, lir.vector(values[first : first + width]), aligned=True)
    point.lanes = lanes
