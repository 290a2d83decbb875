"""The intermediate representation: types, sizes, Programs and the primitives, with their text and their verifier."""

from graphc.graph.text.parser import parse
from graphc.graph.text.scanner import ParseError
from graphc.graph.verifier import VerificationError, verify

__all__ = ["ParseError", "VerificationError", "parse", "verify"]
