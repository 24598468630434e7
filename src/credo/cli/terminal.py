"""Warnings, errors and progress, on stderr."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import typer

from credo.errors import CredoError, printable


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

    from credo.tables.files import progress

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
