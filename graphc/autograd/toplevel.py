"""The autograd names that Paddle also has at its top level."""

from graphc.autograd.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from graphc.autograd.tape import grad

__all__ = ["enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]
