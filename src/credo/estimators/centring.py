"""Polynomial features are built from centred inputs, as a formula's powers and products are.

Otherwise a default prior would depend on where an input's zero lies, and could erase an
interaction with a column such as the year. Coefficients are still reported for the inputs as given.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import comb
from sklearn.preprocessing import PolynomialFeatures

from credo.arrays import Array, Matrix, floats
from credo.engine.sandwich.robust import Earlier
from credo.fitted import Model
from credo.priors.coefficients import ARD, Shrinkage, Weak
from credo.updating.rebasing import Move, as_earlier, rebased

_MOST_FEATURES = 2000  # the conversion is worked out as a dense matrix


def applies(basis: Any, prior: Any, fit_intercept: bool, X: Any) -> bool:
    """A prior in the data's own units is on the coefficients as written, so those stay."""
    if type(basis) is not PolynomialFeatures or sparse.issparse(X) or not fit_intercept:
        return False
    degrees = basis.powers_.sum(axis=1)
    scaled = isinstance(prior, Weak | Shrinkage | ARD) or (
        isinstance(prior, str) and prior == "auto"
    )
    return bool(scaled and 1 in degrees and 2 in degrees and len(degrees) <= _MOST_FEATURES)


def input_means(X: Any, weights: Any) -> tuple[Array, float]:
    """Return the means and the total weight. The checks of the rows will name any bad value."""
    weights = np.ones(len(X := floats(X))) if weights is None else floats(weights)
    if weights.shape != (len(X),) or not (np.isfinite(X).all() and 0 < weights.sum() < np.inf):
        return np.zeros(X.shape[1]), 0.0
    return floats(weights @ X / weights.sum()), float(weights.sum())


def conversion(basis: Any, step: Array) -> Matrix:
    """T, such that [1, features(x - step)] is [1, features(x)] times T: the binomial theorem."""
    powers = np.vstack([0 * basis.powers_[0], basis.powers_])
    matrix = np.ones((len(powers),) * 2)
    for own, shift in zip(powers.T, step, strict=True):
        matrix *= comb(own, own[:, None]) * (-shift) ** np.maximum(own - own[:, None], 0)
    for at in 1 + np.flatnonzero(~basis.powers_.any(axis=1)):  # the intercept takes all constants
        matrix[at], matrix[:, at], matrix[at, at] = 0.0, 0.0, 1.0
    return sparse.csr_array(matrix)


def recentred(model: Model, basis: Any, old: Array, new: Array) -> tuple[Model, Earlier]:
    """The model of the same rows, with their inputs measured from the new centres."""
    count = len(model.spec.columns)
    move = Move(np.arange(count), count, conversion(basis, new - old), conversion(basis, old - new))
    spec = replace(model.spec, as_written=conversion(basis, new))
    return rebased(model, spec, move, []), as_earlier(model, move)
