"""The first pass over a model's rows, which measures their columns for the default priors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from credo.arrays import Array, floats
from credo.engine import plan
from credo.engine.approximation import Data, HeadStart
from credo.engine.factors.warm_start import head_start
from credo.engine.likelihood.likelihood import LARGE_ROWS, Likelihood
from credo.engine.likelihood.problem import Problem
from credo.engine.likelihood.sampling import Thinner
from credo.errors import CredoError
from credo.families.conditional import Conditional
from credo.model.resolve import needs_ties, resolve
from credo.model.specification import Specification
from credo.rows.chunked import Chunked
from credo.rows.moments import Moments, measure, moments_of
from credo.rows.shift import choose_shift
from credo.rows.sources import Rows, Source
from credo.rows.sufficient import sufficient_statistics
from credo.rows.ties import ties_of
from credo.threads import LARGE_MATRIX

_ONLY_ROUNDING = 1e-6  # an sd's share of the column's whole, whose square is lost in long sums


def aged(source: Source, forgetting: float) -> Source:
    """Return the rows with each weight times `forgetting`, once for every later row."""

    def weighted(rows: Rows, later: int) -> Rows:
        return rows.reweighted(forgetting ** (later + np.arange(len(rows) - 1.0, -1, -1)))

    if forgetting == 1:
        return source
    if isinstance(source, Rows):
        return weighted(source, 0)
    if not isinstance(source, Chunked):
        raise CredoError(
            "forgetting needs rows in order, which a cluster does not keep. Pass them in batches, "
            "to update or partial_fit."
        )
    count = sum(map(len, source.read()))

    def read() -> Iterator[Rows]:
        later = count
        for chunk in source.read():
            yield weighted(chunk, later := later - len(chunk))

    return Chunked(read)


def _compared_spreads(spec: Specification, rows: Source, moments: Moments) -> Array:
    """Return each column's sd among the rows that a conditional likelihood compares, or zero."""
    assert isinstance(rows, Rows)
    zeros, layout = np.zeros(len(spec.feature_names)), spec.layout(choose_shift(rows))
    variances = Likelihood(rows, layout, spec.family, len(rows)).expand(zeros).precision.diagonal()
    guide = spec.family.evaluate(layout.predictor(rows, zeros), rows.outcomes)[2]
    sds = np.sqrt(np.maximum(variances, 0) / (rows.repeats @ guide))
    return floats(np.where(sds > _ONLY_ROUNDING * moments.spread[: len(sds)], sds, 0.0))


def measured(spec: Specification, source: Source) -> Data:
    """Return the rows' moments, with their sufficient statistics if the model has those."""
    rows, with_ties = aged(source, spec.forgetting), needs_ties(spec)
    if isinstance(spec.family, Conditional):
        moments = measure(source, None, with_ties)
        return Data(replace(moments, compared=_compared_spreads(spec, source, moments)), rows)
    if not plan.has_statistics(spec):
        return Data(measure(source, None, with_ties), rows)
    statistics = sufficient_statistics(rows)
    if spec.forgetting == 1 and not spec.per_row and isinstance(source, Rows):
        ties = ties_of(source) if with_ties else None
        return Data(replace(moments_of(statistics, len(source)), ties=ties), rows, statistics)
    return Data(measure(source, statistics.shift, with_ties), rows, statistics)


def _with_gradient(spec: Specification, rows: Rows) -> Data | None:
    """On many rows, the pass that measures them takes the first gradient too."""
    shift = choose_shift(rows)
    likelihood = Likelihood(rows, spec.layout(shift), spec.family, len(rows)).with_samples()
    if not (likelihood.samples and (rough := measure(likelihood.samples[0], shift)).weight):
        return None
    problem = Problem(likelihood, resolve(spec, rough), rough)
    same = problem.prior.layout_near(likelihood.layout) is likelihood.layout
    if not (same and (found := head_start(problem, shift))):
        return None
    moments = replace(found[1], ties=ties_of(rows) if needs_ties(spec) else None)
    return Data(moments, rows, start=HeadStart(likelihood, found[0]))


def first_pass(spec: Specification, source: Source) -> Data:
    """As `measured`, with whatever else the same pass can do for a fit."""
    if not plan.holds_rows(spec):
        return measured(spec, source)
    # With many columns the pass saves little, and the sample's curvature is too large to keep.
    large = (
        isinstance(source, Rows) and len(source) >= LARGE_ROWS and source.X.shape[1] < LARGE_MATRIX
    )
    if large and isinstance(source, Rows) and plan.starts_in_first_pass(spec):
        return _with_gradient(spec, source) or measured(spec, source)
    if not isinstance(source, Chunked) or spec.forgetting < 1 or spec.levelled:
        return measured(spec, source)
    thinner, shift = Thinner(), source.peek(choose_shift)
    moments = measure(Chunked(lambda: thinner.taking_from(source.read())), shift, needs_ties(spec))
    likelihood = Likelihood(source, spec.layout(shift), spec.family, moments.rows)
    return Data(moments, source, start=HeadStart(likelihood.with_samples(thinner.sample())))
