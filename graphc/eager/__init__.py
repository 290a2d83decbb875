"""Eager mode: each op runs on NumPy until a native kernel for it is worth compiling."""

from graphc.eager.interpreter import EAGER
from graphc.tracing.bind import set_eager

set_eager(EAGER)
