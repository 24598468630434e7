"""A family's likelihood is written for its usual link. Another enters by the chain rule."""

from collections.abc import Iterator

import numpy as np

from credo.arrays import Array, floats
from credo.families.laws import OF_LINK, log_one_minus_exp

WORDS = {
    "identity": "The expected {}",
    "log": "The log of the expected {}",
    "logit": "The log odds of the expected {}",
    "probit": "The normal score of the expected {}",
    "cloglog": "The complementary log-log of the expected {}",
}
_NEAR = 1e-12


def forward(link: str, mean: float) -> float:
    if link in OF_LINK:
        return float(OF_LINK[link].quantile(floats(mean)))
    return float(np.log(mean)) if link == "log" else mean


def _log_chances(link: str, a: Array) -> tuple[Iterator[Array], Iterator[Array]]:
    """Of the mean and of one less the mean, with their derivatives."""
    if link in OF_LINK:
        return OF_LINK[link].tail(a, -1.0), OF_LINK[link].tail(a, 1.0)
    if link == "log":
        odds = 1 / np.expm1(-a)
        return iter([a, 1 + 0 * a, 0 * a]), iter([log_one_minus_exp(a), -odds, -odds * (1 + odds)])
    return iter([np.log(a), 1 / a, -(a**-2)]), iter([np.log1p(-a), 1 / (a - 1), -((1 - a) ** -2)])


def relinked(a: Array, link: str, usual: str) -> Iterator[Array]:
    """The predictor under the usual link, and its derivatives. NaN where the mean is impossible."""
    if usual == "identity":
        return iter([np.exp(a)] * 3)
    own, other = _log_chances(link, a)
    return own if usual == "log" else (p - q for p, q in zip(own, other, strict=True))


def limits(link: str, usual: str) -> tuple[float, float]:
    """Between which the predictor gives a possible mean."""
    if link == usual or usual == "identity" or link in OF_LINK:
        return -np.inf, np.inf
    if usual == "log":
        return _NEAR, np.inf
    return (-np.inf, -_NEAR) if link == "log" else (_NEAR, 1 - _NEAR)
