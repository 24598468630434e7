"""From an encoding to the specification of its model."""

from dataclasses import replace
from typing import Any

from credo.errors import CredoError, listing
from credo.formula import centring
from credo.formula.encoding import Encoding
from credo.model.specification import Specification
from credo.priors.coefficients import Weak
from credo.terms.group import Group
from credo.terms.smooth import Smooth


def _group_terms(encoding: Encoding) -> tuple[Group, ...]:
    terms = tuple(
        Group(
            ":".join(group["factors"]),
            tuple(encoding.effect_names(group)),
            tuple(group["levels"]),
            tuple(group["spreads"]),
            centring.effects_as_written(encoding, group),
        )
        for group in encoding.groups
    )
    names = [name for term in terms for name in term.sd_names]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise CredoError(
            f"The formula asks for {listing(twice)} twice. Write the second as (0 + x | g)."
        )
    return terms


def specification(
    encoding: Encoding, prior: Any, method: str, noise_sd: float | None, forgetting: float
) -> Specification:
    columns: list[str] = []
    terms = {}
    for term, blocks in encoding.terms.items():
        names = [name for block in blocks for name in encoding.block_names(block)]
        terms[term] = tuple(range(len(columns), len(columns) + len(names)))
        columns += names
    if not (columns or encoding.intercept):
        raise CredoError("The formula has no coefficients. Keep the intercept, or add a term.")
    several = encoding.likelihood.predictors > 1
    if several and (encoding.groups or encoding.smooths):
        raise CredoError(
            f"The {encoding.family} takes no group terms or smooths. Use C(g) and bs(x, df=5)."
        )
    return Specification(
        family_name=encoding.family,
        columns=tuple(columns),
        outcomes=tuple(encoding.classes) if several else (),
        intercept=encoding.intercept,
        prior=dict(prior) if isinstance(prior, dict) else prior,
        default_slope_prior=Weak(),
        noise_sd=noise_sd,
        method=method,
        forgetting=forgetting,
        per_row=encoding.per_row,
        terms=terms,
        smooths=tuple(Smooth(name, encoding.states[name]["width"]) for name in encoding.smooths),
        groups=_group_terms(encoding),
        as_written=centring.as_written(encoding),
        implied_intercept=centring.implied_intercept(encoding),
    )


def respecified(spec: Specification, encoding: Encoding) -> Specification:
    """With the same settings, for other levels and centres."""
    new = specification(encoding, spec.prior, spec.method, spec.noise_sd, spec.forgetting)
    return replace(new, implied_intercept=None) if spec.implied_intercept is None else new
