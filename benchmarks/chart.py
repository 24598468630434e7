"""Draw the README's chart from the tables in docs/speed.md."""

from pathlib import Path

from credo.report.plots import COLOURS, GREY, new_figure

DOCS = Path(__file__).parents[1] / "docs"
# The words that begin a row, a word that it holds, and its label.
HEADLINES = [
    ("pima", "", "logistic regression, against Bambi"),
    ("sleepstudy", "1,005", "a small mixed model, against Bambi"),
    ("linear 1,000,000 x 100", "BayesianRidge", "linear, a million rows, against BayesianRidge"),
    ("toenail", "", "logistic with small groups, against Bambi"),
    ("10,000 logistic trials", "", "10,000 simulated trials, against statsmodels"),
    ("smooths, gaussian", "", "four smooths, against mgcv"),
    ("cox, 100,000", "", "Cox, 100,000 rows, against lifelines"),
    ("Poisson 1,000,000 x 50", "scikit-learn", "Poisson, a million rows, against scikit-learn"),
    ("logistic 1,000,000 x 100", "lbfgs", "logistic, a million rows, against scikit-learn"),
    ("insteval", "", "three crossed factors, against lme4"),
    ("sleepstudy", "lmer", "a small mixed model, against lme4"),
    ("linear 500 x 8", "", "linear, 500 rows, against BayesianRidge"),
]

if __name__ == "__main__":
    lines = (DOCS / "speed.md").read_text(encoding="utf-8").splitlines()
    ratios = [
        next(float(n.split("|")[-2]) for n in lines if n.startswith(f"| {start}") and word in n)
        for start, word, _ in HEADLINES
    ]
    figure, (axes,) = new_figure(8, 3.2)
    labels = [label for *_, label in HEADLINES]
    colours = [COLOURS[ratio < 1] for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{float(f'{ratio:.2g}'):g}" for ratio in ratios], padding=3)
    axes.axvline(1, color=GREY)
    axes.set(xscale="log", xlim=(0.1, 3 * max(ratios)), xlabel="times faster")
    axes.set_xticks([1, 10, 100], ["1", "10", "100"])
    axes.invert_yaxis()
    figure.savefig(DOCS / "figures" / "speed.png", dpi=110)
