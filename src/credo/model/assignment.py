"""Which of the user's priors belongs to which parameter."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from credo.arrays import Indices
from credo.errors import CredoError, listing, nearest
from credo.model.intercepts import INTERCEPT
from credo.model.specification import Specification
from credo.priors.coefficients import ARD, IN_OWN_UNITS, Flat, Mixture, Shrinkage, Weak
from credo.priors.hyperpriors import FOR_POSITIVES, POWER
from credo.terms.base import NOISE


@dataclass(frozen=True)
class Assignment:
    slopes: list[tuple[str, Indices, Any]]  # key, columns, prior
    named: dict[str, Any]  # the intercept and the hyperparameters; absent means the default


def _is_auto(prior: Any) -> bool:
    return isinstance(prior, str) and prior == "auto"


def _require_type(prior: Any, allowed: tuple[type, ...], what: str) -> None:
    if not isinstance(prior, allowed):
        options = ", ".join(f"credo.{kind.__name__}" for kind in allowed)
        raise CredoError(f"{prior!r} is not a prior for {what}. Use 'auto' or one of {options}.")


def _named_parameters(spec: Specification) -> dict[str, tuple[type, ...]]:
    family, allowed = spec.family, {r.key: r.accepts for r in spec.intercepts.runs if r.accepts}
    allowed |= {name: family.parameter_priors for name in family.parameters if name != POWER}
    sds = spec.options.repeated.sd_names if spec.options.repeated else []
    sds = sds + [name for term in spec.latent for name in term.sd_names]
    return allowed | dict.fromkeys(sds, FOR_POSITIVES)


def _assign_slopes(spec: Specification, given: dict[Any, Any]) -> list[tuple[str, Indices, Any]]:
    owners: dict[int, str] = {}
    entries = []
    for key, prior in given.items():
        if key == "*":
            continue
        columns = spec.terms[key] if key in spec.terms else (spec.columns.index(key),)
        for column in columns:
            if owners.setdefault(column, key) != key:
                raise CredoError(
                    f"{spec.columns[column]!r} has a prior under both {owners[column]!r} and "
                    f"{key!r}. Keep one of them."
                )
        entries.append((key, np.array(columns, dtype=np.intp), prior))
    remaining = np.ones(len(spec.columns), dtype=bool)
    remaining[list(owners)] = False
    entries.append(("*", np.flatnonzero(remaining), given.get("*", "auto")))
    entries = [(k, c, spec.default_slope_prior if _is_auto(p) else p) for k, c, p in entries]
    for key, own, prior in entries:
        what = "the slopes" if key == "*" else repr(key)
        if isinstance(prior, Mixture) and (len(own) != 1 or spec.outcomes):
            raise CredoError(
                f"A Mixture is a prior for one coefficient, and {what} stands for several or none. "
                "Give it under that coefficient's name in the summary, as in {'arm[T.drug]': ...}."
            )
        _require_type(prior, (*IN_OWN_UNITS, Flat, Weak, Shrinkage, ARD), what)
    return [entry for entry in entries if len(entry[1])]


@lru_cache(maxsize=1)  # a fit asks more than once
def assign(spec: Specification) -> Assignment:
    given = dict(spec.prior) if isinstance(spec.prior, Mapping) else {"*": spec.prior}
    allowed = _named_parameters(spec)
    # A column of that name keeps the key.
    every_sd = ["sd"] if spec.groups and "sd" not in (*spec.terms, *spec.columns) else []
    if every_sd and "sd" in given:
        sds = [name for group in spec.groups for name in group.sd_names]
        given = dict.fromkeys(sds, given.pop("sd")) | given
    if (repeated := spec.options.repeated) and NOISE in given:
        given = dict.fromkeys(repeated.sd_names, given.pop(NOISE)) | given
    for key in given.keys() - {"*"}:
        valid = list(dict.fromkeys([*allowed, *every_sd, "*", *spec.terms, *spec.columns]))
        if key not in valid:
            raise CredoError(
                f"The prior names {key!r}, which is not a parameter of this model that takes a "
                f"prior.{nearest(str(key), valid)} Valid keys: {listing(valid, 60)}."
            )
    named = {name: given.pop(name) for name in allowed if name in given}
    for name, argument, prior in (
        (INTERCEPT, "intercept_prior", spec.intercept_prior),
        (NOISE, "noise_prior", spec.noise_prior),
    ):
        if _is_auto(prior):
            continue
        if isinstance(prior, Mixture):
            raise CredoError("Give a Mixture for the intercept as prior={'Intercept': ...}.")
        if name in named:
            raise CredoError(f"{name!r} has a prior in both prior and {argument}. Keep one.")
        if name not in allowed:
            reason = "the noise sd is known" if name == NOISE else "the model has no intercept"
            raise CredoError(f"{argument} is given, but {reason}. Leave it as 'auto'.")
        named[name] = prior
    named = {name: prior for name, prior in named.items() if not _is_auto(prior)}
    for name, prior in named.items():
        _require_type(prior, allowed[name], repr(name))
    return Assignment(_assign_slopes(spec, given), named)
