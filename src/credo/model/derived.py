"""Quantities that follow from the coefficients: ratios, contrasts, average effects, draws."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from credo.arrays import BLOCK_ELEMENTS, Array, floats, slices
from credo.design.groups import Grouping
from credo.design.layout import Layout
from credo.design.rows import Rows
from credo.distributions.coefficients import Coefficients, every_draw
from credo.distributions.far_tail import CAP, exponential_moments, warn_of_cap
from credo.distributions.links import Log
from credo.distributions.marginals import summary_rows, weighted_row
from credo.distributions.mixture import mixture_moments
from credo.distributions.predictor import Predictor
from credo.errors import CredoError, listing
from credo.model.fitted import Model
from credo.model.predict import Functions, coefficients
from credo.terms.base import NOISE

_EFFECT_ROW_DRAWS = 5e7


def exponentiated(model: Model, rows: Array) -> Array:
    """Summary rows with the coefficients' as ratios. `p_positive` becomes the chance of over 1."""
    if not model.spec.family.gives_ratios:
        raise CredoError(
            f"The {model.spec.family_name} family's coefficients are not log odds or log rates. "
            f"For a logged outcome, take exp() of the summary's lower and upper."
        )
    distribution, link = coefficients(model.spec, model.posteriors), Log()
    assert isinstance(distribution, Coefficients)
    means, variances, capped = exponential_moments(distribution, distribution._whole)
    if capped.any():
        warn_of_cap(f"ratios {listing(np.array(distribution.names)[capped.any(axis=0)])}")
    mean, variance = mixture_moments(distribution._weights, means, variances)
    ratios = rows.copy()
    ratios[: len(mean), :4] = np.column_stack(
        [mean, np.sqrt(variance), link.inverse(rows[: len(mean), 2:4])]
    )
    return ratios


def combination_row(model: Model, mixing: Array, constant: float, level: float) -> Array:
    """The summary row of a weighted sum of the first coefficients, plus a constant."""
    distribution = Coefficients(model.posteriors[0], [""], mixing[None, :])
    row = summary_rows(distribution, level)[0] + constant * np.array([1, 0, 1, 1, 0])
    row[4] = distribution.sf(-constant)[0]
    return floats(row)


def contrast_row(model: Model, weights: Array, constant: float, level: float) -> Array:
    """`combination_row`, for weights on the coefficients as they are reported."""
    return combination_row(model, weights @ model.spec.reporting, constant, level)


def group_effect_rows(model: Model, term: int, level: float) -> tuple[list[str], Array]:
    """Effect by effect, each for all levels."""
    group, posterior = model.spec.groups[term], model.posteriors[0]
    names = [
        f"{effect}|{group.name}[{label}]" for effect in group.effects for label in group.levels
    ]
    # Each is the predictor of a row that has no other term.
    written = np.eye(len(group.effects)) if group.as_written is None else group.as_written
    groups = [
        Grouping(
            np.zeros(len(names), np.intp), np.zeros((len(names), len(t.effects))), len(t.levels)
        )
        for t in model.spec.groups
    ]
    count = len(group.levels)
    groups[term] = Grouping(np.arange(len(names)) % count, np.repeat(written, count, axis=0), count)
    bare = replace(posterior, layout=Layout(False, np.zeros(posterior.layout.width)))
    rows = Rows(sparse.csr_array((len(names), posterior.layout.width)), groups=tuple(groups))
    return names, summary_rows(Predictor(bare, rows, binned=every_draw(bare)), level)


def average_change(model: Model, low: Rows, high: Rows, level: float) -> Array:
    """Summary rows of the mean change in the expected outcome: one, or one for each class."""
    spec, posterior = model.spec, model.posteriors[0]
    share = low.repeats / low.repeats.sum()
    if spec.family.is_exact:  # linear in the coefficients, and so exact
        before, after = (
            posterior.layout.design(rows).transposed_times(share) for rows in (low, high)
        )
        mixing = after - before
        mixing[: int(spec.intercept)] = 0
        offset = (
            0.0 if low.offset is None or high.offset is None else share @ (high.offset - low.offset)
        )
        return combination_row(model, mixing, float(offset), level)[None, :]
    count = int(np.clip(_EFFECT_ROW_DRAWS / max(len(low), len(posterior.mean)), 2000, 2**15))
    functions = Functions(spec, [posterior], count, np.random.default_rng(0))
    draws = sum(
        np.tensordot(functions.at(high[part]) - functions.at(low[part]), share[part], (1, 0))
        for part in slices(len(low), BLOCK_ELEMENTS // count)
    )
    weights = np.full(count, 1 / count)
    columns = floats(draws).reshape(count, -1).T
    return np.array([_row_of_draws(column, weights, level) for column in columns])


def _row_of_draws(draws: Array, weights: Array, level: float) -> Array:
    row, capped = (
        weighted_row(draws, weights, level),
        np.clip(draws, *np.quantile(draws, [1 - CAP, CAP])),
    )
    if row[1] > 3 * capped.std() > 0:
        warn_of_cap("effect")
        row[:2] = capped.mean(), capped.std()
    return row


def parameter_draws(model: Model, count: int, random: np.random.Generator) -> dict[str, Array]:
    """Joint draws of everything in the summary."""
    posterior, distribution = model.posteriors[0], coefficients(model.spec, model.posteriors)
    assert isinstance(distribution, Coefficients)
    components, draws, noise = posterior.draw(count, random)
    uniform = random.random((count, len(posterior.prior.scales)))
    scales = posterior.prior.reported(posterior.nodes.spread(components, uniform))
    if np.isfinite(posterior.degrees_of_freedom):
        scales[NOISE] = noise
    return dict(zip(distribution.names, distribution._report(draws), strict=True)) | scales
