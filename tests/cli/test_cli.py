import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulate import TABLE
from typer.testing import CliRunner

import credo
from benchmarks import many_fits
from credo.cli.main import app

CREDO = [sys.executable, "-m", "credo"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)
    credo.fit("y ~ x + g", TABLE).save("m.credo")


def run(*arguments, stdin=None, status=0):
    result = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def test_fit_from_a_pipe_and_summary_as_json():
    priors = [
        "--prior",
        "x=normal(0, 1)",
        "--prior",
        "bs(k, df=1, degree=1)=flat",
        "--prior",
        "sigma=HalfNormal(5)",
    ]
    formula = "y ~ x + bs(k, df=1, degree=1)"
    printed = run(
        "fit",
        formula,
        "-",
        "-o",
        "new.credo",
        "--json",
        *priors,
        stdin=Path("data.csv").read_text(),
    ).stdout
    assert printed == run("summary", "new.credo", "--json").stdout
    found = json.loads(printed)
    prior = {"x": credo.Normal(0, 1), "*": credo.Flat(), "sigma": credo.HalfNormal(5)}
    assert list(found) == ["family", "method", "rows", "log_evidence", "widening", "parameters"]
    assert_allclose(
        pd.DataFrame(found["parameters"]).set_index("name"),
        credo.fit(formula, TABLE, prior=prior).summary(),
    )


def test_predict_keeps_the_input_and_its_text_stays_text():
    new = TABLE[:3].assign(**{"=note": ["=1+1", "-2.5", "@SUM(A1)"], "mean": -1})
    output = run(
        "predict", "m.credo", "-", "--above", "2", "--level", "0.5", stdin=new.to_csv(index=False)
    )
    table, fit = pd.read_csv(io.StringIO(output.stdout)), credo.load("m.credo")
    assert list(table["'=note"]) == ["'=1+1", "-2.5", "'@SUM(A1)"]
    assert_allclose(table[["predicted_mean", "sd", "lower", "upper"]], fit.predict(new, level=0.5))
    assert_allclose(table["p_above"], fit.predictive(new).sf(2))
    assert_allclose(table["x"], new["x"])


@pytest.mark.parametrize("horizon", [None, 1.5])
def test_predict_says_where_the_times_of_a_cox_model_stop(horizon):
    credo.fit("exp(y) ~ x", TABLE, family="cox").save("cox.credo")
    output = run("predict", "cox.credo", "data.csv", *["--horizon", str(horizon)] * bool(horizon))
    table, end = pd.read_csv(io.StringIO(output.stdout)), horizon or np.exp(TABLE["y"].max())
    assert_allclose(table["mean"], credo.load("cox.credo").predict(TABLE, horizon=end)["mean"])
    assert f"lived up to {end:.6g}" in output.stderr


def test_means_and_effect_are_the_library_s():
    options = ["--weights", "k", "--weight-kind", "sampling", "--cluster", "floor(x * 9)"]
    run("fit", "y ~ x + g", "data.csv", *options, "-o", "w.credo")
    fit = credo.fit("y ~ x + g", TABLE, weights="k", weight_kind="sampling", robust="floor(x * 9)")
    printed = run("means", "w.credo", "data.csv", "g", "--at", "x=1,2", "--by", "h").stdout
    assert "g=b | x=2, h=v" in printed
    assert "weighted by k" in " ".join(printed.split())
    drawn = run("effect", "w.credo", "data.csv", "g", "--pairs", "--draws", "5").stdout
    assert_allclose(pd.read_csv(io.StringIO(drawn)), fit.effect(TABLE, "g", pairs=True, draws=5))
    found = json.loads(
        run("effect", "w.credo", "data.csv", "x", "--low", "1", "--high", "2", "--json").stdout
    )
    assert found["results"][0]["sd"] == pytest.approx(fit.summary().loc["x", "sd"])
    assert "COLUMN=VALUE" in run("means", "m.credo", "data.csv", "--at", "x", status=2).stderr


def test_compare_and_report():
    assert run("compare", "data.csv", "y ~ h", "y ~ x").stdout.splitlines()[1].startswith("y ~ x")
    run("report", "m.credo", "data.csv", "-o", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count("data:image/svg+xml") == 6
    assert "http" not in page.replace("http-equiv", "").split("base64")[0]


@pytest.mark.filterwarnings("default::credo.CredoWarning")
def test_warnings_go_to_stderr():
    result = run("fit", "y ~ x + I(2 * x)", "data.csv", "--json", "-o", "m.credo")
    assert result.stderr == f"warning: {credo.load('m.credo').warnings[0]}\n"
    assert json.loads(result.stdout)["rows"] == 240


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("fit", "y ~ xx", "data.csv", "-o", "old"), "Did you mean 'x'"),
        (("fit", "y ~ x", "none.csv", "-o", "old"), "no file"),
        (("fit", "y ~ x", "data.csv", "--prior", "x=__import__('os')"), "Cannot read --prior"),
        (("fit", "y ~ x", "data.csv", "--level", "95", "-o", "old"), "level"),
        (("fit", "y ~ x", "data.csv", "-o", "data.csv"), "also an input"),
        (("predict", "m.credo", "bad.csv", "-o", "old"), "'\\x1b[2J' in line 3"),
        (("report", "m.credo", "few.csv", "-o", "old"), "training rows"),
        (("summary", "old"), "not a credo model"),
        (("update", "m.credo", "bad.csv"), "never seen"),
        (("merge", "m.credo", "old", "-o", "old"), "not a credo model"),
    ],
)
def test_bad_input_exits_with_2_and_loses_nothing(arguments, words):
    Path("old").write_text("kept")
    Path("bad.csv").write_text("x,g,y\n1,a,1\n1,\x1b[2J,1\n")
    TABLE[:9].to_csv("few.csv")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    result = run(*arguments, status=2)
    assert result.stderr.startswith("error: ")
    assert words in result.stderr
    assert not result.stdout
    assert {
        file: file.read_bytes() for file in Path().iterdir() if file.suffix != ".lock"
    } == before


def test_updates_at_once_lose_no_rows():
    running = [
        subprocess.Popen([*CREDO, "update", "m.credo", "data.csv"], stdout=subprocess.DEVNULL)
        for _ in range(3)
    ]
    assert [process.wait() for process in running] == [0, 0, 0]
    merged = json.loads(run("merge", "m.credo", "m.credo", "-o", "both.credo", "--json").stdout)
    assert merged["rows"] == 8 * 240


def test_an_update_killed_while_writing_leaves_the_old_file_and_no_lock():
    before = Path("m.credo").read_bytes()
    code = "import os; from credo.cli.main import main; os.fsync = lambda _: os._exit(9); main()"
    assert (
        subprocess.run([sys.executable, "-c", code, "update", "m.credo", "data.csv"]).returncode
        == 9
    )
    assert Path("m.credo").read_bytes() == before
    assert json.loads(run("update", "m.credo", "data.csv", "--json").stdout)["rows"] == 480


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *CREDO[1:], "--help"], capture_output=True, text=True
    )
    assert "predict" in result.stdout
    assert "numpy" not in result.stderr


def test_the_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"credo {credo.__version__}\n"


def test_demo():
    printed = run("demo", "--out", "shown").stdout
    assert "Held-out coverage" in printed
    assert "Held-out log loss" in printed
    assert len(list(Path("shown").glob("*.png"))) == 3


@pytest.mark.parametrize(
    "command", [("fit", "y ~ x"), ("predict", "m.credo"), ("report", "m.credo")]
)
@pytest.mark.parametrize("data", ["dat*.csv", "."])
def test_no_command_overwrites_a_file_that_it_reads(command, data):
    before = Path("data.csv").read_bytes()
    assert "also an input" in run(*command, data, "-o", "data.csv", status=2).stderr
    assert Path("data.csv").read_bytes() == before


def test_predict_writes_cells_as_they_were_typed():
    typed = ["x,g,a,b,c,d,e", "1.50,a,1.10,+4917012345,1E5,NA,TRUE", '2,b,2,3,4,"5,5",false']
    lines = run("predict", "m.credo", "-", stdin="\n".join(typed)).stdout.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, typed, strict=True)] == typed


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_report_with_letters_that_matplotlib_lacks():
    TABLE.assign(g=TABLE["g"].map({"a": "東京", "b": "大阪", "c": "京都"})).to_csv("data.csv")
    run("fit", "y ~ g", "data.csv", "-o", "m.credo")
    assert not run("report", "m.credo", "data.csv", "-o", "page.html").stderr


def test_a_model_for_each_segment_is_fitted_saved_and_used(tmp_path):
    table, model = tmp_path / "sales.csv", str(tmp_path / "stores.credo")
    (data := many_fits.segments("poisson", [60, 80])).to_csv(table, index=False)
    printed = run("fit", "y ~ x", str(table), "--by", "store", "--family", "poisson", "-o", model)
    wanted = credo.fit_each("y ~ x", data, by="store", family="poisson")
    for text in (printed.stdout, run("summary", model).stdout):
        assert_allclose(pd.read_csv(io.StringIO(text), index_col=[0, 1]), wanted.summary())
    predicted = pd.read_csv(io.StringIO(run("predict", model, str(table)).stdout))
    assert_allclose(predicted["mean"], wanted.predict(data)["mean"], rtol=1e-4)


def test_a_study_is_simulated(tmp_path):
    (design := tmp_path / "design.csv").write_text("drug\n0\n1\n")
    rule, page = "P(drug > 0) > 0.975", tmp_path / "plan.html"
    truth = ["--truth", "Intercept=0", "--truth", "drug=normal(0.5,0.2)", "--truth", "sigma=1"]
    options = ["--sizes", "40,80", "--success", rule, "--runs", "200", "-o", str(page)]
    options += ["--prior", "drug=0.5*normal(0,0.1)+0.5*normal(0,2)"]
    printed = run("simulate", "y ~ drug", str(design), *truth, *options)
    truth = {"Intercept": 0.0, "drug": credo.Normal(0.5, 0.2), "sigma": 1.0}
    prior = {"drug": credo.Mixture([(0.5, credo.Normal(0, 0.1)), (0.5, credo.Normal(0, 2))])}
    wanted = credo.simulate(
        "y ~ drug", {"drug": [0, 1]}, truth, sizes=[40, 80], success=rule, runs=200, prior=prior
    )
    assert repr(wanted).partition("Runs")[2] in printed.stdout
    assert "P(drug &gt; 0)" in page.read_text()
