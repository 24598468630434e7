"""Is the approximation good enough?"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from credo.arrays import Array, Seed
from credo.assessment.importance import Weighted, effective_size, sample_true_posterior
from credo.design.rows import Source
from credo.distributions.base import generator
from credo.distributions.coefficients import Coefficients
from credo.distributions.marginals import scale_summaries, weighted_row
from credo.distributions.posterior import Posterior
from credo.errors import CredoError
from credo.frames import summary_frame
from credo.model.fitted import Model
from credo.model.predict import summary_table
from credo.model.specification import Specification
from credo.threads import using_cores

if TYPE_CHECKING:
    import pandas as pd

_LARGEST_K, _FEWEST_EFFECTIVE = 0.7, 200
_MEAN_MOVE, _SD_MOVE = 0.1, 0.1
_LARGEST_MODEL = 5000
_METHODS = {"laplace": "Laplace", "corrected_laplace": "Corrected Laplace", "ep": "EP"}


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """A verdict on an approximation. Print it for advice."""

    ok: bool
    pareto_k: float
    advice: str
    _table: Callable[[float], tuple[list[str], Array]] = field(repr=False)

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """The model's summary, corrected toward the true posterior."""
        return summary_frame(*self._table(level))

    def __repr__(self) -> str:
        return textwrap.fill(f"{'OK' if self.ok else 'Not OK'}. {self.advice}", 80)


def _corrected_rows(
    spec: Specification, posterior: Posterior, sample: Weighted, level: float
) -> tuple[Array, Array]:
    """Summary rows of the coefficients, and of the scales."""
    draws = Coefficients(posterior, [], spec.reporting)._report(sample.coefficients)
    effective, old = effective_size(sample.weights), posterior.weights
    drawn = np.bincount(sample.components, sample.weights, len(old))
    new = old * (drawn * effective + 1) / (old * effective + 1)  # a rare node keeps its weight
    reweighted = replace(posterior, nodes=replace(posterior.nodes, weights=new / new.sum()))
    return (
        np.array([weighted_row(values, sample.weights, level) for values in draws]).reshape(-1, 5),
        np.array(list(scale_summaries(reweighted, level).values())).reshape(-1, 5),
    )


def _remedy(model: Model) -> str:
    posterior = model.posteriors[0]
    if posterior.prior.heavy_tailed:
        return "ARD's posterior is sharply peaked; judge it by its predictions, with loo()."
    if posterior.method != "ep" and "ep" in model.spec.family.methods:
        return "Fit again with method='ep'."
    return "A firmer prior makes the posterior more nearly Gaussian."


def _verdict(
    model: Model, names: list[str], before: Array, after: Array, k: float, effective: float
) -> tuple[bool, str]:
    method = _METHODS[model.posteriors[0].method]
    if k > _LARGEST_K or effective < _FEWEST_EFFECTIVE:
        return False, (
            f"{method} could not be confirmed: the importance weights are too uneven (Pareto k "
            f"{k:.2f}, {effective:.0f} effective draws), so the corrected summary is unreliable "
            f"too. {_remedy(model)} If the answer matters, confirm it with a sampler."
        )
    shifts = np.abs(after[:, 0] - before[:, 0]) / after[:, 1]
    stretches = np.abs(after[:, 1] / before[:, 1] - 1)
    noise = 2.5 / np.sqrt(effective)
    found = (
        f"means by up to {shifts.max():.2f} sd ({names[shifts.argmax()]!r}) and sds by up to "
        f"{stretches.max():.0%} ({names[stretches.argmax()]!r})"
    )
    if shifts.max() <= _MEAN_MOVE + noise and stretches.max() <= _SD_MOVE + noise / np.sqrt(2):
        return True, f"{method} is good enough: the correction moves {found}. Pareto k is {k:.2f}."
    return False, (
        f"{method} is off: the correction moves {found}. The corrected values in this check's "
        f"summary() can be trusted (Pareto k {k:.2f}). {_remedy(model)}"
    )


def check(model: Model, source: Source, random_state: Seed) -> Check:
    model.require_training_rows(source, "check")
    spec, posteriors = model.spec, model.posteriors

    def uncorrected(level: float) -> tuple[list[str], Array]:
        return summary_table(spec, posteriors, level)

    if posteriors[0].method == "exact":
        return Check(
            True, 0.0, "The posterior is exact for this model, so needs no correction.", uncorrected
        )
    if len(posteriors) > 1:
        raise CredoError("check needs one outcome column under ARD(). Fit each on its own.")
    if (size := posteriors[0].means.shape[1]) > _LARGEST_MODEL:
        advice = (
            f"The approximation could not be confirmed: importance sampling fails with {size:,} "
            f"coefficients and effects (the limit is {_LARGEST_MODEL:,}), so nothing was "
            "corrected. Check a fit to a part of the groups or columns."
        )
        return Check(False, np.inf, advice, uncorrected)
    with using_cores():
        sample = sample_true_posterior(model, posteriors[0], source, generator(random_state))
    names, before = uncorrected(0.95)

    def corrected(level: float) -> tuple[list[str], Array]:
        return names, np.vstack(_corrected_rows(spec, posteriors[0], sample, level))

    effective = effective_size(sample.weights)
    ok, advice = _verdict(model, names, before, corrected(0.95)[1], sample.pareto_k, effective)
    return Check(ok, sample.pareto_k, advice, corrected)
