"""The closed set of primitives. Each has a type rule here, and a reference, a derivative and a lowering elsewhere."""

# fmt: off
from graphc.graph.primitives.algebra import (
    argsort,
    contract,
    cumulate,
    fft,
    geev,
    geqrf,
    gesdd,
    getrf,
    heevd,
    potrf,
    recur,
    reduce,
    solve,
    solve_lower,
)
from graphc.graph.primitives.collectives import all_gather, all_reduce, barrier, broadcast_from
from graphc.graph.primitives.control import blocks_run_by, captured, check, cond, custom_gradient, fail_if, scan, while_
from graphc.graph.primitives.elementwise import (
    abs_,
    add,
    and_,
    atan2,
    bitcast,
    cast,
    complex_,
    cos,
    detach,
    div,
    eq,
    erf,
    exp,
    expm1,
    floor,
    floordiv,
    identity,
    imag,
    le,
    log,
    log1p,
    lt,
    max_,
    min_,
    mod,
    mul,
    neg,
    not_,
    or_,
    pow_,
    real,
    round_,
    select,
    shl,
    shr,
    sin,
    sqrt,
    sub,
    tanh,
    xor,
)
from graphc.graph.primitives.host import host_call
from graphc.graph.primitives.movement import (
    broadcast,
    concat,
    flip,
    gather,
    pad,
    reshape,
    scatter,
    slice_,
    transpose,
    window,
)
from graphc.graph.primitives.sources import constant, data, iota, pooled, read_size, size, state
from graphc.graph.primitives.training import (
    GradientOperands,
    anew,
    assign,
    gradient,
    gradient_operands,
    holds_gradient,
    overwritten,
)

__all__ = [
    "GradientOperands", "abs_", "add", "all_gather", "all_reduce", "and_", "anew", "argsort", "assign", "atan2",
    "barrier", "bitcast", "blocks_run_by", "broadcast", "broadcast_from", "captured", "cast", "check", "complex_",
    "concat", "cond", "constant", "contract", "cos", "cumulate", "custom_gradient", "data", "detach", "div", "eq",
    "erf", "exp", "expm1", "fail_if", "fft", "flip", "floor", "floordiv", "gather", "geev", "geqrf", "gesdd", "getrf",
    "gradient", "gradient_operands", "heevd", "holds_gradient", "host_call", "identity", "imag", "iota", "le", "log",
    "log1p", "lt", "max_", "min_", "mod", "mul", "neg", "not_", "or_", "overwritten", "pad", "pooled", "potrf", "pow_",
    "read_size", "real", "recur", "reduce", "reshape", "round_", "scan", "scatter", "select", "shl", "shr", "sin",
    "size", "slice_", "solve", "solve_lower", "sqrt", "state", "sub", "tanh", "transpose", "while_", "window", "xor",
]
# fmt: on
