"""Large inputs. Each fit runs in a process of its own, whose whole peak memory is reported."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import expit

import credo
from benchmarks.timing import Measured, memory_status, ratio_row, shown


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
    kind = (
        credo.BayesianLinearRegression if family == "gaussian" else credo.BayesianLogisticRegression
    )
    return lambda: kind().fit(X, y).posterior_.std()


def _grouped_fit(family, rows):
    random, rows = np.random.default_rng(0), int(rows)
    data = {"x": random.standard_normal(rows), "g": np.arange(rows) // 5}
    data["y"] = _outcomes(random, data["x"] + random.standard_normal(rows // 5)[data["g"]])[family]

    def fit():
        table = credo.fit("y ~ x + (1 | g)", data).summary().loc[["x", "sd(1|g)"]]
        assert (np.abs(table["mean"] - 1) < 4 * table["sd"]).all()

    return fit


def _measure(job, *arguments):
    command = [sys.executable, "-m", "benchmarks.scaling", job.__name__, *map(str, arguments)]
    return Measured(
        *map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())
    )


def parquet_files():
    import pyarrow as pa
    from pyarrow import parquet

    random = np.random.default_rng(0)
    X = random.standard_normal((20, 500_000))
    a = random.normal(0, 0.2, 20) @ X
    with tempfile.TemporaryDirectory() as folder:
        for millions in (2, 20):
            tables = (
                pa.table({f"x{at}": x for at, x in enumerate(X)} | _outcomes(random, a))
                for _ in range(2 * millions)
            )
            first = next(tables)
            with parquet.ParquetWriter(
                Path(folder) / f"{millions}.parquet", first.schema, use_dictionary=False
            ) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
        for family in ("gaussian", "logistic"):
            small, large = (
                _measure(_parquet_fit, family, Path(folder) / f"{n}.parquet") for n in (2, 20)
            )
            ratio_row(f"{family}, Parquet 2,000,000 x 20", "ten times the rows", small, large, None)


def sparse_columns():
    for family in ("gaussian", "logistic"):
        print(
            f"| {family}, sparse 1,000,000 x 5,000 | "
            f"{shown(_measure(_sparse_fit, family, 10**6))} | | | | |",
            flush=True,
        )


def many_groups():
    for family in ("gaussian", "logistic"):
        small, large = (_measure(_grouped_fit, family, rows) for rows in (10_000, 100_000))
        ratio_row(f"{family}, 10,000 rows in 2,000 groups", "ten times both", small, large, None)


CASES = [parquet_files, sparse_columns, many_groups]

if __name__ == "__main__":
    credo.fit  # noqa: B018  (imports are not part of the time)
    call = globals()[sys.argv[1]](*sys.argv[2:])
    start = time.perf_counter()
    call()
    print(time.perf_counter() - start, memory_status("VmHWM"))
