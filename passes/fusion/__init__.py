"""Passes over a Plan that suit any back end: copies, hoisting, grouping into kernels, and memory."""
