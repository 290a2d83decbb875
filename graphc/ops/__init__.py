"""`Tensor` and what can be done to one, in eager and static mode alike."""

# Importing these modules fills the tables and attaches the operators that everything else relies on.
from graphc.ops import arithmetic, collectives, control_derivatives, derivatives, interpreter  # noqa: F401
