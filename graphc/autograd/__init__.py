"""Gradients in eager mode, whole matrices of derivatives, and derivatives that the user writes."""

from graphc.autograd.functional import jvp, vjp
from graphc.autograd.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from graphc.autograd.matrices import hessian, jacobian
from graphc.autograd.packing import saved_tensors_hooks
from graphc.autograd.py_layer import PyLayer, PyLayerContext
from graphc.autograd.tape import backward, grad

Function = PyLayer

__all__ = [
    "Function",
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "jvp",
    "no_grad",
    "saved_tensors_hooks",
    "set_grad_enabled",
    "vjp",
]
