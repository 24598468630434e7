"""The manual's tables that are generated from the code. `refresh.py` puts them in their pages."""

import typer.main

from credo import limits
from credo.cli.main import app
from credo.engine.plan import has_ep
from credo.families.catalogue import FAMILIES
from credo.families.options import LIMITS


def _table(heads, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (heads, *rows)]
    return "\n".join(
        f"| {line} |" for line in (lines[0], " | ".join(["---"] * len(heads)), *lines[1:])
    )


def _code(names):
    return ", ".join(f"`{name}`" for name in names)


def families():
    def row(family):
        censoring = [name for name in family.takes_censoring if name in (*LIMITS, "event")]
        answers = (not family.why_not_updated, has_ep(family), family.has_closed_skew)
        return (
            _code([family.name]),
            ", ".join(link.name for link in family.links),
            ", ".join(name.removeprefix("censor_") for name in censoring),
            _code(f"{name} ~" for name in family.takes_further),
            *("yes" if answer else "" for answer in answers),
        )

    heads = ("family", "links", "censoring", "further formula", "updates", "EP", "classical")
    return _table(heads, map(row, FAMILIES.values()))


def commands():
    """Options that several commands share are described once."""
    group, sections, options = typer.main.get_command(app), [], {}
    for name, command in group.commands.items():
        arguments = [own for own in command.params if own.param_type_name == "argument"]
        usage = " ".join(["credo", name, *(own.metavar for own in arguments)])
        sections.append((_code([usage]), command.help))
        for own in command.params:
            if own not in arguments:
                spelling = _code([*own.opts, *own.secondary_opts])
                options.setdefault((spelling, own.help), []).append(name)
    rows = [(*key, ", ".join(names)) for key, names in sorted(options.items())]
    return "\n\n".join(
        [
            _table(("command", "what it does"), sections),
            _table(("option", "meaning", "commands"), rows),
        ]
    )


def sizes():
    def gibibytes(count):
        return f"{count / 2**30:g} GiB"

    rows = {
        "One dense matrix, such as a covariance": gibibytes(limits.MATRIX_BYTES),
        "The covariances of one posterior, together": gibibytes(limits.MIXTURE_BYTES),
        "A model file": gibibytes(limits.MODEL_FILE_BYTES),
        "The JSON inside a model file": gibibytes(limits.MODEL_HEADER_BYTES),
        "Entries in the factorisation of crossed groups, series and maps": limits.FACTOR_ENTRIES,
        "Characters in a formula": limits.FORMULA_CHARACTERS,
        "Depth of brackets in a formula": limits.FORMULA_NESTING,
        "Terms in a formula": limits.FORMULA_TERMS,
        "Columns of a spline": limits.BASIS_COLUMNS,
        "Curves of one smooth": limits.CURVES,
        "Classes of an outcome": limits.CLASSES,
        "Levels of an ordinal outcome": limits.ORDERED_LEVELS,
        "Levels of a column, or times of a series": limits.LEVELS,
        "Levels of a known covariance": limits.RELATED_LEVELS,
        "Visits in `repeated()`, with an unstructured covariance": limits.UNSTRUCTURED_VISITS,
        "Visits in `repeated()`, with another covariance": limits.VISITS,
        "Subgroups of `by` in `means` and `effect`": limits.CELLS,
        "Results of one call of `means` or `effect`": limits.RESULTS,
        "Rows of a balanced grid": limits.GRID_ROWS,
        "Levels that `loo` leaves out in turn": limits.LEFT_OUT_LEVELS,
        "Imputed copies of a table": limits.COPIES,
        "Combinations of the components of `Mixture` priors": limits.MIXTURE_CHOICES,
        "Segments in `fit_each`": limits.SEGMENTS,
        "Runs in `simulate`": limits.RUNS,
        "Rows of a simulated study": limits.STUDY_ROWS,
        "Sizes in `simulate`": limits.STUDY_SIZES,
        "Looks in `simulate`": limits.LOOKS,
    }
    cells = [(what, own if isinstance(own, str) else f"{own:,}") for what, own in rows.items()]
    return _table(("what", "limit"), cells)


TABLES = {table.__name__: table for table in (families, commands, sizes)}
