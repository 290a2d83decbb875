"""The intermediate representation: types, sizes, Programs and the primitives, with their text and their verifier."""

from graphc.ir.parser import parse
from graphc.ir.scanner import ParseError
from graphc.ir.verifier import VerificationError, verify

__all__ = ["ParseError", "VerificationError", "parse", "verify"]
