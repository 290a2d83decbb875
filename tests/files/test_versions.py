"""Files of each format version load for ever, and damaged copies of them are refused.

GRAPHC_MUTATIONS sets how many damaged copies of each are tried.
"""

import io
import os
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc import ir, static

FILES = Path(__file__).parent / "version1"
MUTATIONS = int(os.environ.get("GRAPHC_MUTATIONS", "100"))


def read_object(path):
    loaded = graphc.load(path, return_numpy=True)
    return loaded["epoch"], loaded["model"]["w"].tolist(), loaded["phase"].tolist()


def read_checkpoint(path):
    return {name: array.tolist() for name, array in static.load_program_state(path).items()}


def read_model(path):
    program, feeds, fetches = static.load_inference_model(path, None)
    return static.Executor().run(program, {feeds[0]: np.float32([[1, 2]])}, fetches)[0].tolist()


OBJECTS = ["1/object.pdparams", "2/object.pdparams", "2/object.safetensors"]
MODELS = [f"{stem}.{end}" for stem in ("1/model", "2/affine") for end in ("pdmodel", "pdiparams")]
CASES = [
    *((name, read_object, (3, [1.0, 2.0], [1j])) for name in OBJECTS),
    *(
        (f"{version}/checkpoint.{end}", read_checkpoint, {"w": [1.0, 2.0], "@rng": position})
        for version, position in ((1, 7), (2, [7, 3, 0]))
        for end in ("pdparams", "pdopt")
    ),
    *((name, read_model, [[4951.0, 4954.0]]) for name in MODELS),
    ("2/methods.pdiparams", read_model, [[2.0, 6.0]]),
]


def mutated(data, rng):
    at, length = rng.randrange(len(data)), rng.choice([1, 1, 4, 16])
    digit = bytes([rng.choice(b"0123456789")])
    middle = rng.choice([rng.randbytes(length), digit * length, b"\xff" * length, b"", data[at : at + length] * 2])
    return data[:at] + (middle + data[at + length :] if rng.random() < 0.9 else b"")


def test_text():
    text = (FILES / "program.ir").read_text()
    program = ir.parse(text)
    static.set_program_state(program, {"w": np.float32([1, 2])})
    assert static.Executor().run(program, {"x y": np.float32([[1, 1]])}, ["total"])[0] == 9
    assert program.state_dict()["w"].array.tolist() == [0.5, 1.0]
    assert program.to_text().splitlines()[1:] == text.splitlines()[1:]


@pytest.mark.parametrize(("name", "read", "expected"), CASES, ids=[case[0] for case in CASES])
def test_a_file_loads_whole_or_not_at_all(name, read, expected, tmp_path):
    sample = FILES.parent / f"version{name}"
    assert read(sample) == expected
    folder, original, name = shutil.copytree(sample.parent, tmp_path / "files"), sample.read_bytes(), sample.name
    for seed in range(MUTATIONS):
        (folder / name).write_bytes(mutated(original, random.Random(seed)))
        with static.scope_guard(static.Scope()):
            try:
                assert read(folder / name) == expected, f"seed {seed}"
            except (graphc.FileFormatError, ir.ParseError) as error:
                assert name in str(error) and not static.global_scope().local_var_names(), f"seed {seed}"


def test_a_checkpoint_of_version_1_has_no_seed_and_restores_its_position():
    program = ir.parse("program:\n%w: f32[2] = state()\n%@rng: u64[] = state()")
    graphc.seed(5)
    with static.scope_guard(static.Scope()):
        static.load(program, FILES / "checkpoint")
        assert static.Executor().run(program, fetch_list=["@rng"])[0] == 7


@pytest.mark.parametrize("protocol", [2, 4])
def test_mutated_pickles_raise_only_format_errors(protocol):
    state = {"w": np.ones((2, 2), "float32"), "b": ("b_0", np.ones(1)), "rate": {"last": np.float64(1)}}
    original, refused = pickle.dumps(state | {"StructuredToParameterName@@": {"w": "w_0"}}, protocol), 0
    for seed in range(MUTATIONS):
        try:
            graphc.load(io.BytesIO(mutated(original, random.Random(seed))))
        except graphc.FileFormatError:
            refused += 1
    assert refused > MUTATIONS / 2
