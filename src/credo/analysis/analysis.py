"""`Analysis`: all that a call of `credo.fit` says about the model, and the steps that fit it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from credo.analysis.description import WEIGHT_WORDS
from credo.analysis.fitted_formula import FittedFormula
from credo.analysis.imputing import fit_imputed
from credo.analysis.updating import check_forgetting
from credo.analysis.widening import request
from credo.checks.agreement import failed_checks
from credo.checks.diagnostics import diagnose, fitted_with_weak_default
from credo.engine.sandwich.robustness import Robustness
from credo.errors import CredoError, ModelFitWarning, collecting_warnings, issue, listing, warn
from credo.families.catalogue import family_named, implied
from credo.families.options import CENSORING, FamilyOptions
from credo.fitted import Model
from credo.formula import centring
from credo.formula.categories import check_unknown
from credo.formula.dependence import own_unit
from credo.formula.designs import MatchedStudyError
from credo.formula.encoding import Encoding
from credo.formula.expressions import STRATA
from credo.formula.holes import IMPUTE
from credo.formula.learning import learn, measuring
from credo.formula.roles import ENTRY, SUBJECT, VISIT, Roles, with_roles
from credo.formula.specifying import specification
from credo.formula.syntax import mentioned_columns, refuse_bare_names
from credo.imputation.settings import Impute
from credo.model.specification import Specification
from credo.tables.base import Selection, Table
from credo.tables.opening import open_table
from credo.tables.readers import Options
from credo.threads import using_cores


def _implied_family(family: str, trials: Any, noise_sd: Any) -> str:
    if family != "auto":
        family_named(family)
    for carried, value in (("trials", trials), ("noise_sd", noise_sd)):
        family = family if value is None else implied(family, carried)
    return family


def _check_weight_kind(kind: Any, weights: Any, noise_sd: Any) -> None:
    if kind is None:
        return
    if not isinstance(kind, str) or kind not in WEIGHT_WORDS:
        raise CredoError(f"weight_kind must be one of {listing(WEIGHT_WORDS)}, not {kind!r}.")
    if weights is None:
        raise CredoError(
            "weight_kind is given without weights. Name their column, or leave it out."
        )
    if kind == "precision" and noise_sd is not None:
        raise CredoError("Precision weights and noise_sd both say how noisy a row is. Keep one.")


def _check_family(encoding: Encoding) -> None:
    family = encoding.likelihood
    if "precision" in encoding.per_row and "precision" not in family.per_row:
        raise CredoError(
            f"The {family.name} family takes no precision weights. Give trials for shares or "
            "exposure for counts. Or pass weight_kind='sampling', which gives the same estimates "
            "and robust intervals."
        )
    if "exposure" in encoding.extras and not (family.ratio_words or encoding.log_unit == 1):
        raise CredoError(
            f"exposure needs a predictor on a log scale, and the {family.name} family has none. "
            "For counts, give family='poisson' or 'negative_binomial'."
        )


def _refuse_lone_rows(encoding: Encoding, rows: float, known_noise: bool) -> None:
    for group in (
        encoding.groups if encoding.likelihood.noise_sd is None and not known_noise else ()
    ):
        if len(group["levels"]) >= rows and not group["related"]:
            raise CredoError(
                f"The grouping factor {':'.join(group['factors'])!r} has one row per level, so its "
                "sd cannot be told from the noise. Drop the group term, or give each row's "
                "noise_sd."
            )


def _expected(formula: str, data: Any) -> list[str]:
    """The formula's columns. If it cannot be read, a table at hand may show why."""
    try:
        return [name for name in mentioned_columns(formula) if name != "pi"]
    except CredoError:
        if isinstance(formula, str):
            names: list[str] = []
            with suppress(CredoError):
                names = open_table(data, Options(), re.findall(r"\w+", formula)).names
            refuse_bare_names(formula, names, failed=True)
        raise


@dataclass(frozen=True)
class Analysis:
    """The fields are the arguments of `credo.fit`, apart from the table."""

    formula: str
    family: str
    prior: Any
    method: str
    weights: str | None
    offset: str | None
    trials: str | None
    noise_sd: str | float | None
    missing: str | Impute
    encoding: str | None
    sheet: str | None
    decimal: str | None
    exposure: str | None
    weight_kind: str | None
    robust: bool | str
    unknown: str
    forgetting: float
    link: str | None
    event: str | None
    censor_below: str | float | None
    censor_above: str | float | None
    power: float | None
    neighbours: Any
    covariance: Any
    settled: Encoding | None = None  # of a larger table, whose family and columns a part keeps

    @property
    def common_sd(self) -> float | None:
        return None if isinstance(self.noise_sd, str) else self.noise_sd

    @property
    def missing_mode(self) -> str:
        return IMPUTE if isinstance(self.missing, Impute) else self.missing

    @cached_property
    def roles(self) -> Roles:
        """The family, and the expression of each column that has a role, such as the weights."""
        given: dict[str, Any] = {"offset": self.offset, "trials": self.trials, "event": self.event}
        family, given, repeated = with_roles(self.formula, self.family, given)
        given = {
            "weights": self.weights,
            "offset": given["offset"],
            "exposure": self.exposure,
            "trials": given["trials"],
            "clusters": Robustness.of(self.robust).unit or None,
            "noise_sd": self.noise_sd if self.common_sd is None else None,
            **dict(
                zip(CENSORING, (given["event"], self.censor_below, self.censor_above), strict=True)
            ),
        } | {name: given.get(name) for name in (ENTRY, STRATA, SUBJECT, VISIT)}
        columns = {
            n: str(v) if isinstance(v, Real) else v for n, v in given.items() if v is not None
        }
        if odd := [name for name, value in columns.items() if not isinstance(value, str)]:
            raise CredoError(
                f"{odd[0]} must name a column of data, or be an expression. Add it to the table."
            )
        return Roles(_implied_family(family, given["trials"], self.noise_sd), columns, repeated)

    def open(self, data: Any, others: Sequence[str] = ()) -> Table:
        """Check the arguments, and then open the table. It should have the `others` too."""
        expected = _expected(self.formula, data)
        self.roles  # noqa: B018
        if self.missing_mode not in ("drop", "error", IMPUTE):
            raise CredoError(f"missing must be 'drop', 'error' or 'impute', not {self.missing!r}.")
        _check_weight_kind(self.weight_kind, self.weights, self.noise_sd)
        check_unknown(self.unknown)
        options = Options(self.encoding, self.sheet, self.decimal)
        return open_table(data, options, [*expected, *others])

    def specification(self, encoding: Encoding) -> Specification:
        return specification(encoding, self.prior, self.method, self.common_sd, self.forgetting)

    def as_written(self, table: Table) -> tuple[Encoding, Selection]:
        """Return the formula with its levels and knots, and the rows to fit."""
        family, columns, repeated = self.roles
        return learn(
            self.formula,
            table,
            family,
            columns,
            self.missing_mode,
            self.weight_kind,
            FamilyOptions(self.link, self.power, repeated=repeated),
            self.neighbours,
            self.covariance,
            self.settled,
        )

    def learn(self, table: Table) -> tuple[Encoding, Selection]:
        """Return the same, with the centres from which its variables are measured."""
        encoding, rows = self.as_written(table)
        _check_family(encoding)
        measure = measuring(encoding, rows)
        check_forgetting(self.forgetting, encoding)
        if encoding.groups:
            count, total = measure(lambda c: np.zeros(c.length)).sum(lambda x, w: (len(x), w.sum()))
            weight = count if self.weight_kind == "sampling" else total
            _refuse_lone_rows(encoding, weight, self.noise_sd is not None)
        encoding = centring.centred(encoding, self.specification(encoding), measure)
        return replace(encoding, unknown=self.unknown), rows

    def robustness(self, encoding: Encoding) -> Robustness:
        setting = Robustness.of(self.robust)
        by_row = setting.by_row or (self.weight_kind == "sampling" and not setting.unit)
        if by_row and encoding.likelihood.unit_name:
            return replace(setting, by_row=False, unit=own_unit(encoding))
        return replace(setting, by_row=by_row, unit=encoding.extras.get("clusters", ("",))[0])

    def model(self, encoding: Encoding, rows: Selection) -> Model:
        """Fit the rows, and warn of what that finds."""
        source = rows.as_source(partial(encoding.rows, training=True))
        widening = request(encoding, self.robustness(encoding), rows, source, self.forgetting)
        model, moved = fitted_with_weak_default(self.specification(encoding), source, widening)
        for finding in model.findings:
            issue(finding)
        diagnose(model, source, encoding.logs_offset, moved)
        for message in failed_checks(model, source):
            warn(ModelFitWarning, message, lasting=True)
        return model

    def _fitted(self, table: Table) -> FittedFormula:
        if self.missing_mode == IMPUTE:
            settings = self.missing if isinstance(self.missing, Impute) else Impute()
            return fit_imputed(self, table, settings)
        encoding, rows = self.learn(table)
        model = self.model(encoding, rows)
        return FittedFormula(model, encoding, self.missing_mode, (), table.options)

    def _allowing_for_matching(self, table: Table) -> FittedFormula:
        """A matched study gets its conditional likelihood, if the rest of the formula allows it."""
        try:
            return self._fitted(table)
        except MatchedStudyError as matched:
            with suppress(CredoError):
                found = replace(self, formula=matched.formula)._fitted(table)
                warn(ModelFitWarning, matched.finding, lasting=True)
                return found
            raise

    def fit(self, table: Table) -> FittedFormula:
        """Its warnings are kept in the result, and have not been issued."""
        with collecting_warnings() as found, using_cores():
            fitted = self._allowing_for_matching(table)
        return replace(fitted, warnings=tuple(found))
