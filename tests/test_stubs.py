"""What a type checker sees of graphc is what is there at run time."""

import ast
import importlib
import inspect
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import graphc
from graphc.sparse import SparseTensor
from graphc.tracing.tensor import attach

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "tests/typed_sample.py"
GENERATOR = runpy.run_path(ROOT / "docs/generate_stubs.py")
PUBLIC_MODULES = [*runpy.run_path(ROOT / "docs/generate_api.py")["MODULES"].split(), "graphc.tensor"]


def statements_of(path):
    return ast.parse(Path(path).read_text(encoding="utf-8")).body


def declared(statements):
    """The names that statements define or export, also under `if TYPE_CHECKING`."""
    names = set()
    for node in statements:
        match node:
            case ast.FunctionDef(name=name) | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr()):
                names.add(name)
            case ast.Assign(targets=[ast.Name(id=name)]):
                names.add(name)
            case ast.ImportFrom(names=aliases):
                names |= {alias.asname for alias in aliases if alias.asname}
            case ast.If(body=body):
                names |= declared(body)
    return names


def class_body(cls):
    return ast.parse(inspect.getsource(cls)).body[0].body


def members_of(*classes):
    made_by_python = {"__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__abstractmethods__"}
    made_by_python |= {"__firstlineno__", "__static_attributes__", "__slotnames__", "_abc_impl"}
    return {name for cls in classes for name in vars(cls)} - made_by_python


def test_the_stubs_are_current():
    stubs = GENERATOR["render"]()
    assert set(stubs) == set(Path(graphc.__file__).parent.rglob("*.pyi"))
    for path, text in stubs.items():
        advice = f"if the change is meant, refresh {path.name} with `python docs/generate_stubs.py`"
        assert path.read_text(encoding="utf-8").splitlines() == text.splitlines(), advice


@pytest.mark.parametrize("name", GENERATOR["MODULES"])
def test_a_stub_has_the_names_of_its_module(name):
    module = importlib.import_module(name)
    statements = statements_of(module.__file__ + "i")
    constants = {node.target.id for node in statements if isinstance(node, ast.AnnAssign)}
    unlisted = {*graphc._LAZY_MODULES, "__version__"} if module is graphc else set()
    assert declared(statements) | constants == {*module.__all__, *unlisted, "__all__"}


@pytest.mark.parametrize("name", sorted(set(PUBLIC_MODULES) - set(GENERATOR["MODULES"])))
def test_an_op_in_a_module_without_a_stub_declares_all_its_arguments(name):
    module = importlib.import_module(name)
    in_stubs = {id(item) for other in GENERATOR["MODULES"] for item in vars(importlib.import_module(other)).values()}
    for op in filter(GENERATOR["is_op"], (getattr(module, key) for key in module.__all__)):
        if id(op) in in_stubs:
            continue
        assert not op.aliases and inspect.signature(op) == inspect.signature(inspect.unwrap(op))


def test_tensor_has_the_members_that_are_declared():
    attached = statements_of(ROOT / "graphc/tracing/attached.pyi")[-1].body
    assert declared(attached) | declared(class_body(graphc.Tensor)) == members_of(graphc.Tensor)


def test_sparse_tensors_have_the_members_that_are_declared():
    of_layouts = {name for name in members_of(*SparseTensor.__subclasses__()) if name[0] != "_"} - {"layout"}
    assert declared(class_body(SparseTensor)) == members_of(SparseTensor) | of_layouts


def test_a_member_of_tensor_is_never_replaced():
    with pytest.raises(AttributeError, match="already has a member named 'exp'"):
        attach("exp", None)


def test_the_sample_runs():
    subprocess.run([sys.executable, SAMPLE], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


@pytest.mark.thorough
def test_mypy_accepts_the_sample_and_finds_every_public_name(tmp_path):
    lines = ["import graphc"]
    for name in PUBLIC_MODULES:
        lines += [f"{name}.{key}" for key in importlib.import_module(name).__all__]
    names = tmp_path / "public_names.py"
    names.write_text("\n".join(lines), encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--cache-dir=.mypy_cache/sample", SAMPLE, names]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
