"""The textbook figures, on generated points."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

import credo
from credo.arrays import Array
from credo.report.plots import COLOURS, GREY, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOISE_SD = 0.2
_GRID = np.linspace(-5, 5, 200)[:, None]
BLUE, ORANGE, GREEN = COLOURS[:3]


def _points() -> tuple[Array, Array]:
    random = np.random.default_rng(4)
    x = np.linspace(-4.2, 4.2, 11) + random.uniform(-0.35, 0.35, 11)
    return x[:, None], np.cos(x) - np.sin(x / 5) + _NOISE_SD * random.normal(size=11)


def _polynomial(degree: int, prior: Any = None) -> credo.BayesianLinearRegression:
    return credo.BayesianLinearRegression(
        prior or credo.Normal(0, 0.5),
        noise_sd=_NOISE_SD,
        fit_intercept=False,
        basis=lambda x: x ** np.arange(degree + 1),
    )


def _fitted(degree: int, prior: Any = None) -> credo.BayesianLinearRegression:
    """Low degrees are shown because they miss the points, so that needs no warning."""
    with warnings.catch_warnings(action="ignore", category=credo.ModelFitWarning):
        return _polynomial(degree, prior).fit(*_points())


def _bands(axes: Any, predictive: Any) -> None:
    for level, opacity in ((0.95, 0.15), (0.67, 0.3)):
        ends = predictive.interval(level)
        axes.fill_between(
            _GRID[:, 0], *ends, color=BLUE, alpha=opacity, linewidth=0, label=f"{level:.0%}"
        )


def polynomials() -> "Figure":
    """The prior, then posteriors of three degrees: bands above, sampled functions below."""
    x, y = _points()
    figure, panels = new_figure(13, 6, 2, 4)
    before = _polynomial(5)
    _bands(panels[0], before.prior_predictive(_GRID, "mean"))
    panels[0].set_title("Prior, degree 5")
    draws = [before.prior_predictive(_GRID, "mean").sample(12, 0)]
    for axes, degree in zip(panels[1:4], (3, 5, 7), strict=True):
        model = _fitted(degree)
        _bands(axes, model.predictive(_GRID))
        most_likely = _fitted(degree, credo.Flat()).predict(_GRID)
        axes.plot(_GRID, most_likely, color=ORANGE, label="maximum likelihood")
        axes.plot(_GRID, model.predict(_GRID), color=BLUE, label="MAP")
        axes.set_title(f"Posterior, degree {degree}")
        draws.append(model.sample_functions(12, 0)(_GRID))
    for axes, functions in zip(panels[4:], draws, strict=True):
        axes.plot(_GRID, functions.T, color=BLUE, linewidth=0.7, alpha=0.7)
        axes.set(title="Sampled functions", xlabel="x")
    for at, axes in enumerate(panels):
        axes.set(xlim=(-5, 5), ylim=(-4, 4))
        if at % 4:
            axes.plot(x, y, "k+")
    panels[1].legend(loc="upper center", ncols=2, fontsize=8, frameon=False)
    return figure


def evidence() -> "Figure":
    values = [_fitted(degree).log_evidence_ for degree in range(10)]
    figure, (axes,) = new_figure(6, 3.8)
    axes.plot(values, "o-", color=BLUE)
    axes.set(xlabel="polynomial degree", ylabel="log evidence", xticks=range(10))
    axes.set_title(f"The evidence picks degree {np.argmax(np.array(values))}")
    return figure


def boundaries() -> "Figure":
    random, labels = np.random.default_rng(3), np.arange(40) % 2
    X = random.normal(size=(40, 2)) + np.where(labels[:, None], 1.0, -1.0)
    model = credo.BayesianLogisticRegression(credo.Normal(0, 3)).fit(X, labels)
    mesh = np.meshgrid(*[np.linspace(-6, 6, 120)] * 2)
    grid = np.column_stack([axis.ravel() for axis in mesh])
    figure, panels = new_figure(11, 3.9, 1, 3)
    for draw in model.sample_functions(20, 0)(grid):
        panels[0].contour(*mesh, draw.reshape(120, 120), [0.5], colors=GREY, linewidths=0.7)
    for axes, integration in zip(panels[1:], ("plugin", "quadrature"), strict=True):
        chances = model.predict_proba(grid, integration)[:, 1].reshape(120, 120)
        lines = axes.contour(
            *mesh, chances, [0.05, 0.25, 0.5, 0.75, 0.95], colors=GREEN, linewidths=1
        )
        axes.clabel(lines, fontsize=8)
    titles = ("Boundaries from the posterior", "Plug-in probability", "Bayesian probability")
    for axes, title in zip(panels, titles, strict=True):
        for label, (colour, marker) in enumerate(((BLUE, "o"), (ORANGE, "^"))):
            axes.plot(*X[labels == label].T, marker, color=colour, markersize=4)
        axes.set(title=title, aspect="equal")
    return figure
