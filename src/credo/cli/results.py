"""Results, on stdout: as text or as JSON."""

import json
import sys
from math import isfinite
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from credo.analysis.fit import Fit
    from credo.analysis.fits import Fits


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not isfinite(value) else value


def print_json(content: Any, records: Any, key: str) -> None:
    """JSON has no infinity or NaN: they become null."""
    rows = [
        {name: _finite(value) for name, value in row.items()}
        for row in records.reset_index().to_dict("records")
    ]
    print(json.dumps(content | {key: rows}, indent=2, allow_nan=False))


def print_fit(
    fit: "Fit", level: float, as_json: bool, exponentiate: bool = False, median: bool = False
) -> None:
    from credo.analysis.description import rows_used
    from credo.report.text import as_text

    table, model = fit.summary(level, exponentiate, median=median), fit._model
    if as_json:
        facts = {
            "family": fit.family,
            "method": fit.method,
            "rows": rows_used(model, fit._encoding),
        }
        facts |= {"log_evidence": fit.log_evidence, "widening": fit.widening.to_dict()}
        print_json(facts, table, "parameters")
        return
    print(as_text(fit._described(table, level, ())))
    if exponentiate:
        print("Coefficients are shown as ratios; their P(>0) is the chance of a ratio above 1.")


def print_fits(fits: "Fits", level: float, as_json: bool) -> None:
    """Each segment's rows go to stdout as CSV, which suits thousands of them."""
    import pyarrow as pa

    from credo.tables.csv_output import write_csv

    table = fits.summary(level)
    if as_json:
        failed = fits.failed.reset_index().to_dict("records")
        print_json({"family": fits._spec.family_name, "failed": failed}, table, "parameters")
    else:
        labels = pa.Table.from_pandas(table.index.to_frame().astype(str), preserve_index=False)
        write_csv(sys.stdout.buffer, labels, table, header=True)


def print_answer(table: Any, as_json: bool, drawn: bool, is_ratio: bool = False) -> None:
    """Draws are CSV."""
    from credo.analysis.answer import WORDS
    from credo.report.text import paragraph, table_lines

    if as_json:
        print_json({WORDS: table.attrs[WORDS]}, table, "draws" if drawn else "results")
    elif drawn:
        import pyarrow as pa

        from credo.tables.csv_output import write_csv

        write_csv(sys.stdout.buffer, pa.table({}), table, header=True)
    else:
        print(*table_lines(table, is_ratio), paragraph(table.attrs[WORDS]), sep="\n")
