"""Paddle's internal module paths, and what a miss in a public module says.

Real code imports from the files that Paddle happens to define a name in, such as `paddle.optimizer.momentum`. graphc
keeps a layout of its own, so each such path is a module that looks its names up in others, its homes.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# Under each package, the modules whose names are the package's.
_PARTS = {
    "amp": "amp_lists grad_scaler",
    "audio.features": "layers",
    "audio.functional": "functional window",
    "autograd": "autograd backward_mode py_layer",
    "distribution": "bernoulli beta binomial categorical cauchy chi2 continuous_bernoulli dirichlet distribution "
    "exponential exponential_family gamma geometric gumbel independent kl laplace lkj_cholesky lognormal multinomial "
    "multivariate_normal normal poisson student_t transformed_distribution uniform",
    "hapi": "dynamic_flops model model_summary",
    "io": "reader dataloader dataloader.batch_sampler dataloader.collate dataloader.dataset dataloader.sampler "
    "dataloader.worker",
    "jit": "translated_layer",
    "metric": "metrics",
    "nn": "clip parameter layer layer.activation layer.common layer.container layer.conv layer.distance layer.layers "
    "layer.loss layer.norm layer.pooling layer.rnn layer.transformer layer.vision modules modules.container "
    "modules.module",
    "nn.functional": "activation common conv distance extension input loss norm pooling sdpa transformer vision",
    "nn.initializer": "assign bilinear constant dirac initializer kaiming normal orthogonal uniform xavier",
    "nn.utils": "spectral_norm_hook transform_parameters weight_norm_hook",
    "optimizer": "adadelta adagrad adam adamax adamw asgd lamb lbfgs momentum nadam optimizer radam rmsprop rprop sgd",
    "reader": "decorator",
    "sparse": "binary multiary",
    "static": "input io",
    "static.nn": "common control_flow",
    "tensor": "array attribute creation logic manipulation math ops random search stat to_string",
    "vision": "image",
    "vision.datasets": "cifar flowers folder mnist voc2012",
    "vision.models": "densenet inceptionv3 lenet mobilenetv1 mobilenetv2 mobilenetv3 resnet shufflenetv2 "
    "squeezenet vgg",
    "vision.transforms": "transforms",
}
# Those that a function of the same name hides. They count as imported, since an import would bind them over it.
_HIDDEN = {
    "amp": ("auto_cast",),
    "distributed.communication": ("all_gather", "all_reduce", "broadcast", "reduce"),
    "distributed.fleet.recompute": ("recompute",),
    "nn.functional": ("moe_permute", "moe_unpermute"),
    "nn.utils": ("clip_grad_norm_", "clip_grad_value_"),
    "static.nn": ("static_pylayer",),
}
_CONTRIB = ("", ".mixed_precision", ".mixed_precision.decorator", ".reader")
_OLD_FLEETS = ("collective", "parameter_server", "parameter_server.distribute_transpiler", "parameter_server.pslib")
_WITH_TRACKERS = ("layers.mpu.random", "meta_parallel", "meta_parallel.parallel_layers.random")
_WITH_LEFT_OUT = ("base", "base.framework", "fluid", "static.nn", "utils.cpp_extension")
_WITH_BORROWED = {
    "amp": (),
    "device": (),
    "distributed.communication": (),
    "distributed.communication.group": ("distributed",),
    "distributed.fleet.recompute": ("distributed.fleet.utils",),
    "distributed.fleet.utils.log_util": (),
    "distributed.parallel": (),
    "io.dataloader.dataloader_iter": (),
    "nn.layer.layers": ("nn",),
    "hapi.model": ("hapi",),
    "nn.layer.norm": ("nn",),
    "vision.transforms.transforms": ("vision.transforms",),
}
# For each module, where the names that it lacks are. "" is the top level.
HOMES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys([*_PARTS, "callbacks", "fft", "linalg", "optimizer.lr"], ()),
    **dict.fromkeys(["distributed", "distributed.fleet", "distributed.fleet.utils"], ()),
    **dict.fromkeys(["base.dygraph", "device", "device.cuda", "geometric", "inference", "profiler", "signal"], ()),
    **dict.fromkeys(
        [
            "audio",
            "nn.quant",
            "quantization",
            "sparse",
            "sparse.nn",
            "sparse.nn.functional",
            "text",
            "vision.ops",
            *_WITH_LEFT_OUT,
        ],
        (),
    ),
    **{f"{package}.{part}": (package,) for package, parts in _PARTS.items() for part in parts.split()},
    **dict.fromkeys(["core", "framework.core", "base.libpaddle", "fluid.core"], ("base.core",)),
    **dict.fromkeys(["framework", "framework.io", "framework.io_utils", "framework.random"], ("base.framework", "")),
    **dict.fromkeys(["fluid.framework", "pir", "pir_utils"], ("base.framework",)),
    "pir.core": ("base.framework", "base.pir"),
    **{f"fluid.layers{part}": ("fluid.layers",) * bool(part) for part in ("", ".io", ".nn", ".ops", ".tensor")},
    **dict.fromkeys(["base.compiler", "base.executor", "base.param_attr"], ("base",)),
    **dict.fromkeys(["autograd.backward_utils", "autograd.ir_backward", "base.libpaddle.pir"], ("base.pir",)),
    **dict.fromkeys(["base.wrapped_decorator", "utils.environments"], ("base.guards",)),
    "base.backward": ("base", "base.pir"),
    **dict.fromkeys(["fluid.compiler", "fluid.executor", "fluid.backward", "fluid.param_attr"], ("fluid",)),
    **{f"fluid.contrib{part}": ("fluid.contrib",) * bool(part) for part in _CONTRIB},
    **dict.fromkeys(["fluid.incubate", "fluid.incubate.fleet", "fluid.incubate.fleet.base"], ()),
    **{f"fluid.incubate.fleet.{part}": ("fluid.fleet",) for part in _OLD_FLEETS},
    "fluid.incubate.fleet.base.role_maker": ("distributed.fleet",),
    **dict.fromkeys(["fluid.transpiler", "fluid.transpiler.distribute_transpiler"], ("fluid",)),
    **dict.fromkeys(["base.unique_name", "fluid.unique_name"], ("utils.unique_name",)),
    **dict.fromkeys(["fluid.dataloader", "fluid.reader", "base.reader", "base.io"], ("io",)),
    "nn.clip": ("nn", "fluid.clip"),
    **dict.fromkeys(["utils", "utils.layers_utils", "utils.lazy_import"], ("base.utilities", "base.nests")),
    **dict.fromkeys(["utils.dlpack", "special", "functional", "framework.dtype", "framework.framework"], ("",)),
    **dict.fromkeys(["dataset", "dataset.common"], ("utils.download",)),
    **dict.fromkeys(["dataset.cifar", "dataset.mnist"], ()),
    "incubate": ("base.incubating", "geometric", "base.model_average"),
    "incubate.autograd": ("base.incubating", "geometric"),
    **dict.fromkeys(["incubate.nn", "incubate.nn.functional"], ("base.incubating",)),
    **dict.fromkeys(["distributed.stream", "distributed.communication.stream"], ("base.streams",)),
    **{f"distributed.fleet.{path}": ("base.trackers",) for path in _WITH_TRACKERS},
    "_C_ops": ("base.ops",),
    "_legacy_C_ops": ("base.legacy_ops",),
    **{path: (*homes, "base.borrowed") for path, homes in _WITH_BORROWED.items()},
    "incubate.optimizer": ("optimizer", "optimizer.merging", "base.model_average"),
    **dict.fromkeys(["base.dygraph.base", "fluid.dygraph", "fluid.dygraph.base"], ("base.dygraph",)),
    "common_ops_import": ("base.data_feeder", "base.layer_helper", "base.framework"),
    "cuda": ("device.cuda",),
    "fluid.data_feeder": ("base.data_feeder",),
    "fluid.layer_helper": ("base.layer_helper",),
    "nn.initializer": ("fluid.initializer",),
    "jit.api": ("jit", "base.incubating"),
    "utils.profiler": ("profiler",),
    "static": ("base.persistables",),
    "static.amp": ("amp.static",),
    **dict.fromkeys(["static.io", "static.nn.metric"], ("static",)),
    "tensor": ("", "static.arrays"),
    "tensor.random": ("tensor", "base.borrowed"),
    "tensor.linalg": ("linalg", "tensor"),
}


def missing(module: str, name: str) -> AttributeError:
    """The error for a name that a module does not have. It says so if Paddle does."""
    message, path = f"module {module!r} has no attribute {name!r}", f"{module}.{name}".removeprefix("graphc.")
    if not name.startswith("__") and path in _lacking():
        message += f": paddle.{path} is Paddle's, and graphc lacks it"
    return AttributeError(message, name=name, obj=sys.modules[module])


@functools.cache
def _lacking() -> frozenset[str]:
    return frozenset((pkgutil.get_data("graphc", "lacking.txt") or b"").decode().split())


def _imported(path: str) -> ModuleType:
    return importlib.import_module(f"graphc.{path}".rstrip("."))


def _find(path: str, name: str) -> Any:
    if f"{path}.{name}" in HOMES:
        return _imported(f"{path}.{name}")
    is_real = _imported(path).__spec__.has_location  # type: ignore[union-attr]
    if not name.startswith("__") or (name == "__all__" and not is_real):
        for home in map(_imported, HOMES[path]):
            # A home's imports are its own business, unless it is itself one of Paddle's namespaces.
            is_namespace = not home.__name__.startswith("graphc.base.") and name[0] != "_"
            is_offered = is_namespace or name in ("__all__", *home.__all__)
            if is_offered and hasattr(home, name):
                return getattr(home, name)
    if path in _WITH_LEFT_OUT and name[0] != "_" and name in (stand_ins := _imported("base.left_out").STAND_INS[path]):
        return stand_ins[name]
    raise missing(f"graphc.{path}", name)


def _extend(module: ModuleType) -> None:
    path = module.__name__.removeprefix("graphc.")
    vars(module).setdefault("__getattr__", functools.partial(_find, path))
    sys.modules.update({f"{module.__name__}.{name}": module for name in _HIDDEN.get(path, ())})
    if any(other.startswith(f"{path}.") for other in HOMES):
        vars(module).setdefault("__path__", [])


class _Loader:
    """Runs graphc's own module of that path, if it has one."""

    def __init__(self, own: Any) -> None:
        self.own = own

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        if self.own is not None:
            module.__loader__ = module.__spec__.loader = self.own
            self.own.exec_module(module)
        _extend(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("graphc.") or name.removeprefix("graphc.") not in HOMES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
