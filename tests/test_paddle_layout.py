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
    assert isinstance(graphc.int8, core.DataType) and not isinstance("int8", core.VarDesc.VarType)
    assert graphc.pir.core.datatype_to_vartype[core.DataType.INT8] is core.VarDesc.VarType.INT8


def test_a_miss_says_whether_the_name_is_paddles():
    for path in paddle_layout._lacking():
        with pytest.raises(AttributeError, match=f"paddle.{path} is Paddle's, and graphc lacks it"):
            functools.reduce(getattr, path.split("."), graphc)
    assert "static.IpuStrategy" in paddle_layout._lacking()
    with pytest.raises(AttributeError, match=r"^module 'graphc.nn' has no attribute 'Lineer'$"):
        _ = graphc.nn.Lineer
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("graphc.nn.layer.nothing")


def test_importing_from_a_hidden_module_leaves_the_function_in_its_place():
    for path, names in paddle_layout._HIDDEN.items():
        for name in names:
            function = getattr(importlib.import_module(f"graphc.{path}.{name}"), name)
            assert callable(function) and functools.reduce(getattr, [*path.split("."), name], graphc) is function


def test_a_layers_name_in_lower_case_means_the_same_layer():
    names = {name.lower(): getattr(graphc.nn, name) for name in graphc.nn.__all__ if name.endswith("D")}
    spelled = [name for name in graphc.nn.__all__ if name[-2:] in ("1d", "2d", "3d")]
    assert {"ZeroPad3d", "MaxUnpool1d", "AdaptiveAvgPool2d", "UpsamplingNearest2d"} <= set(spelled)
    assert all(getattr(graphc.nn, name) is names[name.lower()] for name in spelled)


def test_a_tensor_says_so_too_and_still_takes_such_an_attribute():
    x = graphc.ones([2])
    with pytest.raises(AttributeError, match=r"paddle\.Tensor\.process_mesh is Paddle's, and graphc lacks it"):
        _ = x.process_mesh
    assert not hasattr(x, "values")
    x.rows = 3
    assert x.rows == 3
