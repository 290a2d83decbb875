"""Whatever is wrong with the disk cache costs a recompile and nothing else."""

import ctypes
import importlib
import os
import pkgutil
import resource

import pytest
from runs import Model, forked, in_threads, ones

from graphc.graph.nodes import OpKind
from graphc.runtime import cache, jit, own_code
from graphc.runtime.cpu import support
from graphc.tracing.composite import VJP
from graphc.transforms import control_derivatives  # noqa: F401 (It adds its rules.)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    support.library()
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles(addend=1.0):
    """Run a new Program, and say whether it had to be compiled."""
    calls, objects = [], jit.objects
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "objects", lambda *args: calls.append(args) or objects(*args))
        assert Model(lambda x: x + addend, x=[1])(x=ones(1)) == 1 + addend
    return bool(calls)


def test_an_equal_program_hits_and_entries_are_private(folder):
    assert [compiles(), compiles(), compiles(2.0)] == [True, False, True]
    assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "changed": lambda path: path.write_bytes(path.read_bytes()[:-200] + b"\xcc" * 200),
    "writable by others": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    DAMAGE[damage](*folder.iterdir())
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_another_name_is_not_run(folder):
    compiles(), compiles(2.0)
    first, second = folder.iterdir()
    first.write_bytes(second.read_bytes())
    assert compiles() != compiles(2.0)


@pytest.mark.parametrize(("module", "name"), [(own_code, "digest"), (jit, "llvm_version")])
def test_an_entry_of_another_version_is_not_run(folder, monkeypatch, module, name):
    compiles()
    monkeypatch.setattr(module, name, lambda: "another")
    assert compiles()


def test_a_cache_that_cannot_be_written(folder, capfd):
    folder.write_text("a file stands where the folder should be")
    assert [compiles(), compiles()] == [True, True]
    assert capfd.readouterr() == ("", "")


@forked
def test_a_read_only_cache_is_read_and_left_alone(folder, capfd):
    compiles()
    (entry,) = folder.iterdir()
    entry.chmod(0o400), folder.chmod(0o500)
    drop_capabilities()
    with pytest.raises(PermissionError):
        (folder / "probe").touch()
    assert [compiles(), compiles(2.0), compiles(2.0)] == [False, True, True]
    assert list(folder.iterdir()) == [entry]
    folder.chmod(0o000)
    assert compiles()
    folder.chmod(0o700)
    assert capfd.readouterr() == ("", "")


def drop_capabilities():
    """Without them, even root has to respect the modes of files."""
    version_3, this_process = 0x20080522, 0
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(version_3, this_process), (ctypes.c_uint32 * 6)()) == 0


@forked
def test_a_full_disk_leaves_nothing_behind(folder):
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    assert compiles()
    assert not list(folder.iterdir())


def test_processes_fill_the_cache_at_once(folder):
    in_threads(3, lambda _: forked(compiles)())
    assert len(list(folder.iterdir())) == 1
    assert not compiles()


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    compiles(1.0), compiles(2.0)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    monkeypatch.setattr(cache, "SIZE_LIMIT", 500 + sum(path.stat().st_size for path in folder.iterdir()))
    (folder / "notes.txt").write_text("not an entry")
    assert [compiles(1.0), compiles(3.0), compiles(1.0), compiles(2.0)] == [False, True, False, True]
    assert (folder / "notes.txt").exists()


def test_the_folders_that_the_key_leaves_out_define_no_op():
    for folder in own_code.CALLERS:
        for module in pkgutil.walk_packages(importlib.import_module(f"graphc.{folder}").__path__, f"graphc.{folder}."):
            importlib.import_module(module.name)
    rules = [*VJP.values(), *(getattr(kind, "function", None) for kind in OpKind.by_name.values())]
    modules = {getattr(rule, "__module__", None) or "" for rule in rules}
    assert "graphc.ops.api" in modules
    assert not [name for name in modules if name.startswith(tuple(f"graphc.{folder}" for folder in own_code.CALLERS))]
