"""What goes on the report page."""

from typing import Any

from credo.analysis import figures
from credo.analysis.description import description
from credo.analysis.effects import effect_curves, outcome_label, predictor_columns
from credo.analysis.fit import Fit
from credo.errors import collecting_warnings
from credo.formula.missing import complete_rows
from credo.report import page, plots
from credo.tables.base import Selection


def report_page(fit: Fit, data: Any, level: float) -> str:
    model, encoding = fit._model, fit._encoding
    chunk = complete_rows(fit._select(data, training=True).whole())

    def figure(kind: str) -> Any:
        return figures.figure(kind, model, encoding, fit.summary, Selection.of(chunk), level)

    model.require_training_rows(encoding.rows(chunk, training=True), "The report")
    with collecting_warnings() as raised:
        verdict = fit.check(data)
        curves = effect_curves(model, encoding, chunk, figures.MOST_CURVES, level)
        left_out = {"Calibration": figure("calibration")}
        left_out |= {} if encoding.classes else {"Residuals": figure("residuals")}
    columns = len(predictor_columns(encoding))
    sections = [
        page.Section(
            "Coefficients",
            "Each is in the units of its own column, so their lengths do not rank their "
            "importance.",
            {"Intervals of the coefficients": figure("coefficients")},
        ),
        page.Section(
            "Effects",
            f"The expected outcome with its {100 * level:g}% band, as one column changes and the "
            "others stay at their median or commonest level"
            + (", in a typical group." if encoding.groups else ".")
            + f" These are the first {len(curves)} of {columns} columns." * (columns > len(curves)),
            {f"Effect of {c.column}": plots.effects([c], outcome_label(encoding)) for c in curves},
        ),
        page.Section(
            "Left-out predictions",
            "Each row is predicted as if it had not been in the fit. A calibrated model follows "
            "the diagonal"
            + (
                "."
                if encoding.classes
                else ", and its residuals form a level band with 95% between the dotted lines."
            ),
            left_out,
        ),
    ]
    described = description(model, encoding, fit.warnings, fit.summary(level), level)
    return page.render(
        described, verdict, [*fit.warnings, *map(str, raised)], [s for s in sections if s.figures]
    )
