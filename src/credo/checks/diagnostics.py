"""Warnings about a fitted model that an analyst would want before reading its table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.arrays import Array, floats, identity
from credo.engine.sandwich.robust import Request
from credo.errors import (
    CollinearityWarning,
    CredoError,
    CredoWarning,
    ModelFitWarning,
    PriorWarning,
    SeparationWarning,
    listing,
    warn,
)
from credo.families.links import Log
from credo.fitted import Model
from credo.model.assignment import assign
from credo.model.specification import Specification
from credo.posterior.coefficients import Coefficients
from credo.priors.coefficients import Weak
from credo.rows.sources import Rows, Source
from credo.terms.slopes import Ordered, is_shrinking

# Well under the usual rule of ten, so that only a hopeless fit draws the warning.
ROWS_A_COEFFICIENT, FEWEST_JUDGED = 2.5, 4
# A posterior that keeps 0.7 of the prior's sd has half of its precision from the prior. A right
# prior is 3.5 sds from the data in one coefficient of 2,000.
DOMINATED, CONTRADICTED = 0.7, 3.5
# A variance inflation of 200 is a multiple correlation of 0.9975. With more columns than this, the
# check's eigendecomposition would slow the fit.
INFLATION, _MOST_COLUMNS = 200.0, 500
_WIDENINGS = 4  # of the default prior, each by a factor of ten
_WELL_DETERMINED, _MOVED = 3.0, 1.0  # in the standard errors that the data alone give


def _few_rows(model: Model) -> bool:
    spec, moments, prior = model.spec, model.moments, model.posteriors[0].prior
    unshrunk = int(prior.where(lambda term: not (term.latent or is_shrinking(term))).sum())
    rows, what = spec.family.evidence_count(moments)
    if unshrunk < FEWEST_JUDGED or rows > ROWS_A_COEFFICIENT * unshrunk:
        return False
    warn(
        ModelFitWarning,
        f"There are only {rows:,.0f} {what} for {unshrunk:,} coefficients "
        f"({listing(spec.columns, 3)}): too few rows to estimate each on its own. "
        "prior=Shrinkage() will predict better.",
    )
    return True


def _fitted_coefficients(model: Model) -> Coefficients:
    """Of the centred columns, which are those that the priors are on."""
    spec = model.spec
    places = spec.fitted_places
    return Coefficients(
        model.posteriors[0], list(spec.fitted_names), identity(*[int(places[-1]) + 1] * 2)[places]
    )


def moved_by_weak_priors(model: Model) -> dict[int, float]:
    """The well-determined coefficients that `Weak` priors move, by so many standard errors.

    Dividing those priors out of the posterior shows where the data alone would put it. If the
    fit found separation, the data alone put it nowhere.
    """
    if any(isinstance(warning, SeparationWarning) for warning in model.findings):
        return {}
    spec, posterior = model.spec, model.posteriors[0]
    prior, width = posterior.prior, posterior.layout.width
    own = [
        at for _, columns, given in assign(spec).slopes if isinstance(given, Weak) for at in columns
    ]
    starts = spec.intercept + width * np.arange(spec.family.predictors)
    at = np.add.outer(starts, np.array(own, np.intp)).ravel()
    if not 0 < len(at) <= _MOST_COLUMNS or posterior.is_sketch:
        return {}
    sd = prior.sd_at(prior.start)[at]
    likeliest, white = int(posterior.weights.argmax()), np.zeros((prior.size, len(at)))
    white[at, np.arange(len(at))] = 1 / sd
    alone = floats(np.arange(len(posterior.weights)) == likeliest)
    covariance = white.T @ posterior.covariances.times(alone, white)
    moves = moves_of_weak_priors(covariance, (posterior.means[likeliest, at] - prior.mean[at]) / sd)
    return dict(zip(at[moves > _MOVED].tolist(), moves[moves > _MOVED].tolist(), strict=True))


def moves_of_weak_priors(covariance: Array, mean: Array) -> Array:
    """Take the posterior in units of those priors. A slope that is not well determined gets 0."""
    kept, vectors = np.linalg.eigh(covariance)
    kept = np.clip(kept, 1e-300, 1 - 1e-9)[..., None, :]
    move = np.vecdot(vectors, mean[..., None, :] @ vectors * kept / (1 - kept))
    error = np.sqrt(np.vecdot(vectors**2, kept / (1 - kept)))
    return floats(np.abs(move / error) * (np.abs(mean + move) > _WELL_DETERMINED * error))


def fitted_with_weak_default(
    spec: Specification, source: Source, widening: Request
) -> tuple[Model, dict[int, float]]:
    """The default prior is meant to be weak. Where it is not, it is widened for another fit.

    The second result is what the final priors still move, for `diagnose`.
    """
    for attempt in range(_WIDENINGS + 1):
        model, default = Model.fit(spec, source, widening), spec.default_slope_prior
        chosen = any(isinstance(p, Weak) and p is not default for *_, p in assign(spec).slopes)
        moved = moved_by_weak_priors(model)
        if attempt == _WIDENINGS or chosen or not moved:
            break
        spec = replace(spec, default_slope_prior=Weak(10 * default.scale))
    return model, moved


def _warn_of_moves(model: Model, moved: dict[int, float]) -> None:
    warn(
        PriorWarning,
        f"The Weak() prior moves {listing(dict.fromkeys(map(model.spec.name_of, moved)))} by "
        f"up to {max(moved.values()):.1f} of the data's own standard errors. Give it a larger "
        "scale. If an interaction or a power lacks its lower terms, centre its columns.",
    )


def _prior_against_data(model: Model, explained: bool) -> None:
    spec, posterior = model.spec, model.posteriors[0]
    prior, names, named = posterior.prior, np.array(spec.fitted_names), spec.fitted_places
    if prior.layout.predictors > 1 or posterior.mixture_weights is not None:
        return
    gives_way = prior.where(lambda term: is_shrinking(term) or term is prior.heavy_tailed)
    gives_way |= prior.where(lambda term: isinstance(term, Ordered))
    judged = ~(prior.flat | gives_way | prior.layout.moved(prior.size))[
        named
    ]  # not on zero's value
    first, count = int(spec.intercept), len(spec.columns)
    judged[first : first + count] &= np.logical_not(model.moments.constant[:count])
    after = _fitted_coefficients(model)
    sd = prior.sd_at(posterior.weights @ posterior.nodes.points)[named]
    kept = np.divide(after.std(), sd, where=judged, out=np.zeros(len(sd)))
    # Given the prior, the posterior mean has the variance that the data took away.
    surprise = np.abs(after.mean() - prior.mean[named]) / (
        sd * np.sqrt(np.maximum(1 - kept**2, 0.01))
    )
    if (conflict := judged & (surprise > CONTRADICTED)).any():
        warn(
            PriorWarning,
            f"The prior contradicts the data for {listing(names[conflict])}: they are up to "
            f"{surprise[conflict].max():.0f} sds apart, and the posterior is a compromise that "
            "fits neither. Check the prior's units, or widen it.",
        )
    if (dominated := kept > DOMINATED).any() and not explained:
        warn(
            PriorWarning,
            f"The prior dominates the data for {listing(names[dominated])}: the posterior is "
            "nearly as wide as the prior, so the result mostly repeats what was assumed.",
        )


def _near_collinearity(model: Model) -> bool:
    spec = model.spec
    if (
        not 1 < len(spec.columns) <= _MOST_COLUMNS
        or spec.outcomes
        or model.posteriors[0].prior.residuals  # alike visits tie their coefficients together
        or not model.posteriors[0].has_variance
        or model.posteriors[0].is_sketch
    ):
        return False
    first = int(spec.intercept)
    slopes = slice(first, first + len(spec.columns))
    covariance = _fitted_coefficients(model).cov()[slopes, slopes]
    sd = np.sqrt(covariance.diagonal())
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    inflation = vectors**2 @ (1 / np.maximum(values, 1e-15))
    if (tangled := inflation > INFLATION).sum() > 1:
        warn(
            CollinearityWarning,
            f"Columns {listing(np.array(spec.columns)[tangled])} are nearly collinear, so their "
            "separate coefficients are poorly determined, though their joint effect is not.",
        )
    return bool(tangled.sum() > 1)


def _unlogged_offset(model: Model, source: Source) -> None:
    """Whether counts follow the log of a positive offset far better than the offset itself."""
    family, posterior = model.spec.family, model.posteriors[0]
    if family.support.continuous or family.dimensions > 1 or not isinstance(family.link, Log):
        return
    layout, mean = posterior.layout, posterior.mean

    def sums(rows: Rows) -> Array:
        """Of the counts, against each kind of offset, and the rows where it has no log."""
        offset = floats(rows.offset)
        counts, logged = rows.weigh(rows.outcome), np.log(np.where(offset > 0, offset, 1.0))
        rest = layout.predictor(rows, mean) - offset
        rates = [rows.repeats @ family.link.inverse(rest + each) for each in (offset, logged)]
        return np.array([counts.sum(), counts @ (logged - offset), *rates, (offset <= 0).sum()])

    total, gain, as_given, logged, negative = source.reduce(sums)
    if not negative and gain + total * np.log(as_given / logged) > max(10, 0.05 * total):
        raise CredoError(
            "The offset looks unlogged: the counts follow its logarithm far better, and an offset "
            "is added to the log of the mean. Give that column as exposure= in place of offset=."
        )


def diagnose(
    model: Model,
    source: Source | None,
    logged_offset: bool,
    moved: dict[int, float],
) -> None:
    """Warn of what the fit itself did not find. A cause that it has named is not told again."""
    causes = CollinearityWarning | SeparationWarning
    explained = _few_rows(model) or any(isinstance(warning, causes) for warning in model.findings)
    if moved:
        _warn_of_moves(model, moved)
    else:
        _prior_against_data(model, explained or _near_collinearity(model))
    if source is None:
        return
    if "offset" in model.spec.per_row and not logged_offset:
        _unlogged_offset(model, source)


def still_standing(
    earlier: Sequence[CredoWarning], later: Sequence[CredoWarning]
) -> list[CredoWarning]:
    """The warnings about rows that an updated model no longer holds, unless `later` repeats one."""
    kept = {type(warning): warning for warning in reversed(earlier) if warning.lasting}
    repeated = {type(warning) for warning in later if warning.lasting}
    return [warning for kind, warning in kept.items() if kind not in repeated]
