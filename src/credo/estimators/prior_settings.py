"""A prior's fields as an estimator's settings, such as `prior__sd` in a grid search."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from credo.errors import CredoError, listing

_PRIORS = ("prior", "intercept_prior", "noise_prior")


def _parts(prior: Any) -> dict[str, Any]:
    if is_dataclass(prior):
        return {field.name: getattr(prior, field.name) for field in fields(prior)}
    return dict(prior) if isinstance(prior, Mapping) else {}


def _below(name: str, prior: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, part in _parts(prior).items():
        found |= {f"{name}__{key}": part} | _below(f"{name}__{key}", part)
    return found


def listed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings inside the priors."""
    return {k: v for name in _PRIORS for k, v in _below(name, settings.get(name)).items()}


def _changed(name: str, prior: Any, changes: Mapping[str, Any]) -> Any:
    """All changes at once, as a prior checks its fields together."""
    parts, new = _parts(prior), {}
    for key, part in parts.items():
        own = f"{name}__{key}"
        part = changes.get(own, part)
        deeper = any(other.startswith(f"{own}__") for other in changes)
        new[key] = _changed(own, part, changes) if deeper else part
    if not parts:
        return prior
    return new if isinstance(prior, Mapping) else replace(prior, **new)


def folded(changes: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The changes, with whole priors in place of their fields."""
    result = dict(changes)
    for name in filter(settings.__contains__, _PRIORS):
        inside = {key: result.pop(key) for key in changes if key.startswith(f"{name}__")}
        if not inside:
            continue
        prior = _changed(name, changes.get(name, settings[name]), inside)
        if unknown := inside.keys() - (valid := _below(name, prior)).keys():
            remedy = f"Start from one that has it, such as {name}=credo.Normal(0, 1)."
            raise CredoError(
                f"{name} is {prior!r}, which has no setting {listing(sorted(unknown))}. "
                + (f"Use one of {listing(valid)}." if valid else remedy)
            )
        result[name] = prior
    return result
