"""Priors in words, for the printed fit."""

import numpy as np

from credo.model.assignment import assign
from credo.model.specification import Specification
from credo.priors.coefficients import IN_OWN_UNITS, Flat, Weak
from credo.priors.hyperpriors import UNIFORM, Conjugate, Hyperprior, PartialCorrelation
from credo.terms.prior import Prior
from credo.terms.slopes import RELEVANCE, SHRINKAGE

_SDS_SHOWN = 8  # as many as fit on about three lines of the printed fit


def _hyperprior(prior: Hyperprior) -> str:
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
    for run in spec.intercepts.runs:
        place, sign = (
            spec.fitted_places[spec.named_places(run)[0]],
            spec.intercepts.as_fitted(run)[0, 0],
        )
        mean, sd = sign * prior.mean[place] + 0.0, prior.sd_at(prior.start)[place]
        default = (
            "Flat()" if prior.flat[place] else f"Normal({mean:.4g}, {sd:g}) at the column means"
        )
        words[run.key] = f"{assignment.named.get(run.key, default)}{spec.intercepts.order_words}"
    sds = prior.sd_at(prior.start)[int(spec.intercept) :]
    for key, own, given in assignment.slopes:
        others = "other slopes" if len(assignment.slopes) > 1 else "slopes"
        centred = spec.as_written is not None and not isinstance(given, (*IN_OWN_UNITS, Flat))
        text = repr(given) + ", on centred columns" * centred
        if isinstance(given, Weak):
            shown = [
                f"{float(f'{sds[at]:.3g}'):,g} for {spec.columns[at]}" for at in own[:_SDS_SHOWN]
            ]
            more = f", and {len(own) - len(shown):,} more" * (len(own) > len(shown))
            text += f": normal, with sd {', '.join(shown)}{more}"
        words[others if key == "*" else key] = text
    hidden = (SHRINKAGE, RELEVANCE)
    words |= {s.name: _hyperprior(s.prior) for s in prior.hyperparameters if s.name not in hidden}
    if residuals := prior.residuals:  # one line for many that are alike
        distinct = {words[name] for name in residuals.repeated.sd_names}
        if len(distinct) == 1 < len(residuals.repeated.sd_names):
            words = {n: own for n, own in words.items() if n not in residuals.repeated.sd_names}
            words["each visit's sigma"] = distinct.pop()
        words = {n: own for n, own in words.items() if n not in residuals.correlation_names}
        words["the visits' correlations"] = f"uniform over {residuals.prior_words}"
    for term in spec.groups:
        if term.as_written is not None:
            moved = np.count_nonzero(term.as_written, axis=1) > 1
            for name in (*np.array(term.sd_names)[moved], *term.correlation_names):
                words[name] += " at the column means"
    return words
