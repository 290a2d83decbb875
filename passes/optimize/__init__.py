"""Passes that keep what a Program computes, and bring it into the terms of the code generator."""
