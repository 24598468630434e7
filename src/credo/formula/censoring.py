"""Which outcomes are only known to lie beyond their value."""

import re
from collections.abc import Mapping

import numpy as np

from credo.arrays import Array, Mask
from credo.errors import CredoError, listing
from credo.families.base import Where
from credo.families.options import LIMITS
from credo.families.outcomes import refuse_rows
from credo.formula.expressions import Expression, column_name, quoted
from credo.tables.cells import NUMBER
from credo.tables.columns import Chunk, Column, Labels

_EVENT_WORDS = re.compile(
    r"dead|died|death|deceased|event|failed|failure|relapsed?|yes", re.IGNORECASE
)


def event_values(column: Column, text: str, chunk: Chunk) -> Array:
    try:
        return chunk.numbers(column, text)
    except CredoError:
        assert isinstance(column, Labels)
        words = [name for name in column.names if not NUMBER.fullmatch(name)]
        if len(words) < len(column.names) - 1:  # a stray word among numbers
            raise
    guess = next((word for word in words if _EVENT_WORDS.fullmatch(word)), words[0])
    raise CredoError(
        f"event ({text}) holds the words {listing(words)}. Say which one is the event, as in "
        f'event="{quoted(text)} == {guess!r}".'
    )


def refuse_untransformed(
    y: Array, given: Mapping[str, tuple[Array, str]], outcome: Expression, chunk: Chunk
) -> None:
    """A limit that the column itself meets, and a transformed outcome does not, is a slip."""
    name = outcome.columns[0] if len(outcome.columns) == 1 else ""
    if not name or column_name(outcome.tree) or isinstance(column := chunk.columns[name], Labels):
        return
    for keyword in (own for own in LIMITS if own in given):
        limit, text = given[keyword]
        if _is_at(column, limit).any() and not _is_at(y, limit).any():
            meant = re.sub(
                rf"`{re.escape(name)}`|(?<![\w.]){re.escape(name)}(?![\w.(])", text, outcome.name
            )
            raise CredoError(
                f"{name!r} reaches {keyword} ({text}), but a limit applies to the outcome as it is "
                f'written, {outcome.name}. Give {keyword}="{meant}".'
            )


def _is_at(y: Array, limit: Array) -> Mask:
    return np.asarray(np.isclose(y, limit, rtol=1e-7, atol=0))  # single precision may have rounded


def sides_of(y: Array, given: Mapping[str, tuple[Array, str]], name: str, where: Where) -> Array:
    """1 above, -1 below, 0 where observed. `given` has each keyword's values and its text."""
    sides = np.zeros(len(y))
    if "event" in given:
        event, text = given["event"]
        if (odd := (event != 0) & (event != 1)).any():
            rule = (
                "It must be true or 1 where the event was seen, and false or 0 where it was not. "
                f"Write the code of an event, as in event='{quoted(text)} == {event[odd].max():g}'."
            )
            refuse_rows(odd, event, f"event ({text})", rule, where)
        sides[event == 0] = 1
    for keyword, side in (("censor_below", -1), ("censor_above", 1)):
        if keyword in given:
            limit, text = given[keyword]
            rule = (
                f"That is beyond {keyword} ({text}), where a censored outcome is recorded at the "
                "limit itself. Set such outcomes to the limit, or correct it."
            )
            at_limit = _is_at(y, limit)
            refuse_rows((side * (y - limit) > 0) & ~at_limit, y, repr(name), rule, where)
            rule = "It is censored both below and above. Correct the limits."
            refuse_rows(at_limit & (sides == -side), y, repr(name), rule, where)
            sides[at_limit] = side
    return sides
