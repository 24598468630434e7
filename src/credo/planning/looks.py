"""The analysis of many simulated studies at one look, by a batch where that can be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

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
    alike: list[Indices] | None  # sets of rows that differ only in their outcomes, if those are few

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
        return replace(look, alike=[np.flatnonzero(kinds == at) for at in range(kinds.max() + 1)])

    def _of_batch(self, questions: Questions, level: float, y: Array) -> tuple[Array, Mask]:
        assert self.batch
        spec, rows, moments, widening = self.batch
        weights, models = zip(*choices(spec), strict=True)
        each = [Solved.of(own, moments, Batch.of_outcomes(rows, y), widening) for own in models]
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
        y, places, first = y[:, : self.size], np.arange(len(y)), np.arange(len(y))
        if self.alike:  # the order within such a set does not matter, so many studies are the same
            y = y.copy()
            for rows in self.alike:
                y[:, rows] = np.sort(y[:, rows], axis=1)
            keys = np.ascontiguousarray(y).view(f"V{y.itemsize * self.size}").ravel()
            _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        found, is_good = np.zeros((len(first), len(questions.asked))), np.zeros(len(first), bool)
        if self.batch:
            found, is_good = self._of_batch(questions, level, y[first])
        failures: dict[int, str] = {}
        for at in np.flatnonzero(~is_good).tolist():
            if (own := known.get(key := y[first[at]].tobytes())) is None:
                try:
                    own = self._of_one(questions, level, table(y[first[at]], first[at]))
                except CredoError as error:
                    own = str(error)
                known.update({key: own} if self.alike and len(known) < _REMEMBERED else {})
            found[at] = np.nan if isinstance(own, str) else own
            if isinstance(own, str):
                failures |= dict.fromkeys(np.flatnonzero(places == at).tolist(), own)
        return found[places], failures


def _answer(marginals: Marginals, kind: str, value: float, level: float) -> Array:
    if kind in ("lower", "upper"):
        return marginals.ppf(0.5 + level / (2 if kind == "upper" else -2))
    return marginals.cdf(value) if kind == BELOW else floats(getattr(marginals, kind))
