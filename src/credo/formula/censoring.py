"""Which outcomes are only known to lie beyond their value."""

from collections.abc import Mapping

import numpy as np

from credo.arrays import Array
from credo.families.base import Where
from credo.families.outcomes import refuse_rows
from credo.formula.expressions import quoted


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
            at_limit = np.isclose(y, limit, rtol=1e-7, atol=0)  # single precision may have rounded
            refuse_rows((side * (y - limit) > 0) & ~at_limit, y, repr(name), rule, where)
            rule = "It is censored both below and above. Correct the limits."
            refuse_rows(at_limit & (sides == -side), y, repr(name), rule, where)
            sides[at_limit] = side
    return sides
