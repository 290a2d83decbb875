"""Every primitive is in every table, or is listed here as handled elsewhere."""

from graphc.graph import primitives as prim
from graphc.graph.nodes import OpKind, Primitive
from graphc.passes.lowering.fields import VIEWS
from graphc.passes.lowering.lower import _BlockLowering
from graphc.passes.optimize.legalize.complex_numbers import from_parts, to_parts
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.tracing.composite import VJP
from graphc.tracing.reference import REFERENCE
from graphc.tracing.replay import _EAGER_CONTROL
from graphc.transforms import control_derivatives  # noqa: F401 (It adds its rules.)

PRIMITIVES = {getattr(prim, name) for name in prim.__all__ if isinstance(getattr(prim, name), Primitive)}


def test_the_set_is_closed():
    assert {kind for kind in OpKind.by_name.values() if isinstance(kind, Primitive)} - PRIMITIVES == {
        to_parts,
        from_parts,
    }


def test_references():
    assert PRIMITIVES - {*REFERENCE, *_EAGER_CONTROL} == {prim.data, prim.state, prim.pooled, prim.gradient}


def test_derivatives():
    assert {kind for kind in PRIMITIVES if kind.differentiable} - set(VJP) == {prim.gradient}  # It is expanded first.


def test_lowerings():
    as_loops = {kind for kind in PRIMITIVES if hasattr(_BlockLowering, f"lower_{kind.name}")} | {
        prim.cond,
        prim.while_,
        prim.host_call,
    }
    removed_by_passes = {prim.scan, prim.check, prim.custom_gradient, prim.real, prim.imag, prim.complex_}
    removed_by_passes |= {prim.gradient, prim.assign}
    assert PRIMITIVES - {*LOWERINGS, *VIEWS, *EXTERN_KERNELS, *as_loops} == removed_by_passes
