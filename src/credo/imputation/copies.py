"""Completed copies of a table, and the pooled fit to them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from math import ceil, log

import numpy as np

from credo import limits
from credo.arrays import Indices
from credo.engine import plan
from credo.errors import CredoError, NotConvergedError, listing
from credo.fitted import Model
from credo.formula.encoding import Encoding
from credo.formula.expressions import column_name, expression
from credo.formula.holes import predictor_columns, rows_to_impute
from credo.imputation.chain import Chain, factor_labels, levels_of
from credo.imputation.covariates import describe
from credo.imputation.outcome import OutcomeModel
from credo.imputation.regressions import CovariateModel
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.progress import Progress
from credo.tables.columns import Chunk, is_dates, is_missing
from credo.updating.pooling import Pool

# Fits one completed table. For all but the first, it gets the specification to use.
FitCopy = Callable[[Chunk, Specification | None], Model]

# Standard errors of a mean, in posterior sds: where copies are cheap, where not, and at the most.
_AIMED_ERROR, _COSTLY_ERROR, _PROMISED_ERROR = 0.05, 0.07, 0.1
_FEWEST_COPIES = 32  # from which that error can be judged
_CORRELATION = 0.35  # between successive copies, that the sweeps between them aim for
# A coefficient with such a share of missing information, and such a correlation, has not settled.
_TELLING_SHARE, _UNSETTLED = 0.15, 0.7
_MOST_SWEEPS, _MOST_SETTLING = 60, 300  # between two copies, and before the first
_FEWEST_SETTLING = 4
_STUCK = 0.2  # the share of a column's cells that may never have moved
# A complete column gets a model too, for predictions, unless it or the table is larger than this.
_MOST_CLASSES, _MOST_COLUMNS, _MOST_ROWS = 30, 100, 5000


def _unsettled(names: list[str]) -> NotConvergedError:
    return NotConvergedError(
        f"The imputations of {listing(names)} did not settle, because the observed cells say too "
        "little about the missing ones. Leave out the emptiest columns, or add columns that "
        "predict them, with missing=credo.Impute(using=[...])."
    )


def rows_and_repeats(encoding: Encoding, whole: Chunk) -> tuple[Chunk, Indices]:
    """Return the rows to impute, and their numbers. One that stands for several gets repeated."""
    numbers = np.flatnonzero(rows_to_impute(encoding, whole))
    chunk, names = whole[numbers], predictor_columns(encoding)
    if "weights" not in encoding.extras or encoding.weight_kind != "frequency":
        return chunk, numbers
    weights = np.asarray(encoding.repeats(chunk))
    is_repeated = np.any([is_missing(chunk.columns[name]) for name in names], axis=0) & (
        weights > 1
    )
    if not is_repeated.any():
        return chunk, numbers
    column = column_name(expression(*encoding.extras["weights"]).tree)
    if not column or (weights[is_repeated] % 1).any():
        raise CredoError(
            "A row with missing values is imputed once for each of its repeats, so its weight must "
            "be a whole number, in a column of its own. Add that column, or give weight_kind."
        )
    counts = np.where(is_repeated, weights, 1)
    remedy = "Drop the incomplete rows with the largest weights."
    limits.require_memory(counts.sum() * len(chunk.columns), "The incomplete rows' repeats", remedy)
    chunk = replace(chunk, columns=chunk.columns | {column: weights / counts})
    rows = np.arange(chunk.length).repeat(counts.astype(np.intp))
    return chunk[rows], numbers[rows]


class Sampler:
    """The chain, with the models that it fits again at every sweep. It always has the same seed."""

    def __init__(self, encoding: Encoding, spec: Specification, chunk: Chunk) -> None:
        factors = {n: levels_of(own, chunk) for n, own in factor_labels(encoding, chunk).items()}
        codes = {name: own.codes for name, own in factors.items()}
        covariates = [
            describe(encoding, chunk, name, codes) for name in predictor_columns(encoding)
        ]
        self.random = np.random.default_rng(0)
        self.chain = Chain(encoding, chunk, covariates, factors, self.random, is_training=True)
        self.outcome = OutcomeModel.of(encoding, spec, self.chain.chunk)
        self.models = {name: self._chosen(name) for name in self.chain.cells}
        self.means: dict[str, CovariateModel] = {}  # over the sweeps since it settled
        self._dates = [name for name, own in chunk.columns.items() if is_dates(own)]
        self._sweeps = 0

    def _chosen(self, name: str) -> CovariateModel:
        chain, rows = self.chain, self.chain.distinct_rows(name)
        rows = np.setdiff1d(rows, chain.cells[name].rows) if name in chain.cells else rows
        given = chain.given(name, rows)
        return CovariateModel.chosen(chain.covariates[name], chain.values[name][rows], *given)

    def _fitted(self, model: CovariateModel, most: int) -> tuple[CovariateModel, CovariateModel]:
        chain, name = self.chain, model.covariate.name
        rows, weights = chain.distinct_rows(name), self.outcome.rows.weights
        if len(rows) > most and not model.of_class:  # a sample might miss a rare class
            rows = self.random.choice(rows, most, replace=False)
        weights = None if weights is None or model.covariate.constant_within else weights[rows]
        return model.fitted(
            chain.values[name][rows], *chain.given(name, rows), weights, self.random
        )

    def sweep(self, posterior: Posterior | None = None) -> float:
        """Draw the parameters and then every empty cell. `posterior` is that of the present table.

        Return its log evidence.
        """
        posterior = posterior or self.outcome.posterior(self.chain.chunk)
        likelihoods, self._sweeps = self.outcome.at_draw(posterior, self.random), self._sweeps + 1
        for name, model in self.models.items():
            drawn, mean = self._fitted(model, self.chain.chunk.length)
            self.means[name] = self.means.get(name, mean).toward(mean, 1 / self._sweeps)
            self.chain.move(drawn, likelihoods)
        return posterior.log_evidence

    def settle(self, sweeps: int) -> None:
        """Sweep until the outcome's fit to the table has stopped improving."""
        lag, evidences = sweeps + 2, list[float]()
        while len(evidences) < _FEWEST_SETTLING + 3 * sweeps or evidences[-1] > evidences[-1 - lag]:
            if len(evidences) > _MOST_SETTLING + 3 * sweeps:
                raise _unsettled(list(self.models))
            evidences.append(self.sweep())
        self._sweeps = 0

    def require_movement(self) -> None:
        amounts = (name for name, own in self.models.items() if own.of_amount and not own.of_class)
        exact = (name for name in amounts if not self.chain.covariates[name].is_whole)
        if stuck := [name for name in exact if self.chain.has_moved[name].mean() < 1 - _STUCK]:
            raise _unsettled(stuck)

    @property
    def usual_sweeps(self) -> int:
        """A sweep shrinks the memory of the last one by about the share of the missing values."""
        chain = self.chain
        share = max((len(own.rows) / chain.chunk.length for own in chain.cells.values()), default=0)
        return min(ceil(log(_CORRELATION) / log(max(share, 0.01))), _MOST_SWEEPS)

    def for_predictions(self) -> list[CovariateModel]:
        """Return a model for each column, at its posterior mean. Some have no regressions."""
        found = []
        for name, covariate in self.chain.covariates.items():
            is_small = len(covariate.classes) <= _MOST_CLASSES and name not in self._dates
            if name in self.means:
                found.append(self.means[name])
            elif is_small and len(self.chain.covariates) <= _MOST_COLUMNS:
                found.append(self._fitted(self._chosen(name), _MOST_ROWS)[1])
            else:
                found.append(CovariateModel(covariate))
        return found

    def tables(self, sweeps: int, fit: FitCopy | None, is_own: bool) -> Iterator[Model | None]:
        """Pause at each completed table, with its fit.

        If the sampler's model of the outcome `is_own`, that fit also serves for the next sweep.
        """
        self.settle(sweeps)
        spec = None
        for number in count(1):
            yield (model := fit(self.chain.chunk, spec) if fit else None)
            spec = replace(model.spec, copy=number) if model else None
            self.sweep(model.posteriors[0] if model and is_own else None)
            for _ in range(sweeps - 1):
                self.sweep()


def pooled(
    start: Callable[[], Sampler], fit: FitCopy, is_own: bool, copies: int | None
) -> tuple[Model, Sampler, int]:
    """Return the pooled model, the sampler, and the sweeps between two copies.

    `is_own` says that the sampler's model of the outcome is the analysis itself. If successive
    copies are too alike, all starts again with more sweeps.
    """
    sampler, progress = start(), Progress("fitting completed tables")
    sweeps, fewest = sampler.usual_sweeps, copies or _FEWEST_COPIES
    spec = sampler.outcome.spec
    aim = _AIMED_ERROR if plan.has_statistics(spec) and not spec.latent else _COSTLY_ERROR
    while sweeps <= _MOST_SWEEPS:
        models = filter(None, sampler.tables(sweeps, fit, is_own))
        pool = Pool(next(models), fewest)
        for number, model in enumerate(models, 2):
            pool.add(model)
            progress.report(f"at copy {number:,}")
            if number == _FEWEST_COPIES:
                shares, correlations = pool.dependence()
                if ((shares > _TELLING_SHARE) & (correlations > _UNSETTLED)).any():
                    break
            is_due = number >= fewest and (copies or number % 8 == 0)
            if is_due and (copies or number >= limits.COPIES or pool.error(True) < aim):
                if not copies and pool.error(True) > _PROMISED_ERROR:
                    raise _unsettled(list(sampler.models))
                sampler.require_movement()
                return pool.model(is_chain=True), sampler, sweeps
        sampler, sweeps = start(), 3 * sweeps
    raise _unsettled(list(sampler.models))
