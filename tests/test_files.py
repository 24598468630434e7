"""Files as people save them give the clean file's result, or a message that names the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulate import TABLE

import credo
from credo import CredoError, Normal

DATA = TABLE[["x", "g", "flag", "y"]].round(4)
CLEAN = DATA.to_csv(index=False)
FORMULA = "y ~ x + g + flag"


def fit_text(folder, text, formula=FORMULA, written_in="utf-8", **options):
    path = folder / "data.csv"
    path.write_bytes(text.encode(written_in))
    return credo.fit(formula, path, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        DATA.to_csv(index=False, sep="\t"),
        DATA.to_csv(index=False, sep=";", decimal=","),
        DATA.to_csv(index=False, decimal=","),
        DATA.to_csv(quoting=1),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Trial results, spring\n\n" + CLEAN,
        "Trial results,,,\n,,,\n" + CLEAN + ",,,\n",
        CLEAN.replace("\n", "\n\n  \n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("x,g,flag,y", "X,G,Flag,Y").replace("True", "TRUE"),
    ],
    ids=range(12),
)
def test_dialects(tmp_path, text):
    assert_allclose(fit_text(tmp_path, text).summary(), credo.fit(FORMULA, DATA).summary())


def test_parquet_excel_and_encodings(tmp_path):
    expected = credo.fit(FORMULA, DATA).summary()
    DATA.to_parquet(tmp_path / "data.parquet")
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        DATA[:3].to_excel(book, sheet_name="notes")
        DATA.to_excel(book, sheet_name="rows", index=False, startrow=2, startcol=1)
        book.sheets["rows"]["A1"] = "A title"
    assert_allclose(credo.fit(FORMULA, tmp_path / "data.parquet").summary(), expected)
    assert_allclose(credo.fit(FORMULA, tmp_path / "data.xlsx", sheet="rows").summary(), expected)
    for name in ("cp1252", "utf-16"):
        accented = CLEAN.replace(",c,", ",é,")
        assert_allclose(
            fit_text(tmp_path, accented, written_in=name, encoding=name).summary(), expected
        )
        with pytest.raises(CredoError, match="--encoding"):
            fit_text(tmp_path, accented, written_in=name)


def test_labels_that_look_like_something_else(tmp_path):
    labels = np.resize(["NA", "None", "x"], 240), np.resize(["007", "7"], 240)
    fit = fit_text(tmp_path, DATA.assign(a=labels[0], b=labels[1]).to_csv(), "y ~ a + b")
    assert fit.posterior.names == ["Intercept", "a[T.None]", "a[T.x]", "b[T.7]"]
    (tmp_path / "new.csv").write_text("a,b\nNA,7\n")
    assert fit.predict(tmp_path / "new.csv")["mean"][0] == pytest.approx(
        fit.posterior.mean()[[0, 3]].sum()
    )


def test_a_late_fraction_is_not_rounded(tmp_path):
    x = np.append(np.arange(50_000) % 3, 1.5)
    fit = fit_text(
        tmp_path,
        "x,y\n" + "".join(f"{v:g},{v}\n" for v in x),
        "y ~ x",
        noise_sd=1,
        prior=credo.Flat(),
    )
    assert_allclose(fit.posterior.mean(), [0, 1], atol=1e-10)


def test_an_ambiguous_mark_asks_for_the_decimal(tmp_path):
    text = "x\ty\n" + "".join(f"{at % 9 + 1},{100 + at}\t{at % 7}\n" for at in range(50))
    with pytest.raises(CredoError, match=r"'x' is ambiguous.*--decimal"):
        fit_text(tmp_path, text, "y ~ x")
    small, large = (
        fit_text(tmp_path, text, "y ~ x", decimal=mark).posterior.mean()[1] for mark in ",."
    )
    assert small == pytest.approx(1000 * large)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Title\n" + CLEAN + "\n  \nabout 3,a,True,1\n", "'about 3' in line 245"),
        (CLEAN + CLEAN.split("\n", 1)[1] * 1000 + "1,a\n", "Line 240242 of data.csv has 2 cells"),
        (CLEAN + "Total,,,99\n", "totals"),
        (CLEAN.replace("\n", "\nkg,,,\n", 1), "'kg' in line 2"),
        ("", "empty"),
        ("x,g,flag,y\n", "no rows"),
        (CLEAN.replace("x,g", "x,x"), "Several columns are named 'x'"),
    ],
    ids=range(7),
)
def test_broken_files(tmp_path, text, words):
    with pytest.raises(CredoError, match=words):
        fit_text(tmp_path, text)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("outcome", ["y", "won"])
def test_streamed_files_give_the_batch_answer(tmp_path, monkeypatch, suffix, outcome):
    data = TABLE.sort_values(["g", "x"])  # so that no file has all levels, or a typical scale
    for at in range(4):
        getattr(data[60 * at : 60 * at + 60], f"to_{suffix}")(
            tmp_path / f"{at}.{suffix}", index=False
        )
    formula = f"{outcome} ~ g + bs(x, df=5) + poly(`my z`, 2) + scale(k)"
    options = {"prior": Normal(0, 5)} if outcome == "won" else {}
    with warnings.catch_warnings(action="ignore", category=credo.CredoWarning):
        whole = credo.fit(formula, data, **options)
        monkeypatch.setattr("credo.storage.files.IN_MEMORY_CELLS", 0)
        streamed = credo.fit(formula, tmp_path / f"*.{suffix}", **options)
    assert streamed.method == ("ep" if outcome == "won" else "exact")
    assert_allclose(streamed.summary(), whole.summary(), atol=1e-7)
    assert_allclose(streamed.predict(tmp_path / f"*.{suffix}"), whole.predict(data), atol=1e-7)
