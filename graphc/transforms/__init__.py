"""Derivatives: the rule of each primitive, and the reverse walk that applies them."""

# Importing these modules fills the table of rules.
from graphc.transforms import control_derivatives, derivatives, linalg_derivatives  # noqa: F401
