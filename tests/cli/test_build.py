"""`graphc build`, tested from C."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.cli import main
from graphc.runtime.cpu import standalone

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")

ODD_NAME = 'ids */ "\\\n#error ??/ é'
USER = r"""
#include <stdio.h>
#include "model.h"
static model_handle *handle;
static model_tensor out[MODEL_OUTPUTS];
static void run(model_tensor *in) {
    char message[MODEL_MESSAGE_BYTES] = "";
    int status = model_run(handle, in, out, message);
    printf("%d %s", status, message);
    for (int k = 0; !status && k < out[0].shape[0] * out[0].shape[1]; k++) printf(" %.9g", ((float *)out[0].data)[k]);
    printf("\n");
}
int main(void) {
    if (model_open(&handle, "model.weights", 3, 0)) return 1;
    BODY
    model_close(handle);
    return 0;
}
"""


def built(tmp_path, function, specs, *options):
    graphc.jit.save(function, tmp_path / "saved", specs)
    assert main(["build", str(tmp_path / "saved"), "-o", str(tmp_path / "out"), *options]) == 0
    return tmp_path / "out"


def compiled(folder, source="example.c"):
    command = ["cc", "-Wall", "-Wextra", "-Werror", "-std=c99", "-trigraphs", folder / source, *folder.glob("*.o")]
    subprocess.run([*command, "-lm", "-lpthread", "-o", folder / "program"], check=True)
    return folder / "program"


def lines_of(folder, body):
    (folder / "user.c").write_text(USER.replace("BODY", body))
    done = subprocess.run(
        compiled(folder, "user.c"), cwd=folder, capture_output=True, text=True, check=True, timeout=60
    )
    return done.stdout.splitlines()


def numbers(line, start=1):
    return np.float32(line.split()[start:])


def test_the_example_runs_an_mlp_and_refuses_other_weights(tmp_path):
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 4), nn.Softmax())
    model[0].bias.set_value(normal(128))
    folder = built(tmp_path, model, [static.InputSpec([-1, 784])], "--name", "digits")
    program, weights = compiled(folder), (folder / "digits.weights").read_bytes()
    assert program.stat().st_size < 200_000 and weights.startswith(b"graphc weights 1\n")
    printed = subprocess.check_output(program, text=True, env={}, cwd="/")
    assert_close(numbers(printed, 3), model(graphc.zeros([784])).numpy())
    for content, cause in ((weights[:-1], "does not have the"), (weights[:40] + bytes(len(weights) - 40), "not hold")):
        (folder / "digits.weights").write_bytes(content)
        done = subprocess.run(program, capture_output=True, text=True)
        assert done.returncode == 5 and cause in done.stderr
    assert "cannot open nowhere" in subprocess.run([program, "nowhere"], capture_output=True, text=True).stderr


@pytest.mark.parametrize("options", [[], ["--cpu", "x86-64"]] if os.uname().machine == "x86_64" else [[]])
def test_free_sizes_errors_and_names(tmp_path, options):
    model = nn.Sequential(nn.Embedding(7, 300), nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 2))
    specs = [static.InputSpec([-1], "int64", ODD_NAME), static.InputSpec([-1, 2], name="shift")]
    folder = built(tmp_path, lambda ids, shift: model(ids) + shift, specs, *options)
    body = """
        static int64_t ids[200] = {3, 6, -1234};
        static float shift[400];
        model_tensor in[] = {{ids, 1, {2}}, {shift, 2, {2, 2}}};
        run(in);
        in[0].shape[0] = 3; run(in);
        in[1].shape[0] = 3; run(in);
        in[1].shape[1] = 5; run(in);
        in[1].rank = 9; run(in);
        ids[2] = 0; in[0].shape[0] = 200; in[1] = (model_tensor){shift, 2, {200, 2}}; run(in);
        in[1] = out[0]; run(in);
        in[0].shape[0] = in[1].shape[0] = 1LL << 60; run(in);
        in[0].shape[0] = in[1].shape[0] = 0; run(in);
        for (const char *c = model_inputs[0].name; *c; c++) printf("%02x", *c & 255);
    """
    good, unequal, index, size, rank, large, chained, huge, empty, name = lines_of(folder, body)
    want = model(graphc.to_tensor([3, 6] + [0] * 198)).numpy().ravel()
    for line, expected in ((good, want[:4]), (large, want), (chained, 2 * want)):
        assert_close(numbers(line), expected)
    assert (
        unequal.startswith("1 the inputs' sizes must have")
        and size == "1 the input 'shift' has size 5 on axis 1, not 2"
    )
    assert index.startswith("2 ") and "-1234" in index and rank == "1 the input 'shift' has rank 9, not 2"
    assert huge[0] in "14" and empty == "0 " and bytes.fromhex(name).decode() == ODD_NAME


def test_a_loop_with_state_and_a_size_that_depends_on_data(tmp_path):
    class Counting(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", graphc.zeros([]))

        def forward(self, x):
            self.calls += 1
            while x.sum() < 20:
                x = x * 2
            return x[x > 5].unsqueeze(0) + self.calls

    folder = built(tmp_path, Counting(), [static.InputSpec([3])])
    lines = lines_of(folder, "float x[] = {1, 2, 3}; model_tensor in = {x, 1, {3}}; run(&in); run(&in);")
    assert [numbers(line).tolist() for line in lines] == [[9, 13], [10, 14]]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 has levels")
def test_a_processor_that_lacks_a_feature_is_refused(tmp_path, monkeypatch):
    never_set = 16  # Reserved, in the first query's answer.
    monkeypatch.setitem(standalone.LEVELS, "x86-64-v4", standalone.LEVELS["x86-64-v4"]._replace(bits=((never_set,),)))
    folder = built(tmp_path, graphc.tanh, [static.InputSpec([99])], "--cpu", "x86-64-v4")
    done = subprocess.run(compiled(folder), capture_output=True, text=True)
    assert done.returncode == 6 and "built for x86-64-v4" in done.stderr


def test_what_needs_python_is_refused_by_name(tmp_path, capsys):
    graphc.jit.save(lambda x: graphc.linalg.svd(static.Print(x))[1], tmp_path / "saved", [static.InputSpec([40, 40])])
    assert main(["build", str(tmp_path / "saved"), "-o", str(tmp_path / "out")]) == 1
    error = capsys.readouterr().err
    assert "print, which calls Python" in error and "which calls LAPACK" in error and not (tmp_path / "out").exists()
