"""Results go to stdout; warnings, errors and progress go to stderr."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from math import isfinite
from typing import TYPE_CHECKING, Any

import typer

from credo.errors import CredoError, printable

if TYPE_CHECKING:
    from credo.formula.fit import Fit


def tell(kind: str, message: object) -> None:
    print(f"{kind}: {printable(str(message))}", file=sys.stderr)


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    """Bad input ends the command with a short message and status 2."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            try:
                command(**arguments)
            except BrokenPipeError:
                raise  # Typer ends quietly when the reader, such as head, has had enough
            except (CredoError, OSError) as error:
                tell("error", error)
                raise typer.Exit(2) from None

    return run


@contextmanager
def progress_bar() -> Iterator[None]:
    """Shows each pass over a file, on a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    from credo.storage.files import progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, passes = bar.add_task("", total=None, visible=False), 0

    def advance(rows: int, total: int | None) -> None:
        nonlocal passes
        passes += not rows
        if rows and rows != total and not bar.live.is_started:
            bar.start()
        bar.update(
            task,
            completed=rows,
            total=total,
            description=f"Pass {passes}: {rows:,} rows",
            visible=True,
        )

    token = progress.set(advance)
    try:
        yield
    finally:
        progress.reset(token)
        if bar.live.is_started:
            bar.stop()


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not isfinite(value) else value


def print_json(content: Any, records: Any, key: str) -> None:
    """JSON has no infinity or NaN: they become null."""
    rows = [
        {name: _finite(value) for name, value in row.items()}
        for row in records.reset_index().to_dict("records")
    ]
    print(json.dumps(content | {key: rows}, indent=2, allow_nan=False))


def print_fit(fit: "Fit", level: float, as_json: bool, exponentiate: bool = False) -> None:
    from credo.formula.description import description
    from credo.report.text import as_text

    table, model = fit.summary(level, exponentiate), fit._model
    if as_json:
        facts = {"family": fit.family, "method": fit.method, "rows": model.moments.rows}
        print_json(facts | {"log_evidence": fit.log_evidence}, table, "parameters")
        return
    print(as_text(description(model, fit._encoding, (), table, level)))
    if exponentiate:
        print("Coefficients are shown as ratios; their P(>0) is the chance of a ratio above 1.")
