"""The command line: `graphc show`, `opt`, `run`, `profile`, `build`, `cache` and `paddle`."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import graphc
from graphc import __version__, passes, static
from graphc.cli.models import Model, load_model, read_arrays, write_arrays
from graphc.framework.program import Program
from graphc.framework.program_state import write_state
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import CompilerError, GraphcError, user_location
from graphc.runtime import cache
from graphc.runtime.options import Options

_REPORTS: dict[str, Callable[[Any], object]] = {
    "llvm": lambda compilation: compilation.llvm,
    "assembly": lambda compilation: compilation.assembly,
    "ptx": lambda compilation: compilation.ptx or "There is no PTX: it takes --device gpu, and a kernel.",
    "kernels": lambda compilation: compilation,
    "memory": lambda compilation: compilation.memory,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status: 0, or 1 after an error. A wrong usage exits with 2."""
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "paddle" and list(argv[1:]) not in ([], ["-h"], ["--help"]):  # The rest is for Python.
        from graphc.cli.paddle import run_python

        run_python(argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # IR text is UTF-8, wherever it goes.
    arguments = _parser(argv).parse_args(argv)
    try:
        with static.scope_guard(static.Scope()), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"graphc: warning: {message}", file=sys.stderr)
            arguments.command(arguments)
            sys.stdout.flush()
    except BrokenPipeError:  # As in `graphc show model | head`. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except (GraphcError, CompilerError, ValueError, OSError, MemoryError, ImportError) as error:
        # An error that belongs to no op points at whoever called `main`, which tells the user nothing.
        message = str(error).removeprefix("main: ").removesuffix(f"\n  at {user_location()}")
        print(f"graphc: error: {message or type(error).__name__}", file=sys.stderr)
        return 1
    return 0


def _program_passes() -> list[str]:
    return passes.names()[: passes.names().index("lower")]


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("graphc", description="Inspect, run and profile saved models and IR files.")
    parser.add_argument("--version", action="version", version=f"graphc {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(function: Callable[[argparse.Namespace], None], *parents: argparse.ArgumentParser) -> Any:
        name, summary = function.__name__.removeprefix("_"), function.__doc__
        added = commands.add_parser(name, help=summary, description=summary, parents=parents)
        added.set_defaults(command=function)
        return added

    model, compiled, fed = (argparse.ArgumentParser(add_help=False) for _ in range(3))
    many: dict[str, Any] = {"action": "append", "default": []}
    listed: dict[str, Any] = {"action": "extend", "default": [], "type": lambda text: text.split(",")}
    model.add_argument("model", help="a saved model's prefix or graph, an .onnx file, an IR file, or - for stdin")
    model.add_argument("--fetch", **many, metavar="NAME", help="a value to compute, instead of the model's outputs")
    compiled.add_argument("--disable", **listed, metavar="PASS,...", help="passes to leave out")
    compiled.add_argument("--feed", **many, metavar="[NAME=]FILE", help="inputs, from an .npy or .npz file")
    fed.add_argument("--state", **many, metavar="[NAME=]FILE", help="variables, from an .npy or .npz file")

    compiled.add_argument("--device", metavar="NAME", help="cpu, gpu or such as gpu:1 (default: GRAPHC_DEVICE, or cpu)")

    show = command(_show, model, compiled).add_mutually_exclusive_group()
    show.add_argument("--lossless", action="store_true", help="print large constants too")
    show.add_argument("--dot", action="store_true", help="print the graph for Graphviz")
    show.add_argument("--stage", metavar="NAME", help=f"print a pass's result, or loop_ir, {', '.join(_REPORTS)}")
    show.add_argument("--html", metavar="FILE", help="write the viewer's page")
    opt = command(_opt, model)
    known = _program_passes() if "opt" in argv else []  # A run of cached code loads no pass.
    opt.add_argument("-p", "--passes", **listed, required=True, metavar="PASS,...", help=", ".join(known))
    opt.add_argument("--lossless", action="store_true", help="print large constants too")
    run = command(_run, model, compiled, fed)
    run.add_argument("-o", "--output", metavar="FILE", help="write the fetches to an .npz file instead")
    run.add_argument("--find-nans", action="store_true", help="report the first op to make a NaN or an infinity")
    profile = command(_profile, model, compiled, fed)
    profile.add_argument("--runs", type=int, default=20, metavar="N", help="how many runs to time (default: 20)")
    profile.add_argument("--trace", metavar="FILE", help="also write a Chrome trace")
    build = command(_build, model)
    build.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write")
    build.add_argument("--cpu", metavar="NAME", help="the level of instructions (default: this processor's)")
    build.add_argument("--name", default="model", help="of the files, and the prefix of the C names (default: model)")
    build.add_argument("--disable", **listed, metavar="PASS,...", help="passes to leave out")
    build.add_argument("--state", **many, metavar="[NAME=]FILE", help="variables, from an .npy or .npz file")
    command(_cache).add_argument("action", nargs="?", choices=["size", "clear"], default="size")
    summary = "Run a Python script, or with -m a module, in which `paddle` means graphc."
    paddle = commands.add_parser("paddle", help=summary, description=summary)
    paddle.add_argument(
        "arguments", nargs="+", metavar="ARGUMENT", help="what follows `python`, such as: train.py --lr 0.1"
    )
    return parser


def _load(arguments: argparse.Namespace) -> tuple[Model, dict[str, Array]]:
    """The model with its passes chosen and its variables set, and the feed."""
    model = load_model(arguments.model, arguments.fetch)
    program = model.program
    if arguments.disable:
        passes.disable(program, *arguments.disable)
    state = read_arrays(getattr(arguments, "state", []), list(program.variables))
    write_state(program.variables, state, static.global_scope(), "--state")
    if unknown := [name for name in state if name not in program.variables]:
        warnings.warn(f"the model has no variable named {unknown}", stacklevel=1)
    names = [op.attrs["name"] for op in program.block.ops if op.kind is prim.data]
    return model, read_arrays(getattr(arguments, "feed", []), names)


def _text(program: Program, lossless: bool) -> str:
    return program.to_text().rstrip("\n") if lossless else str(program)


def _show(arguments: argparse.Namespace) -> None:
    """Print a model's IR or a stage of its compilation, or write the viewer's page."""
    (program, fetches), feed = _load(arguments)
    if arguments.stage is None and arguments.html is None:
        if arguments.fetch or arguments.feed or arguments.disable or arguments.device:
            raise ValueError("--fetch, --feed, --disable and --device need --stage or --html")
        print(program.to_dot().rstrip("\n") if arguments.dot else _text(program, arguments.lossless))
        return
    compilation = static.Executor(arguments.device).compile(program, feed or None, list(fetches.values()))
    if arguments.html is None and arguments.stage not in (known := [*compilation.stages, *_REPORTS]):
        raise ValueError(f"there is no stage {arguments.stage!r}; there are: {', '.join(known)}")
    if arguments.html is not None:
        compilation.to_html(arguments.html)
    else:
        report = _REPORTS[arguments.stage](compilation) if arguments.stage in _REPORTS else None
        print(str(report or compilation.stages[arguments.stage]).rstrip("\n"))


def _opt(arguments: argparse.Namespace) -> None:
    """Run the named passes, in that order, and print the result."""
    from graphc.passes.pipeline import Context, run_passes

    for name in arguments.passes:
        if name not in _program_passes():
            hint = "; it gives no Program, so use: graphc show --stage" if name in passes.names() else ""
            raise ValueError(f"{name!r} is not one of {', '.join(_program_passes())}{hint}")
    program, fetches = load_model(arguments.model, arguments.fetch)
    program.block.results = [fetch.graph_value for fetch in fetches.values()]
    backend = Options().backend
    chosen = tuple(each for name in arguments.passes for each in backend.passes if each.name == name)
    result = run_passes(program, chosen, Context(backend.target, verifies=True))
    assert isinstance(result, Program)
    print(_text(result, arguments.lossless))


def _run(arguments: argparse.Namespace) -> None:
    """Run a model once, and print its fetches."""
    (program, fetches), feed = _load(arguments)
    with graphc.debug.find_nans() if arguments.find_nans else contextlib.nullcontext():
        results = dict(
            zip(fetches, static.Executor(arguments.device).run(program, feed, list(fetches.values())), strict=True)
        )
    if arguments.output is not None:
        write_arrays(arguments.output, results)
    else:
        for name, array in results.items():
            print(f"{name}: {array.dtype.name}{list(array.shape)}\n{np.array2string(array)}")


def _profile(arguments: argparse.Namespace) -> None:
    """Time each kernel of a model."""
    (program, fetches), feed = _load(arguments)
    profile = static.Executor(arguments.device).compile(program, feed, list(fetches.values())).profile(arguments.runs)
    print(profile)
    if arguments.trace is not None:
        profile.save_trace(arguments.trace)


def _build(arguments: argparse.Namespace) -> None:
    """Compile a model into an object file for C, which needs neither Python nor LLVM."""
    from graphc.cli.building import build

    build(_load(arguments)[0], arguments.output, arguments.name, arguments.cpu)


def _cache(arguments: argparse.Namespace) -> None:
    """Show the size of the cache of compiled code, or clear it."""
    count = size = 0
    for file in cache.files():
        with contextlib.suppress(FileNotFoundError):  # Another process may have evicted it.
            count, size = count + 1, size + file.stat().st_size
            if arguments.action == "clear":
                os.unlink(file)
    place = cache.directory() or cache.NO_HOME
    print(f"{place}: {'removed ' * (arguments.action == 'clear')}{count} entries, {size:,} bytes")
