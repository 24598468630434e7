"""A fit's draws, in the form that ArviZ reads."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from credo.arrays import Array, Seed
from credo.checks.units import unit_log_likelihoods
from credo.errors import CredoError
from credo.fitted import Model
from credo.posterior.base import check_draws, generator
from credo.posterior.derived import JointDraws
from credo.posterior.draws import Draws
from credo.predictive.predictor import drawn_predictors
from credo.questions import derived, predict
from credo.rows.sources import Rows

_CHAINS = 4  # the draws are independent, but ArviZ's diagnostics compare chains


def _latent(model: Model, coefficients: Array) -> Iterator[tuple[str, str, list[Any], Array]]:
    """Yield the name, the axis's name and labels, and the draws of each smooth, series or map."""
    spec, terms = model.spec, [term for term in model.posteriors[0].prior.terms if term.latent]
    for smooth, term in zip(spec.smooths, terms, strict=False):
        yield smooth.name, f"{smooth.name} basis", list(range(len(term.at))), coefficients[term.at]
    for field, term in zip(spec.fields, model.posteriors[0].prior.fields, strict=True):
        copies = coefficients[term.at].reshape(-1, field.copies, coefficients.shape[1])
        labels = spec.family.labels
        for at, own in enumerate(np.einsum("la,nas->lns", labels, copies)):
            name = f"{spec.outcomes[at]}:{field.name}" if len(labels) > 1 else field.name
            yield name, f"{field.name} at", field.node_names, field.basis @ own


def _of_rows(model: Model, rows: Rows, count: int, seed: int) -> tuple[Array, Array | None]:
    """Return draws of the log likelihood of each row or larger unit, and of new outcomes."""
    check_draws(count, len(rows) * model.spec.family.dimensions)
    spec, posterior, family = model.spec, model.posteriors[0], model.spec.family
    joint = JointDraws.plain(posterior, count, np.random.default_rng(seed))
    draws = Draws(joint.values, joint.components, "")
    if family.leaves_out_units:
        logs = unit_log_likelihoods(posterior, family, rows, draws)
    else:
        a = drawn_predictors(posterior, rows, draws)
        logs = rows.weigh(family.at(joint.parameters).log_density(a, rows.outcomes[:, None]))
    if family.why_no_outcomes:
        return logs.T, None
    new = predict.predictive(spec, [posterior], replace(rows, y=None), "outcome").sample(
        count, seed
    )
    return logs.T, new.argmax(axis=2) if new.ndim == 3 else new


def to_arviz(model: Model, count: int, random_state: Seed, rows: Rows | None, outcome: str) -> Any:
    """The parameters are widened as the summary is. The rows' draws are the model's own."""
    try:
        import arviz
    except ImportError:
        raise CredoError(
            "to_arviz needs ArviZ. Install credo with its extra: '.[arviz]'."
        ) from None
    count = -(-check_draws(count, model.posteriors[0].prior.size) // _CHAINS) * _CHAINS
    seed = int(generator(random_state).integers(2**63))  # one seed keeps all parts' draws in step
    found, effects = derived.parameter_draws(model.widened, count, np.random.default_rng(seed))

    def free(name: str, own: bool = False) -> str:
        key = name.replace("/", "\N{DIVISION SLASH}")
        while key in ("chain", "draw") or (key in found and not (own and key == name)):
            key += "_"  # the first two are ArviZ's own axes
        return key

    def in_chains(draws: Array) -> Array:
        return draws.reshape(_CHAINS, count // _CHAINS, *draws.shape[1:])

    coefficients = model.widened.posteriors[0].draw(count, np.random.default_rng(seed))[1]
    vectors = list(_latent(model, coefficients))
    for group, values in zip(model.spec.groups, effects, strict=True):
        each = zip(group.shown_effects, np.split(values, len(group.shown_effects)), strict=True)
        vectors += [(f"{e}|{group.name}", group.name, list(group.levels), own) for e, own in each]
    posterior = {free(name, own=True): in_chains(values) for name, values in found.items()}
    coords, dims = {}, {}
    for name, axis, labels, values in vectors:
        posterior[free(name)], dims[free(name)] = in_chains(values.T), [free(axis)]
        coords[free(axis)] = labels
    groups = {"posterior": posterior}
    if rows is not None:
        (logs, new), name = _of_rows(model, rows, count, seed), free(outcome)
        by_unit = model.spec.family.leaves_out_units
        scored = free(f"{outcome} by {model.spec.family.unit_name}") if by_unit else name
        groups["log_likelihood"] = {scored: in_chains(logs)}
        groups["observed_data"], dims[name] = {name: rows.outcome}, [f"{name} row"]
        if new is not None:
            groups["posterior_predictive"] = {name: in_chains(new)}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, coords=coords, dims=dims)
    return arviz.from_dict(groups, coords=coords, dims=dims)
