"""On a local cluster of two worker processes."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from simulate import TABLE, distance, estimator, problem, threads_of_a_large_fit
from typer.testing import CliRunner

import credo
from credo.cli.main import app


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as running:
        yield running


@pytest.mark.slow
def test_arrays_equal_one_process(client):
    for family, rows, tolerance in (
        ("gaussian", 5000, 1e-8),
        ("logistic", 60_000, 1e-3),
        ("logistic", 40, 1e-3),
    ):
        X, y, _ = problem(family, rows)
        spread, labels = da.from_array(X, (rows // 3, 2)), da.from_array(y, rows // 2)
        model, local = estimator(family).fit(spread, labels), estimator(family).fit(X, y)
        assert max(distance(model, local)) < tolerance
        assert model.method_ == local.method_
        assert_allclose(model.predict(spread), model.predict(X))
        assert max(distance(model.partial_fit(spread, labels), local.partial_fit(X, y))) < 0.5


def test_frames_formulas_and_the_command_line(client, tmp_path):
    frame, formula = (
        dd.from_pandas(TABLE.sort_values("g", ignore_index=True), 3),
        "y ~ bs(x, df=4) + g",
    )
    expected = credo.fit(formula, TABLE).summary()
    assert_allclose(credo.fit(formula, frame).summary(), expected, atol=1e-8)
    model = credo.BayesianLinearRegression().fit(frame[["x", "k"]], frame["y"])
    assert_allclose(
        model.summary(),
        credo.BayesianLinearRegression().fit(TABLE[["x", "k"]], TABLE["y"]).summary(),
    )
    TABLE.to_csv(tmp_path / "rows.csv", sep=";", decimal=",")
    TABLE.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    for name in ("rows.csv", "rows.parquet"):
        arguments = [
            "fit",
            formula,
            str(tmp_path / name),
            "--json",
            "--scheduler",
            client.scheduler.address,
        ]
        printed = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
        assert_allclose([row["mean"] for row in printed["parameters"]], expected["mean"])


def test_a_nan_is_named_by_its_row(client):
    X, y, _ = problem("gaussian")
    X[100, 1] = np.nan
    with pytest.raises(credo.CredoError, match="row 100, column 'x1'"):
        estimator("gaussian").fit(da.from_array(X, 40), y)


@pytest.mark.parametrize(("family", "tolerance"), [("gaussian", 1e-8), ("logistic", 1e-3)])
def test_a_worker_that_dies_in_mid_fit(client, tmp_path, family, tolerance):
    X, y, _ = problem(family, 4000)
    marker = tmp_path / "died"

    def die_once(block, block_id=None):
        if block_id == (2, 0) and not marker.exists():
            import os

            marker.touch()
            os._exit(1)
        return block

    client.wait_for_workers(2)
    fragile = da.from_array(X, (1000, 3)).map_blocks(die_once, meta=X[:0])
    assert max(distance(estimator(family).fit(fragile, y), estimator(family).fit(X, y))) < tolerance
    assert marker.exists()


def test_a_fit_inside_a_worker_keeps_to_its_core(client):
    assert client.submit(threads_of_a_large_fit).result() == 1
