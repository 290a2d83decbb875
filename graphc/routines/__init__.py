"""The composites for which a back end may have a kernel. Importing this makes their names known to the parser."""

from graphc.routines import attention, block_weights, selection  # noqa: F401
