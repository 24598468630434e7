"""How time and memory grow with the rows."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import expit

import credo
from benchmarks.problems import MILLION, estimator, posterior_sds, simulate
from benchmarks.tables import growth_row
from benchmarks.timing import Measured, memory_status, race


def _outcomes(random, a):
    return {
        "gaussian": a + random.standard_normal(len(a)),
        "logistic": random.binomial(1, expit(a)),
    }


def _parquet_fit(family, path):
    columns = " + ".join(f"x{at}" for at in range(20))
    return lambda: credo.fit(f"{family} ~ {columns}", path).summary()


def _sparse_fit(family, rows):
    random, rows = np.random.default_rng(0), int(rows)
    columns = (
        random.integers(250, size=(rows, 20), dtype=np.int32) + 250 * np.arange(20, dtype=np.int32)
    ).ravel()
    pointers = 20 * np.arange(rows + 1, dtype=np.int32)
    X = sparse.csr_array((random.standard_normal(20 * rows), columns, pointers), shape=(rows, 5000))
    y = _outcomes(random, X @ random.normal(0, 0.2, 5000))[family]
    return partial(posterior_sds, estimator(family), X, y)


def _grouped_fit(family, rows):
    random, rows = np.random.default_rng(0), int(rows)
    data = {"x": random.standard_normal(rows), "g": np.arange(rows) // 5}
    data["y"] = _outcomes(random, data["x"] + random.standard_normal(rows // 5)[data["g"]])[family]

    def fit():
        table = credo.fit("y ~ x + (1 | g)", data).summary().loc[["x", "sd(1|g)"]]
        assert (np.abs(table["mean"] - 1) < 4 * table["sd"]).all()

    return fit


def _measure(job, *arguments):
    """In a process of its own, whose whole peak memory is reported."""
    command = [sys.executable, "-m", "benchmarks.scaling", job.__name__, *map(str, arguments)]
    return Measured(
        *map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())
    )


def arrays():
    for family, columns in (("gaussian", 100), ("logistic", 100), ("poisson", 50)):
        (X, y), model = simulate(family, MILLION, columns), estimator(family)
        runs = race({n: partial(posterior_sds, model, X[:n], y[:n]) for n in (100_000, MILLION)})
        growth_row(f"{family} 100,000 x {columns}", *runs.values())
        if family == "gaussian":
            runs = race({n: partial(model.predict, X[:n], True) for n in (100_000, MILLION)})
            growth_row(f"mean and sd, 100,000 x {columns}", *runs.values())


def write_parquet(path, millions):
    import pyarrow as pa
    from pyarrow import parquet

    random = np.random.default_rng(0)
    X = random.standard_normal((20, 500_000))
    a = random.normal(0, 0.2, 20) @ X
    tables = (
        pa.table({f"x{at}": x for at, x in enumerate(X)} | _outcomes(random, a))
        for _ in range(2 * millions)
    )
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def parquet_files():
    with tempfile.TemporaryDirectory() as folder:
        for millions in (2, 20):
            write_parquet(Path(folder) / f"{millions}.parquet", millions)
        for family in ("gaussian", "logistic"):
            small, large = (
                _measure(_parquet_fit, family, Path(folder) / f"{n}.parquet") for n in (2, 20)
            )
            growth_row(f"{family}, Parquet 2,000,000 x 20", small, large)


def sparse_columns():
    for family in ("gaussian", "logistic"):
        small, large = (_measure(_sparse_fit, family, rows) for rows in (100_000, MILLION))
        growth_row(f"{family}, sparse 100,000 x 5,000", small, large)


def many_groups():
    for family in ("gaussian", "logistic"):
        small, large = (_measure(_grouped_fit, family, rows) for rows in (10_000, 100_000))
        growth_row(f"{family}, 10,000 rows in groups of 5", small, large)


CASES = [arrays, parquet_files, sparse_columns, many_groups]

if __name__ == "__main__":
    credo.fit  # noqa: B018  (imports are not part of the time)
    call = globals()[sys.argv[1]](*sys.argv[2:])
    start = time.perf_counter()
    call()
    print(time.perf_counter() - start, memory_status("VmHWM"))
