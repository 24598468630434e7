"""Files as people save them give the clean file's result, or a message that names the cause."""

import warnings

import numpy as np
import openpyxl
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
        fit_text(tmp_path, text, "y ~ x", family="gaussian", decimal=mark).posterior.mean()[1]
        for mark in ",."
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
        monkeypatch.setattr("credo.tables.files.IN_MEMORY_CELLS", 0)
        streamed = credo.fit(formula, tmp_path / f"*.{suffix}", **options)
    assert streamed.method == ("refined" if outcome == "won" else "exact")
    assert_allclose(streamed.summary(), whole.summary(), atol=1e-7)
    assert_allclose(streamed.predict(tmp_path / f"*.{suffix}"), whole.predict(data), atol=1e-7)


def slope(fit):
    return fit.posterior.mean()[-1]


ROWS = "".join(f"{at % 7 + at / 8},{at},ok\n" for at in range(1, 31))
SUMS = sum(at % 7 + at / 8 for at in range(1, 31)), sum(range(31))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('y,x,note\n1,1,ok\n2,2,ok\n4,3,ok\n4,4,ok\n5,5,"big\n60,6,ok\n70,7,ok', "Line 6 .* quote"),
        ("y,x,note\n" + ROWS.replace("3,ok", '3,"'), "Line 4 .* quote"),
        ('note,y,x\na,1,1\n",2,2\n",4,3\nb,3,4\n', "Line 3 .* quote"),
        ('y,x,note\n1,1,"big\n2,2,"a, b"\n4,3,ok\n', "Line 2 .* quote"),
        ("y;x\n1;800\n2;950\n3;1,200\n4;1,500\n5;1,900", "--decimal"),
        (f"y,x,note\n{ROWS}{SUMS[0]},{SUMS[1]},\n", "line 32 .* totals"),
        (f"y,x,note\n{ROWS}{SUMS[0]:.0f},,Yhteensä\n,,Source: ours\n", "line 32 .* totals"),
        (f"y,x,note\n{ROWS}4.9,15.5,mean\n{SUMS[0]},{SUMS[1]},\n", "line 33 .* totals"),
        ("y,x\n1,1\n2,2\n4,3\n7,6\n", "line 5 .* totals"),
        ("y,x\n1.25,-3\n-2.5,2\n4.125,-1\n-1,4\n1.875,2\n", "line 6 .* totals"),
        ("y,x\n" + "yes,1\nno,2\nNA,3\n" * 9, "'NA' in line 4"),
        ("y,x\n" + "0,1\n1,2\n?,3\n" * 9, r"'\?' in line 4"),
        ("y,x\n" + "0.5,1\n1.5,2\n2,-\n" * 9, "'-' in line 4"),
        ("y,x\n" + "1,1\n2,2\n3,3\n" * 9 + "* estimated,\n", "estimated' in line 29"),
        (
            'y,x,note\n1,1,"two\nlines"\n\n2,2,"and\r\nthree\nmore"\n' + ROWS + "1,oops,\n",
            "'oops' in line 38",
        ),
        ('y,x,note\n1,1,"two\nlines"\n' + ROWS + "1,2\n", "Line 34 of data.csv has 2 cells"),
        ("y,x\n1,1,5\n2,2,5\n4,3,5\n", "Line 2 .* decimal comma"),
    ],
    ids=range(17),
)
def test_no_row_is_lost_and_no_number_changed(tmp_path, text, words):
    with pytest.raises(CredoError, match=words):
        fit_text(tmp_path, text, "y ~ x")


@pytest.mark.parametrize(
    "text",
    [
        'y,x,q\n1,1.125,"1,2"\n2,2.250,3\n4,3.375,"2,4"\n4,4.500,1\n5,5.125,2',
        '"y" "x"\n"1" 1 1.125\n"2" 2 2.25\n"3" 4 3.375\n"4" 4 4.5\n"5" 5 5.125\n',
        '"y","x"\n"1",1,1.125\n"2",2,2.25\n"3",4,3.375\n"4",4,4.5\n"5",5,5.125\n',
        "y\tx\na\t1\t1.125\nb\t2\t2.25\nc\t4\t3.375\nd\t4\t4.5\ne\t5\t5.125\n",
        f"y,x,q\n1,1.125,{'a' * 140_000}\n2,2.25,\n4,3.375,\n4,4.5,\n5,5.125,",
        'y,x,q\n1,1.125,"Town,\nCounty, Land, Earth"\n2,2.25,5" pipe\n4,3.375,\n4,4.5,\n'
        "5,5.125,Total",
        "Site,North,2020\nOutcome,y,in kg\ny,x,\n1,1.125,\n2,2.25,\n4,3.375,\n4,4.5,\n5,5.125,",
        "y,x\n1,1.125,\n2,2.25,\n4,3.375,\n4,4.5,\n5,5.125,",
    ],
    ids=range(8),
)
def test_odd_files_that_are_clear(tmp_path, text):
    assert slope(fit_text(tmp_path, text, "y ~ x")) == pytest.approx(0.965, abs=1e-3)


def test_one_column_with_decimal_commas(tmp_path):
    assert slope(fit_text(tmp_path, "y\n1,5\n2,5\n3,8\n", "y ~ 1")) == pytest.approx(2.6)


@pytest.mark.parametrize("suffix", ["zip", "gz", "bz2", "xz"])
def test_packed_files(tmp_path, suffix):
    DATA.to_csv(tmp_path / f"data.csv.{suffix}", index=False)
    assert_allclose(
        credo.fit(FORMULA, tmp_path / f"data.csv.{suffix}").summary(),
        credo.fit(FORMULA, DATA).summary(),
    )


def test_a_model_remembers_its_decimal_comma(tmp_path):
    fit = fit_text(tmp_path, "y;x\n1,5;1.000\n2,5;2.000\n3,6;3.000\n4,4;4.000", "y ~ x")
    fit.save(tmp_path / "model")
    fit = credo.load(tmp_path / "model")
    assert fit.predict(tmp_path / "data.csv")["mean"][1] == pytest.approx(2.5, abs=0.05)
    (tmp_path / "new.csv").write_text("x\n2.500")
    with pytest.raises(CredoError, match="--decimal"):
        fit.predict(tmp_path / "new.csv")


def test_levels_that_differ_only_in_a_zero(tmp_path):
    text = DATA.assign(g=DATA["g"].map({"a": "1.1", "b": "1.10", "c": "1.2"})).to_csv()
    fit = fit_text(tmp_path, text, "y ~ C(g)")
    assert_allclose(fit.predict(tmp_path / "data.csv"), credo.fit("y ~ g", DATA).predict(DATA))
    assert len(fit_text(tmp_path, text, "y ~ (1 | g)").group_effects()) == 3


def test_na_among_words_gets_a_warning(tmp_path):
    with pytest.warns(credo.DataWarning):
        fit_text(tmp_path, CLEAN.replace(",c,", ",NA,"))


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    book.active.append(["y", "x"])
    book.active.sheet_state = "hidden"
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.active = 1
    book.save(path)
    return path


def test_workbooks(tmp_path):
    notes = [["Study", "of growth", "by us", "in 2020"], ["Units", "kg", "and", "cm"], []]
    rows = [["y", "x"], [1, 1.125], [2, "2,126"], [4, 3.5], [4, "4,250"], [5, 5.125]]
    path = workbook(tmp_path / "data.xlsx", notes + rows)
    expected = credo.fit("y ~ x", {"y": [1, 2, 4, 4, 5], "x": [1.125, 2.126, 3.5, 4.25, 5.125]})
    assert_allclose(credo.fit("y ~ x", path, decimal=",").summary(), expected.summary())
    with pytest.raises(CredoError, match="--decimal"):
        credo.fit("y ~ x", path)
    with (
        pytest.raises(CredoError, match=r"provisional' in row 10"),
    ):
        credo.fit("y ~ x", workbook(path, [*notes, *rows, ["* provisional"]]), decimal=",")
