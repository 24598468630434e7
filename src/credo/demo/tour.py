"""Fits to scikit-learn's bundled data, beside scikit-learn's own."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import credo
from credo.analysis.report_page import report_page
from credo.demo import figures
from credo.report.text import for_print, table_lines


def _from_a_csv(out: Path) -> None:
    path, formula = out / "diabetes.csv", "progression ~ bmi + bp + C(sex)"
    table = load_diabetes(as_frame=True, scaled=False).frame
    table.rename(columns={"target": "progression"}).to_csv(path, index=False)
    print(f"$ credo fit '{formula}' {path}")
    fit = credo.fit(formula, path)
    print(fit)
    (out / "report.html").write_text(report_page(fit, path, 0.95), encoding="utf-8")


def _linear() -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X, X_new, y, y_new = train_test_split(X, y, train_size=0.5, random_state=0)
    model = credo.BayesianLinearRegression().fit(X, y)
    print(f"\nDiabetes (Efron et al., 2004): BayesianLinearRegression on {len(y)} rows")
    print("\n".join(table_lines(for_print(model.summary(), ["sigma"]))))
    lower, upper = model.predictive(X_new).interval(0.95)
    mean, sd = (
        make_pipeline(StandardScaler(), BayesianRidge()).fit(X, y).predict(X_new, return_std=True)
    )
    print(
        "Held-out coverage of 95% intervals: credo "
        f"{np.mean((lower < y_new) & (y_new < upper)):.1%}, scikit-learn "
        f"{np.mean(np.abs(y_new - mean) < 1.96 * sd):.1%}"
    )


def _logistic() -> None:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X = X.filter(like="mean")  # all thirty columns would separate these few rows
    X, X_new, y, y_new = train_test_split(X, y, train_size=0.5, random_state=0, stratify=y)
    model = credo.BayesianLogisticRegression().fit(X, y)
    print(f"\nBreast cancer (Street et al., 1993): BayesianLogisticRegression on {len(y)} rows")
    print(
        f"Method: {model.method_}. Nearly separated classes skew a posterior, and credo then draws "
        f"from it."
    )
    print("\n".join(table_lines(model.summary())))
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    ours, theirs = (log_loss(y_new, each.predict_proba(X_new)) for each in (model, peer))
    print(f"Held-out log loss: credo {ours:.3f}, scikit-learn {theirs:.3f}")


def run(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    _from_a_csv(out)
    _linear()
    _logistic()
    for draw in (figures.polynomials, figures.evidence, figures.boundaries):
        draw().savefig(out / f"{draw.__name__}.png", dpi=110)
    print(f"\nIn {out}: report.html, polynomials.png, evidence.png and boundaries.png")
