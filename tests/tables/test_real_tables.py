"""A table gives the same fit as people really save it, or a message that names the cause."""

import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import credo
from benchmarks.real_coverage import table
from credo import CredoError


@pytest.fixture
def data(random):
    x, arm = random.normal(13, 2, 200).round(2), random.integers(1, 4, 200)
    times = {"t": random.exponential(size=200).round(3) + 0.01, "seen": random.integers(0, 2, 200)}
    return pd.DataFrame(
        {"x": x, "arm": arm, "y": (x / 2 + arm + random.normal(size=200)).round(2)} | times
    )


def same(first, second):
    assert_allclose(first.summary(), second.summary(), rtol=1e-5, atol=1e-9)


def test_a_missing_mark_is_not_compared_as_a_label(data, tmp_path):
    status = pd.Series(np.where(data["seen"], "dead", "alive")).mask(data.index % 9 == 4)
    data.assign(status=status).to_csv(tmp_path / "rows.csv", na_rep="NA")
    with pytest.raises(CredoError, match="'NA' in line 6"):
        credo.fit("t ~ x", tmp_path / "rows.csv", family="weibull", event="status == 'dead'")
    with pytest.warns(credo.DataWarning, match="'NA' in line 6"):
        credo.fit("y ~ x + (1 | status)", tmp_path / "rows.csv")


def test_censored_rows_need_their_times(data):
    keywords = {"family": "weibull", "event": "seen"}
    with pytest.raises(CredoError, match="time when it was last seen"):
        credo.fit("t ~ x", data.assign(t=data["t"].where(data["seen"] == 1)), **keywords)
    with pytest.warns(credo.DataWarning, match="dropped"):
        credo.fit("t ~ x", data.assign(t=data["t"].mask(data.index < 9)), **keywords)


def test_a_row_without_a_limit_is_observed(data):
    data = data.assign(y=np.maximum(data["y"], 8), lod=np.where(data["y"] <= 8, 8, np.nan))
    same(*(credo.fit("y ~ x", data, censor_below=limit) for limit in ("lod", 8)))
    with pytest.raises(CredoError, match="needs its limit"):
        credo.fit("y ~ x", data.assign(y=data["y"].where(data["lod"].isna())), censor_below="lod")


def test_an_order_that_parquet_lost_is_asked_for(data, tmp_path):
    data = data.assign(rank=pd.Categorical(data["arm"], [3, 2, 1], ordered=True))
    data.to_parquet(path := tmp_path / "rows.parquet")
    with pytest.raises(CredoError, match="had an order"):
        credo.fit("rank ~ y", path, family="ordinal")
    listed = credo.fit("C(rank, levels=[3, 2, 1]) ~ y", path, family="ordinal")
    same(listed, credo.fit("rank ~ y", data, family="ordinal"))


@pytest.mark.parametrize("label", [str, "area{}".format])
def test_a_neighbours_file_needs_no_header(label, data, tmp_path):
    pairs = [(label(at), label(at + 1)) for at in range(9)]
    data = data.assign(area=[label(at % 10) for at in range(200)])
    (path := tmp_path / "pairs.csv").write_text("".join(f"{a},{b}\n" for a, b in pairs))
    same(*(credo.fit("y ~ icar(area)", data, neighbours=given) for given in (path, pairs)))


def test_two_areas_make_a_map(data):
    fit = credo.fit("y ~ icar(seen)", data, neighbours=[(0, 1)])
    assert fit.predict({"seen": [0, 1]})["mean"].mean() == pytest.approx(data["y"].mean(), abs=0.1)


def test_a_surveys_further_header_rows(data, tmp_path):
    answers = pd.DataFrame(
        {"Q3": np.where(data["seen"], "Yes", "No"), "arm": data["arm"].map("v{}".format)}
    )
    head = 'Q3,arm\nWould you sign up?,arm\n"{""ImportId"":""QID3""}","{""ImportId"":""arm""}"\n'
    (path := tmp_path / "survey.csv").write_text(head + answers.to_csv(header=False, index=False))
    same(credo.fit("Q3 ~ arm", path), credo.fit("Q3 ~ arm", answers))
    with pytest.raises(CredoError, match="survey's header"):
        credo.fit("Q3 ~ arm", pd.read_csv(path))


@pytest.mark.parametrize(("column", "code"), [("x", -99), ("y", 999), ("arm", -9)])
def test_a_code_for_missing_is_named(column, code, data):
    data.loc[:9, column] = code
    with pytest.warns(credo.DataWarning, match=f"{column!r} holds {code} in 10"):
        credo.fit("y ~ x + arm", data)


def test_a_nine_among_its_like_is_no_code(data):
    credo.fit("y ~ x + arm", data.assign(x=data.index % 100, arm=-(data.index % 10)))


@pytest.mark.parametrize(
    "text",
    ["id x y\n 1  1.0   2.1\n 2  2.0   3.9\n10  3.0   6.2\n", "x y\n1 2.1 \n2 3.9 \n3 6.2\n"],
)
def test_a_run_of_spaces_is_one_separator(text, tmp_path):
    (path := tmp_path / "rows.txt").write_text(text)
    same(credo.fit("y ~ x", path), credo.fit("y ~ x", {"x": [1, 2, 3], "y": [2.1, 3.9, 6.2]}))


def test_the_sheet_that_has_the_columns_is_read(data, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"about": ["x", "is the dose"]}).to_excel(book, sheet_name="Notes")
        data.to_excel(book, sheet_name="Data")
        data[["t", "arm"]].to_excel(book, sheet_name="Other")
    same(credo.fit("y ~ x", path), credo.fit("y ~ x", data))
    with pytest.raises(CredoError, match=r"'Data', 'Other' of book\.xlsx each have"):
        credo.fit("t ~ arm", path)


ARMS = {1: "placebo", 2: "low", 3: "high"}


def write(data, path):
    """With labels on `arm`, on one value of `x`, and in SPSS a missing code."""
    labels = {"arm": ARMS, "x": {13: "typical"}}
    if path.suffix == ".dta":
        data.to_stata(path, write_index=False, value_labels=labels)
    elif path.suffix == ".xpt":
        pyreadstat.write_xport(data.assign(arm=data["arm"].map(ARMS)), str(path))
    else:
        coded = data.fillna(-99)
        pyreadstat.write_sav(
            coded, str(path), variable_value_labels=labels, missing_ranges={"y": [-99]}
        )


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".xpt"])
def test_stata_spss_and_sas(suffix, data, tmp_path):
    data = data.assign(y=data["y"].mask(data.index < 3))
    write(data, path := tmp_path / f"rows{suffix}")
    order = sorted(ARMS.values()) if suffix == ".xpt" else list(ARMS.values())
    labelled = data.assign(arm=pd.Categorical(data["arm"].map(ARMS), order))
    with pytest.warns(credo.DataWarning, match="3 of 200"):
        ours, theirs = (credo.fit("y ~ x + arm + seen", given) for given in (path, labelled))
    assert ours.posterior.names == theirs.posterior.names
    same(ours, theirs)
    for length in (40, 500):
        path.write_bytes(path.read_bytes()[:length][::-1])
        with pytest.raises(CredoError, match="is damaged"):
            credo.fit("y ~ x", path)


def test_a_missing_reader_and_rs_own_files_are_named(data, tmp_path, monkeypatch):
    write(data, tmp_path / "rows.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(CredoError, match="pip install pyreadstat"):
        credo.fit("y ~ x", tmp_path / "rows.sav")
    (tmp_path / "rows.rds").write_bytes(b"\x1f\x8b")
    with pytest.raises(CredoError, match=r"write.csv\(readRDS"):
        credo.fit("y ~ x", tmp_path / "rows.rds")


def test_two_dask_arrays_behind_a_shuffle_are_refused(data):
    frame = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=4).shuffle("arm")
    X, y = frame[["x"]].to_dask_array(lengths=True), frame["y"].to_dask_array(lengths=True)
    with pytest.raises(CredoError, match="shuffled frame"):
        credo.BayesianLinearRegression().fit(X, y)
    kept, plain = frame.persist(), credo.BayesianLinearRegression().fit(data[["x"]], data["y"])
    arrays = kept[["x"]].to_dask_array(lengths=True), kept["y"].to_dask_array(lengths=True)
    same(credo.BayesianLinearRegression().fit(*arrays), plain)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
def test_published_formulas_are_taken_as_typed_in_r(shared):
    """Only the formulas are at issue, so the quickest method will do."""
    for name, case in shared.values("reference/published-models").items():
        data, family = table(name.partition("#")[0]), case["family"]
        if family == "binomial" and "cbind" not in case["formula"]:
            family = "logistic"
        method = "auto" if family == "gaussian" else "laplace"
        fit = credo.fit(case["formula"], data, family=family, method=method, robust=False)
        is_matched = name == "datasets/infert"  # which has neither an intercept nor a group sd
        assert len(fit.summary()) > len(case["lme4"]["name"]) - 2 * is_matched, name
