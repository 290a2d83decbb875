"""The steps from which random Programs are made. Each takes a Builder and returns a new tensor, or several."""

import contextlib
import math

from fuzz.builder import MOST_ELEMENTS, Builder, Unfit, require
from fuzz.case import Case
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, UnsupportedError
from graphc.graph.liveness import live_ops
from graphc.graph.sizes import ceil_div, max_size, min_size, product, symbols_of
from graphc.nn import functional as F
from graphc.routines.attention import attention
from graphc.routines.block_weights import block_matmul
from graphc.routines.selection import first_true_positions, insertion_points, ranked
from graphc.tracing import control_flow, core
from graphc.tracing.bind import apply, bind, read, rebind, recording, snapshot
from graphc.transforms.backprop import backpropagate

UNARY = {prim.identity: "biufc", prim.detach: "biufc", prim.neg: "iufc", prim.abs_: "iufc", prim.not_: "biu"}
UNARY |= dict.fromkeys([prim.floor, prim.round_, prim.erf], "f") | dict.fromkeys([prim.real, prim.imag], "c")
UNARY |= dict.fromkeys([prim.sqrt, prim.exp, prim.expm1, prim.log, prim.log1p, prim.sin, prim.cos, prim.tanh], "fc")
BINARY = {prim.div: "fc", prim.mod: "iuf", prim.atan2: "f", prim.complex_: "f", prim.eq: "biufc"}
BINARY |= dict.fromkeys([prim.add, prim.sub, prim.mul, prim.pow_], "iufc")
BINARY |= dict.fromkeys([prim.max_, prim.min_, prim.lt, prim.le], "biuf")
BINARY |= dict.fromkeys([prim.and_, prim.or_, prim.xor], "biu")
BINARY |= dict.fromkeys([prim.floordiv, prim.shl, prim.shr], "iu")
COMBINERS = {"add": "iufc", "mul": "iuf", "max": "biuf", "min": "biuf"}

STEPS = {}


def step(weight):
    return lambda function: STEPS.setdefault(function, weight) and function


def grow(b, count):
    while count:
        (chosen,) = b.choices(list(b.weights), list(b.weights.values()))
        try:
            made = chosen(b)
        except (Unfit, ShapeError):
            continue
        b.tensors += made if isinstance(made, list) else [made]
        count -= 1


def generate(seed):
    b = Builder(seed)
    b.weights = {each: weight * b.choice([0.1, 1, 1, 3]) for each, weight in STEPS.items()}
    if b.chance(0.4):  # Long runs of steps that fuse, where the hard decisions are.
        theme = b.choice(THEMES)
        b.weights = {each: weight * (1 if each in theme else 0.03) for each, weight in b.weights.items()}
        b.usual_dtype = b.choice([DType.float32, DType.float32, DType.float64, DType.int32])
        if theme is VIEWS:  # Long chains of index arithmetic on run-time sizes.
            b.dynamism, b.recency = 0.9, 0.95
            b.weights |= {flip: b.weights[flip] * 3, reduce: 0.5, arithmetic: 0.5, contract: 0.3, pad: 0.3}
    with recording(b.program):
        grow(b, b.choice([3, 5, 8, 12, 16]))
        if b.chance(0.3):
            with contextlib.suppress(Unfit):
                b.tensors += gradients(b)
        fetches = [b.tensors[-1], *b.choices(b.tensors, k=b.choice([0, 1, 2, 3]))]
        if b.chance(0.6):  # What nothing uses would otherwise not be compiled.
            used = {value for op in b.program.block.ops for value in op.inputs}
            fetches += [x for x in b.tensors if x.value not in used][-5:]
        fetches = [_summary(b, x) if b.chance(0.25) else x for x in fetches]
        b.program.block.results = [read(apply(prim.identity, x) if read(x).block is None else x) for x in fetches]
    return pruned(
        Case(b.program, [{str(symbol): run[symbol] for symbol in run if symbol in b.fed} for run in b.runs], seed)
    )


def _summary(b, x):
    """A fetch has a buffer of its own, which would hide what happens to a temporary."""
    return core.reduce(x, "max" if x.dtype.kind == "b" else "add", b.axes(x)) if x.ndim else x


def pruned(case):
    program = case.program
    program.block.ops = live_ops(program.block, [*program.block.results, *program.updates.values()])
    program.block.ops.sort(key=lambda op: op.kind is not prim.data)  # A feed that is gone may have shared its symbols.
    return case


def _operator(b, table):
    """An op that takes the latest tensor as it is, more often than not."""
    x = b.pick()
    kind = b.choice([kind for kind, kinds in table.items() if x.dtype.kind in kinds or b.chance(0.1)])
    return kind, x if x.dtype.kind in table[kind] else core.cast(x, b.dtype(table[kind]))


@step(6)
def unary(b):
    kind, x = _operator(b, UNARY)
    if kind in (prim.sqrt, prim.log, prim.log1p) and b.chance(0.8):
        x = apply(prim.abs_, x) + 0.5
    return apply(kind, x)


@step(6)
def binary(b):
    kind, x = _operator(b, BINARY)
    return apply(kind, *b.sample([x, b.partner(x.sizes, x.dtype)], 2))


@step(8)
def arithmetic(b):
    x = b.pick("iufc")
    return apply(b.choice([prim.add, prim.sub, prim.mul]), *b.sample([x, b.partner(x.sizes, x.dtype)], 2))


@step(2)
def select(b):
    x = b.pick()
    return apply(prim.select, b.partner(x.sizes, DType.bool), *b.sample([x, b.partner(x.sizes, x.dtype)], 2))


@step(2)
def cast(b):
    x = b.pick()
    same_width = [dtype for dtype in DType if dtype.itemsize == x.dtype.itemsize and dtype.kind in "iuf"]
    return (
        core.bitcast(x, b.choice(same_width)) if x.dtype.kind in "iuf" and b.chance(0.15) else core.cast(x, b.dtype())
    )


@step(1)
def positions(b):
    x = b.pick("iufc", 1)
    axis = b.randrange(x.ndim)
    counts = core.positions(x.sizes, axis) if b.chance(0.7) else apply(prim.size, value=x.sizes[axis])
    return apply(b.choice([prim.add, prim.mul]), x, core.cast(counts, x.dtype))


@step(5)
def reshape(b):
    x, factors, shape = b.pick(), [], []
    for size in x.sizes:
        divisors = [d for d in range(2, 17) if isinstance(size, int) and size % d == 0]
        factors += [divisor := b.choice(divisors), size // divisor] if divisors and b.chance(0.5) else [size]
    if b.chance(0.3):
        b.shuffle(factors)
    for factor in factors:
        shape += [shape.pop() * factor] if shape and b.chance(0.4) else [factor]
    if b.chance(0.2):
        shape.insert(b.randint(0, len(shape)), 1)
    return core.reshape(x, b.fitting(shape))


@step(4)
def transpose(b):
    x = b.pick(rank=2)
    return core.transpose(x, b.sample(range(x.ndim), x.ndim))


@step(1)
def flip(b):
    x = b.pick(rank=1)
    return core.flip(x, b.axes(x))


@step(1.5)
def broadcast(b):
    x = b.pick()
    axis, size = b.randint(0, x.ndim), b.choice([*b.choice(b.tensors).sizes, 2, 3, 17])
    return core.broadcast(core.insert_axes(x, [axis]), b.fitting((*x.sizes[:axis], size, *x.sizes[axis:])))


@step(3)
def slice_(b):
    x = b.pick(rank=1)
    for axis in b.axes(x):
        size, stride = x.sizes[axis], b.choice([1, 1, 1, 2, 3])
        start = b.choice([0, min_size(size, 1), min_size(size, 5), size // 2])
        stop = b.choice([size, size, max_size(size - 1, start), min_size(start + 1, size)])
        x = core.slice_axis(x, axis, start, ceil_div(stop - start, stride), stride)
    return x


@step(2)
def pad(b):
    x = b.pick(rank=1)
    starts, steps = [b.choice([0, 0, 1, 3]) for _ in x.sizes], [b.choice([1, 1, 1, 1, 2]) for _ in x.sizes]
    shape = [
        start + size * stride + b.choice([0, 0, 2]) for start, size, stride in zip(starts, x.sizes, steps, strict=True)
    ]
    return core.pad(x, starts, b.fitting(shape), steps, b.partner((), x.dtype))


def _window(b, x, axis):
    length, stride, dilation = b.choice([1, 2, 3, 3, 5]), b.choice([1, 1, 2, 3]), b.choice([1, 1, 1, 2])
    span = (length - 1) * dilation + 1
    if min(b.values_of(x.sizes[axis])) < span or not symbols_of(x.sizes[axis]) <= b.fed or b.chance(0.3):
        x = core.pad_axis(x, axis, span // 2, x.sizes[axis] + span)
    b.fitting((*x.sizes, ceil_div(length, stride)))
    return core.window(x, axis, length, stride, dilation)


@step(1.5)
def window(b):
    x = b.pick(rank=1)
    return _window(b, x, b.randrange(x.ndim))


@step(2)
def concat(b):
    x = b.pick(rank=1)
    axis = b.randrange(x.ndim)
    parts = [x] + [b.like(x.sizes, x.dtype) for _ in range(b.randint(0, 2))]
    parts += [b.like((*x.sizes[:axis], b.choice([0, 1, 3, 8]), *x.sizes[axis + 1 :]), x.dtype)] * b.randint(0, 1)
    b.fitting((*x.sizes[:axis], sum(part.sizes[axis] for part in parts), *x.sizes[axis + 1 :]))
    return core.concat(b.sample(parts, len(parts)), axis)


def _indices(b, x):
    if b.chance(0.15):  # As many as there are rows, so that there may be none of either.
        shape = b.sample([x.sizes[0], b.choice([1, 3])], b.randint(1, 2))
        require(x.sizes[0] in shape)
        return [core.broadcast(b.partner(shape, DType.int64), shape)], b.fitting((*shape, *x.sizes[1:]))
    count = b.choice([1, 1, b.randint(1, x.ndim)])
    require(all(symbols_of(size) <= b.fed and min(b.values_of(size)) > 0 for size in x.sizes[:count]))
    if b.chance(0.4):
        first = b.pick("iu")
    else:
        first = b.fresh(b.new_sizes(b.choice([0, 1, 1, 2]), x.sizes[count:]), b.choice([DType.int64, DType.int32]))
    b.fitting(first.sizes + x.sizes[count:])
    indices = [first] + [b.partner(first.sizes, b.dtype("i")) for _ in range(count - 1)]
    for k, index in enumerate(indices):
        if b.chance(0.5) or index.dtype is DType.uint64:
            indices[k] = apply(prim.mod, core.cast(index, DType.int64) * 37, core.scalar(x.sizes[k], DType.int64))
    return indices, first.sizes + x.sizes[count:]


@step(1)
def padded_pieces(b):
    """A sum like the gradient of several slices."""
    x = b.pick("f", rank=1)
    axis, terms = b.randrange(x.ndim), [x] * b.randint(0, 1)
    require(isinstance(size := x.sizes[axis], int) and size > 1)
    for start in (b.randrange(size) for _ in range(b.randint(2, 4))):
        piece = core.slice_axis(x, axis, 0, b.randint(1, min(size - start, 1 + size // 3)))
        terms.insert(b.randint(0, len(terms)), core.pad_axis(piece, axis, start, size))
    return sum(terms[1:], terms[0])


@step(2)
def gather(b):
    x = b.pick(rank=1)
    return core.gather(x, *_indices(b, x)[0])


def _scattered(b, x):
    mode = b.choice(["set", *(mode for mode in ("add", "add", "mul", "max", "min") if x.dtype.kind in COMBINERS[mode])])
    indices, shape = _indices(b, x)
    updates = core.gather(x, *indices) if b.chance(0.2) else b.like(shape, x.dtype)
    return core.scatter(x, updates, *indices, mode=mode)


@step(1)
def scatter_across(b):
    """Along another axis than the first, and into zeros as a gradient is, from updates that lie in any order."""
    x = b.pick(rank=2)
    x = core.transpose(x, b.sample(range(x.ndim), x.ndim))
    indices, shape = _indices(b, x)
    order = b.sample(range(len(shape)), len(shape))
    updates = b.like(tuple(shape[axis] for axis in order), x.dtype)
    updates = core.transpose(updates, [order.index(axis) for axis in range(len(shape))])
    target = core.full(x.sizes, 0, x.dtype) if b.chance(0.5) else x
    return core.scatter(target, updates, *indices, mode="add" if x.dtype.kind in COMBINERS["add"] else "set")


@step(2)
def scatter(b):
    x = b.pick(rank=1)
    return [_scattered(b, x) for _ in range(b.choice([1, 1, 2]))]


@step(6)
def reduce(b):
    mode = b.choice(["add"] * 5 + ["max", "max", "min", "mul"])
    x = b.pick(COMBINERS[mode], 1)
    return core.reduce(x, mode, b.axes(x), keepdim=b.chance(0.5))


@step(4)
def normalise(b):
    """The shape of softmax and of the normalisations: reductions that are broadcast back over their operand."""
    x = b.pick("iuf", 1)
    axes = [x.ndim - 1] if b.chance(0.6) else b.axes(x)
    made = [x]
    for _ in range(b.randint(1, 3)):
        summary = core.reduce(made[-1], b.choice(["add", "max", "min"]), axes, keepdim=True)
        made += [summary, apply(b.choice([prim.sub, prim.max_, prim.min_]), b.choice(made[::2]), summary)]
    return made[1:]


@step(1)
def cumulate(b):
    x = b.pick("iufc", 1)
    return core.cumulate(x, b.choice(["add", "add", "mul"]), b.randrange(x.ndim))


@step(0.7)
def argsort(b):
    return apply(prim.argsort, b.pick("biuf", 1))


def _times_fresh(b, x, batch, depth, stored_as=None):
    outer, rows, summed = x.sizes[:batch], x.sizes[batch : x.ndim - depth], x.sizes[x.ndim - depth :]
    columns = b.new_sizes(b.choice([0, 1, 1, 1, 1, 2]), outer + max(rows, summed, key=b.elements))
    shape = [*outer, *summed, *columns]
    order = b.sample(range(len(shape)), len(shape)) if b.chance(0.4) else range(len(shape))
    y = core.cast(b.fresh([shape[axis] for axis in order], stored_as or x.dtype), x.dtype)
    y = core.transpose(y, [list(order).index(axis) for axis in range(len(shape))])
    b.fitting(outer + rows + y.sizes[batch + depth :])
    return core.contract(x, y, batch, depth)


@step(5)
def contract(b):
    x = b.pick("iufc" if b.chance(0.3) else "f", b.choice([1, 2, 2]))
    depth = min(b.choice([0, 1, 1, 1, 1, 1, 2]), x.ndim)
    batch = b.choice([0, 0, b.randint(0, x.ndim - depth)])
    if b.chance(0.7):
        return _times_fresh(b, x, batch, depth)
    rows = range(batch, x.ndim - depth)
    b.fitting(x.sizes[: x.ndim - depth] + x.sizes[batch : x.ndim - depth])
    y = core.transpose(b.like(x.sizes, x.dtype), [*range(batch), *range(x.ndim - depth, x.ndim), *rows])
    return core.contract(x, y, batch, depth)


@step(1)
def part_of_a_product(b):
    """Nothing else can use what leads up to the part."""
    count = len(b.tensors)
    try:
        for each in (b.choice([contract, contract, reduce]), *b.choices([unary, transpose, reshape, broadcast], k=2)):
            b.tensors.append(each(b))
        return b.choice([slice_, gather])(b)
    finally:
        del b.tensors[count:]


@step(1.5)
def convolve(b):
    x, summed = b.pick("f", 2), []
    for axis in range(max(x.ndim - b.randint(1, 2), 1), x.ndim)[::-1]:
        x, summed = _window(b, x, axis), [axis + 1, *(other + 1 for other in summed)]
    summed = [min(summed) - 2, *summed]
    y = _times_fresh(b, core.move_axes(x, summed, range(x.ndim - len(summed), x.ndim)), 0, len(summed))
    return core.move_axes(y, [y.ndim - 1], [min(1, y.ndim - 1)]) if b.chance(0.7) else y


@step(1)
def narrow_product(b):
    """Of casts, which may lie behind padding, windows and a split into groups."""
    halves, octets = [DType.float16, DType.bfloat16], [DType.int8, DType.uint8]
    wide, narrow = b.choice([(DType.int32, octets), (DType.int32, octets), (DType.float32, octets + halves)])
    x = b.pick("iu" if wide is DType.int32 else "f", 2)
    x = core.cast(core.cast(x, b.choice(narrow if wide is DType.int32 else [wide, wide, *halves])), wide)
    depth, batch = 1, b.choice([0, 0, 0, 1])
    for axis in range(max(x.ndim - b.randint(1, 3), 1), x.ndim - 1)[::-1]:
        x = core.pad_axis(x, axis, 1, x.sizes[axis] + 2) if b.chance(0.5) else x
        x, depth = core.move_axes(_window(b, x, axis), [axis + 1], [x.ndim - depth]), depth + 1
    if isinstance(x.sizes[-1], int) and x.sizes[-1] % 2 == 0 and b.chance(0.3):
        x = core.reshape(x, b.fitting((*x.sizes[:-1], 2, x.sizes[-1] // 2)))
        x, batch = core.move_axes(x, [x.ndim - 2], [0]), 1
    b.fitting(x.sizes)
    return _times_fresh(b, x, batch, depth, b.choice(narrow))


@step(0.4)
def block_weights(b):
    bits, length, rows = b.choice([2, 4, 4, 8]), b.choice([3, 4, 16]), b.choice([1, 5, 17, 70])
    x = b.pick("f", 1)
    require(isinstance(x.sizes[-1], int) and 0 < x.sizes[-1] <= 300)
    b.fitting((*x.sizes[:-1], rows))
    shape = (rows, -(-x.sizes[-1] * bits // (8 * length)))
    scales = apply(prim.tanh, b.fresh(shape, b.choice([DType.float32, DType.float16])))
    zeros = b.fresh(b.choice([(), shape]), DType.uint8) & (1 << bits) - 1
    return block_matmul(
        apply(prim.tanh, x), b.fresh((*shape, length), DType.uint8), scales, zeros, bits=bits, rounds_x=False
    )


@step(0.5)
def summed_products(b):
    x, columns = b.pick("f", 2), b.new_sizes(1, dynamic=False)[0]
    x = core.reshape(x, (x.sizes[0], product(x.sizes[1:])))
    b.fitting((x.sizes[0], columns))
    terms = [core.contract(b.like(x.sizes, x.dtype), b.fresh((x.sizes[1], columns), x.dtype), 0, 1) for _ in range(4)]
    return core.transpose(terms[0] + terms[1], [1, 0]) + core.transpose(terms[2] + terms[3], [1, 0])


@step(0.7)
def conv3x3(b):
    """Dense or depthwise, on numbers of one magnitude: Winograd's error is relative to the largest of a tile."""
    channels, groups = b.choice([(16, 1), (32, 1), (9, 9), (16, 16)])
    x = b.feed([*b.new_sizes(1, (channels, 900)), *b.new_sizes(2, (channels, 9)), channels], DType.float32)
    require(min(min(b.values_of(size)) for size in x.sizes[1:]) > 0)
    filters = groups if groups > 1 else b.choice([5, 16, 32])
    weight = b.fresh((filters, channels // groups, *[3 if groups == 1 else b.choice([3, 5])] * 2), DType.float32)
    b.fitting((*x.sizes[:3], filters))
    x, weight = (apply(prim.tanh, y) if b.chance(0.9) else y for y in (x, weight))
    return F.conv2d(x, weight, padding=weight.sizes[2] // 2, groups=groups, data_format="NHWC")


@step(1)
def attend(b):
    query, width = b.pick("f", 2), b.choice([1, 3, 16, 20])
    require(not query.dtype.is_half and isinstance(query.sizes[-1], int) and 0 < query.sizes[-1] <= 300)
    key = b.fresh([*query.sizes[:-2], *b.new_sizes(1, (*query.sizes, width)), query.sizes[-1]], query.dtype)
    value, shape = b.fresh([*key.sizes[:-1], width], query.dtype), b.fitting((*query.sizes[:-1], key.sizes[-2]))
    behind = core.positions(shape, query.ndim - 2) - core.positions(shape, query.ndim - 1)
    causal = b.choice([behind >= 0, abs(behind) < b.choice([2, 30]), (behind >= 0) | (behind < -25)])
    shown, zero = b.choice([causal, b.partner(shape, DType.bool), core.scalar(True, DType.bool)]), b.literal(key.dtype)
    bias = apply(
        prim.select,
        shown,
        b.choice([zero, b.partner(shape, key.dtype)]),
        core.scalar(b.choice([-1e4, -math.inf]), key.dtype),
    )
    query, key = apply(prim.tanh, query), apply(prim.tanh, key)
    if b.chance(0.5):
        tiles = (shown, core.detach(bias), core.cast(b.partner(shape, DType.bool), key.dtype) + b.choice([0, 1]))
        return attention(query, key, value, *(core.broadcast(tile, shape) for tile in tiles))[0]
    return F.softmax(query @ core.move_axes(key, [key.ndim - 1], [key.ndim - 2]) * 0.5 + bias) @ value


@step(1)
def search(b):
    x = b.pick("biuf", 1)
    require(not x.dtype.is_half)
    length, kind = x.sizes[-1], b.randrange(3)
    if kind == 0:
        start = b.choice([0, 0, length // 2])
        return ranked(x, start=start, count=min_size(b.choice([1, 5, 70]), length - start), descending=b.chance(0.5))
    if kind == 1:
        others = (core.positions(x.sizes, axis) for axis in range(x.ndim - 1))
        table = core.gather(x, *others, apply(prim.argsort, x))
        return insertion_points(table, b.like(x.sizes, x.dtype), right=b.chance(0.5))
    mask, size = core.reshape(core.cast(x, DType.bool), [x.count]), b.program.fresh_symbol()
    b.bound(size, b.values_of(x.count))
    bind(prim.read_size, core.reduce(core.cast(mask, DType.int64), "add"), defines=(size,))
    return first_true_positions(mask, count=size)


@step(0.5)
def factorise(b):
    order, dtype = b.choice([1, 2, 3, 4, 7, 20]), b.choice([DType.float32, DType.float64, DType.complex64])
    x = b.feed([*b.new_sizes(b.randint(0, 1), (order, order, 100)), order, order], dtype)
    x = apply(prim.select, apply(prim.lt, apply(prim.abs_, x), core.scalar(4, dtype.real)), x, core.scalar(1, dtype))
    diagonal = apply(prim.eq, core.positions(x.sizes, x.ndim - 1), core.positions(x.sizes, x.ndim - 2))
    a = x + core.cast(diagonal, dtype) * (6 * order)  # Well conditioned, and positive definite.
    kind = b.choice([prim.solve, prim.solve_lower, prim.potrf, prim.geqrf, prim.gesdd, prim.heevd])
    if kind in (prim.solve, prim.solve_lower):
        return bind(kind, a, x)
    if kind is prim.potrf:
        return apply(kind, a)
    # Only what is unique: signs, phases and the vectors of equal values are LAPACK's choice.
    factors = bind(kind, core.detach(a), **({} if kind is prim.heevd else {"full": b.chance(0.5)}))
    return apply(prim.abs_, factors[0 if kind is prim.heevd else 1])


def _predicate(b):
    x = b.pick("biuf")
    return b.feed((), DType.bool) if b.chance(0.5) else apply(prim.lt, b.literal(x.dtype), core.reduce(x, "max"))


@step(0.7)
def check(b):
    x, failed = b.pick(), apply(prim.and_, _predicate(b), b.feed((), DType.bool))
    if b.chance(0.3):
        bind(prim.fail_if, failed, error="value", message="failed")
        return x
    return core.check(x, failed, "value", "failed with {}", 7)


@step(1)
def data_dependent_size(b):
    x = b.pick(rank=1)
    axis, size = b.randrange(x.ndim), b.program.fresh_symbol()
    count = core.reduce(core.cast(b.like([x.sizes[axis]], DType.bool), DType.int64), "add")
    b.bound(size, b.values_of(x.sizes[axis]))
    bind(prim.read_size, count, defines=(size,))
    return core.slice_axis(x, axis, b.choice([0, x.sizes[axis] - size]), size)


def _body(b, params, shapes_like, most=5):
    """Random steps in an inner Block, and from them a result with the type of each of `shapes_like`."""
    outer = b.tensors
    b.tensors, b.depth = [*outer, *params], b.depth + 1
    try:
        grow(b, b.randint(0, most))
        made, results = b.tensors[len(outer) :] or b.tensors, []
        for x in shapes_like:
            same = [y for y in made if y.sizes == x.sizes]
            result = core.cast(b.choice([same[-1], b.choice(same)]), x.dtype) if same else b.like(x.sizes, x.dtype)
            if x.dtype.kind != "b" and b.chance(0.4):
                result = result + core.reduce(core.cast(made[-1], x.dtype), "add")
            results.append(result)
        return results, made[-1]
    finally:
        b.tensors, b.depth = outer, b.depth - 1


def _with_bounds(b, results, originals, growth):
    for result, original in zip(results, originals, strict=True):
        for size, known in zip(result.sizes, original.sizes, strict=True):
            if not symbols_of(size) <= b.runs[0].keys():
                b.bound(size, [value + growth for value in b.values_of(known)])
    return results


def _longer(b, x):
    if x.ndim and b.randint(0, 1):
        return core.pad_axis(x, 0, 1, x.sizes[0] + 1, fill=1)
    return core.concat([x, core.full((1, *x.sizes[1:]), 1, x.dtype)], 0) if x.ndim else x


@step(1.5)
def cond(b):
    require(b.depth < 2)
    models, resizes = [b.pick() for _ in range(b.randint(1, 2))], b.chance(0.2)

    def if_false():
        return [_longer(b, x) if resizes else x for x in _body(b, [], models)[0]]

    return _with_bounds(b, control_flow.cond(_predicate(b), lambda: _body(b, [], models)[0], if_false), models, 1)


@step(1.5)
def while_(b):
    require(b.depth < 2)
    carries, resizes = [b.pick() for _ in range(b.randint(1, 3))], b.chance(0.2)
    trips = apply(prim.mod, b.feed((), DType.int64), core.scalar(4, DType.int64))

    def advance(params):
        return [params[0] + 1, *([_longer(b, x) for x in params[1:]] if resizes else _body(b, params, params[1:])[0])]

    results = control_flow.while_loop(
        lambda params: params[0] < trips, advance, [core.full((), 0, DType.int64), *carries]
    )
    return _with_bounds(b, results[1:], carries, 3)


@step(1.2)
def scan(b):
    sequence, carries = b.pick(rank=1), [b.pick() for _ in range(b.randint(0, 2))]
    require(b.depth < 2 and b.elements(sequence.sizes[:1]) <= 9)

    def advance(carries, rows):
        results, last = _body(b, [*carries, *rows], carries)
        is_stackable = all(symbols_of(size) <= b.fed for size in last.sizes) and b.elements(last.sizes) < 20_000
        return results, [last if is_stackable else rows[0]]

    carries, rows = control_flow.scan(advance, carries, [sequence], reverse=b.chance(0.3))
    return carries + rows


@step(1)
def unrolled(b):
    """The same steps on several slices of a tensor, so that kernels differ only in where they start."""
    x, made = b.pick(rank=1), []
    axis, count = b.randrange(x.ndim), b.randint(2, 3)
    require(b.depth < 2)
    length, state = x.sizes[axis] // count, b.getstate()
    for part in range(count):
        b.setstate(state)
        made.append(_body(b, [core.slice_axis(x, axis, part * length, length)], [], most=3)[1])
    is_joinable = (
        made[0].ndim and len({y.type for y in made}) == 1 and b.elements(made[0].sizes) * count <= MOST_ELEMENTS
    )
    return core.concat(made, b.randrange(made[0].ndim)) if is_joinable else made


@step(2.5)
def update(b):
    if not b.variables or b.chance(0.2):
        b.tensors.append(b.fresh(b.new_sizes(b.randint(0, 2), dynamic=False), b.dtype()))
    require(b.variables)
    variable = b.choice(b.variables)
    old, new = snapshot(variable), b.like(variable.sizes, variable.dtype)
    if variable.ndim and b.chance(0.4):
        new = _scattered(b, old)
    elif variable.dtype.kind != "b" and b.chance(0.7):
        is_square = variable.ndim == 2 and variable.sizes[0] == variable.sizes[1]
        moved = core.transpose(old, [1, 0]) if is_square else core.flip(old, range(old.ndim))
        new = (moved if b.chance(0.3) else old) - new
    rebind(variable, new)
    return b.choice([old, snapshot(variable)])


@step(0.5)
def _inner_gradients(b):
    require(b.depth == 0)
    return gradients(b) or b.pick()


def gradients(b):
    """Gradients for the feeds and the variables, which may also take a step down theirs."""
    output = b.pick("f")
    output = output * b.partner(output.sizes, output.dtype)
    leaves = [op.results[0] for op in b.program.block.ops if op.kind in (prim.data, prim.state)]
    leaves = [leaf for leaf in leaves if not leaf.stop_gradient]
    try:
        found = backpropagate([read(output)], [core.full(output.sizes, 1, output.dtype)], leaves)
    except UnsupportedError:  # Not every loop whose sizes change has a gradient.
        return []
    by_leaf = {leaf: gradient for leaf, gradient in zip(leaves, found, strict=True) if gradient is not None}
    for variable in b.variables:
        if read(variable) in by_leaf and b.chance(0.7):
            rebind(variable, variable - by_leaf[read(variable)] * 0.5)
    return [x for x in by_leaf.values() if all(symbols_of(size) <= b.runs[0].keys() for size in x.sizes)]


VIEWS = {reshape, transpose, flip, slice_, window, broadcast}
THEMES = [
    {arithmetic, reduce, normalise, reshape, transpose, broadcast},
    {arithmetic, reduce, normalise, reshape, transpose, contract, convolve},
    {arithmetic, reduce, slice_, concat, pad, flip, unrolled},
    {arithmetic, transpose, slice_, attend, search, conv3x3, summed_products},
    {arithmetic, transpose, reshape, narrow_product, block_weights},
    VIEWS,
    {arithmetic, gather, scatter, scatter_across, update, concat, cond, while_, scan, check},
]
