"""graphc as it is installed and started elsewhere. Each case needs a process of its own."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphc
from graphc.runtime.cpu.extern.lapack import require_narrow_integers
from graphc.utils import threads

pytestmark = pytest.mark.thorough

COMPILE = "print(graphc.jit.to_static(graphc.abs)(graphc.full([1], -2.0)).item())\n"
PROGRAM = """graphc.enable_static()
with graphc.static.program_guard(program := graphc.static.Program()):
    y = graphc.static.data("x", [1]) + 1
print(graphc.static.Executor().run(program, {"x": graphc.ones([1])}, [y])[0].item())
"""


def python(code, *arguments, cwd="/", **environment):
    settings = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, env=settings, cwd=cwd, capture_output=True, timeout=120)
    return done.stdout.decode().strip() if done.returncode == 0 else done.stderr.decode()


@pytest.fixture
def site(tmp_path):
    """A copy of graphc, with its bytecode."""
    shutil.copytree(Path(graphc.__file__).parent, tmp_path / "site" / "graphc")
    return tmp_path / "site"


def digest(place, before=""):
    code = f"import graphc\nassert graphc.__file__.startswith({str(place)!r})\n{before}\n"
    found = python(code + "from graphc.runtime import own_code; print(own_code.digest())", PYTHONPATH=place)
    assert found == "None" or len(found) == 64, found
    return found


def release(site, number):
    """An edit that keeps the file's size and time, as a reproducible build may."""
    (path := site / "graphc" / "edited.py").write_text(f"number = {number}\n")
    os.utime(path, (1e9, 1e9))
    return path


def test_the_key_follows_the_content_of_the_source(site):
    release(site, 1)
    first = digest(site)
    (site / "graphc" / ".#edited.py").symlink_to("nowhere")
    (site / "graphc" / "gone.py").symlink_to("nowhere")
    assert digest(site) == first
    compileall.compile_file(release(site, 2), quiet=1)
    second = digest(site)
    release(site, 1)  # Python would still run the bytecode of the second.
    assert len({first, second, digest(site), "None"}) == 4


def test_the_key_follows_the_content_of_a_zip(site):
    found = {"None"}
    for number in (1, 2):
        release(site, number)
        found.add(digest(shutil.make_archive(site.parent / "graphc", "zip", site)))
    assert len(found) == 3


def test_nothing_is_cached_after_an_upgrade_under_a_running_process(site):
    upgrade = f"open({str(release(site, 1))!r}, 'w').write('number = 2')\n"
    cache = site.parent / "cache"
    code = "import graphc, time; time.sleep(0.02)\n" + upgrade + COMPILE
    assert python(code, PYTHONPATH=site, GRAPHC_CACHE_DIR=cache) == "2.0"
    assert not cache.exists()


def test_a_user_without_a_home_can_compile(tmp_path):
    code = "import pwd; pwd.getpwuid = {}.__getitem__\nimport graphc\n" + COMPILE
    assert python(code, cwd=tmp_path, HOME=None, XDG_CACHE_HOME=None, GRAPHC_CACHE_DIR=None) == "2.0"
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("own", "usual", "count"),
    [("", "3", 3), ("", " 4, 2", 4), ("5", "1", 5), ("", "0", 7), ("", "many", 7), ("", "", 7)],
)
def test_thread_settings(own, usual, count, monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", usual)
    monkeypatch.setattr("loky.cpu_count", lambda: 7)
    assert threads.thread_count() == count


def test_lapack_gets_no_more_threads_than_the_pool():
    code = """import graphc, threadpoolctl
graphc.jit.to_static(graphc.linalg.inv)(graphc.eye(40))
print([found["num_threads"] for found in threadpoolctl.threadpool_info() if "scipy.libs" in found["filepath"]])"""
    assert python(code, GRAPHC_NUM_THREADS=1, OMP_NUM_THREADS=None, OPENBLAS_NUM_THREADS=None) == "[1]"


@pytest.mark.parametrize("when", ["threading.Timer(0.3, work).start()", "atexit.register(work)"])
def test_the_first_compile_may_come_after_the_main_thread_has_ended(when, tmp_path):
    work = "def work():\n    print(graphc.jit.to_static(graphc.sum)(graphc.ones([1 << 20])).item())\n"
    code = f"import atexit, threading, graphc\n{work}{when}"
    assert python(code, GRAPHC_NUM_THREADS=None, OMP_NUM_THREADS=None, GRAPHC_CACHE_DIR=tmp_path) == "1048576.0"


def test_a_lapack_with_wide_integers_is_refused():
    require_narrow_integers("sgetrf", "void (int *, int *, float *, int *, int *, int *)")
    for wide in ("int64_t *", "long int *", "npy_int64 *"):
        with pytest.raises(NotImplementedError, match="ILP64"):
            require_narrow_integers("sgetrf", f"void ({wide}, {wide}, float *, {wide})")


def test_without_what_only_linux_has_eager_code_runs_and_a_compile_says_why_not(tmp_path):
    code = """import mmap, os, platform, signal, sys, numpy, ml_dtypes
sys.modules.update(fcntl=None, resource=None, pwd=None, grp=None)
for module, prefixes in {os: ("sched_", "fork", "register_at", "geteuid", "getuid", "fchown", "posix_", "sysconf",
                              "O_CLOEXEC", "O_DIRECTORY", "O_NOFOLLOW"),
                         mmap: ("MADV", "MAP_", "PROT_"), signal: ("pthread_", "SIGKILL")}.items():
    for name in [name for name in vars(module) if name.startswith(prefixes)]:
        delattr(module, name)
platform.system = lambda: "Windows"
import graphc, graphc.cli, graphc.nn, graphc.optimizer, graphc.io, graphc.distributed, graphc.static, graphc.jit
assert (graphc.ones([2]) + 1).tolist() == [2, 2]
"""
    assert "cannot compile on Windows" in python(code + PROGRAM, cwd=tmp_path).splitlines()[-1]


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "PADDLE_TRAINERS_NUM"])
def test_one_of_several_tasks_that_mpi_sees_as_alone(variable):
    pytest.importorskip("mpi4py")
    code = "import graphc; print(graphc.distributed.get_world_size())"
    assert f"{variable}=4" in python(code, **{variable: 4})
    assert python(code, **{variable: 1, "SLURM_NTASKS": 4}) == "1"


def test_the_command_line_reads_and_prints_utf_8_whatever_the_locale(tmp_path, static_mode):
    with graphc.static.program_guard(program := graphc.static.Program()):
        graphc.static.data("输入", [2]) + 1
    (tmp_path / "marked.gir").write_text(str(program), "utf-8-sig")
    (tmp_path / "wide.gir").write_text(str(program), "utf-16")
    code = "import sys, graphc.cli; sys.exit(graphc.cli.main())"
    assert "输入" in python(code, "show", "marked.gir", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert "UTF-8" in python(code, "show", "wide.gir", cwd=tmp_path)
