"""Parameters: what they are, how they are named and what they start as."""

from graphc.framework.parameter import ParamAttr, create_parameter
from graphc.framework.variables import Parameter as Parameter

__all__ = ["ParamAttr", "create_parameter"]
