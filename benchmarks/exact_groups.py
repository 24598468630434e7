"""The exact posterior of `y ~ x + (1 | g)` by plain quadrature, which shares no code with credo.

Every group has the rows x = 0, 1, 2, ..., so groups with like outcomes share one integral.
"""

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.interpolate import make_interp_spline
from scipy.special import expit, gammaln, log_expit, logsumexp, softmax

import credo

PRIOR = {"Intercept": credo.Normal(0, 3), "x": credo.Normal(0, 3), "sd": credo.HalfNormal(5)}
NAMES = ["Intercept", "x", "sd(1|g)"]
REACH, KNOTS, FINE = 7, 13, 61  # of the grid over those three: in sds, and its points on an axis
DRAWS = 1000  # evenly spread points of that grid, over which a group's effect is averaged


def simulated(family, groups, size, sd, seed):
    random = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), size), np.tile(np.arange(size), groups)
    a = -1 + 0.4 * x + random.normal(0, sd, groups)[g]
    y = random.random(len(a)) < expit(a) if family == "logistic" else random.poisson(np.exp(a))
    return pd.DataFrame({"y": y.astype(float), "x": x, "g": g})


def _summary(values, weights):
    order, mean = values.argsort(), weights @ values
    limits = np.interp(
        [0.025, 0.975], (weights[order].cumsum() - weights[order] / 2), values[order]
    )
    return [mean, (weights @ (values - mean) ** 2) ** 0.5, *limits]


class Exact:
    def __init__(self, family, data):
        y = data["y"].to_numpy().reshape(data["g"].nunique(), -1)
        self.is_binary, self.x = family == "logistic", np.arange(y.shape[1])
        self.totals, self.counts = np.unique(y.sum(axis=1), return_counts=True)
        self.sum_xy, self.constant = (y @ self.x).sum(), -gammaln(y + 1).sum()

    def joint(self, totals, intercept, slope, sd):
        """Return a grid of predictors at x = 0 for each total, and the log mass of its cells."""
        low, high = np.full((2, len(totals)), [[intercept - 7 * sd], [intercept + 7 * sd]])
        if not self.is_binary:  # a count confines the predictor far more than the prior does
            at = np.log(totals + 0.5) - logsumexp(slope * self.x)
            width = (totals + 0.5) ** -0.5
            low = np.where(totals > 8, at - 12 * width, np.minimum(low, at - 4))
            high = np.minimum(at + 9 * width, np.maximum(high, at + 2))
        a, step = np.linspace(low, high, 241, axis=1, retstep=True)
        if self.is_binary:
            rest = log_expit(-a[..., None] - slope * self.x).sum(axis=2)
        else:
            rest = -np.exp(a) * np.exp(slope * self.x).sum()
        prior = -(((a - intercept) / sd) ** 2 + np.log(2 * np.pi * sd**2)) / 2
        return a, totals[:, None] * a + rest + prior + np.log(step)[:, None]

    def log_density(self, point):
        """Return that of the intercept, the slope and the log of the sd."""
        intercept, slope, sd = point[0], point[1], np.exp(point[2])
        total = self.counts @ logsumexp(self.joint(self.totals, intercept, slope, sd)[1], axis=1)
        prior = stats.norm.logpdf(point[:2], 0, 3).sum() + stats.halfnorm.logpdf(sd, 0, 5)
        return total + slope * self.sum_xy + self.constant + prior + point[2]

    def _peak(self):
        def loss(point):
            return -self.log_density(point)

        found = optimize.minimize(loss, [-1, 0.4, 0.7], method="Powell", tol=1e-12)
        steps = 2e-3 * np.eye(3)
        curvature = [
            [loss(found.x + p + q) + loss(found.x - p - q) - loss(found.x + p - q)
             - loss(found.x - p + q) for p in steps] for q in steps
        ]  # fmt: skip
        return found.x, np.linalg.cholesky(np.linalg.inv(np.array(curvature) / 16e-6))

    def solve(self):
        """Evaluate a coarse grid in whitened axes, and fill it in by splines."""
        mode, root = self._peak()
        root = root @ stats.special_ortho_group.rvs(3, random_state=0)  # so that no values tie
        coarse, fine = (np.linspace(-REACH, REACH, count) for count in (KNOTS, FINE))
        cells = [np.stack(np.meshgrid(z, z, z, indexing="ij"), -1) for z in (coarse, fine)]
        knots, points = (mode + cell.reshape(-1, 3) @ root.T for cell in cells)
        logs = np.reshape([self.log_density(point) for point in knots], cells[0].shape[:3])
        for axis in range(3):
            logs = make_interp_spline(coarse, logs, 5, axis=axis)(fine)
        self.log_evidence = logsumexp(logs) + np.log(np.linalg.det(root * (fine[1] - fine[0])))
        points[:, 2] = np.exp(points[:, 2])
        self.points, self.weights = points, softmax(logs.ravel())
        rows = [_summary(values, self.weights) for values in points.T]
        self.summary = pd.DataFrame(rows, NAMES, ["mean", "sd", "lower", "upper"])
        return self

    def effects(self):
        """Return the summary of a group's effect, for a dozen totals of its outcomes."""
        chosen = np.unique(np.linspace(0, len(self.totals) - 1, 12).astype(int))
        order = self.points[:, 0].argsort()
        shares = (np.arange(DRAWS) + 0.5) / DRAWS
        values, masses = [], []
        for point in self.points[order[self.weights[order].cumsum().searchsorted(shares)]]:
            a, logs = self.joint(self.totals[chosen], *point)
            values.append(a - point[0])
            masses.append(softmax(logs, axis=1) / DRAWS)
        rows = map(_summary, np.hstack(values), np.hstack(masses))
        return pd.DataFrame(rows, self.totals[chosen], self.summary.columns)


def worst_errors(found, exact):
    """Return the worst error of a mean and of an interval's limit, in the exact sds."""
    gaps = np.abs(found[exact.columns].to_numpy() - exact.to_numpy()) / exact[["sd"]].to_numpy()
    return gaps[:, 0].max(), gaps[:, 2:].max()
