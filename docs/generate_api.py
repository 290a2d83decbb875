"""Write docs/api.md and tests/api_snapshot.txt from the package. Run it after a change to the public API."""

import enum
import functools
import importlib
import inspect
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODULES = """
    graphc graphc.linalg graphc.fft graphc.signal graphc.sparse graphc.distribution graphc.static graphc.static.nn
    graphc.nn graphc.nn.functional graphc.nn.init graphc.nn.utils graphc.amp graphc.callbacks graphc.utils.download
    graphc.nn.initializer graphc.optimizer graphc.optimizer.lr graphc.regularizer graphc.autograd graphc.jit graphc.io
    graphc.metric graphc.device graphc.framework graphc.utils.unique_name graphc.onnx graphc.distributed
    graphc.distributed.fleet graphc.distributed.fleet.utils graphc.debug graphc.ir graphc.passes graphc.fluid
    graphc.vision graphc.vision.transforms graphc.vision.ops graphc.vision.models graphc.vision.datasets
    graphc.geometric graphc.amp.static graphc.device.cuda graphc.inference graphc.profiler graphc.reader graphc.version
    graphc.audio graphc.audio.features graphc.audio.functional graphc.text graphc.sparse.nn graphc.sparse.nn.functional
"""
# What the compiler's layers share through public classes, and users may not rely on.
INTERNAL = {
    "Tensor": "array block count graph_value is_eager sizes type value_in",
    "Program": "copy empty_like find fresh_group fresh_symbol has_copy_of name_values named reindex set_name touch",
    "DType": "complex real",
    "Parameter": "conforming convert create restart_as",
    "Scope": " ".join(vars(importlib.import_module("graphc.runtime.execution.store").VariableStore)),
    "SparseTensor": "components entries from_entries sample with_components",
}
INTRODUCTION = """\
# API reference

Public are the names on this page (each listed module's `__all__`, and the members listed under a class) with their
documented arguments. Nothing else is: other modules, attributes and the exact text of messages may change in any
release. `python docs/generate_api.py` writes this page from the docstrings, and `tests/api_snapshot.txt` with it.

Ops share some arguments. `name` names the result, and `out` is a tensor that becomes the result. `input`, `other` and
`dim` are accepted for `x`, `y` and `axis`. † marks a function that is also a `Tensor` method, and ‡ one that also has
an in-place method, such as `x.add_(y)`. [Coming from Paddle](from-paddle.md) lists the differences from Paddle.
"""


def arguments(item):
    """The signature without annotations and `self`, or nothing for what is not called."""
    if not callable(item) or (inspect.isclass(item) and issubclass(item, BaseException | enum.Enum)):
        return ""
    signature = inspect.signature(item)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def description(item):
    return " ".join((inspect.getdoc(item) or "").split()) if is_api(item) else ""


def is_api(member):
    return callable(member) or isinstance(member, property | functools.cached_property)


def members(cls, exported):
    """The methods and properties of a class, without those of a public base or listed as functions."""
    inherited = {name for base in cls.__mro__[1:] if id(base) in exported for name in dir(base)}
    own = {name for base in cls.__mro__ if base.__module__.startswith("graphc") for name in vars(base)}
    for name in sorted(own - (inherited - {"forward"}) - set(INTERNAL.get(cls.__name__, "").split())):
        member = getattr(cls, name, None)
        is_op = id(member) in exported or (name.endswith("_") and id(getattr(cls, name[:-1], None)) in exported)
        if name[0] != "_" and not is_op and is_api(member):
            yield name, member


def marks(name, item):
    tensor = importlib.import_module("graphc").Tensor
    return "" if getattr(tensor, name, None) is not item else " ‡" if hasattr(tensor, f"{name}_") else " †"


def render():
    """The text of each generated file, by its path."""
    modules = [importlib.import_module(name) for name in MODULES.split()]
    names = {m: {n: getattr(m, n) for n in sorted(m.__all__) if not inspect.ismodule(getattr(m, n))} for m in modules}
    exported = {id(item) for items in names.values() for item in items.values() if callable(item)}
    page, snapshot, first_names = [INTRODUCTION], [], {}
    page.append(" · ".join(f"[{m.__name__}](#{m.__name__.replace('.', '')})" for m in modules))
    for module, items in names.items():
        page.append(f"\n## {module.__name__}\n\n{inspect.getdoc(module).splitlines()[0]}\n")
        if constants := [name for name, item in items.items() if not callable(item)]:
            page.append(f"Constants: {', '.join(f'`{name}`' for name in constants)}.\n")
        for name, item in items.items():
            path = f"{module.__name__}.{name}"
            snapshot.append(path + arguments(item) + (marks(name, item) if callable(item) else ""))
            if not callable(item):
                continue
            if first_names.setdefault(id(item), path) != path:
                page.append(f"- **`{name}`**: the same as `{first_names[id(item)]}`.")
                continue
            page.append(f"- **`{name}`**{code(arguments(item))}{marks(name, item)}: {description(item)}")
            for key, member in members(item, exported) if inspect.isclass(item) else ():
                snapshot.append(f"{path}.{key}{arguments(member)}")
                page.append(f"  - `{key}{arguments(member)}`: {description(member)}".removesuffix(": "))
    page += left_out()
    return {ROOT / "docs/api.md": "\n".join(page) + "\n", ROOT / "tests/api_snapshot.txt": "\n".join(snapshot) + "\n"}


def left_out():
    yield "\n## Left out\n\nThese may be imported and subclassed. Using one raises, and says what to do instead.\n"
    for package, prefix in (("distributed", "distributed."), ("base", "")):
        for (kind, _), modules in importlib.import_module(f"graphc.{package}.left_out").LEFT_OUT.items():
            for module, names in modules.items():
                yield f"- `{(prefix + module).rstrip('.')}`, for {kind}: {', '.join(map(code, names.split()))}."


def code(text):
    return f"`{text}`" if text else ""


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text, encoding="utf-8")
