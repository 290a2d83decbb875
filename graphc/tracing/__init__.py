"""`Tensor`, and how an op on one is evaluated at once or recorded into a graph."""

# Importing these modules fills the table of references and gives Tensor its operators.
from graphc.tracing import arithmetic, collectives, host_calls, reference_linalg  # noqa: F401
