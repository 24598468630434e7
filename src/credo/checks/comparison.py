"""Rank models by leave-one-out and by evidence."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy  # it loads optimize, which is slow to import, on first use

from credo.arrays import Array, floats, log_sum_exp
from credo.checks.comparable import comparable
from credo.checks.loo import pointwise_loo, total_and_error
from credo.errors import CredoError, PriorWarning, listing, warn
from credo.fitted import Model
from credo.priors.hyperpriors import Conjugate
from credo.rows.partitioned import is_shuffled


def _stacking(pointwise: Array, weights: Array) -> Array:
    """The mixture weights with the best left-out log score."""
    usable = np.isfinite(pointwise).any(axis=1) & (weights > 0)
    densities = np.exp(pointwise[usable] - pointwise[usable].max(axis=1, keepdims=True))
    share = weights[usable] / weights[usable].sum()

    def loss(mix: Array) -> tuple[float, Array]:
        # With the sum as a penalty, the optimum sums to 1 unconstrained.
        mixed = densities @ mix + 1e-300
        return float(mix.sum() - share @ np.log(mixed)), 1 - (share / mixed) @ densities

    count = pointwise.shape[1]
    options = {"ftol": 1e-15, "gtol": 1e-10}
    start, bounds = np.full(count, 1 / count), [(1e-12, 1)] * count
    best = scipy.optimize.minimize(
        loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options=options
    ).x
    best[best < 1e-9] = 0
    return floats(best / best.sum())


def _measure(model: Model) -> tuple[bool, bool]:
    """What a model's densities are of: a mass at zero sets it apart too."""
    return model.spec.family.support.continuous, model.spec.family.support.has_zeros


def _improper_parts(model: Model) -> Hashable:
    """Evidences are comparable where their arbitrary constants are the same, and so cancel."""
    prior = model.posteriors[0].prior
    noise = prior.hyperparameters[0].prior if prior.noise_sd is None else None
    improper_noise = noise if isinstance(noise, Conjugate) and not noise.rate else None
    strata = model.spec.options.strata if model.spec.options.conditional else None
    return _measure(model), bool(prior.flat.any()), improper_noise, strata


def _evidences(models: Mapping[Any, Model], lacking: list[Any]) -> tuple[Array, list[str]]:
    flat = [name for name, model in models.items() if model.log_evidence is None or name in lacking]
    parts = {name: _improper_parts(model) for name, model in models.items() if name not in flat}
    common, count = Counter(parts.values()).most_common(1)[0] if parts else (None, 0)
    odd = [name for name, own in parts.items() if own != common or count == 1 < len(parts)]
    notes = []
    if flat:
        notes.append(
            f"The evidence of {listing(flat)} is left out: flat slopes and sampling weights have "
            "none."
        )
    if odd:
        notes.append(
            f"The evidence of {listing(odd)} is left out as not comparable: the models must share "
            "their improper priors (a flat intercept; a 1/sigma or flat noise), and all be "
            "continuous or all discrete. A partial likelihood compares only with one that has the "
            "same strata. Give them the same intercept and noise priors."
        )
    values = [np.nan if name in flat + odd else m.log_evidence for name, m in models.items()]
    return floats(values), notes


def compare(models: Mapping[Any, Any], *data: Any, **row_arguments: Any) -> pd.DataFrame:
    """Rank fitted models by how well they predict left-out rows.

    Parameters
    ----------
    models
        A dict of fits, estimators or pipelines of one outcome, by name.
    *data
        The training table, or `X, y` for estimators.
    **row_arguments
        The `sample_weight`, `offset` and `trials` that estimators had.

    Returns
    -------
    A data frame, best first: `elpd`, its gap to the best with a standard error, the
    stacking `weight`, and the evidence. Where that is left out, `attrs["notes"]` says why.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fits = {formula: credo.fit(formula, data) for formula in ("y ~ x", "y ~ I(x > 3)")}
    >>> credo.compare(fits, data).index[0]
    'y ~ x'
    """
    if not isinstance(models, Mapping):
        raise CredoError("models must be a dict of fitted models, by name.")
    models = comparable(models)
    if any(map(is_shuffled, data)):  # the models must meet the rows in one order
        if len(data) > 1:
            raise CredoError("X is shuffled anew each time. Persist its Dask frame, then split it.")
        data = (data[0].persist(),)
    columns, first = [], None
    for name, fitted in models.items():
        try:
            source, rows_used = fitted._compared_rows(*data, **row_arguments)
            values, weights = pointwise_loo(fitted._model, source)
        except CredoError as error:
            raise CredoError(f"Model {name!r}: {error}") from None
        first = first or (name, rows_used, weights)
        if not (np.array_equal(rows_used, first[1]) and np.array_equal(weights, first[2])):
            raise CredoError(
                f"{first[0]!r} and {name!r} were fitted to different rows or weights "
                f"({len(first[2]):,} and {len(weights):,} rows). Drop the rows with missing "
                "values first, and fit every model to what is left."
            )
        columns.append(values)
    pointwise = np.column_stack(columns)
    elpd = np.array([total_and_error(column, weights)[0] for column in columns])
    best = columns[int(elpd.argmax())]
    with np.errstate(invalid="ignore"):
        gaps = [np.where(column == best, 0.0, column - best) for column in columns]
    differences = np.array([total_and_error(gap, weights) for gap in gaps])
    lacking = [
        name for name, fitted in models.items() if getattr(fitted, "log_evidence", 0) is None
    ]
    evidence, notes = _evidences({name: fitted._model for name, fitted in models.items()}, lacking)
    if len({_measure(fitted._model) for fitted in models.values()}) > 1:
        notes.append(
            "A continuous model's density is set against the others' probabilities, which is "
            "fair only where the counts are large, or for a tweedie where no outcome is zero."
        )
    known = evidence[~np.isnan(evidence)]
    table = pd.DataFrame(
        {
            "elpd": elpd,
            "elpd_diff": differences[:, 0],
            "diff_se": differences[:, 1],
            "weight": _stacking(pointwise, weights),
            "log_evidence": evidence,
            "probability": np.exp(evidence - log_sum_exp(known)) if len(known) else evidence,
        },
        index=pd.Index(list(models), name="model"),
    ).sort_values("elpd", ascending=False, kind="stable")
    table.attrs["notes"] = notes
    for note in notes:
        warn(PriorWarning, note)
    return table
