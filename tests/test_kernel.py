"""The compiled kernel at each vector width, and the route without it, against plain NumPy."""

import os

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulate import distance, estimator, problem

from credo.design import products
from credo.design.layout import Layout
from credo.design.rows import Rows
from credo.families.binomial import Binomial
from credo.inference.blocks import AnyBlock, LogisticBlock, block_at

WIDTHS = [lanes for lanes in (4, 8) if lanes <= products.LANES]
LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "as HDF5 gives it": lambda X: X.view(X.dtype.newbyteorder("<")),
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": lambda X: np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape),
}
SHAPES = [(1, 1), (64, 100), (200, 128), *((60 + 3 * width, width) for width in range(2, 42))]


@pytest.mark.skipif("CREDO_EXPECT_KERNEL" not in os.environ, reason="the kernel is optional")
def test_the_kernel_was_built():
    assert products._kernel.widest_lanes() in (0, 4, 8)


@pytest.mark.parametrize("lanes", [0, *WIDTHS])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_products(lanes, layout, random, monkeypatch):
    monkeypatch.setattr(products, "LANES", lanes)
    for rows, columns in SHAPES:
        X, vector = random.normal(size=(rows, columns)), random.normal(size=columns)
        given = LAYOUTS[layout](X)
        assert_allclose(products.times(given, vector), X @ vector, atol=1e-12)
        for count, weights in ((1, None), (3, random.random(rows)), (4, random.normal(size=rows))):
            against = random.normal(size=(count, rows))
            gram = X.T @ (X if weights is None else X * weights[:, None])
            assert_allclose(products.sums(given, against), against @ X, atol=1e-12)
            for found, wanted in (
                (products.sums_and_gram(given, against, weights), gram),
                (products.sums_and_squares(given, against, weights), gram.diagonal()),
            ):
                assert_allclose(found[0], against @ X, atol=1e-12)
                assert_allclose(found[1], wanted, atol=1e-12)


@pytest.mark.parametrize("lanes", WIDTHS)
@pytest.mark.parametrize("layout", ["rows", "columns", "reversed"])
@pytest.mark.parametrize("full", [False, True])
def test_logistic_blocks_match_the_family(lanes, layout, full, random, monkeypatch):
    monkeypatch.setattr(products, "LANES", lanes)
    for count, columns in SHAPES:
        X, trials = (
            random.normal(size=(count, columns)),
            1.0 + full * random.integers(9, size=count),
        )
        extras = (random.random(count), random.normal(size=count), trials) if full else ()
        rows = Rows(LAYOUTS[layout](X), np.round(trials * random.random(count)), *extras)
        place = (Layout(full, np.zeros(columns)), rows, random.normal(size=columns + full))
        fused, plain = block_at(Binomial(), *place), AnyBlock(Binomial(), *place)
        assert isinstance(fused, LogisticBlock)
        shift = np.append(np.zeros(columns), 0.3)
        for read in (
            lambda block: block.slope(),
            lambda block: (*block.expansion()[:2], block.expansion()[2].corner),
            lambda block, at=shift: (*(found := block.slope_and_moments(at))[:2], *found[2]),
        ):
            for ours, theirs in zip(read(fused), read(plain), strict=True):
                assert_allclose(ours, theirs, rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize("lanes", WIDTHS)
def test_logistic_terms_keep_their_digits_in_the_tails(lanes, monkeypatch):
    monkeypatch.setattr(products, "LANES", lanes)
    rows, layout = Rows(np.ones((1, 1)), np.zeros(1)), Layout(False, np.zeros(1))
    sizes = np.append(0, np.geomspace(1e-9, 700, 150))
    for a in np.append(sizes, -sizes):
        value, slope, bend = block_at(Binomial(), layout, rows, np.array([a])).expansion()
        with mpmath.workdps(40):
            odds = mpmath.exp(a)
            wanted = [-mpmath.log1p(odds), -odds / (1 + odds), odds / (1 + odds) ** 2]
        assert_allclose([value, slope[0], bend.corner[0, 0]], np.array(wanted, float), rtol=2e-15)


@pytest.mark.skipif(not WIDTHS, reason="no kernel here")
def test_the_kernel_refuses_arrays_that_do_not_fit():
    X, kernel = np.ones((5, 9)), products._kernel
    for vector, out in ((np.ones(8), np.ones(5)), (np.ones(9), np.ones(5, "f4"))):
        with pytest.raises(ValueError, match="unfit"):
            kernel.times(4, X, vector, out)
    with pytest.raises(ValueError, match="unfit"):
        kernel.products(4, X, np.ones((1, 4)), None, np.ones(9), None, None)


@pytest.mark.skipif(not WIDTHS, reason="no kernel here")
@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson"])
def test_a_large_fit_is_the_same_without_the_kernel(family, monkeypatch):
    X, y, _ = problem(family, 70_000, 12)
    compiled = estimator(family).fit(X, y)
    monkeypatch.setattr(products, "LANES", 0)
    assert max(distance(estimator(family).fit(X, y), compiled)) < 1e-8
