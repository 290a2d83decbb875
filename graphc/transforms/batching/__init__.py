"""Batching: replaying a Block that was recorded for one sample on all samples at once.

A value that differs between the samples has them along a new first axis. Any other keeps its type.
"""

# Importing these modules fills the table of rules.
from graphc.transforms.batching import composites, control, rules  # noqa: F401
