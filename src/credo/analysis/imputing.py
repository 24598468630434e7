"""A fit whose missing predictors are imputed, and the completed tables behind it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from credo.analysis.fitted_formula import FittedFormula
from credo.analysis.widening import request, with_term
from credo.arrays import Array, Indices
from credo.engine.sandwich.robustness import Robustness
from credo.errors import CredoError, CredoWarning, collecting_warnings, issue
from credo.fitted import Model
from credo.formula.encoding import Encoding
from credo.formula.expressions import quoted
from credo.formula.holes import has_outcome
from credo.formula.missing import incomplete
from credo.imputation.chain import Chain
from credo.imputation.copies import Sampler, pooled, rows_and_repeats
from credo.imputation.covariates import Covariate
from credo.imputation.settings import Impute
from credo.imputation.stored import Imputation
from credo.model.specification import Specification
from credo.tables.base import Selection, Table, Wanted
from credo.tables.columns import Chunk, Labels, is_dates
from credo.tables.opening import open_table

if TYPE_CHECKING:
    from credo.analysis.analysis import Analysis

_MANY_LEVELS = 12  # above which an auxiliary column enters as a group term


def _with_auxiliaries(analysis: "Analysis", table: Table, names: list[str]) -> "Analysis":
    """They join the outcome's model too. Else one that echoes the outcome would count twice."""
    terms = []
    for name, column in table.select(Wanted(names)).whole().columns.items():
        is_many = isinstance(column, Labels) and len(column.names) > _MANY_LEVELS
        terms.append(f"(1 | {quoted(name)})" if is_many and not is_dates(column) else quoted(name))
    return replace(analysis, formula=with_term(analysis.formula, " + ".join(terms)))


def _whole(encoding: Encoding, table: Table) -> Chunk:
    return table.select(encoding.wanted(training=True)).whole()


def _later_copy(
    encoding: Encoding, spec: Specification, setting: Robustness, chunk: Chunk
) -> Model:
    rows = encoding.rows(chunk, training=True)
    return Model.fit(
        spec, rows, request(encoding, setting, Selection.of(chunk), rows, spec.forgetting)
    )


def _usual_findings(each: list[tuple[CredoWarning, ...]], told: set[type]) -> list[CredoWarning]:
    """Return one of each class that a third of the copies share, and that was not `told`."""
    counts = Counter(kind for own in each for kind in set(map(type, own)) - told)
    examples = {type(finding): finding for own in each for finding in own}
    return [own for kind, own in examples.items() if 3 * counts[kind] >= len(each)]


def fit_imputed(analysis: "Analysis", table: Table, settings: Impute) -> FittedFormula:
    encoding = wider = analysis.learn(table)[0]
    used = {table.find(name) for name in encoding.wanted(training=True).names}
    if using := [
        name for name in dict.fromkeys(map(table.find, settings.using)) if name not in used
    ]:
        with collecting_warnings():  # those about the analysis's own columns have been given
            wider = _with_auxiliaries(analysis, table, using).learn(table)[0]
    whole = _whole(wider, table)
    chunk, later = rows_and_repeats(wider, whole)[0], list[tuple[CredoWarning, ...]]()

    def fit(copy: Chunk, spec: Specification | None) -> Model:
        if spec is None:
            later.clear()
            return analysis.model(encoding, Selection.of(copy))
        model = _later_copy(encoding, spec, analysis.robustness(encoding), copy)
        later.append(model.findings)
        return model

    start = partial(Sampler, wider, analysis.specification(wider), chunk)
    kept = whole[np.flatnonzero(has_outcome(wider, whole))]
    own = {name: kept.columns[name] for name in encoding.wanted(training=True).names}
    lacking, holes = incomplete(replace(kept, columns=own))
    if holes:
        with collecting_warnings() as found:
            model, sampler, sweeps = pooled(start, fit, not using, settings.copies)
        for finding in (*found, *_usual_findings(later, set(map(type, found)))):
            issue(finding)
    else:
        sampler, sweeps = start(), 0
        model = fit(sampler.chain.chunk, None)
        if sampler.models:  # an auxiliary column has holes
            sampler.settle(1)
    imputation = Imputation(
        sampler.for_predictions(),
        sweeps,
        dict(holes),
        int(lacking.sum()),
        whole.length - kept.length,
    )
    if using:
        last = sampler.outcome.posterior(sampler.chain.chunk)
        stored = Model(sampler.outcome.spec, model.moments, None, (last,))
        imputation = replace(imputation, using=tuple(using), encoding=wider, model=stored)
    return FittedFormula(model, encoding, analysis.missing_mode, (), table.options, imputation)


def _as_frame(table: Table, data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data

    def series(column: Any) -> Any:
        if not isinstance(column, Labels):
            return column
        labels = pd.Categorical.from_codes(column.codes, column.names, column.order == "ordered")
        return labels if column.order in ("own", "ordered") else np.asarray(labels, object)

    columns = table.select(Wanted(table.names)).whole().columns
    return pd.DataFrame({name: series(column) for name, column in columns.items()})


def _filled(column: "pd.Series[Any]", covariate: Covariate, seen: Array, values: Array) -> Any:
    """Return the column with these values. A class is copied from a row that has it."""
    changed, rows = np.flatnonzero(np.isnan(seen) & ~np.isnan(values)), np.arange(len(column))
    if covariate.scale:
        column = column if pd.api.types.is_numeric_dtype(column) else pd.Series(seen, column.index)
        return column.where(np.isnan(values) | ~np.isnan(seen), np.nan_to_num(values))
    distinct, first = np.unique(seen, return_index=True)
    rows[changed] = first[distinct.searchsorted(values[changed])]
    return column.iloc[rows].set_axis(column.index)


def _states(fit: FittedFormula, chunk: Chunk, count: int) -> Iterator[Chain]:
    """Run the fit's chain again, and yield it at each completed table."""
    imputation, model = fit.imputation, fit.model
    assert imputation
    sampler = Sampler(imputation.encoding or fit.encoding, (imputation.model or model).spec, chunk)

    def refit(copy: Chunk, spec: Specification | None) -> Model:
        return Model.fit(spec or model.spec, fit.encoding.rows(copy, training=True))

    tables = sampler.tables(max(imputation.sweeps, 1), None if imputation.using else refit, True)
    return (sampler.chain for _ in islice(tables, count))


def completed_tables(fit: FittedFormula, data: Any, copies: int | None) -> list[pd.DataFrame]:
    if not (imputation := fit.imputation):
        raise CredoError("This fit imputed nothing. Fit it again with missing='impute'.")
    count = Impute(copies=copies).copies or (fit.model.pooling.copies if fit.model.pooling else 1)
    encoding = imputation.encoding or fit.encoding
    table = open_table(data, fit.options, encoding.wanted(training=True).names)
    whole, frame = _whole(encoding, table), _as_frame(table, data)
    chunk, numbers = rows_and_repeats(encoding, whole)
    others = np.flatnonzero(~has_outcome(encoding, whole))
    rest = imputation.completions(fit.encoding, whole[others], count) if len(others) else None
    order: Indices = np.argsort(rows := np.append(numbers, others), kind="stable")
    labels = dict(zip(map(str, frame.columns), frame.columns, strict=True))
    frame, found = frame.iloc[rows[order]], []
    if len(rows) > whole.length:  # each repeat of an incomplete row now has a row of its own
        (name,) = encoding.columns_of("weights")
        weights = np.append(chunk.columns[name], whole[others].columns[name])[order]  # type: ignore[arg-type]
        frame = frame.assign(**{labels[table.find(name)]: weights})
    for at, chain in enumerate(_states(fit, chunk, count)):
        found.append(copy := frame.copy())
        later = rest.of(np.arange(len(others)), np.array([at])) if rest else whole[others]
        for name, covariate in chain.covariates.items():
            if np.isnan(seen := covariate.read(whole)[rows[order]]).any():
                values = np.append(chain.values[name], covariate.read(later))[order]
                label = labels[table.find(name)]
                copy[label] = _filled(frame[label], covariate, seen, values)
    return found
