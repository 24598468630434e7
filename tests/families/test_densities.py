"""Likelihoods with other links, censoring and further predictors, against SciPy and mpmath."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit, ndtr

from credo.families import catalogue
from credo.families.options import FamilyOptions
from credo.rows.outcomes import Outcomes

K, NU = 1.7, 3.5
KNOTS, LEVELS = (-1.0, 0.2, 1.0), ("a", "b", "c", "d")


def negative_binomial(a):
    return stats.nbinom(K, K / (K + np.exp(a)))


class WithZeros:
    """`share` multiplies the chance of each positive count."""

    def __init__(self, counts, chance, hurdle):
        self.counts, self.share = counts, (1 - chance) / (counts.sf(0) if hurdle else 1)

    def sf(self, y):
        return self.share * self.counts.sf(y)

    def cdf(self, y):
        return 1 - self.sf(y)

    def logpmf(self, y):
        return np.where(y > 0, np.log(self.share) + self.counts.logpmf(y), np.log(self.cdf(0)))


class OrZero:
    def __init__(self, amounts, chance):
        self.amounts, self.chance = amounts, chance

    def sf(self, y):
        return (1 - self.chance) * self.amounts.sf(y)

    def cdf(self, y):
        return self.chance + (1 - self.chance) * self.amounts.cdf(y)

    def logpdf(self, y):
        return np.where(y > 0, np.log1p(-self.chance) + self.amounts.logpdf(y), np.log(self.chance))


class Ordered:
    def __init__(self, a, law):
        self.cuts, self.law = np.array([0, a[1], a[2], np.inf]) - a[0], law

    def cdf(self, y):
        return self.law.cdf(self.cuts[y.astype(int)])

    def sf(self, y):
        return self.law.sf(self.cuts[y.astype(int)])

    def logpmf(self, y):
        below, above = self.law.cdf(self.cuts), self.law.sf(np.append(-np.inf, self.cuts))
        return np.log(np.where(above[:-1] < 0.5, -np.diff(above), np.diff(below, prepend=0)))[
            y.astype(int)
        ]


class Pieces:
    """Two Weibulls that meet at the middle knot."""

    def __init__(self, a):
        shapes = np.diff([0, a[1], a[2]]) / np.diff(KNOTS)
        self.laws = [
            stats.weibull_min(c, scale=np.exp(KNOTS[1] - (a[0] + a[1]) / c)) for c in shapes
        ]

    def __getattr__(self, name):
        if name == "logpmf":
            raise AttributeError(name)
        early, late = (getattr(law, name) for law in self.laws)
        return lambda y: np.where(np.log(y) <= KNOTS[1], early(y), late(y))


AMOUNTS, COUNTS, REALS = [1e-6, 0.3, 1.5, 4, 40], [0, 1, 3, 12, 60], [-40, -2, 0.3, 5, 45]
SHARES, RANKS = [1e-9, 0.1, 0.5, 0.9, 1 - 1e-9], [0, 1, 2, 3]
# By case: the family, its options, a row's predictors, outcomes, and the law from the predictors.
CASES = {
    "student_t": ("student_t", {}, [0.4], REALS, lambda a: stats.t(NU, a[0], K)),
    "spread": (
        "gaussian",
        {"further": ("sigma",)},
        [0.4, 0.5],
        REALS,
        lambda a: stats.norm(a[0], np.exp(a[1])),
    ),
    "gaussian log": (
        "gaussian",
        {"link": "log"},
        [0.4],
        REALS,
        lambda a: stats.norm(np.exp(a[0]), K),
    ),
    "weibull": (
        "weibull",
        {},
        [0.4],
        AMOUNTS,
        lambda a: stats.weibull_min(1 / K, scale=np.exp(a[0])),
    ),
    "weibull spread": (
        "weibull",
        {"further": ("sigma",)},
        [0.4, -0.3],
        AMOUNTS,
        lambda a: stats.weibull_min(np.exp(-a[1]), scale=np.exp(a[0])),
    ),
    "lognormal": (
        "lognormal",
        {"further": ("sigma",)},
        [0.4, -0.5],
        AMOUNTS,
        lambda a: stats.lognorm(np.exp(a[1]), scale=np.exp(a[0])),
    ),
    "cox": ("cox", {"knots": KNOTS}, [-1.5, 1.1, 2.4], AMOUNTS, Pieces),
    "beta": ("beta", {}, [0.4], SHARES, lambda a: stats.beta(K * expit(a[0]), K * expit(-a[0]))),
    "beta probit": (
        "beta",
        {"link": "probit"},
        [0.4],
        SHARES,
        lambda a: stats.beta(K * ndtr(a[0]), K * ndtr(-a[0])),
    ),
    "gamma identity": (
        "gamma",
        {"link": "identity"},
        [1.4],
        AMOUNTS,
        lambda a: stats.gamma(K, scale=a[0] / K),
    ),
    "poisson identity": (
        "poisson",
        {"link": "identity"},
        [1.4],
        COUNTS,
        lambda a: stats.poisson(a[0]),
    ),
    "cloglog": (
        "logistic",
        {"link": "cloglog"},
        [0.4],
        [0, 1],
        lambda a: stats.bernoulli(-np.expm1(-np.exp(a[0]))),
    ),
    "risk ratio": (
        "logistic",
        {"link": "log"},
        [-0.4],
        [0, 1],
        lambda a: stats.bernoulli(np.exp(a[0])),
    ),
    "risk difference": (
        "logistic",
        {"link": "identity"},
        [0.4],
        [0, 1],
        lambda a: stats.bernoulli(a[0]),
    ),
    "ordinal": (
        "ordinal",
        {"levels": LEVELS},
        [0.4, 1, 30],
        RANKS,
        lambda a: Ordered(a, stats.logistic),
    ),
    "ordinal probit": (
        "ordinal",
        {"levels": LEVELS, "link": "probit"},
        [0.4, 1, 12],
        RANKS,
        lambda a: Ordered(a, stats.norm),
    ),
    "ordinal cloglog": (
        "ordinal",
        {"levels": LEVELS, "link": "cloglog"},
        [0.4, 1, 4],
        RANKS,
        lambda a: Ordered(a, stats.gumbel_l),
    ),
    "inflated": (
        "zero_inflated_poisson",
        {},
        [0.9, -0.5],
        COUNTS,
        lambda a: WithZeros(stats.poisson(np.exp(a[0])), expit(a[1]), False),
    ),
    "inflated nb": (
        "zero_inflated_negative_binomial",
        {},
        [0.9, -0.5],
        COUNTS,
        lambda a: WithZeros(negative_binomial(a[0]), expit(a[1]), False),
    ),
    "hurdle": (
        "hurdle_poisson",
        {},
        [0.9, -0.5],
        COUNTS,
        lambda a: WithZeros(stats.poisson(np.exp(a[0])), expit(a[1]), True),
    ),
    "hurdle nb": (
        "hurdle_negative_binomial",
        {},
        [0.9, -0.5],
        COUNTS,
        lambda a: WithZeros(negative_binomial(a[0]), expit(a[1]), True),
    ),
    "hurdle gamma": (
        "hurdle_gamma",
        {},
        [0.9, -0.5],
        [0, *AMOUNTS],
        lambda a: OrZero(stats.gamma(K, scale=np.exp(a[0]) / K), expit(a[1])),
    ),
    "hurdle lognormal": (
        "hurdle_lognormal",
        {},
        [-0.4, -0.5],
        [0, *AMOUNTS],
        lambda a: OrZero(stats.lognorm(K, scale=np.exp(a[0])), expit(a[1])),
    ),
    "beta binomial": (
        "beta_binomial",
        {},
        [0.4],
        [0, 1],
        lambda a: stats.betabinom(1, K * expit(a[0]), K * expit(-a[0])),
    ),
    "tweedie": ("tweedie", {"power": 1.4}, [0.4], [0, *AMOUNTS], None),
}
WITH_LAWS = [case for case in CASES if CASES[case][-1]]
CENSORED = [
    "student_t",
    "spread",
    "weibull spread",
    "cox",
    "beta",
    "gamma identity",
    "poisson identity",
]


def built(case, y=None, censored=False):
    name, options, a, values, _ = CASES[case]
    options = options | {"censoring": ("censor_above",) * censored}
    family, y = (
        catalogue.family_named(name, options=FamilyOptions(**options)),
        np.array(values if y is None else y, float),
    )
    a = np.tile(a, (len(y), 1)).astype(float)
    return family.at(np.log([K, NU])), a if a.shape[1] > 1 else a[:, 0], Outcomes(y)


def test_every_family_without_closed_forms_is_in_this_suite():
    general = {name for name, family in catalogue.FAMILIES.items() if not family.closed_form}
    assert general <= {case[0] for case in CASES.values()}


@pytest.mark.parametrize("case", WITH_LAWS)
def test_density_and_both_tails(case):
    family, a, outcomes = built(case)
    law, y = CASES[case][-1](CASES[case][2]), outcomes.values
    density = law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y)
    assert_allclose(family.kernel(a, outcomes) + family.constant(outcomes), density, rtol=1e-9)
    for upper, tail in ((False, law.cdf), (True, law.sf)):
        found = family.probability(a[..., None], outcomes[:, None], upper)[:, 0]
        assert_allclose(found, tail(y), rtol=1e-9)


@pytest.mark.parametrize(
    ("case", "side"),
    [(case, 0) for case in CASES]
    + [(case, 1) for case in CENSORED]
    + [(case, -1) for case in CENSORED if case != "cox"],
)
def test_derivatives_against_differences(case, side):
    family, a, outcomes = built(case, CASES[case][3][1:-1] if side else None, bool(side))
    if side:
        outcomes = Outcomes(outcomes.values, censoring=np.array([side, 0, side], float))
        law, y = CASES[case][-1](CASES[case][2]), outcomes.values[::2]
        tail = law.cdf(y) if side < 0 else law.sf(y - (not family.support.continuous))
        assert_allclose(
            (family.kernel(a, outcomes) + family.constant(outcomes))[::2], np.log(tail), 1e-9
        )
    _, gradient, curvature = family.evaluate(a, outcomes)
    size = family.dimensions
    for axis, step in enumerate(1e-5 * np.eye(size)):
        up, down = (family.evaluate(a + way * step, outcomes) for way in (1, -1))
        assert_allclose((up[0] - down[0]) / 2e-5, gradient.reshape(-1, size)[:, axis], 2e-5, 1e-6)
        own = curvature.reshape(-1, size, size)[:, axis]
        assert_allclose((down[1] - up[1]).reshape(-1, size) / 2e-5, own, 2e-5, 1e-6)


@pytest.mark.parametrize("case", CASES)
def test_the_third_derivatives_against_differences(case, random):
    family, a, outcomes = built(case)
    size, (_, gradient, curvature) = family.dimensions, family.evaluate(a, outcomes)
    roots = 1e-2 * random.normal(size=(len(a), size, size))
    variance, expected = roots @ roots.mT, np.zeros((len(a), size))
    for axis, step in enumerate(1e-4 * np.eye(size)):
        up, down = (family.evaluate(a + way * step, outcomes)[2] for way in (1, -1))
        expected[:, axis] = ((down - up).reshape(variance.shape) * variance).sum(axis=(1, 2)) / 2e-4
    found = family.skew(a, outcomes, gradient, curvature, variance.reshape(curvature.shape))
    assert_allclose(found.reshape(expected.shape), expected, 1e-3, 1e-8)


@pytest.mark.parametrize("case", CASES)
def test_draws_have_the_cdf_and_the_moments(case, random):
    family, a, outcomes = built(case)
    with np.errstate(all="ignore"):
        draws = family.draw(np.repeat(a[:1, ..., None], 200_000, -1), outcomes[:1, None], random)[0]
        mean, variance = (
            own[0, ..., 0] for own in family.moments(a[:1, ..., None], outcomes[:1, None])
        )
    cdf = family.probability(a[..., None], outcomes[:, None], False)[:, 0]
    assert_allclose((draws <= outcomes.values[:, None]).mean(axis=1), cdf, atol=0.004)
    draws = draws == np.arange(4)[:, None] if family.class_columns else draws
    assert (np.abs(draws.mean(axis=-1) - mean) <= 4 * np.sqrt(variance / 200_000) + 1e-12).all()
    if case == "hurdle lognormal":  # its fourth moment is too large for draws to show its variance
        draws = (1 - expit(-0.5)) * stats.lognorm(K, scale=np.exp(-0.4)).moment(2) - mean**2
        assert variance == pytest.approx(draws)
        return
    assert_allclose(draws.var(axis=-1), variance, rtol=0.1, atol=1e-9)


@pytest.mark.parametrize("power", [1.02, 1.4, 1.9])
@pytest.mark.parametrize("dispersion", [0.02, 1.0, 8.0])
def test_the_tweedie_against_its_whole_series(power, dispersion):
    family = catalogue.family_named("tweedie", options=FamilyOptions(power=power)).at(
        np.log([dispersion])
    )
    y, mean = np.array([0.05, 1.0, 2.0, 3.0, 14.0]), 2.0
    rate, shape = mean ** (2 - power) / dispersion / (2 - power), (2 - power) / (power - 1)
    counts = np.arange(1, 3000)[:, None]
    chances, amounts = (
        stats.poisson.logpmf(counts, rate),
        stats.gamma(counts * shape, scale=mean / rate / shape),
    )
    exact = [
        float(mpmath.log(mpmath.fsum(map(mpmath.exp, own))))
        for own in (chances + amounts.logpdf(y)).T
    ]
    a, outcomes = np.full(5, np.log(mean)), Outcomes(y)
    assert_allclose(family.kernel(a, outcomes) + family.constant(outcomes), exact, 1e-7, 1e-7)
    tails = [
        np.exp(-rate) + (np.exp(chances) * amounts.cdf(y)).sum(axis=0),
        (np.exp(chances) * amounts.sf(y)).sum(axis=0),
    ]
    found = [
        family.probability(a[:, None], outcomes[:, None], upper)[:, 0] for upper in (False, True)
    ]
    assert_allclose(found, tails, rtol=1e-6, atol=1e-290)
    many = np.linspace(0.5, 4, 20_000)  # which takes the table
    assert_allclose(
        family.constant(Outcomes(many))[::999], family.constant(Outcomes(many[::999])), 1e-7, 1e-6
    )


def test_the_cox_mean_is_the_area_under_its_survival_curve():
    family, a, _ = built("cox", [1.0])
    area = integrate.quad(lambda t: Pieces(a[0]).sf(t), 0, 60, points=[np.exp(KNOTS[1])])[0]
    assert_allclose(family.mean(a, Outcomes(np.ones(1))), area, rtol=1e-8)


@pytest.mark.parametrize("precision", [0.7, 12.0, 4000.0])
@pytest.mark.parametrize("trials", [7, 100, 101, 3000])
def test_the_beta_binomial_with_many_trials(trials, precision, random):
    family = catalogue.family_named("beta_binomial").at(np.log([precision]))
    law = stats.betabinom(trials, precision * expit(-0.6), precision * expit(0.6))
    y = np.round(np.array([0, 0.1, 0.34, 0.36, 0.8, 0.99]) * (trials - 1))
    a, outcomes = np.full(6, -0.6), Outcomes(y, np.full(6, float(trials)))
    value, gradient, curvature = family.evaluate(a, outcomes)
    assert_allclose(value + family.constant(outcomes), law.logpmf(y), rtol=1e-8)
    up, down = (family.evaluate(a + step, outcomes) for step in (1e-4, -1e-4))
    assert_allclose((up[0] - down[0]) / 2e-4, gradient, 1e-5, 1e-5)
    assert_allclose((down[1] - up[1]) / 2e-4, curvature, 1e-5, 1e-5)
    for upper, tail in ((False, law.cdf), (True, law.sf)):
        found = family.probability(a[:, None], outcomes[:, None], upper)[:, 0]
        assert_allclose(found, tail(y), atol=1e-7)
    _, variance = family.moments(a[:, None], outcomes[:, None])
    assert_allclose(variance, law.var())
    draws = family.draw(np.full((1, 50_000), -0.6), outcomes[:1, None], random)
    assert_allclose((draws <= y[:, None]).mean(axis=1), law.cdf(y), atol=0.01)


@pytest.mark.parametrize("horizon", [0.5, 4.0, 1e7])
def test_the_variance_of_a_time_that_is_cut_at_a_horizon(horizon):
    family = catalogue.family_named("lognormal", options=FamilyOptions(horizon=horizon))
    _, found = family.at(np.log([0.9])).moments(np.full((1, 1), 0.3), Outcomes(np.zeros((1, 1))))
    law = stats.norm(0.3, 0.9)
    first, second = (
        law.expect(lambda log, k=order: np.exp(k * log), lb=-12, ub=np.log(horizon))
        + horizon**order * law.sf(np.log(horizon))
        for order in (1, 2)
    )
    assert_allclose(found, second - first**2, rtol=1e-4)
