"""A model with more rows, or with those of another model."""

from dataclasses import replace

from credo.engine import plan
from credo.engine.approximation import Data
from credo.engine.factors.errors import PROMISED
from credo.engine.findings import naming_causes
from credo.engine.first_pass import measured
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.sandwich.robust import Request
from credo.engine.summaries.stream import (
    DRIFT_LIMIT,
    Stream,
    SummarisedRows,
    capacity,
    total_curvature,
)
from credo.engine.summaries.whole import is_strict
from credo.errors import CredoError, CredoWarning, InexactUpdate
from credo.fitted import Model, check_specification, column_statistics, no_rows
from credo.linalg.quadratic import Quadratic
from credo.model.specification import Specification
from credo.posterior.covariances import InRowSpace
from credo.priors.coefficients import Weak
from credo.rows.chunked import Joined
from credo.rows.layout import Layout
from credo.rows.sources import Rows, Source, add
from credo.rows.sufficient import SufficientStatistics
from credo.threads import using_cores


def _without_summary(spec: Specification) -> CredoError:
    return CredoError(
        f"This {spec.family_name} model can be updated only while it holds all its rows. It holds "
        f"up to {capacity(no_rows(spec)):,}, in memory, and in a file only if saved with "
        "keep_rows=True. Fit all rows at once."
    )


def require_memory(model: Model) -> SufficientStatistics | Stream:
    """Return what the model keeps of its rows, or say why it has nothing."""
    if (memory := model.memory_with_skew) is not None:
        return memory
    (posterior, *_), spec = model.posteriors, model.spec
    posterior.covariances.require_whole("An update or a merge")
    if posterior.layout.is_sparse:
        raise CredoError(
            "A model with a series, a map, a known covariance or large crossed factors keeps no "
            "summary of its rows, so it cannot be updated or merged. Fit all rows at once."
        )
    if isinstance(posterior.covariances, InRowSpace):
        raise CredoError(
            "This model has more columns than rows and was saved without its rows, so it cannot "
            "be updated. Save it with keep_rows=True, or fit all rows at once."
        )
    if spec.groups and plan.can_be_tracked(replace(spec, per_row=())):
        raise CredoError(
            "This model with group terms was saved in format version 1, which kept too little of "
            "its rows for an update or a merge. Fit all rows again."
        )
    raise _without_summary(spec)  # it has a baseline or several modes, or is from an older file


def _unsolved(spec: Specification, source: Source) -> Model:
    with naming_causes(spec, source):
        data, columns = measured(spec, source), column_statistics(spec, source)
    if data.statistics:
        return Model(spec, data.moments, data.statistics, column_statistics=columns)
    assert isinstance(data.rows, Rows)
    return Model(spec, data.moments, Stream(None, data.rows.copy()), column_statistics=columns)


def begun(spec: Specification, source: Source) -> Model:
    """Return the model of a stream's first batch, which need not have a posterior yet."""
    small = isinstance(source, Rows) and len(source) <= capacity(source)
    if not (plan.has_statistics(spec) or (plan.holds_rows(spec) and small)):
        return Model.fit(spec, source)
    check_specification(spec)
    return _unsolved(spec, source)


def updated(model: Model, source: Source, widening: Request | None = None) -> Model:
    memory, spec = require_memory(model), model.spec
    if isinstance(source, Rows) and not len(source):
        return model
    buffered = isinstance(source, Rows) and plan.holds_rows(spec)
    if isinstance(memory, SufficientStatistics) or buffered:
        return merged(model, _unsolved(spec, source), widening)
    if spec.family.why_not_updated:
        raise _without_summary(spec)
    with naming_causes(spec, source):
        added = measured(spec, source)
        if spec.forgetting < 1:
            memory = memory.discounted(spec.forgetting**added.moments.rows)
        later = Model(spec, model.moments + added.moments, None, told=model.told)
        later.column_statistics = add(model.column_statistics, column_statistics(spec, source))
        rows = added.source if memory.buffer is None else Joined(memory.buffer, added.source)
        summary = later.solve(Data(later.moments, rows, earlier=memory.summarised), widening)
    if not isinstance(summary, SummarisedRows):
        raise _without_summary(spec)
    return replace(later, memory=Stream(summary), whole=None)


def _trim(model: Model, stream: Stream, widening: Request | None) -> None:
    """Summarise the rows that the buffer has no room for. That needs only the Gaussians."""
    spec, told = model.spec, model.told
    if spec.family.why_not_updated:
        raise _without_summary(spec)
    with naming_causes(spec):
        model.solve(None, widening, refine=False)
    (posterior,) = model.posteriors
    posterior.covariances.require_whole("A stream of more rows than it can hold")
    if posterior.modes is not None:
        raise _without_summary(spec)
    error = model.whole.skew_error if model.whole else 0.0
    with using_cores():
        model.memory = stream.trimmed(posterior, spec.family, error)
    if plan.needs_refining(spec.method, error) or posterior.is_unconverged:
        model.solved, model.told = None, told


def merged(model: Model, later: Model, widening: Request | None = None) -> Model:
    """With forgetting, the `later` model's rows count as arriving after the other's."""
    ours, theirs, spec = require_memory(model), require_memory(later), model.spec
    spec.require_same(later.spec)
    if spec.forgetting < 1:
        ours = ours.discounted(spec.forgetting**later.moments.rows)
    default = later.spec.default_slope_prior
    if isinstance(default, Weak) and default.scale > spec.default_slope_prior.scale:
        spec = replace(spec, default_slope_prior=default)  # the later rows needed it wider
    both = Model(spec, model.moments + later.moments, ours + theirs)  # type: ignore[operator]
    both.column_statistics = add(model.column_statistics, later.column_statistics)
    both.told = model.told + later.told
    if isinstance(both.memory, Stream) and both.memory.overfull:
        _trim(both, both.memory, widening)
    elif isinstance(theirs, Stream) and theirs.buffer is not None and not theirs.summarised:
        both.guess = _guess_with(model, theirs.buffer)
    if widening and both.solved is None:
        with naming_causes(spec):
            both.solve(None, widening)
    return both


def _summary_to_vet(model: Model) -> SummarisedRows | None:
    summarised = model.memory.summarised if isinstance(model.memory, Stream) else None
    inexact = summarised and plan.holds_rows(model.spec) and is_strict(model.spec, summarised)
    return summarised if inexact else None


def _guess_with(model: Model, rows: Rows) -> tuple[Layout, Quadratic] | None:
    """Return the rough posterior with more rows, which are expanded where it was last solved."""
    if not (_summary_to_vet(model) and model.guess) or model.spec.family.parameters:
        return None
    layout, guess = model.guess
    return layout, guess + Likelihood(rows, layout, model.spec.family, 0).expand(guess.point)


def inexactness(model: Model) -> list[CredoWarning]:
    """Return a finding if, after an update, the summary of older rows no longer serves.

    That needs a solution, unless one Newton step shows that the limits are still far off.
    """
    if not (summarised := _summary_to_vet(model)):
        return []
    if model.guess and summarised.lost_skew(weight := model.moments.weight) < PROMISED:
        layout, guess = model.guess
        mean = layout.move_coefficients(guess.normalised.mean, summarised.layout.shift)
        curvature = total_curvature(guess.precision, layout, model.moments)
        if summarised.error(mean, weight, curvature) < 0.75 * DRIFT_LIMIT:
            return []
    rough = model.roughly_solved()
    if whole := rough.whole:
        (posterior,), shift = rough.posteriors, whole.layout.shift
        prior = posterior.prior.at(posterior.weights @ posterior.nodes.points, shift)
        precision = whole.factor.precision + prior.precision
        model.guess = whole.layout, Quadratic(posterior.mean, 0.0, 0 * posterior.mean, precision)
    return [finding for finding in rough.findings if isinstance(finding, InexactUpdate)]


def refuse_if_inexact(model: Model) -> None:
    for finding in inexactness(model):
        raise CredoError(f"{finding} The update was refused, and the model is unchanged.")


def keeping_columns(model: Model) -> Model:
    """Return it with the columns' statistics apart from the summary, which forgetting reweights."""
    own = model.memory if isinstance(model.memory, SufficientStatistics) else None
    if model.spec.as_written is None or model.column_statistics:
        return model
    return replace(model, column_statistics=own)
