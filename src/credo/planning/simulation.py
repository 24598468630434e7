"""`credo.simulate`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from credo import limits
from credo.analysis.analysis import Analysis
from credo.analysis.contrasts import reported_sum
from credo.analysis.fit import Fit
from credo.analysis.fitting import analysis_of
from credo.arrays import Array, Seed, floats
from credo.engine.batch.solve import BATCH_CELLS
from credo.errors import CredoError, ModelFitWarning, collecting_warnings, warn
from credo.families.options import LIMITS
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.model.intercepts import INTERCEPT
from credo.parallel import each_result
from credo.planning.design import Design, classes_named, family_for, with_plain_outcome
from credo.planning.looks import Look
from credo.planning.rules import Questions, Rule
from credo.planning.study import Plan, Study, Totals
from credo.planning.truth import Pilot, Stated, Truth
from credo.posterior.base import check_level, generator
from credo.questions.predict import labelled
from credo.tables.base import ChunkTable
from credo.threads import using_cores

_STUDIES_A_TASK, _MOST_IN_A_BATCH = 8, 2048  # with the ordinary engine, and with batches


class _Rules(NamedTuple):
    questions: Questions
    success: Rule | None
    futility: Rule | None
    estimate: list[int]  # the columns of the target's mean, lower limit and upper limit
    names: list[str]  # of the reported coefficients
    level: float


@dataclass(frozen=True, eq=False)
class _Size:
    """All that is needed to simulate studies of one size."""

    design: Design
    table: ChunkTable
    encoding: Encoding
    truth: Truth
    looks: list[Look]
    limits: dict[str, Array]  # at which outcomes are censored, by keyword
    known: dict[int, dict[bytes, Any]] = field(default_factory=dict)  # for `Look.answers`

    @property
    def studies_a_task(self) -> int:
        last = self.looks[-1]
        if not all(own.batch for own in self.looks):
            return _STUDIES_A_TASK
        return int(
            np.clip(
                BATCH_CELLS * (1 if last.kinds is None else 32) // last.size, 1, _MOST_IN_A_BATCH
            )
        )

    def _censored(self, y: Array) -> tuple[Array, Array]:
        """Return the outcomes as they would be recorded, and whether each event was seen."""
        y = np.fmin(
            np.fmax(y, self.limits.get("censor_below", np.nan)),
            self.limits.get("censor_above", np.nan),
        )
        ends = (
            np.nan
            if self.design.follow_up is None
            else np.resize(self.design.follow_up, y.shape[1])
        )
        return np.fmin(y, ends), floats(~(y > ends))

    def run(self, rules: _Rules, count: int, random: np.random.Generator) -> Totals:
        with np.errstate(over="ignore"):
            true, drawn = self.truth.draw(count, random)
        (y, is_seen), active = self._censored(np.ascontiguousarray(drawn.T)), np.arange(count)
        weights = rules.questions.sums[rules.questions.asked[rules.estimate[0]][1]][1]
        target = sum(
            w * true.get(n, np.nan) for n, w in zip(rules.names, weights, strict=True) if w
        )
        ended, estimates = np.zeros((3, count)), np.full((count, 3), np.nan)
        failures, by_look = dict[int, str](), np.zeros((len(self.looks), 2))
        for number, look in enumerate(self.looks):
            own = ChunkTable(self.table.chunk[np.arange(look.size)])

            def table(outcomes: Array, at: int, own: ChunkTable = own, active: Any = active) -> Any:
                return self.design.with_outcomes(
                    own, self.encoding, outcomes, is_seen[active[at], : len(outcomes)]
                )

            known = self.known.setdefault(number, {})
            answers, failed = look.answers(rules.questions, rules.level, y[active], table, known)
            failures |= {int(active[at]): message for at, message in failed.items()}
            is_fitted = ~np.isnan(answers[:, 0])
            won, lost = (
                is_fitted & (rule.holds(answers, look.size, number + 1) if rule else False)
                for rule in (rules.success, rules.futility)
            )
            ended[:, active], estimates[active] = (
                [won, lost & ~won, np.full(len(active), look.size)],
                answers[:, rules.estimate],
            )
            by_look[number] = ended[:2, active].sum(axis=1)
            if not len(active := active[~(won | lost)]):
                break
        mean, lower, upper = estimates.T
        covered = np.where(np.isnan(mean + target), np.nan, (lower <= target) & (target <= upper))
        return Totals.of(
            np.vstack([ended, mean - target, covered, upper - lower]),
            by_look,
            Counter(failures.values()),
        )


def _task(sizes: list[_Size], rules: _Rules, seed: int, task: tuple[int, int, int]) -> Totals:
    at, number, count = task
    random = np.random.default_rng([seed, sizes[at].looks[-1].size, number])
    return sizes[at].run(rules, count, random)


def _whole_number(value: Any, what: str, most: int) -> int:
    if not (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and 1 <= float(value) <= most
        and float(value) % 1 == 0
    ):
        raise CredoError(f"{what} must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(float(value))


def _listed(given: Any, what: str, most: int) -> list[Any]:
    found = list(given) if hasattr(given, "__iter__") and not isinstance(given, str) else [given]
    if not 0 < len(found) <= most:
        raise CredoError(f"{what} must list 1 to {most:,} numbers.")
    return found


def _shares(looks: Any) -> list[float]:
    shares = _listed(looks, "looks", limits.LOOKS)
    if not all(isinstance(own, Real) and 0 < float(own) <= 1 for own in shares):
        raise CredoError("looks are shares of a study's size, above 0 and up to 1, as in [0.5, 1].")
    return sorted({*map(float, shares), 1.0})


def _look(analysis: Analysis, plain: Analysis, table: ChunkTable, rows: int) -> Look:
    try:
        return Look.of(analysis, plain, table.chunk[np.arange(rows)])
    except CredoError as error:
        raise CredoError(
            f"A look at the first {rows:,} of {table.chunk.length:,} rows has too few rows to fit. "
            f"{error} Look later, or use a larger size."
        ) from None


def _sizes(
    analysis: Analysis, data: Any, truth: Any, sizes: Any, shares: list[float]
) -> tuple[list[_Size], Analysis]:
    pilot = truth._fitted if isinstance(truth, Fit) else None
    if not (pilot or isinstance(truth, Mapping)):
        raise CredoError("truth must be a dict by row of the summary, or the Fit of a pilot study.")
    analysis, outcome = with_plain_outcome(replace(analysis, missing="error"))
    design = Design.read(
        analysis, data, outcome, pilot.encoding.wanted(False).names if pilot else ()
    )
    has_outcome = outcome in design.chunk.columns
    if pilot and analysis.roles.family == "auto":
        family = pilot.encoding.family
    else:
        family = family_for(analysis, {} if pilot else truth, has_outcome)
    analysis = replace(analysis, family=family)
    classes = (
        pilot.encoding.classes
        if pilot
        else []
        if has_outcome or family == "auto"
        else classes_named(family, truth)
    )
    plain = replace(analysis, censor_below=None, censor_above=None)
    counts = [design.chunk.length] if sizes is None else _listed(sizes, "sizes", limits.STUDY_SIZES)
    counts = sorted({_whole_number(own, "A size", limits.STUDY_ROWS) for own in counts})
    design = design.renewing(analysis)
    with collecting_warnings():
        whole = design.with_stand_ins(
            plain, max(counts[-1], design.chunk.length, 4 * len(classes)), classes
        )
        settled = plain.as_written(whole)[0]
    if settled.classes:
        settled.likelihood.require_outcomes()
    if "weights" in settled.extras and settled.weight_kind == "frequency":
        raise CredoError(
            "Each row of design gets one outcome, so weights cannot count repeats. Repeat the "
            "rows, or give trials."
        )
    analysis, plain = (
        replace(own, settled=settled, family=settled.family) for own in (analysis, plain)
    )
    found = []
    for size in counts:
        table = ChunkTable(whole.chunk[np.arange(size)])
        looks = [
            _look(analysis, plain, table, rows)
            for rows in sorted({max(round(own * size), 1) for own in shares})
        ]
        with collecting_warnings():
            encoding = plain.as_written(table)[0]
        own = (
            Pilot.of(pilot, encoding, table.chunk)
            if pilot
            else Stated.of(truth, encoding, table.chunk, analysis.common_sd)
        )
        given = {n: text for n, text in analysis.roles.columns.items() if n in LIMITS}
        ends = {
            n: floats(
                table.chunk.numbers(
                    expression(text, text in table.names).evaluate(table.chunk, {}), n
                )
            )
            for n, text in given.items()
        }
        found.append(_Size(design, table, encoding, own, looks, ends))
    return found, analysis


def _rules(
    analysis: Analysis, encoding: Encoding, success: Any, futility: Any, target: Any, level: float
) -> _Rules:
    spec = analysis.specification(encoding)
    questions, names = (
        Questions(partial(reported_sum, spec, encoding)),
        labelled(spec, spec.coefficient_names),
    )
    given = {"success": success, "futility": futility}
    rules = [None if text is None else questions.rule(text, what) for what, text in given.items()]
    if target is None and questions.sums:
        target, weights = questions.sums[0]
    else:
        target = target or next((name for name in names if not name.endswith(INTERCEPT)), names[0])
        weights = questions.read(f"{target}")[0]
    estimate = [questions.column(kind, target, weights) for kind in ("mean", "lower", "upper")]
    return _Rules(questions, rules[0], rules[1], estimate, names, check_level(level))


def simulate(
    formula: str,
    design: Any,
    truth: Mapping[str, Any] | Fit,
    *,
    sizes: int | Sequence[int] | None = None,
    looks: Sequence[float] = (1.0,),
    success: str | None = None,
    futility: str | None = None,
    target: str | None = None,
    level: float = 0.95,
    runs: int = 1000,
    random_state: Seed = 0,
    n_jobs: int = -1,
    **keywords: Any,
) -> Study:
    """Simulate a study many times, and analyse each run as `credo.fit` would analyse the real one.

    Parameters
    ----------
    formula
        The planned analysis.
    design
        A table of predictors. Its rows are repeated in order, up to each size, and each repeat has
        new levels of any group. For times to an event, its column of times is each row's follow-up.
    truth
        By row of the summary: a number, which gives power, or a prior, which gives assurance. A Cox
        model also takes "baseline_hazard". The `Fit` of a pilot study may stand in its place.
    sizes
        The numbers of rows to try. The default is that of `design`.
    looks
        Interim analyses, as shares of a size. The last is always at 1.
    success, futility
        Rules that end a study, such as "P(arm[T.drug] > 0) > 0.975". They may use `P`, `mean`,
        `sd`, `lower` and `upper` of any sum of coefficients, `rows`, `look`, `and` and `or`.
    target
        The sum of coefficients whose bias, coverage and width are measured. The default is the
        first that a rule names.
    level
        The probability that its interval holds.
    runs
        How many studies to simulate at each size.
    random_state
        The same seed gives the same result, on any number of cores.
    n_jobs
        How many processes may share a long job. -1 is one for each core.
    keywords
        Any others of `credo.fit`, such as `family`, `prior`, `noise_sd` and `trials`.

    Returns
    -------
    A `Study`. Print it for the summary.

    Examples
    --------
    >>> import credo
    >>> truth = {"Intercept": 0, "arm[T.drug]": 0.5, "sigma": 1}
    >>> design, rule = {"arm": ["control", "drug"]}, "P(arm[T.drug] > 0) > 0.975"
    >>> study = credo.simulate("y ~ arm", design, truth, sizes=128, success=rule)
    >>> print(round(study.summary().loc[128, "success"], 1))
    0.8
    """
    runs, shares = _whole_number(runs, "runs", limits.RUNS), _shares(looks)
    seed = int(
        random_state
        if isinstance(random_state, Integral) and int(random_state) >= 0
        else generator(random_state).integers(2**63)
    )
    with using_cores():
        each, analysis = _sizes(analysis_of(formula, keywords), design, truth, sizes, shares)
        rules = _rules(analysis, each[-1].encoding, success, futility, target, level)
    steps = [own.studies_a_task for own in each]

    def tasks() -> Any:
        for at, step in enumerate(steps):
            yield from (
                (at, start // step, min(step, runs - start)) for start in range(0, runs, step)
            )

    count, totals = sum(-(-runs // step) for step in steps), dict[int, Totals]()
    results = each_result(
        partial(_task, each, rules, seed), tasks(), count, n_jobs, "simulating studies"
    )
    for (at, *_), own in zip(tasks(), results, strict=True):
        size = each[at].looks[-1].size
        totals[size] = totals[size] + own if size in totals else own
    given = {
        name: value for name, value in keywords.items() if value is not None and name != "family"
    }
    plan = Plan(
        formula,
        analysis.family,
        {"pilot study": truth.formula}
        if isinstance(truth, Fit)
        else {n: str(v) for n, v in truth.items()},
        {name: f"{value!r:.200}" for name, value in given.items()},
        success,
        futility,
        rules.questions.sums[rules.questions.asked[rules.estimate[0]][1]][0],
        rules.level,
        runs,
        {own.looks[-1].size: [look.size for look in own.looks] for own in each},
    )
    study = Study(plan, totals)
    if len(failures := study.failures):
        warn(
            ModelFitWarning,
            f"{failures.sum():,} of the simulated studies could not be fitted at some look. They "
            f"count as studies without success there. The commonest cause is: {failures.index[0]}",
        )
    return study
