"""Gradients in eager mode."""

from graphc.autograd.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from graphc.autograd.tape import backward, grad

__all__ = ["backward", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]
