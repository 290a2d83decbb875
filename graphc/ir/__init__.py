"""The intermediate representation: types, sizes, Programs and the primitives."""
