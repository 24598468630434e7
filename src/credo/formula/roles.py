"""Calls that give a column its role: `offset`, `cbind`, `Surv`, `strata` and `repeated`."""

from typing import Any, NamedTuple

from credo.errors import CredoError, listing
from credo.families.cox import Cox
from credo.families.gaussian import Gaussian
from credo.formula.expressions import (
    OFFSET,
    REPEATED,
    ROLE_TERMS,
    STRATA,
    SUCCESSES,
    SURVIVAL,
    Expression,
)
from credo.formula.syntax import clauses, expressions_in
from credo.terms.repeated import STRUCTURES, UNSTRUCTURED, Repeated

ENTRY, SUBJECT, VISIT = "entry", "subject", "visit"


class Roles(NamedTuple):
    family: str
    columns: dict[str, Any]  # an expression by role, or None
    repeated: Repeated | None  # whose visits are yet to be learned


def _repeated(call: Expression) -> Repeated:
    given = dict(zip(("structure", "equal_sd", ""), call.arguments, strict=False))
    given |= call.keywords
    structure, equal_sd = given.pop("structure", UNSTRUCTURED), given.pop("equal_sd", False)
    structure = structure.casefold() if isinstance(structure, str) else ""
    if given or structure not in STRUCTURES or not isinstance(equal_sd, bool):
        raise CredoError(
            f"Cannot use the options in {call.name!r}. After visit | id it takes one of "
            f"{listing(STRUCTURES)}, and equal_sd=True."
        )
    if equal_sd and structure == UNSTRUCTURED:
        raise CredoError(
            f"In {call.name!r}, an unstructured covariance gives each visit its own sd. For "
            "equal_sd=True, choose 'ar1', 'toeplitz' or 'exchangeable'."
        )
    return Repeated((), structure, equal_sd)


def with_roles(formula: str, family: str, given: dict[str, Any]) -> Roles:
    """Return the family, and `given` with the roles that the formula's own calls stand for."""
    first, *others = map(expressions_in, clauses(formula).values())
    outcome, found = first[0] if first else None, dict[str, str]()
    if late := [own for clause in others for own in clause if own.expansion in ROLE_TERMS]:
        raise CredoError(
            f"{late[0].name} belongs to the first predictor. Write it before the semicolon."
        )
    if offsets := [own.parts[0] for own in first if own.expansion == OFFSET]:
        found["offset"] = " + ".join(f"({own})" for own in offsets) if offsets[1:] else offsets[0]
    if strata := [part for own in first if own.expansion == STRATA for part in own.parts]:
        crossed = (own if own.isidentifier() or not strata[1:] else f"({own})" for own in strata)
        found[STRATA] = ":".join(crossed)
    if outcome and outcome.expansion == SUCCESSES:
        found["trials"] = "{} + ({})".format(*outcome.parts)
    if outcome and outcome.expansion == SURVIVAL:
        family = Cox.name if family == "auto" else family
        found |= dict(zip(["event", ENTRY], outcome.parts[1:], strict=False))
    if len(calls := [own for own in first if own.expansion == REPEATED]) > 1:
        raise CredoError("A formula takes one repeated(). Keep the one with the subjects.")
    if calls:
        family = Gaussian.name if family == "auto" else family
        found |= dict(zip([VISIT, SUBJECT], calls[0].parts, strict=True))
    if twice := [name for name in found if given.get(name) is not None]:
        raise CredoError(f"The formula gives the {twice[0]} already. Leave out {twice[0]}=.")
    return Roles(family, given | found, _repeated(calls[0]) if calls else None)
