"""From an encoding to the specification of its model."""

from dataclasses import replace
from typing import Any

from credo.errors import CredoError, listing
from credo.formula import centring
from credo.formula.encoding import Encoding
from credo.model.specification import Specification
from credo.priors.coefficients import Weak
from credo.terms.group import Group


def _group_terms(encoding: Encoding) -> tuple[Group, ...]:
    classes = tuple(encoding.classes) if encoding.likelihood.predictors > 1 else ()
    terms = tuple(
        replace(term, as_written=centring.effects_as_written(encoding, group), classes=classes)
        for term, group in zip(encoding.group_terms, encoding.groups, strict=True)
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
    terms, owners, smooths = {}, [], []
    for owner, (prefix, part) in enumerate(encoding.parts.items()):
        for term, blocks in part.terms.items():
            names = [prefix + name for block in blocks for name in part.block_names(block)]
            terms[prefix + term] = tuple(range(len(columns), len(columns) + len(names)))
            columns += names
            owners += [owner] * len(names)
        if not (part.terms or part.intercept or part.smooths):
            raise CredoError("The formula has no coefficients. Keep the intercept, or add a term.")
    for owner, (prefix, part) in enumerate(encoding.parts.items()):
        for name in part.smooths:
            whole = replace(encoding.smooth(name), name=prefix + name)
            for smooth, lines in whole.curves(encoding.call(name)).items():
                smooths.append(smooth)
                terms |= (
                    {smooth.name: terms[prefix + name][lines]} if prefix + name in terms else {}
                )
        owners += [owner] * sum(encoding.states[name]["width"] for name in part.smooths)
    owners += [
        ["", *encoding.further].index(group["predictor"])
        for group in (*encoding.groups, *encoding.fields)
    ]
    several = encoding.likelihood.predictors > 1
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
        smooths=tuple(smooths),
        groups=_group_terms(encoding),
        as_written=centring.as_written(encoding),
        implied_intercept=centring.implied_intercept(encoding),
        options=encoding.options,
        fields=tuple(own["term"] for own in encoding.fields),
        further_columns=tuple(owners) if encoding.further else (),
        without_intercept=tuple(n for n, own in encoding.further.items() if not own["intercept"]),
    )


def respecified(spec: Specification, encoding: Encoding) -> Specification:
    """Return a specification with the same settings, for other levels and centres."""
    new = specification(encoding, spec.prior, spec.method, spec.noise_sd, spec.forgetting)
    new = replace(new, default_slope_prior=spec.default_slope_prior)
    return replace(new, implied_intercept=None) if spec.implied_intercept is None else new
