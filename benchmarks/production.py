"""Bandits, hashed columns and many classes, against bayesianbandits and scikit-learn."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import datasets
from sklearn import linear_model as sk
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import credo
from benchmarks.tables import ratio_row
from benchmarks.timing import Measured, race

ARMS, FEATURES, STEPS, WORLDS = 5, 10, 2000, 6
QUALITY = ("case", "measure", "credo", "the peer")
FINDINGS = []


def hashed(rows, columns, entries=20, frequent=True):
    """Indicators whose frequencies follow Zipf's law, or are all alike; and rare clicks."""
    random = np.random.default_rng(0)
    chances = 1 / (np.arange(columns) + 10.0) if frequent else np.ones(columns)
    places = random.choice(columns, rows * entries, p=chances / chances.sum()).astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * entries
    X = sparse.csr_array((np.ones(len(places)), places, starts), (rows, columns))
    X.sum_duplicates()
    a = X @ random.normal(0, 0.3, columns)
    return X, random.binomial(1, expit(a - a.mean() - 2.5))


def embeddings(rows, columns, classes):
    """Correlated columns with a falling spectrum, and labels from a softmax of them."""
    random = np.random.default_rng(0)
    turn = np.linalg.qr(random.standard_normal((columns, columns)))[0]
    X = (random.standard_normal((rows, columns)) / np.sqrt(np.arange(columns) + 10)) @ turn
    logits = X @ random.standard_normal((columns, classes))
    return X, random.multinomial(1, softmax(4 * logits / logits.std(), axis=1)).argmax(axis=1)


def tuned(**settings):
    return sk.LogisticRegressionCV(scoring="neg_log_loss", **settings)


def classifier_case(case, data, held_out, ours, theirs):
    X, y = (part[:-held_out] for part in data)
    runs = race({"": partial(ours.fit, X, y), "peer": partial(theirs.fit, X, y)})
    ratio_row(case, type(theirs).__name__, runs[""], runs["peer"])
    X, y = (part[-held_out:] for part in data)
    losses = (log_loss(y, model.predict_proba(X)) for model in (ours, theirs))
    FINDINGS.append((case, "held-out log loss", *(f"{loss:.4f}" for loss in losses)))


def clicks():
    ours = credo.BayesianLogisticRegression()
    classifier_case("clicks 50,000 x 1,024", hashed(70_000, 1024), 20_000, ours, tuned())


def wide_clicks():
    for frequent, name in ((True, "Zipf"), (False, "even")):
        ours = credo.BayesianLogisticRegression(credo.Normal(0, 0.3))
        theirs = sk.LogisticRegression(C=0.3**2, max_iter=1000)
        data = hashed(1_050_000, 2**18, frequent=frequent)
        classifier_case(f"clicks 1,000,000 x 262,144, {name}", data, 50_000, ours, theirs)


def classes(rows=5000, count=10):
    case, data = f"{count} classes, {rows:,} x 512", embeddings(rows + 5000, 512, count)
    classifier_case(case, data, 5000, credo.BayesianLogisticRegression(), tuned())


def many_classes():
    classes(20_000, 100)


def matrix_free():
    X, y = hashed(22_000, 2000)
    for sd in (0.3, 1.0):
        dense, free = (
            credo.BayesianLogisticRegression(credo.Normal(0, sd), method=method)
            for method in ("ep", "matrix_free")
        )
        exact, found = (model.fit(X[:-2000], y[:-2000]).posterior_ for model in (dense, free))
        sds = [model.predictive(X[-2000:], "link").std() for model in (dense, free)]
        case, worst = f"matrix-free, Normal(0, {sd})", (found.mean() - exact.mean()) / exact.std()
        FINDINGS.append((case, "worst mean, in sds of EP's", f"{np.abs(worst).max():.3f}", ""))
        near = np.mean(np.abs(sds[1] / sds[0] - 1) < 0.15)
        FINDINGS.append((case, "rows with an sd within 15% of EP's", f"{near:.1%}", ""))


def small_classifiers():
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    peer = make_pipeline(StandardScaler(), tuned(Cs=20, max_iter=2000))
    for name in ("digits", "wine", "iris", "breast_cancer"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        scores = (
            cross_val_score(model, X, y, cv=folds, scoring="neg_log_loss").mean()
            for model in (credo.BayesianLogisticRegression(), peer)
        )
        FINDINGS.append((name, "log loss in 5 folds", *(f"{-score:.4f}" for score in scores)))


def regret(make, draw, logistic, seed):
    """Of Thompson sampling with a model for each arm, all of which have seen four rows."""
    random = np.random.default_rng(seed)
    truth = random.normal(0, 0.5, (ARMS, FEATURES))
    contexts = random.standard_normal((STEPS + 4 * ARMS, FEATURES))
    means = expit(contexts @ truth.T) if logistic else contexts @ truth.T
    rewards = random.binomial(1, means) if logistic else random.normal(means)
    models, total = [make(random) for _ in range(ARMS)], 0.0
    for step, (mean, reward) in enumerate(zip(means, rewards, strict=True)):
        x, arm = contexts[step : step + 1], step % ARMS
        if step >= 4 * ARMS:
            arm = int(np.argmax([draw(model, x, random) for model in models]))
        settings = {"classes": [0, 1]} if hasattr(models[arm], "predict_proba") else {}
        models[arm].partial_fit(x, reward[arm : arm + 1], **settings)
        total += mean.max() - mean[arm]
    return total


def thompson_case(case, logistic, ours, theirs):
    regrets = {}

    def play(name, make, draw):
        regrets[name] = [regret(make, draw, logistic, seed) for seed in range(WORLDS)]

    def our_draw(model, x, random):
        return model.sample_functions(1, random)(x).flat[-1]

    runs = race(
        {
            "": partial(play, "", lambda _: ours(), our_draw),
            "peer": partial(play, "peer", theirs, lambda model, x, _: model.sample(x).flat[0]),
        }
    )
    each = [Measured(run.seconds / STEPS / WORLDS, run.megabytes) for run in runs.values()]
    ratio_row(f"Thompson step, {case}", "bayesianbandits", *each)
    shown = (f"{np.mean(r):.0f} ± {np.std(r, ddof=1) / WORLDS**0.5:.0f}" for r in regrets.values())
    FINDINGS.append((f"Thompson, {case}", f"regret in {STEPS:,} steps", *shown))


def thompson():
    import bayesianbandits as peer

    def known(random):
        return peer.NormalRegressor(1.0, 1.0, random_state=random)

    def learned(random):
        return peer.NormalInverseGammaRegressor(random_state=random)

    def logistic(random):
        return peer.BayesianGLM(1.0, link="logit", random_state=random)

    linear = partial(credo.BayesianLinearRegression, fit_intercept=False)
    binary = partial(credo.BayesianLogisticRegression, fit_intercept=False)
    fixed = credo.Normal(0, 1)
    thompson_case("linear, fixed prior", False, partial(linear, fixed, noise_sd=1), known)
    thompson_case("linear, default prior", False, linear, learned)
    thompson_case("logistic, fixed prior", True, partial(binary, fixed), logistic)
    thompson_case("logistic, default prior", True, binary, logistic)


CASES = [thompson, clicks, wide_clicks, classes, many_classes, matrix_free, small_classifiers]
