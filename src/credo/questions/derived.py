"""Quantities that follow from the coefficients: ratios, contrasts, group effects, joint draws."""

import re
from dataclasses import replace

import numpy as np
from scipy import sparse

from credo.arrays import Array, Matrix, dense
from credo.engine.factors.errors import PROMISED
from credo.errors import ApproximationWarning, CredoError, warn
from credo.fitted import Model
from credo.model.intercepts import INTERCEPT
from credo.model.specification import Specification
from credo.posterior.coefficients import Coefficients, every_draw
from credo.posterior.derived import Exponentiated
from credo.predictive.choose import is_linear
from credo.predictive.predictor import Predictor
from credo.questions.predict import coefficients
from credo.rows.groups import Grouping
from credo.rows.layout import Layout
from credo.rows.sources import Rows
from credo.terms.base import NOISE
from credo.terms.group import Effects, Group


def log_unit(spec: Specification, of_outcome: float | None) -> float | None:
    """The natural log of the ratio that a coefficient of 1 stands for; None if it is no ratio.

    `of_outcome` is that of a logged outcome. A meta-analysis is taken to be of log ratios.
    """
    if spec.family.ratio_words:
        return 1.0
    return (
        (of_outcome or (1.0 if "noise_sd" in spec.per_row else None))
        if spec.family.is_additive
        else None
    )


def ratios(model: Model, logs: Coefficients, of_outcome: float | None) -> Exponentiated:
    if (unit := log_unit(model.spec, of_outcome)) is None:
        raise CredoError(
            f"The {model.spec.family_name} family's coefficients are not log odds or log rates, "
            "so they give no ratios. Write a logged outcome as log(y) in the formula, or ask "
            "effect() for scale='ratio'."
        )
    natural = Coefficients(
        logs._posterior,
        logs.names,
        unit * logs._mixing,
        unit * logs._constant[:, 0],
        unit**2 * logs._added,
    )
    return Exponentiated(natural, is_linear(model.spec.family))


def effect_names(group: Group) -> list[str]:
    """Effect by effect, each for all levels."""
    return [
        f"{effect}|{group.name}[{label}]"
        for effect in group.shown_effects
        for label in group.levels
    ]


def effect_weights(model: Model, term: int) -> Matrix:
    """A row of weights on all coefficients for each of `effect_names`."""
    prior = model.posteriors[0].prior
    effects, group = prior.terms_of(Effects)[term], model.spec.groups[term]
    each = sparse.eye_array(len(group.levels)) if group.basis is None else group.basis
    own = sparse.vstack([sparse.kron(each, row[None, :]) for row in effects.group.showing])
    return sparse.csr_array(own @ sparse.eye_array(len(effects.at), prior.size, k=effects.at[0]))


def _inherited(group: Group, other: Group) -> Grouping:
    """Return, for each of the group's effects, that of the level of `other` which holds it."""
    count, depth = len(group.levels), group.name.count(":") - other.name.count(":")
    codes, values = (
        np.zeros(count, np.intp),
        np.zeros((len(group.shown_effects), other.showing.shape[1])),
    )
    if group.name == other.name or group.name.startswith(f"{other.name}:"):
        places = {label: at for at, label in enumerate(other.levels)}
        inner = re.compile(rf"((?<!\\):(\\:|[^:])*){{{depth}}}$")
        codes = np.array([places[inner.sub("", label, 1)] for label in group.levels], np.intp)
        values = (
            np.array(group.shown_effects)[:, None] == np.array(other.shown_effects)
        ) @ other.showing
    return Grouping(
        np.tile(codes, len(values)),
        np.repeat(values, count, axis=0),
        len(other.levels),
        other.basis,
    )


def group_effects(model: Model, term: int, total: bool) -> Predictor:
    """Each is the predictor of a row that has no other term, or for a `total` those above it."""
    spec, posterior = model.spec, model.posteriors[0]
    group, width = spec.groups[term], posterior.layout.width * posterior.layout.predictors
    names = coefficients(spec, model.posteriors).names
    groups = [_inherited(group, other) for other in spec.groups]
    groups = [
        g if total or at == term else replace(g, values=0 * g.values) for at, g in enumerate(groups)
    ]
    common = np.zeros((len(group.shown_effects), width))
    for at, effect in enumerate(group.shown_effects if total else ()):
        if (name := re.sub(r"(?<![^:])1$", INTERCEPT, effect)) in names:
            weights = dense(spec.reporting[[names.index(name)]])[0]
            common[at] = posterior.layout.from_zero(weights)
    features = sparse.csr_array(common)[np.repeat(np.arange(len(common)), len(group.levels))]
    first = np.zeros(features.shape[0], np.intp)
    groups += [Grouping(first, np.zeros((len(first), 1)), f.size) for f in spec.fields]
    bare = replace(
        posterior, layout=Layout(False, np.zeros(width), is_sparse=posterior.layout.is_sparse)
    )
    return Predictor(bare, Rows(features, groups=tuple(groups)), binned=every_draw(bare))


def parameter_draws(
    model: Model, count: int, random: np.random.Generator
) -> tuple[dict[str, Array], list[Array]]:
    """Joint draws of everything in the summary, and of each group term's `effect_names`."""
    posterior, distribution = model.posteriors[0], coefficients(model.spec, model.posteriors)
    assert isinstance(distribution, Coefficients)
    components, draws, noise = posterior.draw(count, random)
    uniform = random.random((count, len(posterior.prior.hyperparameters)))
    theta = posterior.prior.reported(posterior.nodes.spread(components, uniform))
    if np.isfinite(posterior.degrees_of_freedom):
        theta[NOISE] = noise
    effects = [effect_weights(model, term) @ draws for term in range(len(model.spec.groups))]
    return dict(zip(distribution.names, distribution._report(draws), strict=True)) | theta, effects


def warn_of_skewed_levels(error: float) -> None:
    if error > PROMISED:
        warn(
            ApproximationWarning,
            "The effects of levels with few or extreme rows are skewed, so their interval limits "
            f"may be off by about {error:.1f} sd. summary() is not affected. For exact ones, "
            "fit with method='refined'.",
        )
