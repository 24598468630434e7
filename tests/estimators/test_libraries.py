"""What credo assumes of its libraries."""

import os
import runpy
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from simulate import TABLE, distance
from sklearn.kernel_approximation import RBFSampler
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import credo
from credo import blas
from credo.cli import main
from credo.threads import using_cores


def blas_threads():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


def test_the_first_fit_to_start_ends_first():
    before, held = blas_threads(), [using_cores(), using_cores()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        cores = [
            pool.submit(hold.__enter__).result()
            for pool, hold in zip((first, second), held, strict=True)
        ]
        assert (blas_threads(), cores[1].count) == ({1}, min(before))
        first.submit(held[0].__exit__, None, None, None).result()
        second.submit(cores[1].hold.renew).result()  # as each of its passes does
        assert blas_threads() == {1}
        second.submit(held[1].__exit__, None, None, None).result()
        assert blas_threads() == before
        with threadpool_limits(1):  # while those threads are still alive
            assert blas_threads() == {1}


def test_a_count_for_each_thread_is_put_back_in_each(monkeypatch):
    own = threading.local()

    class Library:
        def get_num_threads(self):
            return getattr(own, "count", 4)

        def set_num_threads(self, count):
            own.count = count

    library, nothing = Library(), blas._libraries().no_limit
    monkeypatch.setattr(blas, "_libraries", lambda: blas._Libraries([library], [], nothing))

    def counts():
        with using_cores() as cores:
            during = (
                library.get_num_threads(),
                cores.pool(1).submit(library.get_num_threads).result(),
            )
        return *during, library.get_num_threads()

    with using_cores(), ThreadPoolExecutor(1) as other:
        assert other.submit(counts).result() == (1, 1, 4)
    assert library.get_num_threads() == 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_during_a_fit():
    before, hold = blas_threads(), using_cores()
    with ThreadPoolExecutor(1) as fitting:
        fitting.submit(hold.__enter__).result()
        if not (child := os.fork()):
            with using_cores() as cores:
                count = cores.count
            os._exit(0 if (blas_threads(), count) == (before, min(before)) else 1)
        fitting.submit(hold.__exit__, None, None, None).result()
    assert os.waitpid(child, 0)[1] == 0


def test_windows_leaves_stars_to_credo(monkeypatch):
    given = {}
    monkeypatch.setattr(main, "app", lambda **options: given.update(options))
    main.main()
    assert given["windows_expand_args"] is False


@pytest.mark.parametrize("free_threaded", [0, 1])
def test_free_threaded_python_installs_without_the_kernel(monkeypatch, free_threaded):
    given = {}
    tools = SimpleNamespace(
        Extension=lambda *_, **__: None, setup=lambda **options: given.update(options)
    )
    monkeypatch.setitem(sys.modules, "setuptools", tools)
    monkeypatch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": free_threaded}.get)
    runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))
    assert bool(given) != free_threaded


@pytest.mark.parametrize(
    "basis",
    [
        StandardScaler(),
        MinMaxScaler(),
        PolynomialFeatures(include_bias=False),
        RBFSampler(n_components=4, random_state=0),
    ],
)
def test_a_loaded_basis_merges_with_its_twin(basis, tmp_path):
    X, y = TABLE[["x", "k"]], TABLE["y"]
    model = credo.BayesianLinearRegression(basis=basis).fit(X, y)
    model.save(tmp_path / "model")
    assert max(distance(credo.load(tmp_path / "model").merge(model), model.merge(model))) < 1e-9
    with pytest.raises(credo.CredoError, match="differ in basis"):
        model.merge(credo.BayesianLinearRegression(basis=MinMaxScaler()).fit(X + 1, y))


@pytest.mark.parametrize("terms", ["C(g)", "(1 | g)", "(1 | a:b)"])
def test_too_many_levels_in_memory(terms):
    g = np.arange(2_050_000)
    with pytest.raises(credo.CredoError, match="over 2,000,000 levels"):
        credo.fit(f"y ~ {terms}", {"y": g % 7, "g": g, "a": g // 2000, "b": g % 2000})
