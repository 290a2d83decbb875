"""`graphc.quantize`, on Programs and on Layers."""

import gc
import re
import tracemalloc

import numpy as np
import pytest
from harness import normal

import graphc
import graphc.nn.functional as F
from graphc import jit, nn, static
from graphc.framework.defaults import statically
from graphc.quantization import rounding
from graphc.runtime.execution import parking

thorough = pytest.mark.thorough

# Each with the dtype of its codes, and the error that it may have after a few layers.
SCHEMES = {
    "int8": ({"dtype": "int8"}, "int8", 0.03),
    "int8 weights": ({"dtype": graphc.int8, "weights_only": True}, "int8", 0.02),
    "int8 blocks": ({"dtype": "int8", "block_size": 16}, "uint8", 0.02),
    "int4": ({"dtype": "int4"}, "uint8", 0.2),
    "int4 weights": ({"dtype": "int4", "weights_only": True, "block_size": 64}, "uint8", 0.2),
    "float16": ({"dtype": "float16"}, "float16", 1e-3),
    "bfloat16": ({"dtype": "bfloat16"}, "bfloat16", 1e-2),
}


def schemes(usual, more):
    return pytest.mark.parametrize("scheme", [*usual, *(pytest.param(scheme, marks=thorough) for scheme in more)])


def error(got, want):
    got, want = (np.asarray(x).astype("float64") for x in (got, want))
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def weight(*shape, name=None, dtype="float32"):
    return nn.Parameter(graphc.to_tensor(normal(*shape, dtype=dtype)), **({"name": name} if name else {}))


def built(function, **feed):
    program = static.Program()
    with statically(), static.program_guard(program, static.Program()):
        return program, function(*(static.data(name, [-1, *x.shape[1:]], x.dtype) for name, x in feed.items()))


def run(program, fetches, **feed):
    return static.Executor().run(program, feed, fetches)


def float_matrices(variables):
    return [x.name for x in variables if x.dtype == graphc.float32 and x.ndim > 1 and not x.name.count(".scales")]


class Tied(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(50, 40, padding_idx=0), nn.Linear(40, 40)

    def forward(self, ids):
        return graphc.matmul(self.mix(self.table(ids)).tanh(), self.table.weight, transpose_y=True)


IDS = np.arange(24).reshape(4, 6) * 2
ANY_IDS = [static.InputSpec([-1, -1], "int64")]


@schemes(["int4", "bfloat16"], ["int8", "int8 weights", "int8 blocks", "float16"])
def test_a_tied_table_is_stored_once_and_narrow(scheme):
    (options, dtype, bound), model = SCHEMES[scheme], Tied()
    program, logits = built(model, ids=IDS)
    text, table = program.to_text(), model.table.weight.numpy()
    narrow = graphc.quantize(program, **options)
    assert 0 < error(run(narrow, logits, ids=IDS)[0], model(graphc.to_tensor(IDS))) < bound
    codes = [x for name, x in narrow.variables.items() if name.endswith(".codes")]
    assert sorted(x.shape[0] for x in codes) == [40, 50] and {x.dtype.label for x in codes} == {dtype}
    assert not float_matrices(narrow.list_vars())
    assert program.to_text() == text and (model.table.weight.numpy() == table).all()


@schemes([], ["int8", "int4 weights"])
def test_every_spelling_of_a_product(scheme):
    (options, _, bound), x = SCHEMES[scheme], normal(3, 5, 24)
    joined, constant = weight(24, 21), graphc.to_tensor(normal(24, 9))
    w = [weight(*shape) for shape in [(7, 24), (8, 5), (5, 24, 6), (5, 24, 4), (24, 2, 3), (24, 11), (5, 10)]]
    halves = weight(24, 12, dtype="float16")

    def products(x):
        return [
            x @ w[0].T,
            w[1] @ x,
            graphc.einsum("bij,ijk->bk", x, w[2]),
            graphc.bmm(x.transpose([1, 0, 2]), w[3]),
            graphc.tensordot(x, w[4], 1),
            x @ (w[5] / w[5].norm(axis=0)),
            graphc.matmul(w[6], x[0], transpose_x=True),
            *(x @ part for part in joined.split(3, axis=1)),
            x @ constant,
            x.astype("float16") @ halves,
        ]

    program, results = built(products, x=x)
    narrow = graphc.quantize(program, **options)
    assert not float_matrices(narrow.list_vars()) and "constant" not in [op.name for op in narrow.ops]
    for got, want in zip(run(narrow, results, x=x), products(graphc.to_tensor(x)), strict=True):
        assert got.dtype == want.numpy().dtype and error(got, want) < bound


def convolutional():
    return nn.Sequential(
        *(nn.Conv2D(3, 8, 3, padding=1), nn.BatchNorm2D(8), nn.ReLU(), nn.Conv2D(8, 8, 3, groups=8)),
        *(nn.Conv2D(8, 6, 3, 2, 1, groups=2), nn.Conv2DTranspose(6, 4, 2, 2), nn.Flatten(), nn.Linear(144, 10)),
    ).eval()


@thorough
@pytest.mark.parametrize("calibrates", [True, False])
def test_convolutions(calibrates):
    model, x = convolutional(), normal(5, 3, 8, 8)
    options = {"samples": iter([x[:1], x[1:]])} if calibrates else {"input_spec": [x]}
    narrow = graphc.quantize(model, **options)
    assert error(narrow(x), model(graphc.to_tensor(x))) < 0.04
    assert not float_matrices(narrow.state_dict().values())
    assert ("dynamic_quantization" in str(narrow.program())) != calibrates


def test_calibration_covers_all_samples_and_gives_exact_integer_products():
    w, samples = weight(16, 4, name="w"), [normal(3, 16), normal(0, 16), normal(5, 16) + 1]
    program, y = built(lambda x: x @ w, x=samples[0])
    narrow = graphc.quantize(program, samples=[{"x": x} for x in samples])
    state = {name: x.numpy() for name, x in narrow.state_dict().items()}
    low, high = np.concatenate(samples).min(), np.concatenate(samples).max()
    scale, zero = state["w.input_scale"], int(state["w.input_zero"])
    assert scale == pytest.approx((high - low) / 255) and zero == round(-low / scale)
    x = normal(6, 16) * 2  # Some of it is beyond the range.
    sums = (np.clip(np.rint(x / scale) + zero, 0, 255) - zero) @ state["w.codes"].T
    assert error(run(narrow, y, x=x)[0], sums * scale * state["w.scales"].T) < 1e-6
    assert re.search(r"i32\[.*contract\(", static.Executor().compile(narrow, fetch_list=y).stages["use_codes"])


def test_a_dynamic_row_does_not_depend_on_its_batch():
    x = normal(2, 16) * np.float32([[1], [1e4]])
    narrow = graphc.quantize(nn.Linear(16, 4), input_spec=[static.InputSpec([-1, 16])])
    assert (narrow(x).numpy()[:1] == narrow(x[:1]).numpy()).all()


@thorough
@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_a_gradient_passes_as_if_nothing_were_rounded(dtype):
    model, x = nn.Linear(32, 16), graphc.to_tensor(normal(3, 32), stop_gradient=False)
    got, want = (graphc.grad(f(x).sum(), x)[0] for f in (graphc.quantize(model, dtype, input_spec=[x]), model))
    assert error(got, want) < SCHEMES[dtype][2]


@pytest.mark.parametrize("dtype", ["int8", pytest.param("int4", marks=thorough)])
def test_weights_inside_branches_and_loops(dtype):
    x, step, rare = normal(4, 32), weight(32, 32, name="step"), weight(32, 32, name="rare")

    def function(x):
        def body(i, h):
            return i + 1, static.nn.cond(i < 5, lambda: h + (h @ step.T) / 9, lambda: h @ rare)

        return static.nn.while_loop(lambda i, h: i < 3, body, [graphc.zeros([], "int64"), x])[1]

    program, y = built(function, x=x)
    narrow = graphc.quantize(program, dtype, samples=[{"x": x}] if dtype == "int8" else None)
    assert not float_matrices(narrow.list_vars())
    assert error(run(narrow, y, x=x)[0], function(graphc.to_tensor(x))) < SCHEMES[dtype][2]
    if dtype == "int8":  # No sample reaches the other branch, whose range stays dynamic.
        assert [name for name in narrow.variables if name.endswith("input_scale")] == ["step.input_scale"]


@thorough
def test_a_recurrent_layer():
    model, x = nn.LSTM(16, 24).eval(), normal(2, 7, 16)
    narrow = graphc.quantize(model, input_spec=[static.InputSpec([-1, -1, 16])])
    assert not float_matrices(narrow.state_dict().values())
    assert error(narrow(x)[0], model(graphc.to_tensor(x))[0]) < 0.03


@schemes([], ["int4", "bfloat16"])
def test_a_layer_saves_and_loads(scheme, tmp_path):
    (options, _, bound), model = SCHEMES[scheme], Tied()
    narrow = graphc.quantize(model, input_spec=ANY_IDS, **options)
    want = narrow(IDS).numpy()
    assert error(want, model(graphc.to_tensor(IDS))) < bound and model.training

    jit.save(narrow, tmp_path / "model")
    loaded = jit.load(tmp_path / "model")
    assert list(loaded.state_dict()) == list(narrow.state_dict()) and not float_matrices(loaded.state_dict().values())
    assert (loaded(IDS).numpy() == want).all()

    graphc.save(narrow.state_dict(), tmp_path / "state")
    other = graphc.quantize(Tied(), input_spec=ANY_IDS, **options)
    other.load_state_dict(graphc.load(tmp_path / "state"))
    assert (other(IDS).numpy() == want).all()

    assert error(run(*built(narrow, ids=IDS), ids=IDS)[0], want) < 1e-5
    with pytest.raises(graphc.UnsupportedError, match="it is quantized"):
        narrow.train()


def test_a_trained_program_is_exported_narrow(tmp_path):
    x, main, startup, executor = normal(4, 256), static.Program(), static.Program(), static.Executor()
    with statically(), static.program_guard(main, startup):
        feed = static.data("x", [-1, 256])
        y = F.dropout(static.nn.fc(feed, 128), 0.1)
        graphc.optimizer.SGD(0.1).minimize(y.mean())
    with pytest.raises(graphc.ArgumentError, match="not in the Scope"):
        graphc.quantize(main.clone(for_test=True))
    executor.run(startup)
    with pytest.raises(graphc.UnsupportedError, match=r"(?s)trains.*for_test=True"):
        graphc.quantize(main)
    narrow = graphc.quantize(main.clone(for_test=True), "int4")
    (want,) = run(narrow, y, x=x)
    executor.run(main, {"x": x})  # The copy keeps its own bias.
    static.save_inference_model(tmp_path / "model", [feed], [y], executor, program=narrow)
    assert (tmp_path / "model.pdiparams").stat().st_size < 256 * 128 * 0.8
    loaded, _, fetches = static.load_inference_model(tmp_path / "model", executor)
    assert "block_matmul" in str(loaded) and (run(loaded, fetches, x=x)[0] == want).all()


@thorough
@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_a_model_comes_from_onnx_and_goes_back(dtype, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, path = Tied(), str(tmp_path / "model")
    graphc.onnx.export(model, path, ANY_IDS)
    program, (name,), fetches = graphc.onnx.load(f"{path}.onnx")
    narrow = graphc.quantize(program, dtype)
    assert not float_matrices(narrow.list_vars())
    assert error(run(narrow, fetches, **{name: IDS})[0], model(graphc.to_tensor(IDS))) < SCHEMES[dtype][2]

    layer = graphc.quantize(model, dtype, input_spec=ANY_IDS)
    graphc.onnx.export(layer, path, ANY_IDS)
    session = onnxruntime.InferenceSession(f"{path}.onnx")
    assert error(session.run(None, {session.get_inputs()[0].name: IDS})[0], layer(IDS)) < 0.01


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize("tied_bits", [4, 8])
def test_methods_share_a_tied_table_which_has_its_own_width(is_copy, tied_bits):
    class Ends(nn.Embedding):
        @jit.to_static(input_spec=[static.InputSpec([-1, 32])])
        def logits(self, x):
            return x @ (self.copy if is_copy else self.weight.T), x @ self.other

    model = Ends(50, 32)
    model.copy, model.other = nn.Parameter(model.weight.T.clone().detach()), weight(32, 50)
    narrow = graphc.quantize(model, "int4", input_spec=ANY_IDS, tied_bits=tied_bits)
    widths = {key: x.shape[2] // 4 for key, x in narrow.state_dict().items() if "codes" in key}
    assert widths == {"weight.codes": tied_bits, "other.codes": 4}
    assert "weight.codes" in str(narrow.program("logits"))


@thorough
def test_calibrated_ranges_are_in_the_state_dict():
    x = normal(9, 8)
    first, second = (
        graphc.quantize(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)), samples=[sample])
        for sample in (x, x * 9 + 1)
    )
    second.load_state_dict(first.state_dict())
    assert (second(x).numpy() == first(x).numpy()).all()
    assert [key for key in first.state_dict() if "zero" in key] == ["0.weight.input_zero"]


def test_calibration_leaves_state_alone_and_the_copy_has_its_own():
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(8, 8)
            self.register_buffer("calls", graphc.zeros([]))

        def forward(self, x):
            self.calls += 1
            return super().forward(x)

    model, x = Counting(), normal(2, 8)
    program, y = built(model, x=x)
    narrow = graphc.quantize(program, samples=[{"x": x}] * 3)
    assert run(narrow, [y, model.calls.name], x=x)[1] == 1 and model.calls.item() == 0


def test_the_float_weights_can_be_freed(monkeypatch):
    monkeypatch.setattr(parking, "_SMALLEST", 1 << 40)  # tracemalloc does not see a weight's own mapping.
    x = normal(1, 1024)
    graphc.quantize(built(nn.Linear(1024, 1), x=x)[0])  # It loads the modules.
    tracemalloc.start()
    narrow = graphc.quantize(built(nn.Linear(1024, 1024), x=x)[0])
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 1 << 20 < held < 2 << 20 and narrow.list_vars()


@pytest.mark.parametrize("skip", ["table", ["table.weight"], ["t*e"], ("*.bias", "tab*")])
def test_skipped_weights_stay_and_can_get_another_width(skip):
    narrow = graphc.quantize(Tied(), "int4", input_spec=ANY_IDS, skip=skip)
    assert narrow.state_dict()["table.weight"].dtype == graphc.float32
    state = graphc.quantize(narrow, "int8", block_size=32).state_dict()
    assert [state[f"{name}.weight.codes"].shape for name in ("table", "mix")] == [[50, 2, 32], [40, 2, 16]]


def test_what_is_no_weight_stays():
    w, sines, x = weight(8, 8, name="w"), graphc.to_tensor(normal(20, 8)), normal(4, 8)
    program, _ = built(lambda x: [x @ w, x @ x.T, sines[x.argmax(1)], x @ w[0], x * w.sum(0)], x=x)
    narrow = graphc.quantize(program)
    assert sorted(narrow.variables) == ["w", "w.codes", "w.scales"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int3"}, "dtype must be one of 'int4'"),
        ({"dtype": graphc.float32}, "dtype must be one of"),
        ({"block_size": 24}, "block_size"),
        ({"dtype": "float16", "block_size": 32}, "block_size"),
        ({"tied_bits": 4}, "tied_bits"),
        ({"samples": []}, "samples is empty"),
        ({"samples": iter(())}, "samples is empty"),
        ({"samples": {"x": normal(2, 8)}}, "a list or an iterator"),
        ({"samples": [normal(2, 8)]}, "a dict of feeds"),
        ({"samples": [{"x": normal(2, 8) * np.nan}]}, "NaN or infinite"),
        ({"samples": [{"x": normal(2, 8)}], "dtype": "int4"}, "only for int8"),
        ({"input_spec": ANY_IDS}, "for a Layer"),
        ({"skip": ["v"]}, r"(?s)'v', which names nothing.*'w'"),
        ({"skip": [3]}, "must hold names"),
        ({"skip": "w"}, "that skip leaves"),
    ],
)
def test_bad_arguments(options, message):
    w = weight(8, 8, name="w")
    with pytest.raises(graphc.GraphcError, match=message):
        graphc.quantize(built(lambda x: x @ w, x=normal(2, 8))[0], **options)


@pytest.mark.parametrize(("number", "dtype"), [(np.nan, "int8"), (-np.inf, "int4"), (1e5, "float16")])
def test_a_weight_that_does_not_fit_is_named(number, dtype):
    model = nn.Linear(4, 4)
    model.weight.set_value(np.diag(np.float32([1, number, 1, 1])))
    with pytest.raises(graphc.ArgumentError, match=f"'weight' holds {number}"):
        graphc.quantize(model, dtype, input_spec=[normal(1, 4)])


def test_bad_models():
    with pytest.raises(graphc.DTypeError, match="a Program or a Layer"):
        graphc.quantize("model.onnx")
    with pytest.raises(graphc.ArgumentError, match="input_spec"):
        graphc.quantize(nn.Linear(4, 4))
    with pytest.raises(graphc.ArgumentError, match="no product, convolution or embedding"):
        graphc.quantize(nn.LayerNorm(4), input_spec=[normal(1, 4)])
    with pytest.raises(graphc.ArgumentError, match="a sample has 2"):
        graphc.quantize(nn.Linear(4, 4), samples=[(normal(1, 4), normal(1))], input_spec=[normal(1, 4)])


def decoded(codes, scales, zeros, columns):
    numbers = np.stack([codes & 15, codes >> 4], -1).reshape(*scales.shape, -1).astype("float64")
    blocks = (numbers - zeros[..., None]) * scales.astype("float64")[..., None]
    return blocks.reshape(len(codes), -1)[:, : len(columns)] * columns


def test_the_search_beats_the_grid_between_the_extremes():
    matrix = normal(3000, 64)
    blocks = matrix.reshape(-1, 32)
    low, step = blocks.min(1, keepdims=True), np.ptp(blocks, axis=1, keepdims=True) / 15
    zero = np.rint(-low / step)
    plain = (np.clip(np.rint(blocks / step) + zero, 0, 15) - zero) * step
    assert error(decoded(*rounding.by_block(matrix, 4, 32)), matrix) < 0.97 * error(plain, blocks)


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_blocks_of_any_size_keep_faint_columns_and_zeros(size):
    matrix = normal(64, 50) * np.float32(size)
    matrix[:, 3] *= 1e-3
    matrix[:, 4], matrix[5] = 0, 0
    found = decoded(*rounding.by_block(matrix, 4, 16))
    assert error(found, matrix) < 0.08 and error(found[:, 3], matrix[:, 3]) < 0.12
    assert not found[:, 4].any() and not found[5].any()
    assert not decoded(*rounding.by_block(matrix * 0, 4, 16)).any()
