"""`Model`, which trains a Layer, and the tables that describe one."""

from graphc.hapi.model import Model
from graphc.hapi.tables import flops, summary

__all__ = ["Model", "flops", "summary"]
