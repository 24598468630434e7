import io
import json
import re
import subprocess
import sys
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from simulate import FAMILIES, TABLE, distance, estimator, problem, take
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import credo
from credo import CredoError
from credo.model_file.schema import RECORDS

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.credo"


def rewritten(path, change, member="model.json"):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name == member else content)
    return path


@pytest.mark.parametrize("family", FAMILIES)
def test_estimators_come_back_whole(path, family):
    X, y, extras = problem(family, 200, 2)
    frame, y = (
        pd.DataFrame(X, columns=["a", "b"]),
        np.array(list("uvw"), object)[y] if family == "multinomial" else y,
    )
    model = estimator(
        family, {"a": credo.Normal(0, 2)}, basis=PolynomialFeatures(2, include_bias=False)
    )
    model.fit(frame, y, **extras).save(path, keep_rows=True)
    loaded = credo.load(path)
    assert repr(loaded) == repr(model)
    assert (loaded.predict(frame, **extras) == model.predict(frame, **extras)).all()
    pd.testing.assert_frame_equal(loaded.summary(), model.summary(), check_exact=True)
    assert max(distance(loaded.merge(model), model.partial_fit(frame, y, **extras))) < 1e-8


def test_a_new_process_predicts_the_same_numbers(path):
    fit, row = (
        credo.fit("won ~ s(x) + scale(k) + (1 | g)", TABLE),
        {"x": [2.5], "k": [1], "g": ["new"]},
    )
    fit.save(path)
    code = f"import credo; print(credo.load({str(path)!r}).predict({row!r}).to_numpy().tolist())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(printed) == fit.predict(row).to_numpy().tolist()


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_no_rows_are_stored_unless_asked(path, family):
    X, y, _ = problem(family, 2000)
    model = estimator(family).fit(X, y)
    model.save(path)
    assert X[17, 1].tobytes() not in path.read_bytes()
    assert distance(credo.load(path).partial_fit(X, y), model.merge(model))[0] < 0.02
    model.save(path, keep_rows=True)
    assert (X[17, 1].tobytes() in path.read_bytes()) == (family == "logistic")


def test_a_failed_save_leaves_the_file(path):
    X, y, _ = problem("gaussian")
    path.write_text("old")
    with pytest.raises(CredoError, match=r"basis cannot be stored.*PolynomialFeatures"):
        estimator("gaussian", basis=np.tanh).fit(X, y).save(path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def array_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


HUGE = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:-200]), "damaged or cut short"),
        (lambda p: p.write_text("x,y\n1,2\n"), "not a credo model"),
        (lambda p: p.unlink(), "No such file"),
        (
            lambda p: rewritten(p, lambda b: b.replace(b'"version": 3', b'"version": 4')),
            "newer credo",
        ),
        (lambda p: rewritten(p, lambda b: b.replace(b'"weak"', b'"os.system"')), "damaged"),
        (
            lambda p: rewritten(p, lambda b: b.replace(b"log(x)", b"__import__('os')")),
            "not allowed",
        ),
        (lambda p: rewritten(p, lambda b: b"[" * 10**6), "damaged"),
        (
            lambda p: rewritten(
                p, lambda b: array_bytes(lambda f: np.save(f, np.array([{}]))), "arrays/0.npy"
            ),
            "damaged",
        ),
        (
            lambda p: rewritten(
                p,
                lambda b: array_bytes(lambda f: np.lib.format.write_array_header_1_0(f, HUGE)),
                "arrays/0.npy",
            ),
            "damaged",
        ),
    ],
)
def test_bad_files(path, damage, words):
    credo.fit("y ~ log(x)", TABLE).save(path)
    damage(path)
    with pytest.raises(CredoError, match=words):
        credo.load(path)


def test_an_oversized_file(path, monkeypatch):
    credo.fit("y ~ x", TABLE).save(path)
    monkeypatch.setattr("credo.limits.MODEL_FILE_BYTES", 1000)
    with pytest.raises(CredoError, match="too large"):
        credo.load(path)


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("name", ["linear", "grouped", "classifier", "counts", "wide"])
def test_version_1_files_still_open(name):
    """These files were written by the first release. Never write them again."""
    case = json.loads((FIXTURES / "v1.json").read_text())[name]
    model = credo.load(FIXTURES / f"v1-{name}.credo")
    rows = case["rows"] if isinstance(model, credo.Fit) else np.array(case["rows"])
    assert_allclose(model.predictive(rows).mean(), case["mean"], rtol=1e-9)
    assert_allclose(model.predictive(rows).std(), case["sd"], rtol=1e-9)
    if "updated" in case:
        updated = (
            model.update(rows)
            if isinstance(model, credo.Fit)
            else model.partial_fit(rows, case["y"])
        )
        # That release gave the skewed classes a Gaussian, so its chances are a little off.
        room = 0.01 * (name == "classifier")
        assert_allclose(updated.predictive(rows).mean(), case["updated"], rtol=0.01, atol=room)


def old_model(name, saved_again, path):
    model = credo.load(FIXTURES / f"{name}.credo")
    if saved_again:
        model.save(path, keep_rows=True)
        model = credo.load(path)
    return model


KINDS = json.loads((FIXTURES / "v1-kinds.json").read_text())
OLD_ROWS = pd.DataFrame(KINDS.pop("table"))


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_version_1_model(name, saved_again, path):
    """The numbers are those that the first release gave for these files."""
    case, rows, extras = KINDS[name], OLD_ROWS, {}
    model = old_model(f"v1-{name}", saved_again, path)
    if is_fit := isinstance(model, credo.Fit):
        assert list(model.warnings) == case["warnings"]
        assert model.loo(rows).elpd == pytest.approx(case["loo"], abs=1e-6)
    else:
        rows = OLD_ROWS[["x", "z"]].to_numpy()
        wide = np.cos(np.outer(rows[:, 0], np.arange(400)) + rows[:, 1:])[:6]
        rows = {"dense": rows, "wide": wide, "sparse": sparse.csr_array(rows)}[case["features"]]
        extras = {name: OLD_ROWS[column].to_numpy() for name, column in case["extras"].items()}
    summary, found = (
        model.summary()[:12],
        model.predictive(rows[:3], "mean", **take(extras, slice(3))),
    )
    assert list(summary.index) == case["names"]
    assert_allclose(summary, case["summary"], rtol=1e-8, atol=1e-12)
    assert_allclose([found.mean(), found.std()], [case["mean"], case["sd"]], rtol=1e-8)
    assert (model.log_evidence if is_fit else model.log_evidence_) == case["evidence"]
    if "effects" in case:
        assert_allclose(model.group_effects()[:4], case["effects"], rtol=1e-8)
        return
    merged = model.merge(model)
    if is_fit:
        later = merged.posterior, model.update(rows[:20]).posterior
    else:
        y = OLD_ROWS[case["outcome"]].to_numpy()[: rows.shape[0]]
        later = merged.posterior_, model.partial_fit(rows, y, **extras).posterior_
    means = case["merged"], case["updated"]
    if name.startswith("interaction"):  # an update centres the columns, as a new fit does
        both, prior = pd.concat([rows, rows[:20]]), model._model.spec.prior
        whole = credo.fit(model.formula, both, prior=prior, robust=False).posterior
        assert np.abs((later[1].mean() - whole.mean()) / whole.std()).max() < 0.2
        later, means = later[:1], means[:1]
    for posterior, expected in zip(later, means, strict=True):
        # That release had no draws, and its means were good to 0.05 sd.
        tolerance = 0.05 if getattr(posterior, "_binned", None) else 0.005
        assert np.abs((posterior.mean()[:12] - expected) / posterior.std()[:12]).max() < tolerance


def test_an_old_model_merges_with_a_new_one():
    old = credo.load(FIXTURES / "v1-interaction.credo")
    new = credo.fit(old.formula, OLD_ROWS)
    for merged in (old.merge(new), new.merge(old)):
        assert_allclose(merged.posterior.mean(), KINDS["interaction"]["merged"], rtol=1e-6)


def places_in(node, place=()):
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node[:2])
        if isinstance(node, list)
        else ()
    )
    for key, child in children:
        yield (*place, key)
        yield from places_in(child, (*place, key))


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize(
    "name",
    ["y ~ x * g + bs(k, df=1, degree=1)", "won ~ x", "y ~ (1 | g)", "estimator", "version 1"],
)
@pytest.mark.slow
def test_a_null_anywhere_is_refused_or_harmless(name, path):
    X, rows = TABLE[["x", "k"]], TABLE[:20]
    if name == "estimator":
        credo.BayesianLogisticRegression(basis=StandardScaler()).fit(X, TABLE["won"]).save(path)
    elif name == "version 1":
        path.write_bytes((FIXTURES / "v1-interaction.credo").read_bytes())
    else:
        credo.fit(name, TABLE).save(path)
    with zipfile.ZipFile(path) as archive:
        text = archive.read("model.json")
    refused, places = 0, list(places_in(json.loads(text)))
    for *outer, key in places:
        header = json.loads(text)
        reduce(getitem, outer, header)[key] = None
        try:
            model = credo.load(rewritten(path, lambda _, header=header: json.dumps(header)))
            if name == "estimator":
                model.summary(), model.predict(X[:3]), model.partial_fit(X, TABLE["won"]).coef_
            else:
                str(model), model.predict(rows), model.update(rows)
        except CredoError:
            refused += 1
    assert refused > 0.8 * len(places)


def test_the_docs_describe_every_field():
    text = (Path(__file__).parents[2] / "docs" / "model-file.md").read_text(encoding="utf-8")
    lines = {
        kind: line
        for line in text.splitlines()
        if line.startswith("| `")
        for kind in re.findall(r"`(\w+)`", line.split("|")[1])
    }
    assert [
        (kind, name)
        for kind, names in RECORDS.items()
        for name in (kind, *names)
        if f"`{name}`" not in lines.get(kind, "")
    ] == []


VERSION_2 = json.loads((FIXTURES / "v2.json").read_text())
ROWS_OF_VERSION_2 = pd.DataFrame(VERSION_2.pop("table"))


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", VERSION_2)
def test_every_kind_of_version_2_model(name, saved_again, path):
    """The second release wrote these files, and gave these numbers. Never write them again."""
    case, model = VERSION_2[name], old_model(f"v2-{name}", saved_again, path)
    rows, is_fit = ROWS_OF_VERSION_2, isinstance(model, credo.Fit)
    if is_fit:
        assert list(model.warnings) == case["warnings"]
    else:
        X = rows[["x", "z"]].to_numpy()
        wide = np.cos(np.outer(X[:, 0], np.arange(40)) + X[:, 1:])[:6]
        rows = {"dense": X, "wide": wide, "sparse": sparse.csr_array(X)}[case["features"]]
    summary, found = model.summary()[:12], model.predictive(rows[:3], "mean")
    assert list(summary.index) == case["names"]
    assert_allclose(summary, case["summary"], rtol=1e-6, atol=1e-9)
    assert_allclose([found.mean(), found.std()], [case["mean"], case["sd"]], rtol=1e-6)
    assert (model.log_evidence if is_fit else model.log_evidence_) == case["evidence"]
    if "updated" in case:
        y = None if is_fit else ROWS_OF_VERSION_2[case["outcome"]].to_numpy()[: rows.shape[0]]
        later = (
            model.update(rows[:30]).posterior if is_fit else model.partial_fit(rows, y).posterior_
        )
        assert np.abs((later.mean()[:12] - case["updated"]) / later.std()[:12]).max() < 0.05
