"""credo's error and warning, and the wording that their messages share."""

import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from difflib import get_close_matches
from typing import Any


class CredoError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do.

    Examples
    --------
    >>> import credo
    >>> try:
    ...     credo.Normal(0, -1)
    ... except credo.CredoError as error:
    ...     print(error)
    Normal's sd must be positive. To fix a coefficient, use an offset.
    """


class NotConvergedError(CredoError):
    """The posterior exists, but the method could not find it."""


class CredoWarning(UserWarning):
    """The result stands, but its reader should know something about it.

    Examples
    --------
    >>> import warnings, credo
    >>> warnings.simplefilter("error", credo.CredoWarning)
    """

    def __init__(self, *message: object, lasting: bool = False) -> None:
        super().__init__(*message)
        self.lasting = lasting  # about rows that are gone, so an update cannot clear it

    def _as_data(self) -> dict[str, Any]:
        return {"class": type(self).__name__, "message": str(self), "lasting": self.lasting}

    @staticmethod
    def _from_data(data: dict[str, Any]) -> "CredoWarning":
        kinds: list[type[CredoWarning]] = [CredoWarning, *CredoWarning.__subclasses__()]
        return {kind.__name__: kind for kind in kinds}[data["class"]](
            data["message"], lasting=data["lasting"]
        )


class ApproximationWarning(CredoWarning):
    """A number may be further from the exact posterior's than credo aims for.

    Examples
    --------
    >>> import warnings, credo
    >>> warnings.simplefilter("error", credo.ApproximationWarning)
    """


class SeparationWarning(CredoWarning):
    """Some columns predict the outcome perfectly, so only the prior limits their effect.

    Examples
    --------
    >>> import warnings, credo
    >>> warnings.simplefilter("error", credo.SeparationWarning)
    """


class CollinearityWarning(CredoWarning):
    """The data cannot tell some coefficients apart.

    Examples
    --------
    >>> import warnings, credo
    >>> warnings.simplefilter("error", credo.CollinearityWarning)
    """


class PriorWarning(CredoWarning):
    """A prior decides more of the result than its user may expect.

    Examples
    --------
    >>> import warnings, credo
    >>> warnings.simplefilter("error", credo.PriorWarning)
    """


class DataWarning(CredoWarning):
    """Rows were dropped, or the table may not hold what was meant.

    Examples
    --------
    >>> import warnings, credo
    >>> warnings.simplefilter("error", credo.DataWarning)
    """


class ModelFitWarning(CredoWarning):
    """The model does not suit the data.

    Examples
    --------
    >>> import warnings, credo
    >>> warnings.simplefilter("error", credo.ModelFitWarning)
    """


class Unconverged(ApproximationWarning):
    """A method's report that it stopped short. Another method takes over, or the fit is refused."""


class InexactUpdate(ApproximationWarning):
    """A summary of older rows no longer serves. The update is then refused."""


_collected: ContextVar[list[CredoWarning] | None] = ContextVar("collected", default=None)


def warn(kind: type[CredoWarning], message: str, lasting: bool = False) -> None:
    issue(kind(message, lasting=lasting))


def issue(warning: CredoWarning) -> None:
    """Warn at the first line of the call stack that is not credo's own."""
    collected = _collected.get()
    if collected is not None:
        if warning.args not in (other.args for other in collected):
            collected.append(warning)
        return
    level, frame = 1, sys._getframe()
    own = ("credo.", "contextlib", "functools")
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(own):
        level, frame = level + 1, frame.f_back
    warnings.warn(copy(warning), stacklevel=level)  # if raised, it would hold the call stack


def unrepeated(found: Iterable[CredoWarning], told: Collection[str]) -> list[CredoWarning]:
    """Return the findings after an update, less those of columns and priors that were `told`."""
    lasting = SeparationWarning | CollinearityWarning | PriorWarning
    return [own for own in found if not (isinstance(own, lasting) and type(own).__name__ in told)]


@contextmanager
def collecting_warnings() -> Iterator[list[CredoWarning]]:
    """Gather this thread's warnings in a list, each once, in place of raising them."""
    found: list[CredoWarning] = []
    token = _collected.set(found)
    try:
        yield found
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
