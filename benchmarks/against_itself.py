"""What the second core and the kernel are worth, and how near the hardware's limits a fit is."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.problems import MILLION, estimator, posterior_sds, simulate
from benchmarks.tables import ratio_row
from benchmarks.timing import race
from credo.rows import products
from credo.threads import using_cores

LARGE = (("gaussian", MILLION, 100), ("logistic", MILLION, 100), ("poisson", MILLION, 50))


def _same(sds):
    return lambda: np.testing.assert_allclose(*sds.values(), rtol=1e-6)


def _fit_into(sds, name, model, X, y, lanes=products.LANES):
    with patch.object(products, "LANES", lanes):
        sds[name] = posterior_sds(model, X, y)


def _bare_gram(X, threads):
    """The Gram matrix of each half of X, in one call: work with no serial part."""
    with using_cores(), ThreadPoolExecutor(threads) as pool:
        halves = np.split(X, 2)
        list(pool.map(lambda X: products.sums_and_gram(X, np.ones((1, len(X))), None), halves))


def cores():
    for family, rows, columns in (*LARGE, ("gaussian", 50_000, 1000)):
        (X, y), sds = simulate(family, rows, columns), {}
        models = {jobs: estimator(family, n_jobs=jobs) for jobs in (1, 2)}
        calls = {jobs: partial(_fit_into, sds, jobs, m, X, y) for jobs, m in models.items()}
        calls |= {("bare", jobs): partial(_bare_gram, X, jobs) for jobs in models}
        runs = race(calls, _same(sds), budget=10)
        ratio_row(f"{family} {rows:,} x {columns:,}", "1 core", runs[2], runs[1])
        ratio_row("its Gram matrix alone", "1 core", runs["bare", 2], runs["bare", 1])


def kernel():
    for family, rows, columns in LARGE:
        (X, y), sds, model = simulate(family, rows, columns), {}, estimator(family)
        widths = {"widest": products.LANES, "none": 0}
        calls = {name: partial(_fit_into, sds, name, model, X, y, n) for name, n in widths.items()}
        runs = race(calls, _same(sds))
        ratio_row(f"{family} {rows:,} x {columns:,}", "no kernel", runs["widest"], runs["none"])


def hardware():
    """A logistic fit needs two reads of X, and the 10^10 operations of one Hessian."""
    X, y = simulate("logistic", MILLION, 100)
    square, ones = X[:29_241].reshape(1710, 1710), np.ones(100)
    other = square.copy()
    calls = {
        "": partial(posterior_sds, estimator("logistic"), X, y),
        "one read of X by BLAS": partial(np.matmul, X, ones),
        "as much arithmetic on square matrices, by BLAS": partial(np.matmul, square, other),
    }
    runs = race(calls)
    for name in list(calls)[1:]:
        ratio_row("logistic 1,000,000 x 100", name, runs[""], runs[name])


CASES = [cores, kernel, hardware]
