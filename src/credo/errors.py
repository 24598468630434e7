"""credo's error and warning, and the wording that their messages share."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class CredoError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do."""


class CredoWarning(UserWarning):
    """The result stands, but its reader should know something about it."""


def warn(message: str) -> None:
    """Warn at the first line of the call stack that is not credo's own."""
    collected = _collected.get()
    if collected is not None:
        if message not in collected:
            collected.append(message)
        return
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("credo.", "contextlib")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, CredoWarning, stacklevel=level)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Gather this thread's warnings in a list, each once, in place of raising them."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quoted names for a message, cut short if there are many."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or nothing."""
    by_folded = {other.casefold(): other for other in known}
    close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def printable(text: str) -> str:
    """With control characters spelled out, so that users' text cannot drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
