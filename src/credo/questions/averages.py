"""Expected outcomes averaged over rows, and their differences and ratios (Robins, 1986)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, floats, slices
from credo.errors import CredoError
from credo.fitted import Model
from credo.limits import require_memory
from credo.posterior.coefficients import Coefficients
from credo.posterior.derived import Drawn, JointDraws, Quantities
from credo.posterior.draws import Draws
from credo.predictive.choose import is_linear
from credo.predictive.interpolated import mean_by_draw
from credo.predictive.predictor import new_level_variances, with_new_levels
from credo.questions.derived import ratios
from credo.rows.sources import Rows
from credo.threads import in_order

RATIOS = ("ratio", "odds_ratio")
# Expected outcomes that one question may compute, about half a second's worth, and the values that
# its draws may hold.
_EVALUATIONS, _STORED = 2.5e7, 2**24
_OTHER_SIGN = 1e-3  # the chance at which a denominator counts as able to be zero


class Setting(NamedTuple):
    """The rows, cell after cell, with some columns set. Each has its share of its cell."""

    rows: Rows
    shares: Array  # for a slope, over the step in the column
    plain_shares: Array


class Sample(NamedTuple):
    """How a survey drew the rows."""

    units: Indices  # each row's cluster, or its own number
    spreads: Array  # what multiplies a row's share, where it stands for several independent ones


@dataclass(frozen=True, eq=False)
class Question:
    """Averages are numbered by setting, then by cell. A result is one, or compares two."""

    settings: Callable[[], Iterator[Setting]]
    count: int  # of settings
    starts: Indices  # of each cell's rows, and their end
    population: tuple[bool, ...]  # by group term: whether its effects are averaged out
    after: Indices
    before: Indices | None
    scale: str
    log_unit: float | None  # of a logged outcome
    sample: Sample | None  # if the rows are one, their average is uncertain too

    @property
    def averages(self) -> int:
        return self.count * (len(self.starts) - 1)


def either_side(x: Array, spread: float) -> tuple[Array, Array]:
    """Return the points of a central difference. Near zero its step shrinks, as a log needs."""
    step = np.clip(1e-4 * np.abs(x), 1e-8 * spread, 1e-4 * spread) + 4 * np.spacing(np.abs(x))
    return x - step, x + step


def affordable_draws(model: Model, rows: float, results: int = 1) -> int:
    size, family = max(model.posteriors[0].prior.size, results), model.spec.family
    cost = family.mean_cost * family.dimensions
    return int(np.clip(min(_EVALUATIONS / rows / cost, _STORED / size), 1024, 2**15))


def predictors(model: Model, draws: JointDraws, rows: Rows) -> Array:
    """A new level has the same effects in every block of rows."""

    def normals(term: int, predictor: int, levels: Indices, shape: tuple[int, int]) -> Array:
        seeds = ([term, level, 1 + predictor] for level in levels)
        return np.array([np.random.default_rng(seed).standard_normal(shape) for seed in seeds])

    return with_new_levels(
        model.posteriors[0], rows, Draws(draws.values, draws.components, ""), normals
    )


def expected(model: Model, draws: JointDraws, rows: Rows, population: tuple[bool, ...]) -> Array:
    """The expected outcome of one trial: rows x draws, or rows x classes x draws."""
    posterior, family = model.posteriors[0], model.spec.family.at(draws.parameters)
    pairs = list(zip_longest(rows.groups, population))
    a = predictors(
        model, draws, replace(rows, groups=tuple(g.known() if out else g for g, out in pairs))
    )
    if any(population):
        averaged = replace(rows, groups=tuple(g if out else g.known() for g, out in pairs))
        return family.averaged(a, new_level_variances(posterior, averaged)[..., draws.components])
    return mean_by_draw(family, a, replace(rows, trials=None).outcomes[:, None])


def _drawn_averages(model: Model, question: Question, draws: JointDraws) -> Array:
    """Averages x classes x draws."""
    count, starts = len(draws.components), question.starts
    cells = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    classes = max(len(model.spec.classes), 1)
    remedy = "Ask for fewer values, cells or draws."
    require_memory(
        max(question.averages, len(question.after)) * classes * count, "The draws", remedy
    )
    totals = np.zeros((question.count, len(starts) - 1, classes * count))
    parts = list(
        slices(len(cells), BLOCK_ELEMENTS // (count * max(classes, model.spec.family.dimensions)))
    )
    for total, setting in zip(totals, question.settings(), strict=True):

        def of_part(part: slice, setting: Setting = setting) -> Array:
            values = expected(model, draws, setting.rows[part], question.population)
            places = (cells[part] - cells[part.start], np.arange(len(values)))
            shares = sparse.csr_array((setting.shares[part], places))
            return floats(shares @ values.reshape(len(values), -1))

        for part, sums in zip(parts, in_order(of_part, parts, small=False), strict=True):
            total[cells[part.start] :][: len(sums)] += sums
    return totals.reshape(-1, classes, count)


def _sampling_roots(model: Model, question: Question) -> Array:
    """Averages x classes x k: a root of the covariance that comes from which rows were drawn.

    It is that of a weighted mean (Binder, 1983), of the expected outcomes at the posterior mean.
    """
    posterior, starts, sample = model.posteriors[0], question.starts, question.sample
    assert sample is not None
    node = np.array([posterior.weights.argmax()])
    at_mean = JointDraws(node, posterior.mean[:, None], posterior.parameters[node])
    count, classes = int(sample.units.max()) + 1, max(len(model.spec.classes), 1)
    require_memory(
        count * question.averages * classes, "The rows' influence", "Ask for fewer cells."
    )
    parts = []
    for rows, shares, plain in question.settings():
        values = expected(model, at_mean, rows, question.population).reshape(len(rows), classes)
        for own in (slice(*ends) for ends in pairwise(starts)):
            terms = shares[own, None] * values[own]
            terms = (terms - np.outer(plain[own], terms.sum(axis=0))) * sample.spreads[own, None]
            parts += [np.bincount(sample.units[own], column, count) for column in terms.T]
    root = floats(np.linalg.qr(np.transpose(parts), mode="r")).T
    return floats(root * np.sqrt(count / max(count - 1, 1))).reshape(question.averages, classes, -1)


def _sampling_noise(roots: Array, count: int) -> Array:
    """Fixed draws come in opposite pairs. A pair shares its noise, which is so uncorrelated."""
    half = np.random.default_rng(1).standard_normal((roots.shape[-1], -(-count // 2)))
    if count > 4:
        half = (half - half.mean(axis=1, keepdims=True)) / half.std(axis=1, keepdims=True)
    return floats(roots @ np.tile(half, 2)[:, :count])


def _drawn_results(model: Model, question: Question, draws: JointDraws) -> Array:
    """Results x draws, with each result's classes together."""
    averages = _drawn_averages(model, question, draws)
    if question.sample:
        averages += _sampling_noise(_sampling_roots(model, question), averages.shape[-1])
    results = averages[question.after]
    if question.before is not None:
        before = averages[question.before]
        with np.errstate(all="ignore"):
            if question.scale not in RATIOS:
                results = results - before
            elif question.log_unit:
                results = np.exp(question.log_unit * (results - before))
            elif question.scale == "odds_ratio":
                results = results / before * (1 - before) / (1 - results)
            else:
                _refuse_zero(before)
                results = results / before
        if np.isnan(results).any():
            raise CredoError(
                "In some draws an average overflows, so the comparison is "
                "undefined. Set narrower priors, or use groups='typical' or scale='difference'."
            )
    return results.reshape(-1, results.shape[-1])


def _refuse_zero(denominators: Array) -> None:
    negative = (denominators < 0).mean(axis=-1)
    if (chance := np.minimum(negative, 1 - negative).max()) > _OTHER_SIGN:
        raise CredoError(
            "The ratio's denominator can be zero: the mean that it divides by has the other sign "
            f"with a chance of {chance:.1%}, so the ratio has no useful interval. Use "
            "scale='difference'. For a positive outcome, fit family='gamma' or its logarithm."
        )


def _linear_results(model: Model, question: Question) -> Coefficients | None:
    """Where the outcome is the predictor, averages are sums of the coefficients, and so exact."""
    posterior, features, constants = model.posteriors[0], [], []
    layout, size = posterior.layout, posterior.prior.size
    remedy = "Ask for fewer values or cells at a time."
    require_memory(max(question.averages, len(question.after)) * size, "The averages", remedy)
    for rows, shares, _ in question.settings():
        pairs = zip_longest(rows.groups, question.population)
        if any(not averaged and (group.codes >= group.levels).any() for group, averaged in pairs):
            return None
        for start, stop in pairwise(question.starts):
            own = rows[start:stop]
            features.append(layout.design(own).transposed_times(shares[start:stop]))
            constants.append(0.0 if own.offset is None else shares[start:stop] @ own.offset)
    table = np.column_stack([floats(features), floats(constants)])
    table = table[question.after] - (0 if question.before is None else table[question.before])
    # The features are measured from the layout's shift already.
    unmoved = replace(posterior, layout=replace(layout, shift=0 * layout.shift))
    added: Array | float = 0.0
    if question.sample:
        roots = _sampling_roots(model, question)[:, 0]
        roots = roots[question.after] - (0 if question.before is None else roots[question.before])
        added = (roots**2).sum(axis=1)
    return Coefficients(unmoved, [""] * len(table), table[:, :-1], table[:, -1], added)


def results(model: Model, question: Question) -> Quantities:
    ratio = question.scale in RATIOS
    linear = is_linear(model.spec.family) and (question.log_unit or not ratio)
    if linear and (sums := _linear_results(model, question)):
        return ratios(model, sums, question.log_unit) if ratio else sums
    cost = question.count * question.starts[-1] * (4 if any(question.population) else 1)
    count = affordable_draws(model, cost, max(question.averages, len(question.after)))
    draws = JointDraws.even(model.posteriors[0], count)
    bounded = bool(model.spec.family.support.most_classes) and not ratio
    return Drawn(_drawn_results(model, question, draws), draws.white, bounded)


def result_draws(
    model: Model, question: Question, count: int, random: np.random.Generator
) -> Array:
    """Draws x results."""
    return _drawn_results(model, question, JointDraws.plain(model.posteriors[0], count, random)).T
