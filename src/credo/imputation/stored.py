"""What a fit keeps of its imputation, and how that completes other tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.fitted import Model
from credo.formula.encoding import Encoding
from credo.formula.holes import has_outcome, predictor_columns
from credo.imputation.chain import Chain, factor_labels, levels_of
from credo.imputation.covariates import Covariate
from credo.imputation.outcome import OutcomeModel
from credo.imputation.regressions import CovariateModel, Regression
from credo.tables.base import Wanted
from credo.tables.columns import Chunk, is_missing

SHARE, IS_FURTHER = "\0share", "\0further"  # columns of `with_shares`; no table has such names
_SETTLING = 12  # sweeps at fixed parameters, after which the start is forgotten
_SLOWEST = 0.98  # of the shares explained, so that a prediction takes at most a few seconds


def _has_usable_outcomes(encoding: Encoding, chunk: Chunk) -> bool:
    """Whether it has outcomes, and with them all else that their likelihood needs."""
    wanted, known = encoding.wanted(training=True), has_outcome(encoding, chunk)
    needed = set(wanted.names) - {*predictor_columns(encoding), *encoding.columns_of("weights")}
    if not (known.any() and needed <= chunk.columns.keys()):
        return False
    return not any(
        is_missing(chunk.columns[n])[known].any() for n in needed - set(wanted.may_be_empty)
    )


@dataclass(frozen=True, eq=False)
class Completions:
    """Several values for each empty cell of a table."""

    first: Chunk  # the table with the first of them
    count: int
    columns: list[tuple[Covariate, Indices, Array]]  # with its empty rows, and completions x rows

    @cached_property
    def rows(self) -> Indices:
        """Those that have an empty cell."""
        return np.unique(np.concatenate([np.zeros(0, np.intp), *(own[1] for own in self.columns)]))

    def of(self, rows: Indices, completions: Indices) -> Chunk:
        """Return these rows once for each of these completions."""
        chunk = self.first[np.tile(rows, len(completions))]
        for covariate, empty, values in self.columns:
            own = np.flatnonzero(np.isin(rows, empty))
            places = (own + len(rows) * np.arange(len(completions))[:, None]).ravel()
            chosen = values[np.ix_(completions, empty.searchsorted(rows[own]))]
            chunk = covariate.written(chunk, places, chosen.ravel())
        return chunk

    def of_columns(self, names: Sequence[str]) -> "Completions":
        first = replace(self.first, columns={name: self.first.columns[name] for name in names})
        return Completions(first, self.count, [own for own in self.columns if own[0].name in names])

    def with_shares(self) -> Chunk:
        """Return the table, followed by its incomplete rows at each further completion."""
        rows, length = self.rows, self.first.length
        if not len(rows):
            return self.first
        numbers = np.append(np.arange(length), np.tile(rows, self.count - 1))
        chunk, shares = self.first[numbers], np.where(np.isin(numbers, rows), 1 / self.count, 1.0)
        for covariate, empty, values in self.columns:
            places = length + rows.searchsorted(empty) + len(rows) * np.c_[: self.count - 1]
            chunk = covariate.written(chunk, places.ravel(), values[1:].ravel())
        marks = {SHARE: shares, IS_FURTHER: floats(np.arange(len(numbers)) >= length)}
        return replace(chunk, columns=chunk.columns | marks)


@dataclass(frozen=True, eq=False)
class Imputation:
    """It holds regressions and counts, and no rows."""

    models: list[CovariateModel]
    sweeps: int  # between two copies
    holes: dict[str, int]  # by column
    incomplete: int  # rows
    without_outcome: int
    using: tuple[str, ...] = ()
    # If there are such auxiliary columns, the analysis with them added, for the last copy.
    encoding: Encoding | None = None
    model: Model | None = None

    def as_data(self) -> dict[str, Any]:
        def of(model: CovariateModel) -> dict[str, Any]:
            parts = {"of_class": model.of_class, "of_amount": model.of_amount}
            fields = ("specification", "coefficients", "sds")
            return {"covariate": dict(vars(model.covariate))} | {
                name: own and {field: getattr(own, field) for field in fields}
                for name, own in parts.items()
            }

        own = {"models": list(map(of, self.models))}
        return vars(self) | own | {"encoding": self.encoding and self.encoding.as_data()}

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Imputation":
        models = [
            CovariateModel(
                Covariate(**own["covariate"]),
                *(own[name] and Regression(**own[name]) for name in ("of_class", "of_amount")),
            )
            for own in data["models"]
        ]
        encoding = data["encoding"] and Encoding(**data["encoding"])
        return replace(Imputation(**data), models=models, encoding=encoding)

    @property
    def columns(self) -> list[str]:
        """Those in which an empty cell can be filled."""
        return [own.covariate.name for own in self.models if own.of_class or own.of_amount]

    def wanted(self, encoding: Encoding) -> Wanted:
        """Return all the columns that help to impute."""
        return (self.encoding or encoding).wanted(training=True)

    def with_any_values(self, encoding: Encoding, chunk: Chunk) -> Chunk:
        return self._chain(self.encoding or encoding, chunk).chunk

    def _chain(self, encoding: Encoding, chunk: Chunk) -> Chain:
        regressions = (own for model in self.models for own in (model.of_class, model.of_amount))
        known = {g.name: g.levels for own in regressions if own for g in own.specification.groups}
        labels = factor_labels(encoding, chunk)
        factors = {name: levels_of(own, chunk, known.get(name, ())) for name, own in labels.items()}
        covariates = [own.covariate for own in self.models]
        return Chain(encoding, chunk, covariates, factors, np.random.default_rng(0), False)

    def _without_outcomes(self, chain: Chain, count: int) -> Iterator[None]:
        """Pause at each completion. A cell's last draws are stratified."""
        models, random = self._of_empty(chain), chain.random
        sizes = {name: (2, len(own.first)) for name, own in chain.cells.items()}
        strata = {
            name: random.permuted(np.tile(np.arange(count), (*size, 1)), axis=2)
            for name, size in sizes.items()
        }
        # Columns that are missing together, and that predict each other well, move slowly.
        counts = np.bincount(np.concatenate([own.rows for own in chain.cells.values()]))
        together = (
            own.covariate
            for own in models
            if counts[chain.cells[own.covariate.name].rows].max() > 1
        )
        sweeps = max((1 / (1 - min(own.explained, _SLOWEST)) for own in together), default=0)
        for at in range(count):
            for model in models * int(sweeps * (1 if at else _SETTLING)):
                chain.draw(model, random.random(sizes[model.covariate.name]))
            for model in models:
                chain.draw(model, (strata[model.covariate.name][..., at] + 0.5) / count)
            yield

    def _with_outcomes(self, chain: Chain, count: int, analysis: Model) -> Iterator[None]:
        outcome = OutcomeModel.of(chain.encoding, analysis.spec, chain.chunk)
        for at in range(-_SETTLING, count):
            likelihoods = outcome.at_draw(analysis.posteriors[0], chain.random)
            for model in self._of_empty(chain):
                chain.move(model, likelihoods)
            if at >= 0:
                yield

    def _of_empty(self, chain: Chain) -> list[CovariateModel]:
        return [own for own in self.models if own.covariate.name in chain.cells]

    def completions(
        self, encoding: Encoding, chunk: Chunk, count: int, analysis: Model | None = None
    ) -> Completions:
        """With the `analysis`, they agree with whatever outcomes the table has."""
        chain = self._chain(self.encoding or encoding, chunk)
        # An auxiliary column that the table lacks is imputed only for the sake of the others.
        names = [name for name in self.columns if len(chain.holes[name]) and name not in self.using]
        values = {name: np.empty((count, len(chain.holes[name]))) for name in names}
        first, states = chain.chunk, self._without_outcomes(chain, count)
        if analysis and _has_usable_outcomes(chain.encoding, chain.chunk):
            states = self._with_outcomes(chain, count, self.model or analysis)
        for at, _ in enumerate(states if names and chain.cells else range(count)):
            first = first if at else chain.chunk
            for name in names:
                values[name][at] = chain.values[name][chain.holes[name]]
        first = replace(chunk, columns=chunk.columns | {n: first.columns[n] for n in names})
        columns = [(chain.covariates[name], chain.holes[name], values[name]) for name in names]
        return Completions(first, count, columns)
