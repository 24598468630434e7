"""`Model`: the fitted object that `credo.fit` and the estimators share."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from credo.engine import plan
from credo.engine.approximation import Data
from credo.engine.findings import naming_causes, refuse_constant_outcome, refuse_uncompared_terms
from credo.engine.first_pass import first_pass
from credo.engine.infer import infer
from credo.engine.sandwich.robust import Request
from credo.engine.sandwich.robustness import Robustness
from credo.engine.summaries.from_draws import with_skew
from credo.engine.summaries.stream import Stream, SummarisedRows, capacity
from credo.errors import CredoError, CredoWarning, unrepeated
from credo.linalg.quadratic import Quadratic
from credo.model.assignment import assign
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.rows.chunked import Mapped
from credo.rows.layout import Layout
from credo.rows.moments import Moments, measure
from credo.rows.sources import Rows, Source
from credo.rows.sufficient import SufficientStatistics, sufficient_statistics
from credo.terms.slopes import Uniform
from credo.threads import using_cores


def no_rows(spec: Specification) -> Rows:
    groups = tuple(term.no_rows() for term in spec.levelled)
    return Rows(np.zeros((0, len(spec.feature_names))), np.zeros(0), groups=groups)


def column_statistics(spec: Specification, source: Source) -> SufficientStatistics | None:
    """Return them for centred columns, whose moments must follow when the centres move."""
    reweighted = spec.noise_differs_by_row or spec.forgetting < 1
    if spec.as_written is None or (plan.has_statistics(spec) and not reweighted):
        return None
    plain = partial(replace, noise_sd=None)
    rows = plain(source) if isinstance(source, Rows) else Mapped(source, plain)
    return sufficient_statistics(rows)


def require_weight(weight: float) -> None:
    if not weight:
        raise CredoError(
            "There are no rows to fit: every weight is zero. Give some rows a positive weight."
        )


def check_specification(spec: Specification) -> None:
    """Refuse a bad prior or method before the first pass over the rows."""
    assign(spec)
    plan.check_method(spec)


@dataclass(frozen=True, eq=False)
class Pooling:
    """What a model knows of the completed tables whose posteriors it mixes."""

    copies: int
    error: float  # the largest simulation error of a coefficient's mean, in its posterior sds
    between: dict[str, float]  # by row of the summary: the variance that the missing values add
    widened: Posterior | None  # the mixture of the copies' robust posteriors, if any differs


@dataclass(eq=False)
class Model:
    """A specification, what is kept of the rows, and the posteriors.

    An update returns a new model, so a failed one loses nothing. Its posteriors are worked out when
    they are first read, so a stream may pass through states that have none.
    """

    spec: Specification
    moments: Moments
    memory: SufficientStatistics | Stream | None
    solved: tuple[Posterior, ...] | None = None
    whole: SummarisedRows | None = None  # all rows as one factor, for saving without them
    column_statistics: SufficientStatistics | None = None
    told: tuple[str, ...] = ()  # the classes of its findings, and of those of earlier states
    robustness: Robustness = field(default_factory=Robustness)
    pooling: Pooling | None = None
    findings: tuple[CredoWarning, ...] = ()
    news: list[CredoWarning] = field(default_factory=list)  # findings that no one has warned of yet
    # While it is unsolved: a rough Gaussian posterior, which spares an update a solution.
    guess: tuple[Layout, Quadratic] | None = None

    @staticmethod
    def fit(spec: Specification, source: Source, widening: Request | None = None) -> "Model":
        check_specification(spec)
        with using_cores(), naming_causes(spec, source):
            data = first_pass(spec, source)
            refuse_constant_outcome(spec, data.moments)
            refuse_uncompared_terms(spec, data.moments)
            model = Model(spec, data.moments, None)
            summary, rows, posterior = model.solve(data, widening), data.rows, model.posteriors[0]
            if posterior.is_sketch or posterior.layout.is_sparse or spec.family.unit_name:
                return model
            if plan.holds_rows(spec) and isinstance(rows, Rows) and len(rows) <= capacity(rows):
                model.memory = Stream(None, rows.copy())
            else:
                model.memory = Stream(summary) if isinstance(summary, SummarisedRows) else summary
            model.column_statistics = column_statistics(spec, source) if model.memory else None
        return model

    def solve(
        self, data: Data | None = None, widening: Request | None = None, refine: bool = True
    ) -> SufficientStatistics | SummarisedRows | None:
        """Find the posteriors, by default from its memory. Return the summary of all the rows."""
        require_weight(self.moments.weight)
        if data is None and isinstance(self.memory, Stream):
            rows = no_rows(self.spec) if self.memory.buffer is None else self.memory.buffer
            data = Data(self.moments, rows, earlier=self.memory.summarised)
        elif data is None:
            assert not isinstance(self.memory, Stream)
            data = Data(self.moments, statistics=self.memory)
        with using_cores():
            posteriors, summary, self.robustness, self.findings = infer(
                self.spec, data, widening, refine
            )
        self.whole = (
            summary if isinstance(summary, SummarisedRows) and plan.holds_rows(self.spec) else None
        )
        self.news, self.solved = unrepeated(self.findings, self.told), posteriors
        self.told = tuple(sorted({*self.told, *(type(own).__name__ for own in self.findings)}))
        return summary

    @property
    def posteriors(self) -> tuple[Posterior, ...]:
        """One for each outcome column of the linear model; else one."""
        if self.solved is None:
            with naming_causes(self.spec):
                self.solve()
        assert self.solved is not None
        return self.solved

    def roughly_solved(self) -> "Model":
        """Return it with a posterior, which need not have been refined."""
        if self.solved is not None:
            return self
        with naming_causes(self.spec):
            (model := replace(self)).solve(refine=False)
        return model

    @property
    def widened(self) -> "Model":
        """The model that answers questions. Checks and updates need this one's own posterior."""
        stretched = any(own.stretch is not None for own in self.robustness.widenings)
        return self._stretched if stretched or (self.pooling and self.pooling.widened) else self

    @cached_property
    def _stretched(self) -> "Model":
        if self.pooling and (widened := self.pooling.widened):
            pooling = replace(self.pooling, widened=None)
            return replace(self, solved=(widened,), robustness=Robustness(), pooling=pooling)
        pairs = zip(self.posteriors, self.robustness.widenings, strict=True)
        solved = tuple(p if own.stretch is None else p.stretched(own.stretch) for p, own in pairs)
        return replace(self, solved=solved, robustness=Robustness())

    @property
    def log_evidence(self) -> float | None:
        prior = self.posteriors[0].prior
        is_flat = any(isinstance(term, Uniform) for term in prior.terms[self.spec.intercept :])
        if is_flat or self.pooling:
            return None
        total = float(sum(posterior.log_evidence for posterior in self.posteriors))
        return None if self.posteriors[0].is_sketch else total

    @cached_property
    def memory_with_skew(self) -> SufficientStatistics | Stream | None:
        """Its memory. If that is only a summary, draws from the posterior add its skew."""
        memory = self.memory
        if isinstance(memory, Stream) and memory.summarised and self.solved and not self.holds_rows:
            return Stream(with_skew(memory.summarised, self.solved[0]))
        return memory

    @property
    def holds_rows(self) -> bool:
        return isinstance(self.memory, Stream) and self.memory.buffer is not None

    def for_saving(self, keep_rows: bool) -> "Model":
        """Return it solved, and without training rows unless they are wanted."""
        self.posteriors  # noqa: B018
        model = replace(self, guess=None)
        if self.holds_rows and not keep_rows:
            model.memory = Stream(self.whole) if self.whole else None
            model.column_statistics = self.column_statistics if self.whole else None
        if (ties := self.moments.ties) and not keep_rows:
            model.moments = replace(self.moments, ties=ties.common(self.moments.weight))
        model.robustness = self.robustness.for_saving(model.memory is not None, keep_rows)
        return model

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no more of the rows than a model file does by default."""
        return vars(self.for_saving(keep_rows=False) if self.solved or self.holds_rows else self)

    def __deepcopy__(self, memo: object) -> "Model":
        """A copy keeps its rows. A model is never changed, so the two can share their parts."""
        return replace(self)

    def require_training_rows(self, source: Source, purpose: str) -> None:
        self.posteriors[0].covariances.require_whole(purpose)
        if self.pooling:
            raise CredoError(
                f"{purpose} is not available after imputation. The imputed values were drawn with "
                "the outcomes known, so they would flatter any prediction of those outcomes. "
                "Compare models on the complete rows, with missing='drop', or on rows that were "
                "held out."
            )
        if self.spec.forgetting < 1:
            raise CredoError(
                f"{purpose} needs a model without forgetting, in which every row still has its "
                "full weight. Fit it again with forgetting=1."
            )
        with naming_causes(self.spec, source):
            given = measure(source)
        if not self.moments.describes_same_rows(given):
            found = f"{given.weight:,.10g} rows, not {self.moments.weight:,.10g}"
            if np.isclose(given.weight, self.moments.weight):
                found = "other values"
            raise CredoError(
                f"{purpose} needs the model's training rows, and these are not the same: they hold "
                f"{found}. Give the same rows and outcome, with their weights, offset and trials."
            )
