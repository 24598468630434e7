"""Draw docs/speed.png from the table in docs/speed.md."""

from pathlib import Path

from credo.report.plots import COLOURS, GREY, new_figure

DOCS = Path(__file__).parents[1] / "docs"
HEADLINES = [
    ("pima", "Bambi"),
    ("linear 1,000,000 x 100", "BayesianRidge"),
    ("sleepstudy", "Bambi"),
    ("Cox 100,000 x 20", "lifelines"),
    ("logistic 1,000,000 x 100, correlated", "scikit-learn"),
    ("four smooths on bikeshare, Gaussian", "gam"),
    ("Poisson 1,000,000 x 50", "scikit-learn"),
    ("logistic 1,000,000 x 100", "scikit-learn"),
    ("toenail", "Bambi"),
    ("InstEval, three crossed factors", "lmer"),
    ("linear 500 x 8", "BayesianRidge"),
    ("sleepstudy", "lmer"),
]

if __name__ == "__main__":
    lines = (DOCS / "speed.md").read_text(encoding="utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in lines if line[:1] == "|"]
    ratios = [
        next(
            float(row[5] if peer == "Bambi" else row[4])
            for row in rows
            if row[0] == case and (row[2][0].isdigit() if peer == "Bambi" else peer in row[2])
        )
        for case, peer in HEADLINES
    ]
    figure, (axes,) = new_figure(8, 3.2)
    labels = [f"{case}, against {peer}" for case, peer in HEADLINES]
    colours = [COLOURS[ratio < 1] for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.3g}" for ratio in ratios], padding=3)
    axes.axvline(1, color=GREY)
    axes.set(xscale="log", xlim=(0.1, 3 * max(ratios)), xlabel="times faster")
    axes.set_xticks([1, 10, 100], ["1", "10", "100"])
    axes.invert_yaxis()
    figure.savefig(DOCS / "speed.png", dpi=110)
