"""From a graph of primitives to a first Plan."""
