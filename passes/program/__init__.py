"""Passes that change what a Program computes: gradients, data parallelism, and the part that one run needs."""
