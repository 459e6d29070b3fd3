"""`relax-winograd`, against the direct sum in float64."""

from itertools import product

import numpy as np
import pytest
from support import BACKENDS, apply, parse, sweep, to_text

import xdsl_relax as rx
from xdsl_relax import ops
from xdsl_relax.lowering.native.planning.cpu import host
from xdsl_relax.lowering.native.planning.dots import half_dots


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def direct(x, w, padding=(1, 1, 1, 1)):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), padding[::2], padding[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxij,ocij->noyx", windows, w.astype(float), optimize=True)


def rewritten(function, spec, passes="relax-winograd"):
    text = to_text(apply(rx.trace(function, spec), passes))
    assert "conv2d(" not in text
    return parse(text)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


SIZES = [(1, 3, 3), (2, 4, 7), (0, 5, 6)]
PADDINGS = [(0, 0, 0, 0), (1, 1, 1, 1), (2, 0, 1, 3)]


@pytest.mark.parametrize(
    ("sizes", "padding", "backend", "is_open"),
    sweep(product(SIZES, PADDINGS, BACKENDS, [False, True]), 5),
)
def test_the_values_stay(sizes, padding, backend, is_open):
    x, w = normal(sizes[0], 3, *sizes[1:]), normal(5, 3, 3, 3)
    spec = rx.TensorSpec(("n", 3, "h", "w") if is_open else x.shape)
    module = rewritten(lambda x: ops.nn.conv2d(x, w, padding=padding), spec)
    np.testing.assert_allclose(rx.compile(module, backend)(x), direct(x, w, padding), atol=2e-5)


def test_any_order_of_axes_is_taken():
    x, w = normal(2, 4, 5, 6), normal(3, 4, 3, 3)
    layouts = {"data_layout": "HWNC", "kernel_layout": "WIOH", "out_layout": "NHWC"}
    moved, kernel = x.transpose(2, 3, 0, 1), w.transpose(3, 1, 0, 2)
    module = rewritten(lambda x: ops.nn.conv2d(x, kernel, padding=1, **layouts), moved)
    assert error(rx.compile(module)(moved), direct(x, w).transpose(0, 2, 3, 1)) < 1e-6


@pytest.mark.parametrize(
    ("weights", "options"),
    [
        (normal(4, 4, 3, 3), {"strides": 2}),
        (normal(4, 4, 3, 3), {"dilation": 2}),
        (normal(4, 2, 3, 3), {"groups": 2}),
        (normal(4, 4, 3, 3), {"out_dtype": "float64"}),
        (normal(4, 4, 3, 2), {}),
        (normal(0, 4, 3, 3), {}),
        (np.full((4, 4, 3, 3), 1e38, "float32"), {}),
    ],
)
def test_other_convolutions_stay(weights, options):
    module = rx.trace(lambda x: ops.nn.conv2d(x, weights, **options), normal(1, 4, 8, 8))
    assert to_text(apply(module.clone(), "relax-winograd")) == to_text(module)


def test_in_int16_each_window_keeps_its_own_accuracy():
    x, w = normal(1, 32, 12, 12), normal(8, 32, 3, 3) / 64
    x[..., :4] *= 1e-30
    x[..., 8:, :] = 0
    x[0, 0, 2, 6], x[0, 1, 6, 9], x[0, 2, 1:3, 9:11] = np.nan, np.inf, 3e38
    passes = "relax-winograd,relax-set-precision"
    actual = rx.compile(rewritten(lambda x: ops.nn.conv2d(x, w, padding=1), x, passes))(x)
    with np.errstate(invalid="ignore"):
        expected = direct(x, w)
        gaps, lengths = (np.linalg.norm(e, axis=1) for e in (actual - expected, expected))
    assert (np.isfinite(actual) == np.isfinite(expected)).all()
    assert (gaps <= 1e-3 * lengths)[np.isfinite(lengths)].all()


@pytest.mark.skipif("int16" not in half_dots(host()), reason="int16 gains nothing here")
def test_compile_takes_a_small_wide_layer_this_way_on_every_backend():
    x, w = normal(1, 128, 7, 7), normal(128, 128, 3, 3)

    def layer(x):
        return ops.nn.conv2d(x, w, padding=1)

    module, exact = rx.trace(layer, x), direct(x, w)
    expected = rx.compile(rewritten(layer, x, "relax-winograd,relax-set-precision"), "numpy")(x)
    assert 1e-5 < error(expected, exact) < 4e-4
    for backend in "native", "numpy":
        assert error(rx.compile(module, backend, precision="int16")(x), expected) < 1e-5
    assert error(rx.compile(module, precision="int16", winograd=False)(x), expected) > 1e-5
