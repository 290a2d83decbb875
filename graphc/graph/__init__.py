"""The graph IR: types, sizes, ops and the primitives, with their text and their verifier."""
