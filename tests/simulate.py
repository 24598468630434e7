"""Small simulated problems for every family."""

from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax
from threadpoolctl import ThreadpoolController

import credo
from credo import threads

DISCRETE = ("logistic", "probit", "binomial", "poisson", "negative_binomial")
FAMILIES = ("gaussian", *DISCRETE, "gamma", "multinomial")


def problem(family, rows=120, columns=3, seed=0):
    """X, y, and the keywords that the family's rows need."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    a = 0.3 + X @ (np.linspace(1, -0.6, columns) / np.sqrt(columns))
    trials = random.integers(1, 12, rows)
    draw = {
        "gaussian": lambda: a + random.normal(size=rows),
        "logistic": lambda: random.binomial(1, expit(a)),
        "probit": lambda: random.binomial(1, ndtr(a)),
        "binomial": lambda: random.binomial(trials, expit(a)),
        "poisson": lambda: random.poisson(np.exp(a)),
        "negative_binomial": lambda: random.negative_binomial(2, 2 / (2 + np.exp(a))),
        "gamma": lambda: random.gamma(3, np.exp(a) / 3),
        "multinomial": lambda: random.multinomial(
            1, softmax(np.column_stack([a, X[:, -1], 0 * a]), axis=1)
        ).argmax(axis=1),
    }
    return X, draw[family](), {"trials": trials} if family == "binomial" else {}


def estimator(family, *arguments, **keywords):
    if family == "gaussian":
        return credo.BayesianLinearRegression(*arguments, **keywords)
    if family in ("logistic", "multinomial"):
        return credo.BayesianLogisticRegression(*arguments, **keywords)
    return credo.BayesianGLM(family, *arguments, **keywords)


def take(extras, rows):
    return {name: values[rows] for name, values in extras.items()}


def distance(model, other):
    """The worst gap between two posteriors' means, in sds, and between their sds, relative."""
    a, b = model.posterior_, other.posterior_
    return np.abs((a.mean() - b.mean()) / b.std()).max(), np.abs(a.std() / b.std() - 1).max()


def make_table(rows=240):
    random = np.random.default_rng(1)
    data = pd.DataFrame(
        {
            "x": random.uniform(1, 5, rows),
            "my z": random.normal(size=rows),
            "g": random.choice(["a", "b", "c"], rows),
            "h": random.choice(["u", "v"], rows),
            "k": random.integers(1, 4, rows),
            "flag": random.random(rows) < 0.4,
        }
    )
    data["y"] = 0.5 * data["x"] + (data["g"] == "b") + random.normal(size=rows)
    data["won"] = random.binomial(1, expit(data["x"] - 3))
    return data


TABLE = make_table()


def threads_of_a_large_fit(*_):
    """The most threads that a fit's passes use, BLAS's included. It can serve as a scorer."""
    X, y, _ = problem("logistic", 100_000, 20)
    started, pool = [1], threads.ThreadPoolExecutor

    def counting(workers, **settings):
        started.append((workers + 1) * max(found["num_threads"] for found in blas.info()))
        return pool(workers, **settings)

    blas = ThreadpoolController().select(user_api="blas")
    with patch.object(threads, "ThreadPoolExecutor", counting):
        estimator("logistic").fit(X, y)
    return max(started)
