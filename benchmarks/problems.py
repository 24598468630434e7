"""The simulated data that the speed cases share."""

import numpy as np
from scipy.special import expit

import credo

MILLION = 1_000_000


def simulate(family, rows, columns, correlation=0.0, level=0.0):
    """Standard normal columns, and a linear predictor with sd 1 (0.5 for counts)."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns))
    if correlation:
        X *= np.sqrt(1 - correlation)
        X += np.sqrt(correlation) * random.standard_normal((rows, 1))
    a = X @ random.standard_normal(columns)
    a = a / a.std() + level
    if family == "gaussian":
        return X, a + random.standard_normal(rows)
    return X, random.poisson(np.exp(a / 2)) if family == "poisson" else random.binomial(1, expit(a))


def posterior_sds(model, X, y):
    return model.fit(X, y).posterior_.std()


def estimator(family, **settings):
    if family == "poisson":
        return credo.BayesianGLM(family, **settings)
    if family == "logistic":
        return credo.BayesianLogisticRegression(**settings)
    return credo.BayesianLinearRegression(**settings)
