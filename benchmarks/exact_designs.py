"""The posteriors of small study designs, from their textbook densities and a plain sampler.

Nothing here uses credo's own code.
"""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import log_ndtr, logsumexp


def sample(log_density, start, steps=1500, chains=400, seed=0):
    """Metropolis's rule, with each step along the difference of two other chains (ter Braak)."""
    random = np.random.default_rng(seed)
    points = start + 0.01 * random.standard_normal((chains, len(start)))
    values, kept = log_density(points), []
    for step in range(steps):
        for ours, theirs in (
            np.random.default_rng(step).permutation(chains).reshape(2, -1)[[[0, 1], [1, 0]]]
        ):
            one, other = points[random.choice(theirs, (2, len(ours)))]
            offered = points[ours] + (one - other) * 1.6 / np.sqrt(len(start)) * random.random(
                (len(ours), 1)
            )
            with np.errstate(all="ignore"):
                there = log_density(offered)
            taken = there - values[ours] > -random.exponential(size=len(ours))
            points[ours[taken]], values[ours[taken]] = offered[taken], there[taken]
        if step > steps // 4 and step % 10 == 0:
            kept.append(points.copy())
    return np.vstack(kept)


def errors(summary, draws):
    """Return the worst error of the summary's means, and of its limits, in the draws' sds."""
    draws = pd.DataFrame(draws)
    own, sds = summary.loc[draws.columns], draws.std()
    ends = (own[["lower", "upper"]].T - draws.quantile([0.025, 0.975]).to_numpy()) / sds
    return ((own["mean"] - draws.mean()) / sds).abs().max(), ends.abs().max().max()


def conditional_likelihood(X, y, sets, slopes):
    """Return its log for each row of `slopes`, by listing all ways to pick each set's cases."""
    total = 0.0
    for label in np.unique(sets):
        a, own = slopes @ X[sets == label].T, y[sets == label]
        ways = np.array(list(combinations(range(len(own)), int(own.sum()))), int)
        total = total + a @ own - logsumexp(a[:, ways].sum(axis=2), axis=1)
    return total


def partial_likelihood(X, start, stop, event, strata, slopes):
    """Return its log for each row of `slopes`, with Efron's ties."""
    a, total = slopes @ X.T, 0.0
    for stratum, time in set(zip(strata[event], stop[event], strict=True)):
        at_risk = (strata == stratum) & (start < time) & (time <= stop)
        tied = at_risk & event & (stop == time)
        gone = np.exp(a[:, tied]).sum(axis=1, keepdims=True) * np.arange(tied.sum()) / tied.sum()
        totals = np.exp(a[:, at_risk]).sum(axis=1, keepdims=True) - gone
        total = total + a[:, tied].sum(axis=1) - np.log(totals).sum(axis=1)
    return total


def truncated_likelihood(family, data, coefficients, sigma):
    """Return its log for each row of `coefficients`. Each time is known to be past its start."""
    centres = coefficients[:, :1] + coefficients[:, 1:] @ data[["x", "z"]].to_numpy().T
    start, stop = np.log(np.maximum(data[["start", "stop"]].to_numpy().T, 1e-300))
    before, z = (start - centres) / sigma, (stop - centres) / sigma
    if family == "weibull":
        density, lasting, entered = z - np.exp(z), -np.exp(z), -np.exp(before)
    else:
        density, lasting, entered = -(z**2 + np.log(2 * np.pi)) / 2, log_ndtr(-z), log_ndtr(-before)
    each = np.where(data["event"].to_numpy(), density - np.log(sigma) - stop, lasting) - entered
    return each.sum(axis=1)


def matched_sets(random, sets=12, largest=6):
    """Sets of uneven sizes, with one or more cases. x differs more between than within them."""
    labels = np.arange(sets).repeat(random.integers(2, largest + 1, sets))
    data = pd.DataFrame({"set": labels, "z": 1.0 * (random.random(len(labels)) < 0.3)})
    data["x"] = random.normal(50, 5, sets)[labels] + random.normal(size=len(labels))
    liability = (data["x"] + data["z"] + random.logistic(size=len(labels))).groupby(labels)
    cases = random.integers(1, np.bincount(labels))[labels]
    return data.assign(case=1 * (liability.rank(ascending=False) <= cases))


def follow_up(random, rows, digits=1):
    """Weibull times that are only seen if they outlast a late entry. Rounding gives ties."""
    size = 20 * rows
    data = pd.DataFrame({"x": random.normal(size=size), "z": 1.0 * (random.random(size) < 0.4)})
    data["site"], data["start"] = random.integers(2, size=size), random.uniform(0, 3, size)
    time = 3 * np.exp(-0.4 * data["x"] + 0.3 * data["z"]) * random.weibull(1.5, size)
    end = data["start"] + random.uniform(1, 6, size)
    data = data.assign(stop=np.minimum(time, end), event=time < end)
    data = data.round({"start": digits, "stop": digits})
    return data.query("stop > start")[:rows].reset_index(drop=True)


def trial(random, subjects=30, visits=4, correlation=0.7, effect=1.0, sites=0):
    """A trial in which those who do badly at one visit are more likely to miss all later ones."""
    steps, arm = np.arange(visits), np.arange(subjects) % 2
    sds = np.linspace(1, 1.8, visits)
    covariance = (0.3 + 0.7 * correlation ** np.abs(steps[:, None] - steps)) * np.outer(sds, sds)
    noise = random.multivariate_normal(np.zeros(visits), covariance, subjects, method="cholesky")
    site = np.arange(subjects) // 2 % max(sites, 1)
    y = noise + np.outer(effect * arm + 0.5, (steps + 1) / visits)
    y += random.normal(size=max(sites, 1))[site, None] * bool(sites)
    leaves = random.random((subjects, visits)) < 4 / visits / (1 + np.exp(2.4 + y))
    is_seen = np.c_[np.ones(subjects, bool), ~leaves.cumsum(axis=1)[:, :-1].astype(bool)]
    subject, visit = np.nonzero(is_seen)
    columns = {"id": subject, "visit": [f"v{at + 1}" for at in visit], "arm": arm[subject]}
    return pd.DataFrame(columns | {"site": site[subject], "y": 50 + y[is_seen]})


def _correlations(structure, values, visits):
    """Return the matrices, which of them the prior allows, and the summary's correlations."""
    lags = np.abs(np.arange(visits)[:, None] - np.arange(visits))
    is_allowed = (np.abs(values) < 1).all(axis=1)
    if structure == "unstructured":
        upper = np.zeros((len(values), visits, visits))
        upper[:, *np.triu_indices(visits, 1)] = values
        matrices = upper + upper.mT + np.eye(visits)
    elif structure == "toeplitz":  # the values are partial autocorrelations
        values, by_lag = values * is_allowed[:, None], np.ones((len(values), visits))
        for lag in range(1, visits):
            earlier = by_lag[:, 1:lag]
            slopes = np.linalg.solve(by_lag[:, lags[: lag - 1, : lag - 1]], earlier[..., None])[
                ..., 0
            ]
            unexplained = 1 - np.vecdot(slopes, earlier)
            by_lag[:, lag] = np.vecdot(slopes, earlier[:, ::-1]) + values[:, lag - 1] * unexplained
        matrices, values = by_lag[:, lags], by_lag[:, 1:]
    else:
        matrices = values[:, :, None] ** (lags if structure == "ar1" else lags > 0)
    is_allowed &= np.linalg.eigvalsh(matrices)[:, 0] > 1e-9
    return np.where(is_allowed[:, None, None], matrices, np.eye(visits)), is_allowed, values


def repeated_measures(data, X, structure, prior_sd, scale, by_site=False, steps=1500):
    """Return draws of the coefficients of X, the sds, the correlations and any sd of the sites.

    The coefficients have normal priors, and the sds half-normal ones.
    """
    visit = data["visit"].str[1:].astype(int).to_numpy() - 1
    visits, y = visit.max() + 1, data["y"].to_numpy()
    count = {"unstructured": visits * (visits - 1) // 2, "toeplitz": visits - 1}.get(structure, 1)
    sites = pd.get_dummies(data["site"], dtype=float).to_numpy()[:, : None if by_site else 0]
    columns, patterns = np.column_stack([X, sites, y]), {}
    for rows in data.groupby("id").indices.values():
        patterns.setdefault(tuple(visit[rows]), []).append(columns[rows])
    products = {own: np.einsum("sai,sbj->abij", z, z) for own, z in patterns.items()}

    def given(points):
        sds, (matrices, is_allowed, _) = (
            np.exp(points[:, :visits]),
            _correlations(structure, points[:, visits : visits + count], visits),
        )
        covariance, sums, log_det = matrices * sds[:, :, None] * sds[:, None], 0.0, 0.0
        for own, each in products.items():
            block = covariance[:, *np.ix_(own, own)]
            sums = sums + np.tensordot(np.linalg.inv(block), each, 2)
            log_det = log_det + len(patterns[own]) * np.linalg.slogdet(block)[1]
        of_sites = np.exp(points[:, -1:]).repeat(sites.shape[1], axis=1)
        widths = np.hstack([np.full((len(points), X.shape[1]), prior_sd), of_sites])
        precision = sums[:, :-1, :-1] + np.eye(widths.shape[1]) / widths[:, None] ** 2
        mean = np.linalg.solve(precision, sums[:, :-1, -1:])[..., 0]
        log_det = log_det + np.linalg.slogdet(precision)[1] + 2 * np.log(widths).sum(axis=1)
        total = -(log_det + sums[:, -1, -1] - np.vecdot(mean, sums[:, :-1, -1])) / 2
        logs = np.delete(points, visits + np.arange(count), axis=1)
        total += (logs + stats.halfnorm.logpdf(np.exp(logs), scale=scale)).sum(axis=1)
        if structure == "unstructured":  # the prior under which each correlation is uniform
            minors = (np.delete(np.delete(matrices, at, 1), at, 2) for at in range(visits))
            total += (visits * (visits - 1) / 2 - 1) * np.linalg.slogdet(matrices)[1]
            total -= (visits + 1) / 2 * sum(np.linalg.slogdet(own)[1] for own in minors)
        return np.where(is_allowed, total, -np.inf), mean, precision

    points = sample(lambda at: given(at)[0], np.zeros(visits + count + by_site), steps)
    slopes = []
    for part in np.array_split(points, len(points) // 2000):
        _, mean, precision = given(part)
        white = np.random.default_rng(len(slopes)).standard_normal((*mean.shape, 1))
        slopes.append(mean + np.linalg.solve(np.linalg.cholesky(precision).mT, white)[..., 0])
    correlations = _correlations(structure, points[:, visits : visits + count], visits)[2]
    sds, of_sites = np.exp(points[:, :visits]), np.exp(points[:, visits + count :])
    return np.hstack([np.vstack(slopes)[:, : X.shape[1]], sds, correlations, of_sites])
