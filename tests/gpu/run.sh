#!/usr/bin/env bash
# All that needs a card, with the `python` on the PATH. Each part runs even if one before it has failed.
# A folder of benchmarks may be named, and what follows it goes to its run.py.
set -u
cd "$(dirname "$0")/../.."
export PYTHONPATH=$PWD:$PWD/tests${PYTHONPATH:+:$PYTHONPATH}
jobs=$(($(nproc) < 8 ? $(nproc) : 8))
status=0

python -c 'import graphc; print(graphc.device.cuda.get_device_name(0))' || exit
python -m pytest --quiet --numprocesses $jobs -m 'not slow' tests/gpu || status=1
GRAPHC_DEVICE=gpu python -m pytest --quiet --numprocesses $jobs tests/{ops,nn,optimizer,sparse} || status=1
GRAPHC_DEVICE=gpu python -m fuzz --count 200 --jobs $jobs --shrink 20 || status=1
GRAPHC_DEVICE=gpu python -m fuzz.sharing --count 50 || status=1

if command -v compute-sanitizer >/dev/null; then
  for tool in memcheck racecheck; do
    compute-sanitizer --tool $tool --error-exitcode 1 --report-api-errors no \
      python -m pytest --quiet tests/gpu/test_kernels.py -k 'rows or transpositions or sorts or loops' || status=1
  done
fi

if [ $# -gt 0 ]; then
  python "$1/run.py" --device gpu --suite "$1/gpu_workloads.py" --peers jax,torch,inductor,cudagraphs "${@:2}" || status=1
fi
exit $status
