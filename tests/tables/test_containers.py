"""One table gives one fit, whatever holds it and whichever route reads it."""

import uuid
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet
from simulate import TABLE, distance
from sklearn.base import clone

import credo
from credo.tables.files import Files
from credo.tables.readers import Options

ROW = np.arange(240)
EVERY_KIND = TABLE.assign(
    big=pd.array([None if at == 5 else 2**60 + at % 4 for at in range(240)], "Int64"),
    day=pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW % 5, "D"),
    moment=pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW % 7 * 12, "h"),
    dose=np.float32([0.1, 0.7, 2.3])[ROW // 80],
    money=[Decimal(at * at % 97) / 100 for at in range(240)],
    note=np.resize(["a\nb", "plain", 'say "so"'], 240),
    key=[uuid.UUID(int=at) for at in range(240)],
).rename(columns={"h": "two\nlines"})
FORMULA = "y ~ x * g + flag + big + C(day) + C(moment) + C(dose) + money + note + `two\nlines`"
pytestmark = pytest.mark.filterwarnings("ignore::credo.DataWarning")


def written(name, write, **options):
    def route(frame, folder):
        write(frame, folder / name)
        return Files(str(folder / name), Options(), **options) if options else folder / name

    return route


def plain(frame):
    return frame.astype({"key": str})


def arrow(frame):
    keys = pa.array([key.bytes for key in frame["key"]], pa.binary(16))
    table = pa.Table.from_pandas(frame.drop(columns="key"))
    return table.append_column("key", keys.cast(pa.uuid()) if hasattr(pa, "uuid") else keys)


def to_csv(frame, path):
    frame.to_csv(path, index=False)


def to_parquet(frame, path):
    parquet.write_table(arrow(frame), path, row_group_size=100)


ROUTES = {
    "objects": lambda d, _: d.astype(object),
    "arrow": lambda d, _: arrow(d),
    "pandas on arrow": lambda d, _: arrow(d).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda d, _: pl.from_pandas(plain(d)).with_columns(
        pl.col("big", "k").cast(pl.Int128), pl.col("g").cast(pl.Categorical)
    ),
    "dask": lambda d, _: dd.from_pandas(plain(d).astype({"money": float}), 3),
    "csv": written("rows.csv", to_csv),
    "csv on workers": written("rows.csv", to_csv, on_cluster=True),
    "parquet": written("rows.parquet", to_parquet),
    "parquet on workers": written("rows.parquet", to_parquet, on_cluster=True),
    "workbook": written(
        "rows.xlsx",
        lambda d, path: plain(d).astype({"big": "string", "money": float}).to_excel(path),
    ),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_every_kind_of_column(route, streamed, tmp_path, monkeypatch):
    frame, formula = EVERY_KIND, FORMULA
    if route == "workbook":  # its heads are one line
        frame, formula = (
            frame.rename(columns={"two\nlines": "h"}),
            FORMULA.replace("two\nlines", "h"),
        )
    monkeypatch.setattr("credo.tables.files.IN_MEMORY_CELLS", 0 if streamed else 10**6)
    expected, data = credo.fit(formula, frame), ROUTES[route](frame, tmp_path)
    assert sum(name.startswith("big") for name in expected.posterior.names) == 3
    pd.testing.assert_frame_equal(credo.fit(formula, data).summary(), expected.summary(), atol=1e-7)
    assert_allclose(expected.predict(data), expected.predict(frame))


@pytest.mark.parametrize("column", ["day", "moment", "dose"])
def test_a_frames_levels_are_those_of_its_csv(column, tmp_path):
    fit = credo.fit(f"y ~ (1 | {column})", EVERY_KIND)
    EVERY_KIND.to_csv(tmp_path / "rows.csv")
    assert_allclose(fit.predict(tmp_path / "rows.csv"), fit.predict(EVERY_KIND))


@pytest.mark.parametrize("day", ["02/01/2020", "2 Jan 2020", "2020/01/02", 43832])
def test_a_date_in_another_spelling_is_not_a_new_level(day):
    fit = credo.fit("y ~ (1 | day)", EVERY_KIND)
    assert fit.predict({"day": ["2020-01-02T00:00", "2021-01-01"]})["sd"].is_monotonic_increasing
    with pytest.raises(credo.CredoError, match="Spell them alike"):
        fit.predict({"day": [day]})


@pytest.mark.parametrize("index", [None, "row"])
@pytest.mark.parametrize("writer", ["pandas", "dask", "partitioned", "arrow"])
def test_parquet_keeps_a_frames_index_and_categories(writer, index, tmp_path):
    frame = TABLE[["y", "x", "g", "k", "h"]].astype({"k": "category"}).rename_axis(index)
    frame = frame.assign(g=pd.Categorical(frame["g"], ["c", "a", "b"]))[frame["x"] > 1.2]
    data = tmp_path / "rows.parquet"
    if writer == "dask":
        dd.from_pandas(frame, 12).to_parquet(data)
    elif writer == "arrow":
        data = pa.Table.from_pandas(frame)
    else:
        frame.to_parquet(data, partition_cols=["h"] if writer == "partitioned" else None)
    expected = credo.fit("y ~ .", frame).summary()
    pd.testing.assert_frame_equal(credo.fit("y ~ .", data).summary(), expected)
    if writer == "partitioned":
        pd.testing.assert_frame_equal(credo.fit("y ~ .", data / "*/*.parquet").summary(), expected)


SHUFFLES = {
    "sort": lambda d: d.sort_values("k"),
    "index": lambda d: d.set_index("k"),
    "shuffle": lambda d: d.shuffle("k"),
    "merge": lambda d: d.merge(
        dd.from_pandas(pd.DataFrame({"k": range(9), "v": 1}), 4), broadcast=False
    ),
}


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_shuffled_dask_frame_keeps_its_rows_whole(shuffle, random):
    frame = pd.DataFrame({"x": random.normal(size=400), "k": random.integers(0, 9, 400)})
    frame = frame.assign(y=2 * frame["x"] + random.normal(size=400), w=1 + frame["x"].abs())
    spread = SHUFFLES[shuffle](dd.from_pandas(frame, 8))
    model, local = (
        credo.BayesianLinearRegression().fit(d[["x"]], d["y"], d["w"]) for d in (spread, frame)
    )
    assert max(distance(model, local)) < 1e-8
    assert model.predict(frame[["x"]]).shape == (400,)
    with pytest.raises(credo.CredoError, match="cannot be paired"):
        model.fit(spread[["x"]], spread["y"].repartition(npartitions=2))
    fits = {f: credo.fit(f, frame) for f in ("y ~ x", "y ~ x + w")}
    assert_allclose(credo.compare(fits, spread), credo.compare(fits, frame), atol=1e-5)


def test_ep_on_a_shuffled_dask_frame():
    spread, options = dd.from_pandas(TABLE, 3).shuffle("k"), {"method": "ep"}
    assert_allclose(
        credo.fit("won ~ x", spread, **options).summary(),
        credo.fit("won ~ x", TABLE, **options).summary(),
        atol=1e-7,
    )


def test_few_of_many_parquet_columns(random, tmp_path):
    frame = pd.DataFrame(random.normal(size=(600, 12)), columns=list("abcdefghijkl"))
    dd.from_pandas(frame, 6).to_parquet(tmp_path)
    local = credo.BayesianLinearRegression().fit(frame[["a", "b"]], frame["c"])
    spread = dd.read_parquet(tmp_path)
    for y in (spread["c"], frame["c"], dd.from_pandas(frame["c"], 4)):
        assert max(distance(clone(local).fit(spread[["a", "b"]], y), local)) < 1e-8


def test_columns_named_as_arvizs_axes_are_kept():
    fit = credo.fit("y ~ draw + chain", TABLE.rename(columns={"x": "draw", "k": "chain"}))
    assert set(fit.to_arviz(10)["posterior"].data_vars) == {"Intercept", "draw_", "chain_", "sigma"}


def test_an_ordered_outcome_keeps_its_order_in_every_container(tmp_path, random):
    levels = ["poor", "fair", "good"]
    grades = pd.Categorical(random.choice(levels, 90), levels, ordered=True)
    table = pd.DataFrame({"x": random.normal(size=90), "grade": grades})
    table.to_parquet(tmp_path / "grades.parquet")
    polars = pl.DataFrame({"x": table["x"].to_numpy(), "grade": list(grades)})
    enum = polars.cast({"grade": pl.Enum(levels)})
    for data in (tmp_path / "grades.parquet", pa.Table.from_pandas(table), enum):
        found = credo.fit("grade ~ x", data, family="ordinal").summary()
        assert list(found.index[1:]) == ["cut[poor|fair]", "cut[fair|good]"]
    with pytest.raises(credo.CredoError, match="no stated order"):
        credo.fit("grade ~ x", polars.cast({"grade": pl.Categorical}), family="ordinal")
