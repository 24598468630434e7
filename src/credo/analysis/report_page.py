"""What goes on the report page."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from credo.analysis import checks, figures
from credo.analysis.answer import WORDS
from credo.analysis.columns import predictor_columns
from credo.analysis.curves import outcome_label
from credo.analysis.description import description
from credo.analysis.holes_figure import holes_figure
from credo.analysis.methods import methods_paragraph
from credo.analysis.survival import hazards_figure, hazards_table, survival_figure
from credo.checks.agreement import failed_checks
from credo.checks.hazards import trends
from credo.errors import collecting_warnings
from credo.formula.missing import complete_rows
from credo.model.intercepts import INTERCEPT
from credo.report import page, plots
from credo.report.page import Section
from credo.report.text import Description
from credo.tables.columns import Chunk

if TYPE_CHECKING:
    from credo.analysis.fit import Fit


def _coefficients(fit: "Fit", described: Description) -> Section:
    spec, level = fit._model.spec, described.level
    tables = [(described.table, f"Posterior, with {100 * level:g}% intervals", False)]
    names = [name for name in fit.posterior.names if name in described.table.index]  # type: ignore[attr-defined]
    family, unit = spec.family, fit._encoding.log_unit
    named = set(names) - {spec.intercepts.first_name, *spec.intercepts.later.values()}
    slopes = [n for n in names if n.rpartition(":")[2] != INTERCEPT and n in named]
    # Nothing says that a meta-analysis is of log ratios.
    if slopes and (family.ratio_words or (family.is_additive and unit)):
        what = family.ratio_words or "geometric means"
        what += "".join(f" (for {name}, of its own scale)" for name in spec.options.further)
        ratios = fit.summary(level, exponentiate=True).loc[slopes]
        tables.append((ratios, f"The same as ratios of {what}, for one unit of each column", True))
    return Section(
        "Coefficients",
        "Each is in the units of its own column, so their lengths do not rank their importance.",
        {"Intervals of the coefficients": figures.coefficients(fit, level)},
        tables,
    )


def _of_holes(fit: "Fit", data: Any) -> Section:
    return Section(
        "Missing values",
        "The first panel shows which predictors are missing together. The others set the imputed "
        "values beside the observed ones. Those two may well differ, if the incomplete rows differ "
        "in other ways, but the imputed values should be possible ones. The checks below use one "
        "completed table.",
        {"Observed and imputed values": holes_figure(fit._fitted, data)},
    )


def _sections(
    fit: "Fit", checked: "Fit", chunk: Chunk, described: Description
) -> Iterator[Section]:
    """`checked` is the fit to exactly these rows, which differs from a pooled `fit`."""
    encoding, level, family = fit._encoding, described.level, fit._model.spec.family
    yield _coefficients(fit, described)
    if curves := figures.curves(fit, chunk, level):
        columns, shares = len(predictor_columns(encoding)), family.support.most_classes
        yield Section(
            "Effects",
            f"The {outcome_label(encoding) if family.why_no_outcomes else 'expected outcome'} with "
            f"its {100 * level:g}% band, as one column changes and the others stay at their median "
            "or commonest level"
            + ", in a typical group" * bool(encoding.groups)
            + "."
            + f" The dots are {'the observed shares' if shares else 'the rows'}, in which the "
            "other columns vary too."
            * (not family.why_no_outcomes)
            + f" These are the first {len(curves)} of {columns} columns." * (columns > len(curves)),
            {f"Effect of {c.column}": plots.effects([c], outcome_label(encoding)) for c in curves},
        )
    if maps := figures.surfaces(fit, chunk, level):
        yield Section(
            "Surfaces",
            f"The expected outcome over two columns, and half the width of its {100 * level:g}% "
            "interval. The dots are the rows.",
            {
                " and ".join(s.columns): plots.effects([], outcome_label(encoding), [s])
                for s in maps
            },
        )
    if encoding.options.knots and fit._model.spec.columns:
        found = trends(checked._model, encoding.rows(chunk, training=True))
        table = hazards_table(fit._model, found, level)
        yield Section(
            "Proportional hazards",
            f"{table.attrs[WORDS]} The plot estimates each log hazard ratio again in periods with "
            "equally many events.",
            {"Hazard ratios by period": hazards_figure(fit._model, encoding, found, level)},
            [(table, "Changes over time", False)],
        )
    if family.why_no_outcomes:
        return
    if "event" in encoding.extras:
        yield Section(
            "Survival",
            f"The chance of lasting beyond each time, averaged over the rows, with its "
            f"{100 * level:g}% band. The steps are the Kaplan-Meier estimate from the rows alone.",
            {
                "Survival curve": survival_figure(
                    fit._fitted.answering, encoding, chunk, None, level
                )
            },
        )
    if encoding.groups:
        yield Section(
            "Groups",
            "Each level's departure from the common coefficients. Levels with few rows are drawn "
            "toward zero.",
            {
                f"Effects {n}": plots.forest({n: t}, level)
                for n, t in figures.group_tables(fit, level).items()
            },
        )
    table = checks.replication_table(
        fit._fitted, replication := checks.replication(fit._fitted, chunk), level
    )
    yield Section(
        "Predictive check",
        table.attrs[WORDS],
        {"Observed and drawn outcomes": figures.replicated(fit, replication, level)},
        [(table, "Statistics of the outcomes", False)],
    )
    kinds = ["calibration"] if encoding.classes else ["calibration", "residuals"]
    yield Section(
        "Left-out predictions",
        "Each row is predicted as if it had not been in the fit"
        + ", from the other subjects and its own subject's earlier visits" * family.leaves_out_units
        + ". A calibrated model follows the diagonal"
        + ", and its residuals form a level band with 95% between the dotted lines"
        * (len(kinds) > 1)
        + ".",
        {kind.capitalize(): figures.left_out(checked, chunk, kind) for kind in kinds},
    )


def report_page(fit: "Fit", data: Any, level: float) -> str:
    model, encoding = fit._model, fit._encoding
    whole, warnings = fit._fitted.with_outcomes(data).whole(), tuple(map(str, fit._fitted.warnings))
    chunk = complete_rows(whole)
    checked = fit._on_one_table(data)
    checked._model.require_training_rows(rows := encoding.rows(chunk, training=True), "The report")
    described = description(fit._fitted, warnings, fit.summary(level), level)
    with collecting_warnings() as raised:
        verdict, sections = checked.check(data), list(_sections(fit, checked, chunk, described))
        if fit._fitted.imputation and fit._fitted.imputation.holes:
            sections.insert(1, _of_holes(fit, data))
    methods = methods_paragraph(model, encoding, described, whole.length - chunk.length)
    return page.render(
        described,
        verdict,
        failures := failed_checks(checked._model, rows),
        [own for own in dict.fromkeys([*warnings, *map(str, raised)]) if own not in failures],
        [*sections, Section("Methods", methods)],
    )
