"""The compiled kernel at each vector width, and the route without it, against plain NumPy."""

import os
import platform

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulate import distance, estimator, problem

from credo.engine.likelihood.blocks import AnyBlock, FusedBlock, block_at
from credo.families.binomial import Binomial
from credo.families.counts import NegativeBinomial, Poisson
from credo.rows import products
from credo.rows.layout import Layout
from credo.rows.sources import Rows

WIDTHS = {0: [], 2: [2], 4: [4], 8: [4, 8]}[products.LANES]
LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "as HDF5 gives it": lambda X: X.view(X.dtype.newbyteorder("<")),
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": lambda X: np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
}
SHAPES = [(1, 1), (64, 100), (200, 128), *((60 + 3 * width, width) for width in range(2, 42))]


@pytest.mark.skipif("CREDO_EXPECT_KERNEL" not in os.environ, reason="the kernel is optional")
def test_the_kernel_was_built():
    """The variable names the folder from which it must have been loaded."""
    assert products._kernel.widest_lanes() in (
        (2,) if platform.machine() in ("aarch64", "arm64") else (0, 4, 8)
    )
    assert os.environ["CREDO_EXPECT_KERNEL"] in products._kernel.__file__


@pytest.mark.parametrize("lanes", [0, *WIDTHS])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["f8", "f4"])
def test_products(lanes, layout, kind, random, monkeypatch):
    monkeypatch.setattr(products, "LANES", lanes)
    for rows, columns in SHAPES:
        given = LAYOUTS[layout](random.normal(size=(rows, columns)).astype(kind))
        X = given.astype(float)
        for count, weights, shift in (
            (1, None, None),
            (3, random.random(rows), random.normal(size=columns)),
            (4, random.normal(size=rows), random.normal(size=columns)),
        ):
            against, moved = random.normal(size=(count, rows)), X - (0 if shift is None else shift)
            gram = moved.T @ (moved if weights is None else moved * weights[:, None])
            assert_allclose(products.sums(given, against), against @ X, atol=1e-12)
            for found, wanted in (
                (products.sums_and_gram(given, against, weights, shift), gram),
                (products.sums_and_squares(given, against, weights, shift), gram.diagonal()),
            ):
                assert_allclose(found[0], against @ moved, atol=1e-12)
                assert_allclose(found[1], wanted, atol=1e-12)


def everything(block, shift):
    value, gradient, precision, skew = block.expansion(with_skew=True)
    *again, moments = block.gradient_and_moments(shift)
    return [value, gradient, precision.head, skew, *block.gradient(), *again, *moments]


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("layout", ["rows", "columns", "reversed"])
@pytest.mark.parametrize("family", [Binomial(), Poisson(), NegativeBinomial(shape=2.5)], ids=repr)
@pytest.mark.parametrize("full", [False, True])
def test_fused_blocks_match_the_family(lanes, layout, family, full, random, monkeypatch):
    monkeypatch.setattr(products, "LANES", lanes)
    for count, columns in SHAPES:
        X = random.normal(size=(count, columns)) / np.sqrt(columns)
        trials = 1.0 + full * random.integers(9, size=count)
        extras = (random.random(count), random.normal(size=count), trials) if full else ()
        rows = Rows(LAYOUTS[layout](X), np.round(trials * random.random(count)), *extras)
        shift = np.append(full * random.normal(size=columns) / columns, 0.3)
        place = (family, Layout(full, shift[:-1]), rows, random.normal(size=columns + full))
        fused = block_at(*place)
        assert isinstance(fused, FusedBlock)
        pairs = zip(everything(fused, shift), everything(AnyBlock(*place), shift), strict=True)
        for ours, theirs in pairs:
            assert_allclose(ours, theirs, rtol=1e-12, atol=1e-11)


def one_row(family, a):
    """The value, slope and curvature for an outcome of zero."""
    rows, layout = Rows(np.ones((1, 1)), np.zeros(1)), Layout(False, np.zeros(1))
    value, slope, bend, _ = block_at(family, layout, rows, np.array([a])).expansion(False)
    return [value, slope[0], bend.head[0, 0]]


@pytest.mark.parametrize("lanes", WIDTHS)
def test_the_terms_keep_their_digits_in_the_tails(lanes, monkeypatch):
    monkeypatch.setattr(products, "LANES", lanes)
    sizes = np.append(0, np.geomspace(1e-9, 700, 150))
    for a in np.append(sizes, -sizes):
        with mpmath.workdps(40):
            odds = mpmath.exp(a)
            binomial = [-mpmath.log1p(odds), -odds / (1 + odds), odds / (1 + odds) ** 2]
        for family, wanted in ((Binomial(), binomial), (Poisson(), [-odds, -odds, odds])):
            assert_allclose(one_row(family, a), np.array(wanted, float), rtol=2e-15)


@pytest.mark.parametrize("lanes", WIDTHS)
def test_a_rate_that_overflows_has_no_likelihood(lanes, monkeypatch):
    monkeypatch.setattr(products, "LANES", lanes)
    assert [one_row(Poisson(), a)[0] for a in (710.0, 2000.0, 1e300)] == [-np.inf] * 3
    assert np.isnan(one_row(Poisson(), np.nan)[0])


@pytest.mark.skipif(not WIDTHS, reason="no kernel here")
def test_the_kernel_refuses_arrays_that_do_not_fit():
    X, sums = np.ones((5, 9)), np.ones((3, 10))
    fitting = [WIDTHS[0], X, np.ones(9), np.ones((1, 5)), np.ones(5), sums, None, np.ones((9, 9))]
    products._kernel.products(*fitting)
    for place, wrong in (
        (0, 5),
        (1, X.astype(int)),
        (2, np.ones(8)),
        (3, np.ones((1, 4))),
        (3, np.ones((4, 5))),
        (4, np.ones(5, "f4")),
        (5, sums[:2]),
        (7, np.ones((9, 8))),
        (7, np.ones((9, 9), order="F")),
    ):
        with pytest.raises(ValueError, match="unfit"):
            products._kernel.products(*fitting[:place], wrong, *fitting[place + 1 :])


@pytest.mark.skipif(not WIDTHS, reason="no kernel here")
@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson"])
def test_a_large_fit_is_the_same_without_the_kernel(family, monkeypatch):
    X, y, _ = problem(family, 70_000, 12)
    compiled = estimator(family).fit(X, y)
    monkeypatch.setattr(products, "LANES", 0)
    assert max(distance(estimator(family).fit(X, y), compiled)) < 1e-8
