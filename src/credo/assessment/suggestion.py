"""Where `family="auto"` chose the Gaussian and the outcome plainly suits another, say which."""

import numpy as np

from credo.design.rows import Rows, Source
from credo.errors import ModelFitWarning, warn
from credo.model.fitted import Model

_ROWS, _LEAST_ROWS = 20_000, 30
_MANY_ZEROS, _FAR_SCORE = 0.3, 4.0


def _suggestion(model: Model, rows: Rows) -> str | None:
    posterior, y, shares = model.posteriors[0], rows.outcome, rows.repeats / rows.weight
    fitted = posterior.layout.predictor(rows, posterior.mean)
    residuals, zeros = y - fitted, float(shares @ (y == 0))
    sd, whole = np.sqrt(shares @ residuals**2), (y == y.round()).all()
    # The Gaussian matters little unless it puts real weight below zero.
    cramped = y.min() >= 0 and shares @ (fitted < 1.5 * sd) > 0.25
    if cramped and whole and y.min() <= 1 and np.median(y) < 100:
        extra = ", or with extra zeros 'zero_inflated_negative_binomial'" * (zeros > _MANY_ZEROS)
        return f"The outcomes look like small counts. Try family='negative_binomial'{extra}"
    if cramped and zeros > _MANY_ZEROS:
        return (
            f"{zeros:.0%} of the outcomes are zero, and the others positive. Try family='tweedie'"
        )
    centre = np.median(residuals)
    core = 1.4826 * np.median(np.abs(residuals - centre))
    far = np.abs(residuals - centre) > _FAR_SCORE * core
    if core > 1e-9 * np.abs(y).max() and sd > (1.3 + 2 / np.sqrt(len(y))) * core and far.any():
        skewed = y.min() > 0 and (residuals[far] > centre).mean() > 0.8 and cramped
        return (
            f"The residuals have heavy tails: their sd is {sd / core:.1f} times that of their "
            f"middle half. Try family={'gamma' if skewed else 'student_t'!r}"
        )
    return None


def suggest_family(model: Model, source: Source) -> None:
    spec = model.spec
    if not spec.family.is_exact or spec.noise_differs_by_row or spec.noise_sd:
        return
    rows = source.peek(lambda own: own[np.flatnonzero(own.repeats)[:: len(own) // _ROWS + 1]])
    enough = len(rows) >= max(_LEAST_ROWS, 3 * model.posteriors[0].layout.width)
    if enough and (found := _suggestion(model, rows)):
        warn(
            ModelFitWarning,
            f"{found}. family='gaussian' keeps this fit, without the warning.",
            lasting=True,
        )
