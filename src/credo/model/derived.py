"""Quantities that follow from the coefficients: ratios, contrasts, average effects, draws."""

from dataclasses import replace

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, floats, slices
from credo.design.rows import Rows
from credo.distributions.coefficients import Coefficients
from credo.distributions.marginals import scale_values, summary_rows, weighted_row
from credo.distributions.mixture import mixture_moments
from credo.errors import CredoError
from credo.families.links import Log
from credo.model.fitted import Model
from credo.model.predict import Functions, coefficients
from credo.priors.prior import NOISE

_EFFECT_ROW_DRAWS = 5e7


def exponentiated(model: Model, rows: Array) -> Array:
    """Summary rows with the coefficients' as ratios. `p_positive` becomes the chance of over 1."""
    if model.spec.family in ("gaussian", "probit"):
        raise CredoError(
            f"The {model.spec.family} family's coefficients are not log odds or log rates. For a "
            "logged outcome, take exp() of the summary's lower and upper."
        )
    distribution, link = coefficients(model.spec, model.posteriors), Log()
    assert isinstance(distribution, Coefficients)
    table, ratios = distribution._whole, rows.copy()
    mean, variance = mixture_moments(
        distribution._weights, link.average(*table), link.variance(*table)
    )
    ratios[: len(mean), :4] = np.column_stack(
        [mean, np.sqrt(variance), link.inverse(rows[: len(mean), 2:4])]
    )
    return ratios


def combination_row(
    model: Model, covered: int, mixing: Array, constant: float, level: float
) -> Array:
    """The summary row of a weighted sum of each predictor's first coefficients, plus a constant."""
    distribution = Coefficients(model.posteriors[0], [""], np.arange(covered), mixing[None, :])
    row = summary_rows(distribution, level)[0] + constant * np.array([1, 0, 1, 1, 0])
    row[4] = distribution.sf(-constant)[0]
    return floats(row)


def group_effect_rows(model: Model, term: int, level: float) -> tuple[list[str], Array]:
    """Effect by effect, each for all levels."""
    group, posterior = model.spec.groups[term], model.posteriors[0]
    span = posterior.prior.groups[term].span
    chosen = np.arange(span.start, span.stop).reshape(len(group.levels), -1).T.ravel()
    names = [
        f"{effect}|{group.factor}[{label}]" for effect in group.effects for label in group.levels
    ]
    return names, summary_rows(Coefficients(posterior, names, chosen), level)


def average_change(model: Model, low: Rows, high: Rows, level: float) -> Array:
    """Summary rows of the mean change in the expected outcome: one, or one for each class."""
    spec, posterior = model.spec, model.posteriors[0]
    share = low.repeats / low.repeats.sum()
    if spec.family == "gaussian":  # linear in the coefficients, and so exact
        before, after = (
            posterior.layout.design(rows).transposed_times(share) for rows in (low, high)
        )
        mixing = after - before
        mixing[: int(spec.intercept)] = 0
        offset = (
            0.0 if low.offset is None or high.offset is None else share @ (high.offset - low.offset)
        )
        return combination_row(model, len(mixing), mixing, float(offset), level)[None, :]
    count = int(np.clip(_EFFECT_ROW_DRAWS / max(len(low), len(posterior.mean)), 2000, 20_000))
    functions = Functions(spec, [posterior], count, np.random.default_rng(0))
    draws = sum(
        np.tensordot(functions.at(high[part]) - functions.at(low[part]), share[part], (1, 0))
        for part in slices(len(low), BLOCK_ELEMENTS // count)
    )
    weights = np.full(count, 1 / count)
    return np.array(
        [weighted_row(column, weights, level) for column in floats(draws).reshape(count, -1).T]
    )


def parameter_draws(model: Model, count: int, random: np.random.Generator) -> dict[str, Array]:
    """Joint draws of everything in the summary."""
    posterior, distribution = model.posteriors[0], coefficients(model.spec, model.posteriors)
    assert isinstance(distribution, Coefficients)
    components, draws, noise = posterior.draw(count, random)
    nodes, points = posterior.nodes, posterior.nodes.points[components]
    if nodes.widths is not None:  # spread each node over its cell, keeping the mean and variance
        centre = nodes.weights @ nodes.points
        variance = nodes.weights @ (nodes.points - centre) ** 2
        points = points + nodes.widths[components] * (random.random(points.shape) - 0.5)
        points = centre + (points - centre) * np.sqrt(
            variance / (variance + nodes.weights @ nodes.widths**2 / 12)
        )
    scales = scale_values(model.spec, replace(posterior, nodes=replace(nodes, points=points)))
    if np.isfinite(posterior.freedom):
        scales[NOISE] = noise
    return dict(zip(distribution.names, distribution._report(draws), strict=True)) | scales
