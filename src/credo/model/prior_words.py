"""Priors in words, for the printed fit."""

import numpy as np

from credo.model.assignment import assign
from credo.model.specification import Specification
from credo.priors.coefficients import IN_OWN_UNITS, Flat, Weak
from credo.priors.scales import (
    UNIFORM,
    Conjugate,
    PartialCorrelation,
    ScalePrior,
)
from credo.terms.prior import Prior
from credo.terms.slopes import RELEVANCE, SHRINKAGE

_SDS_SHOWN = 8


def _scale_prior(prior: ScalePrior) -> str:
    match prior:
        case Conjugate(shape, rate) if rate:
            return f"InverseGamma({shape:g}, {rate:g}) on the variance"
        case Conjugate():
            return "Flat()" if prior == UNIFORM else "proportional to 1/sigma"
        case PartialCorrelation():
            return "uniform"
    return f"{type(prior).__name__}({', '.join(f'{value:.4g}' for value in vars(prior).values())})"


def describe_priors(spec: Specification, prior: Prior) -> dict[str, str]:
    """Each prior in words, by the parameter that it is for."""
    assignment, words = assign(spec), {}
    family = spec.family
    intercepts = [0] * spec.intercept + list(range(-len(spec.further_intercepts), 0))
    for at in [] if family.steps else intercepts:
        name, place = spec.fitted_names[at], spec.fitted_places[at]
        sd = prior.sd_at(prior.start)[place]
        default = f"Normal({prior.mean[place]:.4g}, {sd:g}) at the column means"
        words[name] = str(assignment.named.get(name, "Flat()" if prior.flat[place] else default))
    if family.steps:
        centre = family.step_sign * prior.mean[0] + 0.0
        default = f"Normal({centre:.4g}, {prior.sd_at(prior.start)[0]:g}) at the column means"
        own = assignment.named.get(family.step_key, default)
        words[family.step_key or "log cumulative hazard at each knot"] = f"{own}, in rising order"
    sds = prior.sd_at(prior.start)[int(spec.intercept) :]
    for key, own, given in assignment.slopes:
        others = "other slopes" if len(assignment.slopes) > 1 else "slopes"
        centred = spec.as_written is not None and not isinstance(given, (*IN_OWN_UNITS, Flat))
        text = repr(given) + ", on centred columns" * centred
        if isinstance(given, Weak):
            shown = [f"{sds[at]:.3g} for {spec.columns[at]}" for at in own[:_SDS_SHOWN]]
            more = f", and {len(own) - len(shown):,} more" * (len(own) > len(shown))
            text += f": normal, with sd {', '.join(shown)}{more}"
        words[others if key == "*" else key] = text
    hidden = (SHRINKAGE, RELEVANCE)
    words |= {s.name: _scale_prior(s.prior) for s in prior.scales if s.name not in hidden}
    for term in spec.groups:
        if term.as_written is not None:
            moved = np.count_nonzero(term.as_written, axis=1) > 1
            for name in (*np.array(term.sd_names)[moved], *term.correlation_names):
                words[name] += " at the column means"
    return words
