"""The autograd names that are also at the top level."""

from graphc.autograd.defined import composite
from graphc.autograd.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from graphc.autograd.mapping import vmap
from graphc.autograd.tape import grad

__all__ = ["composite", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled", "vmap"]
