from credo.cli import options as o
from credo.cli.results import print_fit


def update(
    model: o.Model,
    data: o.Data,
    unknown: o.Unknown = None,
    forgetting: o.Forgetting = None,
    level: o.Level = 0.95,
    as_json: o.Json = False,
    keep_rows: o.KeepRows = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
) -> None:
    """Add rows to a saved model, in place. Updates that run at once take turns."""
    from credo.atomic import exclusive
    from credo.cli.inputs import load_fit, opened
    from credo.posterior.base import check_level
    from credo.tables.readers import Options

    check_level(level)
    with exclusive(model):
        old = load_fit(model)
        with opened(data, Options(encoding, sheet, decimal), old._fitted.options) as table:
            new = old.update(table, unknown=unknown, forgetting=forgetting)
        if new is not old:
            new.save(model, keep_rows or old._model.holds_rows)
    print_fit(new, level, as_json)
