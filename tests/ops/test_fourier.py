"""The Fourier transforms against NumPy's and SciPy's, and the short-time ones against a loop over frames."""

import numpy as np
import pytest
import scipy.fft

import graphc
from graphc import fft, signal, static
from tests.harness import assert_close, build, check_gradient, check_op, normal

KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def _error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_one_kernel_takes_every_length_and_keeps_its_digits(dtype):
    main, _, outputs = build(lambda x: [fft.fft(x), fft.ifft(x, axis=0)], normal(2, 2, dtype=dtype), unknown=(0, 1))
    executor, eps = static.Executor(), np.finfo(dtype).eps
    shapes = [(1 + n * 7 % 37, n) for n in range(1, 131)] + [
        (3, 1009),
        (40, 1024),
        (2, 15015),
        (1, 65537),
        (2, 1 << 16),
    ]
    for shape in shapes:
        x = normal(*shape, dtype=dtype)
        rows, columns = executor.run(main, {"x0": x}, outputs)
        exact = x.astype(np.clongdouble)
        assert _error(rows, scipy.fft.fft(exact)) < 4 * eps, shape
        assert _error(columns, scipy.fft.ifft(exact, axis=0)) < 4 * eps, shape


def _every_form(module, x, z):
    def operand(kind):
        return x if kind in ("rfft", "ihfft") else z

    results = [
        getattr(module, kind)(operand(kind), n, 1, "ortho")
        for kind, n in zip(KINDS, [3, 11, 8, 7, None, 9], strict=True)
    ]
    results += [getattr(module, f"{kind}2")(operand(kind)) for kind in KINDS[1::2]]
    return results + [getattr(module, f"{kind}n")(operand(kind), (5, 2), (2, 0), "forward") for kind in KINDS[::2]]


@pytest.mark.parametrize("unknown", [(), pytest.param((0, 1, 2), marks=pytest.mark.thorough)])
def test_lengths_axes_and_norms(unknown):
    arrays = normal(3, 6, 4), normal(3, 6, 4, dtype="complex64")
    check_op(lambda *xs: _every_form(fft, *xs), lambda *xs: _every_form(scipy.fft, *xs), *arrays, unknown=unknown)


def test_dtypes_and_exact_zeros():
    assert fft.fft(graphc.arange(4)).dtype == fft.rfft(graphc.ones([4], "float16")).dtype == graphc.complex64
    assert fft.irfft(graphc.ones([4], "float64")).dtype == graphc.float64
    assert not fft.rfft(graphc.to_tensor(normal(202))).numpy()[[0, -1]].imag.any()
    x = normal(3, 10)
    assert not fft.fft(graphc.to_tensor(x)).numpy()[:, ::5].imag.any()
    assert_close(fft.ifftn(graphc.to_tensor(x)).numpy(), np.fft.ifftn(x))
    assert fft.fft(graphc.zeros([0, 4])).shape == [0, 4]


def test_frequencies_and_shifts():
    def results(module, x):
        shifts = [module.fftshift(x), module.ifftshift(x), module.fftshift(x, 1), module.ifftshift(x, [0])]
        return [*shifts, module.fftfreq(x.shape[0], 0.5), module.fftfreq(4), module.rfftfreq(x.shape[0], 3)]

    check_op(lambda x: results(fft, x), lambda x: results(np.fft, x), normal(5, 4), unknown=(0,))


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.thorough)])
def test_gradients(order):
    def function(x):
        half = fft.rfft2(x, norm="ortho")
        return fft.irfft(half * half, 7), fft.hfft(half, 4)

    check_gradient(function, normal(3, 6, dtype="float64"), order=order, unknown=(1,))


def test_vmap_and_to_static():
    x = normal(3, 4, 10)
    batched = graphc.jit.to_static(graphc.vmap(lambda row: fft.rfft(row, axis=0)))
    assert_close(batched(graphc.to_tensor(x)).numpy(), np.fft.rfft(x, axis=1))


def _frames(x, size, hop):
    return np.stack([x[..., start : start + size] for start in range(0, x.shape[-1] - size + 1, hop)], -1)


def test_short_time_transform_and_its_inverse():
    window = np.hanning(8)[1:-1].astype("float32")

    def function(x):
        weights = graphc.to_tensor(window)
        spectra = x.stft(8, 3, 6, weights)
        both = signal.stft(x, 8, pad_mode="constant", normalized=True, onesided=False)
        undone = signal.istft(both, 8, normalized=True, onesided=False, return_complex=True)
        return spectra, spectra.istft(8, 3, 6, weights, length=20), both, undone

    def reference(x):
        mirrored, padded = (np.pad(x, [(0, 0), (4, 4)], mode) for mode in ("reflect", "constant"))
        spectra = np.fft.rfft(_frames(mirrored, 8, 3) * np.pad(window, 1)[:, None], axis=1)
        return spectra, x[:, :20], np.fft.fft(_frames(padded, 8, 2), axis=1, norm="ortho"), x + 0j

    check_op(function, reference, normal(2, 22), unknown=(0, 1))


def test_frames():
    x = normal(2, 9)
    frames = signal.frame(graphc.to_tensor(x), 4, 2)
    assert_close(frames.numpy(), _frames(x, 4, 2))
    assert_close(signal.frame(graphc.to_tensor(x.T), 4, 2, axis=0).numpy(), frames.numpy().T)
    for added in (signal.overlap_add(frames, 2), signal.overlap_add(frames.transpose([2, 1, 0]), 2, axis=0).T):
        assert_close(added.numpy(), x[:, :8] * [1, 1, 2, 2, 2, 2, 1, 1])


@pytest.mark.thorough
def test_short_time_gradients():
    def function(x, window):
        return signal.istft(signal.stft(x, 6, 2, window=window) ** 2, 6, 2, window=window)

    check_gradient(function, normal(13, dtype="float64"), 2 + normal(6, dtype="float64"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: fft.fft(x, 0), ValueError, "positive integer, not 0"),
        (lambda x: fft.fft(x, norm="both"), ValueError, "not 'both'"),
        (lambda x: fft.fftn(x, [2], [0, 1]), ValueError, "1 lengths, but there are 2 axes"),
        (lambda x: fft.fft2(x[0]), ValueError, "needs two axes"),
        (lambda x: fft.rfft(x * 1j), TypeError, "not complex64"),
        (lambda x: signal.stft(x, 16, center=False), ValueError, "16 samples does not fit in a signal of 8"),
        (lambda x: signal.istft(x * 1j, 8), ValueError, "must have the shape"),
        (lambda x: signal.istft(x * 1j, 4, 4, 2), ValueError, "NOLA"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(graphc.ones([3, 8]))


def test_an_empty_axis_is_refused_when_the_program_runs():
    main, _, outputs = build(fft.irfft, normal(4), unknown=(0,))
    for length in (0, 1):
        with pytest.raises(ValueError):
            static.Executor().run(main, {"x0": normal(length)}, outputs)
