"""`python -m graphc.distributed.launch --nproc_per_node 4 train.py ARGS` runs a script as the ranks of one job."""

from __future__ import annotations

import argparse
import os
import runpy
import subprocess
import sys
from pathlib import Path

from graphc.distributed import starting
from graphc.tracing import world

_FOR_SERVERS = ("--servers", "--trainers", "--workers", "--server_num", "--trainer_num", "--worker_num")
_WITHOUT_EFFECT = ("--backend", "--host", "--job_id", "--log_level", "--master", "--rank", "--start_port")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m graphc.distributed.launch", description=__doc__, allow_abbrev=False)
    parser.add_argument("--nproc_per_node", type=int, help="the number of ranks; by default one for each device")
    parser.add_argument(
        "--devices", "--gpus", "--selected_gpus", "--xpus", "--npus", help="such as 0,1: the GPU of each rank"
    )
    parser.add_argument("--log_dir", default="", help="rank N's output also goes to workerlog.N there")
    parser.add_argument("--nnodes", default="1", help="1; for several machines, use mpiexec")
    parser.add_argument("--ips", default="", help="this machine")
    parser.add_argument("--run_mode", default="collective", choices=["collective"])
    parser.add_argument(*_FOR_SERVERS, dest="servers", help=argparse.SUPPRESS)
    parser.add_argument(*_WITHOUT_EFFECT, metavar="ANY", help="MPI needs none of these")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def launch() -> None:
    """Replace this process by the job that its command line describes."""
    parser = _parser()
    options = parser.parse_args()
    if options.servers:
        parser.error("graphc leaves out parameter servers; use fleet's collective mode")
    if options.nnodes != "1" or "," in options.ips:
        parser.error("this starts ranks on one machine; for several, use mpiexec -hosts A,B -n N python script.py")
    if not Path(options.script).is_file():
        parser.error(f"there is no script {options.script!r}")
    count = starting.count_devices(options.devices) or 1 if options.nproc_per_node is None else options.nproc_per_node
    arguments = options.log_dir, options.script, *options.arguments
    command = starting.command(count, options.devices, _run_rank, "graphc.distributed.launch", *arguments)
    os.execv(command[0], command)


def _run_rank(log_dir: str, script: str, *arguments: str) -> None:
    if log_dir:
        Path(log_dir).mkdir(parents=True, exist_ok=True)
        reading, writing = os.pipe()
        subprocess.Popen(["tee", "-a", Path(log_dir, f"workerlog.{world.join().rank}").absolute()], stdin=reading)
        os.close(reading)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(writing, stream.fileno())
    sys.argv, sys.path[0] = [script, *arguments], str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    launch()
