import functools
import importlib

import pytest

import graphc
from graphc import paddle_layout


def test_every_path_imports_and_is_an_attribute_too():
    for path, homes in paddle_layout.HOMES.items():
        module = importlib.import_module(f"graphc.{path}")
        assert functools.reduce(getattr, path.split("."), graphc) is module, path
        for home in homes:
            for name in importlib.import_module(f"graphc.{home}".rstrip(".")).__all__:
                assert hasattr(module, name), f"{path}.{name}"


def test_a_path_has_the_very_objects_of_its_home():
    from graphc.tensor.math import add

    from graphc.framework import core, no_grad
    from graphc.nn.layer.norm import InstanceNorm2D

    assert (add, no_grad, InstanceNorm2D) == (graphc.add, graphc.no_grad, graphc.nn.InstanceNorm2D)
    assert core.VarDesc.VarType.FP32 is graphc.float32 and core.VarDesc.VarType.BF16 is graphc.bfloat16


def test_a_miss_says_whether_the_name_is_paddles():
    for path in paddle_layout._lacking():
        with pytest.raises(AttributeError, match=f"paddle.{path} is Paddle's, and graphc lacks it"):
            functools.reduce(getattr, path.split("."), graphc)
    assert "static.IpuStrategy" in paddle_layout._lacking()
    with pytest.raises(AttributeError, match=r"^module 'graphc.nn' has no attribute 'Lineer'$"):
        _ = graphc.nn.Lineer
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("graphc.nn.layer.nothing")
