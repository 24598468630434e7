"""A fitted model: its specification, what it keeps of the rows, and its posteriors."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from credo import limits
from credo.algebra.quadratic import Quadratic
from credo.design.chunked import Chunked, Joined, Mapped
from credo.design.groups import Grouping
from credo.design.layout import Layout
from credo.design.moments import Moments, measure, moments_of
from credo.design.rows import Rows, Source, add
from credo.design.sufficient import SufficientStatistics, sufficient_statistics
from credo.design.ties import ties_of
from credo.distributions.posterior import Posterior
from credo.errors import CredoError, CredoWarning, Unconverged, collecting_warnings, issue_news
from credo.inference.end_error import PROMISED
from credo.inference.from_draws import with_skew
from credo.inference.likelihood import Likelihood
from credo.inference.plan import needs_refining, plan_for_size
from credo.inference.stream import DRIFT_LIMIT, Retired, Stream, capacity, total_curvature
from credo.model.assignment import assign
from credo.model.explain import naming_causes, refuse_constant_outcome, warn_of_columns
from credo.model.infer import Solution, infer
from credo.model.resolve import needs_ties, resolve
from credo.model.robustness import Robustness
from credo.model.specification import Specification
from credo.model.starting import measure_and_start
from credo.model.summarising import is_strict
from credo.priors.coefficients import Weak
from credo.terms.slopes import Uniform
from credo.threads import using_cores


def aged(source: Source, forgetting: float) -> Source:
    """With each row's weight times `forgetting`, once for every later row."""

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


def no_rows(spec: Specification) -> Rows:
    groups = tuple(
        Grouping(
            np.zeros(0, np.intp), np.zeros((0, len(term.effects))), len(term.levels), term.basis
        )
        for term in spec.groups
    )
    groups += tuple(
        Grouping(np.zeros(0, np.intp), np.zeros((0, 1)), f.nodes, f.basis) for f in spec.fields
    )
    return Rows(np.zeros((0, len(spec.feature_names))), np.zeros(0), groups=groups)


def _digest(spec: Specification, source: Source) -> tuple[Moments, SufficientStatistics | None]:
    """The moments of the rows, and for the linear model their summary."""
    if not spec.family.is_exact or spec.levelled:
        return measure(source, None, needs_ties(spec)), None
    summary = sufficient_statistics(aged(source, spec.forgetting))
    if spec.forgetting == 1 and not spec.per_row and isinstance(source, Rows):
        ties = ties_of(source) if needs_ties(spec) else None
        return replace(moments_of(summary, len(source)), ties=ties), summary
    return measure(source, summary.shift, needs_ties(spec)), summary


def _column_statistics(spec: Specification, source: Source) -> SufficientStatistics | None:
    """For centred columns, whose moments must follow when more rows move the centres."""
    reweighted = spec.noise_differs_by_row or spec.forgetting < 1
    own_summary_serves = spec.family.is_exact and not (reweighted or spec.levelled)
    if spec.as_written is None or own_summary_serves:
        return None
    plain = partial(replace, noise_sd=None)
    return sufficient_statistics(
        plain(source) if isinstance(source, Rows) else Mapped(source, plain)
    )


def _large_linear(spec: Specification, source: Source) -> tuple[Moments, Solution] | None:
    """The linear model without its summary of the rows, where that is too large or not wanted."""
    wide = 8 * len(spec.columns) ** 2 > limits.MATRIX_BYTES
    if not (wide or spec.method == "matrix_free"):
        return None
    if spec.outcome_columns or "noise_sd" in spec.per_row:
        if spec.method == "matrix_free":
            raise CredoError(
                "method='matrix_free' takes one outcome, and one noise_sd for all rows."
            )
        return None
    moments, rows = measure(source, None, needs_ties(spec)), aged(source, spec.forgetting)
    require_weight(moments.weight)
    if plan_for_size(spec.family, resolve(spec, moments), spec.method, rows) is None:
        return None
    return moments, infer(spec, moments, rows)


def require_weight(weight: float) -> None:
    if not weight:
        raise CredoError(
            "There are no rows to fit: every weight is zero. Give some rows a positive weight."
        )


@dataclass(eq=False)
class Model:
    """Never changed once made: an update returns a new model, so a failed one loses nothing.

    After an update the posteriors are worked out when first read, so a stream may pass through
    states that have none.
    """

    spec: Specification
    moments: Moments
    memory: SufficientStatistics | Stream | None
    solved: tuple[Posterior, ...] | None = None
    whole: Retired | None = None  # all rows as one factor, for saving without them
    column_statistics: SufficientStatistics | None = None
    told: tuple[str, ...] = ()  # the classes of the warnings that it and its forebears gave
    robustness: Robustness = field(default_factory=Robustness)  # `model/robust.py` sets it
    # While it is unsolved: a rough Gaussian posterior, which `vet` reads in place of a solution.
    guess: tuple[Layout, Quadratic] | None = None

    @staticmethod
    def fit(spec: Specification, source: Source) -> "Model":
        with using_cores(), naming_causes(spec, source), collecting_warnings() as found:
            assign(spec)  # a bad prior fails before the first pass
            model = (Model._linear if spec.family.is_exact else Model._glm)(spec, source)
            if model.memory is not None:
                model.column_statistics = _column_statistics(spec, source)
        model._tell(found, model.posteriors)
        return model

    def _tell(self, found: list[CredoWarning], solved: tuple[Posterior, ...]) -> None:
        """Gaussians that did not converge are no answer, though exact draws may start from them."""
        unconverged = [warning for warning in found if isinstance(warning, Unconverged)]
        if unconverged and not all(posterior.draws for posterior in solved):
            raise CredoError(*unconverged[0].args)
        found = [warning for warning in found if warning not in unconverged]
        told = self.told
        self.told = tuple(sorted({*told, *(type(warning).__name__ for warning in found)}))
        issue_news(found, told)

    @staticmethod
    def _linear(spec: Specification, source: Source) -> "Model":
        if large := _large_linear(spec, source):
            return Model(spec, large[0], None, large[1].posteriors)
        moments, summary = _digest(spec, source)
        require_weight(moments.weight)
        if summary is None:
            posteriors, whole = infer(spec, moments, aged(source, spec.forgetting))
            memory = None if posteriors[0].layout.is_sparse else Stream(whole)
            return Model(spec, moments, memory, posteriors)
        posteriors = infer(spec, moments, summary).posteriors
        warn_of_columns(spec, moments, posteriors[0].prior, summary)
        return Model(spec, moments, summary, posteriors)

    @staticmethod
    def _glm(spec: Specification, source: Source) -> "Model":
        moments, start = measure_and_start(spec, source)
        require_weight(moments.weight)
        refuse_constant_outcome(spec, moments)
        rows = aged(source, spec.forgetting)
        (posterior,), whole = infer(spec, moments, rows, start=start)
        kept = not (posterior.is_sketch or posterior.layout.is_sparse)
        memory = Stream(whole) if kept and whole else None
        if kept and isinstance(rows, Rows) and len(rows) <= capacity(rows):
            memory = Stream(None, rows.copy())
        return Model(spec, moments, memory, (posterior,), whole)

    @staticmethod
    def begun(spec: Specification, source: Source) -> "Model":
        """A model of a stream's first batch, which need not have a posterior yet."""
        if not spec.family.is_exact and not (
            isinstance(source, Rows) and len(source) <= capacity(source)
        ):
            return Model.fit(spec, source)
        assign(spec)
        return Model._unsolved(spec, source)

    @staticmethod
    def _unsolved(spec: Specification, source: Source) -> "Model":
        with naming_causes(spec, source):
            moments, summary = _digest(spec, source)
            columns = _column_statistics(spec, source)
        if summary is not None:
            return Model(spec, moments, summary, column_statistics=columns)
        rows = aged(source, spec.forgetting)
        assert isinstance(rows, Rows)
        return Model(spec, moments, Stream(None, rows.copy()), column_statistics=columns)

    @property
    def posteriors(self) -> tuple[Posterior, ...]:
        """One for each outcome column of the linear model; else one."""
        if self.solved is None:
            with using_cores(), naming_causes(self.spec):
                self._solve()
        assert self.solved is not None
        return self.solved

    def roughly_solved(self) -> "Model":
        """With Gaussians that were not refined, and without warnings."""
        if self.solved is not None:
            return self
        model = replace(self)
        with using_cores(), naming_causes(self.spec), collecting_warnings():
            model._solve(refine=False)
        return model

    @property
    def widened(self) -> "Model":
        """The model that answers questions. Checks and updates need this one's own posterior."""
        stretched = any(own.stretch is not None for own in self.robustness.widenings)
        return self._stretched if stretched else self

    @cached_property
    def _stretched(self) -> "Model":
        pairs = zip(self.posteriors, self.robustness.widenings, strict=True)
        solved = tuple(p if own.stretch is None else p.stretched(own.stretch) for p, own in pairs)
        return replace(self, solved=solved, robustness=Robustness())

    @property
    def log_evidence(self) -> float | None:
        prior = self.posteriors[0].prior
        if any(isinstance(term, Uniform) for term in prior.terms[self.spec.intercept :]):
            return None
        total = float(sum(posterior.log_evidence for posterior in self.posteriors))
        return None if self.posteriors[0].is_sketch else total

    def _solve(self, more: Source | None = None, refine: bool = True) -> None:
        require_weight(self.moments.weight)
        with collecting_warnings() as found:
            solved, whole = self._solution(more, refine)
        self._tell([w for w in found if refine or not isinstance(w, Unconverged)], solved)
        self.solved, self.whole = solved, whole

    def _solution(self, more: Source | None, refine: bool) -> Solution:
        if isinstance(self.memory, SufficientStatistics):
            return infer(self.spec, self.moments, self.memory)
        assert self.memory is not None
        rows = self.memory.buffer if more is None else more
        rows = no_rows(self.spec) if rows is None else rows
        return infer(self.spec, self.moments, rows, self.memory.retired, refine=refine)

    def _without_summary(self) -> CredoError:
        return CredoError(
            f"This {self.spec.family_name} model has no summary of its rows, so it takes more only "
            f"while it holds them all: up to {capacity(no_rows(self.spec)):,}, in memory, and in a "
            "file only if saved with keep_rows=True. Fit all rows at once."
        )

    def require_memory(self) -> SufficientStatistics | Stream:
        if self.memory is None:
            self.posteriors[0].covariances.require_whole("An update or a merge")
            if self.posteriors[0].layout.is_sparse:
                raise CredoError(
                    "A model with a series, a map, a known covariance or large crossed factors "
                    "keeps no summary of its rows, so it cannot be updated or merged. Fit all "
                    "rows at once."
                )
            if self.spec.is_general:  # with a baseline or several modes, or from an earlier release
                raise self._without_summary()
            if self.spec.groups:
                raise CredoError(
                    "This model with group terms was saved in format version 1, which kept too "
                    "little of its rows for an update or a merge. Fit all rows again."
                )
            raise CredoError(
                "This model has more columns than rows and was saved without its rows, so it "
                "cannot be updated. Save it with keep_rows=True, or fit all rows at once."
            )
        return self._memory_with_skew

    @cached_property
    def _memory_with_skew(self) -> SufficientStatistics | Stream:
        memory = self.memory
        assert memory is not None
        if isinstance(memory, Stream) and memory.retired and self.solved and not self.holds_rows:
            return Stream(with_skew(memory.retired, self.solved[0]))
        return memory

    def updated(self, source: Source) -> "Model":
        memory = self.require_memory()
        if isinstance(source, Rows) and not len(source):
            return self
        buffered = isinstance(source, Rows) and not self.spec.family.is_exact
        if isinstance(memory, SufficientStatistics) or buffered:
            return self.merged(Model._unsolved(self.spec, source))
        if self.spec.family.has_baseline:
            raise self._without_summary()
        rows = aged(source, self.spec.forgetting)
        with naming_causes(self.spec, source):
            added = measure(source, None, needs_ties(self.spec))
            if self.spec.forgetting < 1:
                memory = memory.discounted(self.spec.forgetting**added.rows)
            model = Model(self.spec, self.moments + added, Stream(memory.retired), told=self.told)
            model.column_statistics = add(
                self.column_statistics, _column_statistics(self.spec, source)
            )
            model._solve(rows if memory.buffer is None else Joined(memory.buffer, rows))
        return replace(model, memory=Stream(model.whole), whole=None)

    def merged(self, later: "Model") -> "Model":
        """With forgetting, `later`'s rows count as arriving after this model's."""
        ours, theirs = self.require_memory(), later.require_memory()
        self.spec.require_same(later.spec)
        if self.spec.forgetting < 1:
            ours = ours.discounted(self.spec.forgetting**later.moments.rows)
        spec, default = self.spec, later.spec.default_slope_prior
        if isinstance(default, Weak) and default.scale > spec.default_slope_prior.scale:
            spec = replace(spec, default_slope_prior=default)  # the later rows needed it wider
        model = Model(spec, self.moments + later.moments, ours + theirs)  # type: ignore[operator]
        model.column_statistics = add(self.column_statistics, later.column_statistics)
        model.told = self.told + later.told
        if isinstance(model.memory, Stream) and model.memory.overfull:
            if self.spec.family.has_baseline:
                raise self._without_summary()
            with using_cores(), naming_causes(self.spec):
                model._solve(refine=False)  # retiring rows needs only the Gaussians
            model.posteriors[0].covariances.require_whole("A stream of more rows than it can hold")
            if model.posteriors[0].modes is not None:
                raise self._without_summary()
            posterior, error = model.posteriors[0], model.whole.skew_error if model.whole else 0.0
            model.memory = model.memory.trimmed(posterior, self.spec.family, error)
            if needs_refining(self.spec.method, error):
                model.solved = None
        elif isinstance(theirs, Stream) and theirs.buffer is not None and not theirs.retired:
            model.guess = self._guess_with(theirs.buffer)
        return model

    @property
    def _summary_to_vet(self) -> Retired | None:
        retired = self.memory.retired if isinstance(self.memory, Stream) else None
        exact = self.spec.family.is_exact
        return retired if retired and not exact and is_strict(self.spec, retired) else None

    def _guess_with(self, rows: Rows) -> tuple[Layout, Quadratic] | None:
        """The rough posterior with more rows, which are expanded where it was last solved."""
        if not (self._summary_to_vet and self.guess) or self.spec.family.parameters:
            return None
        layout, guess = self.guess
        return layout, guess + Likelihood(rows, layout, self.spec.family, 0).expand(guess.point)

    def vet(self) -> None:
        """After an update, warn now if the summary of older rows no longer serves.

        That needs a solution, unless one Newton step shows that the limits are still far off.
        """
        if not (retired := self._summary_to_vet):
            return
        if self.guess and retired.lost_skew(self.moments.weight) < PROMISED:
            layout, guess = self.guess
            mean = layout.move_coefficients(guess.normalised.mean, retired.layout.shift)
            curvature = total_curvature(guess.precision, layout, self.moments)
            if retired.error(mean, self.moments.weight, curvature) < 0.75 * DRIFT_LIMIT:
                return
        rough = replace(self)
        with naming_causes(self.spec):
            rough._solve(refine=False)
        posterior, whole = rough.posteriors[0], rough.whole
        assert whole is not None
        prior = posterior.prior.at(posterior.weights @ posterior.nodes.points, whole.layout.shift)
        precision = whole.factor.precision + prior.precision
        self.guess = whole.layout, Quadratic(posterior.mean, 0.0, 0 * posterior.mean, precision)

    def keeping_columns(self) -> "Model":
        """With the columns' statistics apart from the summary, which forgetting will reweight."""
        own = self.memory if isinstance(self.memory, SufficientStatistics) else None
        if self.spec.as_written is None or self.column_statistics:
            return self
        return replace(self, column_statistics=own)

    @property
    def holds_rows(self) -> bool:
        return isinstance(self.memory, Stream) and self.memory.buffer is not None

    def for_saving(self, keep_rows: bool) -> "Model":
        """Solved, and without training rows unless they are wanted."""
        self.posteriors  # noqa: B018
        model = replace(self, guess=None)
        if self.holds_rows and not keep_rows:
            model.memory = Stream(self.whole) if self.whole else None
            model.column_statistics = self.column_statistics if self.whole else None
        if self.moments.ties and not keep_rows:
            model.moments = replace(
                self.moments, ties=self.moments.ties.common(self.moments.weight)
            )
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
        if self.spec.forgetting < 1:
            raise CredoError(f"{purpose} needs a model without forgetting: old rows are part gone.")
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
