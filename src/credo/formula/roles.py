"""R's way of naming a column's role in the formula: `offset()`, `cbind()` and `Surv()`."""

from typing import Any

from credo.errors import CredoError
from credo.families.cox import Cox
from credo.formula.expressions import OFFSET, SUCCESSES, SURVIVAL
from credo.formula.syntax import clauses, expressions_in


def with_roles(formula: str, family: str, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The family, and `given` with the keywords that the formula's own calls stand for."""
    first, *others = map(expressions_in, clauses(formula).values())
    outcome, found = first[0] if first else None, dict[str, str]()
    if any(own.expansion == OFFSET for clause in others for own in clause):
        raise CredoError("An offset belongs to the first predictor. Write it before the semicolon.")
    if offsets := [own.parts[0] for own in first if own.expansion == OFFSET]:
        found["offset"] = " + ".join(f"({own})" for own in offsets) if offsets[1:] else offsets[0]
    if outcome and outcome.expansion == SUCCESSES:
        found["trials"] = "{} + ({})".format(*outcome.parts)
    if outcome and outcome.expansion == SURVIVAL:
        family = Cox.name if family == "auto" else family
        found |= dict(zip(["event"], outcome.parts[1:], strict=False))
    if twice := [name for name in found if given[name] is not None]:
        raise CredoError(f"The formula gives the {twice[0]} already. Leave out {twice[0]}=.")
    return family, given | found
