"""Derivatives: the rule of each primitive, and the reverse walk that applies them."""

# Importing these modules fills the table of rules. Those of branches and loops are loaded on first use.
from graphc.transforms import derivatives, linalg_derivatives  # noqa: F401
