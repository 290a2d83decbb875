"""Differential fuzzing of the compiler. From tests/, `python -m fuzz --help` tells how to run it."""
