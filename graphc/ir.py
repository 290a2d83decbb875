"""The intermediate representation as users read it: the views of its ops, and its text."""

from __future__ import annotations

from collections.abc import Mapping

from graphc.framework.program import Program
from graphc.framework.variables import declared_variable
from graphc.graph.dtypes import Array
from graphc.graph.nodes import OpKind
from graphc.graph.text.parser import parse_into
from graphc.graph.text.scanner import ParseError
from graphc.graph.verifier import VerificationError, verify
from graphc.tracing.operations import Operation, OperationBlock

__all__ = ["Operation", "OperationBlock", "ParseError", "VerificationError", "parse", "verify"]


def parse(text: str, filename: str = "<text>", *, pool: Mapping[str, Array] | None = None) -> Program:
    """Read what `str(program)` or `program.to_text()` gives, or text edited by hand, and verify it.

    Errors name `filename`, and `pool` holds the constants that the text names by digest.
    """
    if not isinstance(text, str):
        raise TypeError(f"parse takes IR text as a str, not {type(text).__name__}")
    return parsed(text, str(filename), pool or {})


def parsed(text: str, filename: str, pool: Mapping[str, Array], *, is_trusted: bool = False) -> Program:
    program = Program()
    for name, declared in parse_into(program, text, filename, pool, _find_op, is_trusted=is_trusted).items():
        program.variables[name] = declared_variable(name, declared.type, declared.is_parameter)
        program.variables[name].stop_gradient = declared.stop_gradient
    return program


def _find_op(name: str) -> OpKind | None:
    # These packages load on first use, and define composites of their own. `batched` names another in an attribute.
    if name not in OpKind.by_name or name == "batched":
        from graphc import fft, metric, nn, optimizer, signal  # noqa: F401
        from graphc.nn.functional import detection  # noqa: F401
        from graphc.passes.program import data_parallel  # noqa: F401
        from graphc.transforms import batching  # noqa: F401
    return OpKind.by_name.get(name)
