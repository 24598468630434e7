"""The analysis of many simulated studies at one look, by a batch where that can be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b

import numpy as np
from scipy.special import softmax

from credo.analysis.analysis import Analysis
from credo.analysis.widening import request
from credo.arrays import Array, Indices, Mask, dense, floats
from credo.checks.batches import has_moved_prior
from credo.checks.diagnostics import fitted_with_weak_default
from credo.engine import plan
from credo.engine.batch.marginals import Marginals, Mixed
from credo.engine.batch.solve import Solved
from credo.engine.batch.stack import Batch
from credo.engine.sandwich.robust import Request
from credo.errors import CredoError, collecting_warnings
from credo.model.mixtures import choices
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.planning.rules import BELOW, Questions
from credo.posterior.coefficients import Coefficients
from credo.rows.moments import Moments, measure
from credo.rows.sources import Rows
from credo.tables.base import ChunkTable
from credo.tables.columns import Chunk

_REMEMBERED = 10_000  # answers of the ordinary engine, which are a few megabytes
_FEW_KINDS = 8  # of rows, as in a trial without covariates


def _require_enough_rows(spec: Specification, rows: Rows, moments: Moments) -> None:
    columns = dense(rows.X[:, : len(spec.columns)])
    columns = columns - columns.mean(axis=0) * spec.intercept
    sizes = np.linalg.norm(columns, axis=0)
    count = len(spec.columns) + spec.intercept
    if len(rows) < count + bool(spec.family.parameters):
        raise CredoError(f"They are too few for its {count} coefficients.")
    roles, columns = spec.layout(moments.mean).roles, columns / (sizes + (sizes == 0))
    predictors = np.zeros(len(sizes)) if roles is None else roles.columns[: len(sizes)]
    parts = (columns[:, predictors == own] for own in np.unique(predictors))
    if any(np.linalg.matrix_rank(own, 1e-8) < own.shape[1] for own in parts):
        idle = [name for name, size in zip(spec.columns, sizes, strict=True) if not size]
        raise CredoError(
            (f"{idle[0]!r} has one value in them all" if idle else "Their columns are collinear")
            + ". The rows of design are taken in order, so let its arms alternate."
        )


@dataclass(frozen=True, eq=False)
class Look:
    """The first so many rows of a study."""

    analysis: Analysis  # with its columns settled
    size: int
    # For a batch: the model, its rows and their moments with any outcomes, and how to widen it.
    batch: tuple[Specification, Rows, Moments, Request] | None
    kinds: Indices | None  # if there are few: rows of one kind differ only in their counted outcome

    @staticmethod
    def of(analysis: Analysis, plain: Analysis, chunk: Chunk) -> "Look":
        """`plain` is the analysis without censoring, whose limits made-up outcomes would pass."""
        with collecting_warnings():
            encoding, selection = plain.learn(ChunkTable(chunk))
        spec, rows = plain.specification(encoding), encoding.rows(selection.whole(), True)
        moments, look = measure(rows), Look(analysis, chunk.length, None, None)
        _require_enough_rows(spec, rows, moments)
        is_plain = analysis.roles == plain.roles and "weights" not in encoding.extras
        if not (
            is_plain and all(plan.can_be_batched(s, resolve(s, moments)) for _, s in choices(spec))
        ):
            return look
        widening = request(encoding, plain.robustness(encoding), selection, rows, 1.0)
        if (dependence := widening.dependence) and dependence.units:
            return look
        coded = widening.rows if isinstance(widening.rows, Rows) else rows
        look = replace(look, batch=(spec, coded, moments, widening))
        others = (own for own in (rows.offset, rows.trials) if own is not None)
        kinds = np.unique(
            np.column_stack([dense(rows.X), np.zeros(len(rows)), *others]),
            axis=0,
            return_inverse=True,
        )[1].ravel()
        if (
            spec.family.support.continuous
            or (dependence and dependence.times)
            or kinds.max() >= _FEW_KINDS
        ):
            return look
        return replace(look, kinds=kinds)

    def _distinct(self, y: Array) -> tuple[Batch | None, Indices, Indices]:
        """Return the distinct studies, the number of the first of each, and each study's place.

        If the rows are of a few kinds, a study is just a tally of each kind's outcomes.
        """
        every = np.arange(len(y))
        if not self.batch:
            return None, every, every
        source, span = self.batch[1], y.max() + 1
        if self.kinds is None or not span * (self.kinds.max() + 1) < self.size:
            return Batch.of_outcomes(source, y), every, every
        examples, span = np.unique(self.kinds, return_index=True)[1], int(span)
        cells, size = y.astype(np.intp) + span * self.kinds, span * len(examples)
        cells += size * every[:, None]
        tallies = np.bincount(cells.ravel(), minlength=size * len(y)).reshape(-1, size)
        tallies, first, places = np.unique(tallies, True, True, axis=0)
        kinds, outcomes = np.divmod(seen := np.flatnonzero(tallies.any(axis=0)), span)
        batch = Batch.of_tallies(
            source, examples[kinds], floats(outcomes), floats(tallies[:, seen])
        )
        return batch, first, places.ravel()

    def _of_batch(self, questions: Questions, level: float, batch: Batch) -> tuple[Array, Mask]:
        assert self.batch
        spec, _, moments, widening = self.batch
        weights, models = zip(*choices(spec), strict=True)
        each = [Solved.of(own, moments, batch, widening) for own in models]
        with np.errstate(all="ignore"):
            marginals = [[own.marginals(terms) for own in each] for _, terms in questions.sums]
            is_good = np.all([own.is_good & ~has_moved_prior(own) for own in each], axis=0)
            found: list[Marginals] = [own[0] for own in marginals]
            if len(each) > 1:
                evidences = np.column_stack([own.posteriors.log_evidence for own in each])
                shares = softmax(np.nan_to_num(evidences) + np.log(weights), axis=1)
                found = [Mixed(shares, own) for own in marginals]
                is_good[[at for own in each for at in own.widenings]] = (
                    False  # one stretch serves all
                )
            answers = [
                _answer(found[at], kind, value, level) for kind, at, value in questions.asked
            ]
        return np.column_stack(answers), is_good

    def _of_one(self, questions: Questions, level: float, chunk: Chunk) -> Array:
        analysis = self.analysis
        with collecting_warnings():
            encoding, rows = analysis.learn(ChunkTable(chunk))
            source = rows.as_source(partial(encoding.rows, training=True))
            widening = request(
                encoding, analysis.robustness(encoding), rows, source, analysis.forgetting
            )
            model = fitted_with_weak_default(analysis.specification(encoding), source, widening)[0]
        weights = floats([own for _, own in questions.sums]) @ model.spec.reporting
        found = Coefficients(model.widened.posteriors[0], [n for n, _ in questions.sums], weights)
        lower, upper = found.interval(level)
        table = {"mean": found.mean(), "sd": found.std(), "lower": lower, "upper": upper}
        return floats(
            [
                (found.cdf(v) if kind == BELOW else table[kind])[at]
                for kind, at, v in questions.asked
            ]
        )

    def answers(
        self,
        questions: Questions,
        level: float,
        y: Array,
        table: Callable[[Array, int], Chunk],
        known: dict[bytes, Array | str],
    ) -> tuple[Array, dict[int, str]]:
        """Return studies x questions, and the message of each study that could not be fitted.

        `y` is studies x rows, and `table` makes the table of one study from its outcomes and
        number. `known` remembers what the ordinary engine made of tables that are likely to come
        again.
        """
        batch, first, places = self._distinct(y := y[:, : self.size])
        found, is_good = np.zeros((len(first), len(questions.asked))), np.zeros(len(first), bool)
        if batch:
            found, is_good = self._of_batch(questions, level, batch)
        failures: dict[int, str] = {}
        for at in np.flatnonzero(~is_good).tolist():
            outcomes = y[first[at]]
            if self.kinds is not None:  # in order within each kind, so that equal studies are equal
                outcomes = outcomes.copy()
                outcomes[self.kinds.argsort(kind="stable")] = outcomes[
                    np.lexsort((outcomes, self.kinds))
                ]
            if (own := known.get(key := blake2b(outcomes.tobytes()).digest())) is None:
                try:
                    own = self._of_one(questions, level, table(outcomes, first[at]))
                except CredoError as error:
                    own = str(error)
                known.update(
                    {key: own} if self.kinds is not None and len(known) < _REMEMBERED else {}
                )
            found[at] = np.nan if isinstance(own, str) else own
            if isinstance(own, str):
                failures |= dict.fromkeys(np.flatnonzero(places == at).tolist(), own)
        return found[places], failures


def _answer(marginals: Marginals, kind: str, value: float, level: float) -> Array:
    if kind in ("lower", "upper"):
        return marginals.ppf(0.5 + level / (2 if kind == "upper" else -2))
    return marginals.cdf(value) if kind == BELOW else floats(getattr(marginals, kind))
