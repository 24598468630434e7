"""Is the approximation good enough?"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from credo import limits
from credo.arrays import Array, Seed
from credo.engine.factors.errors import PROMISED
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.refine.finish import TRUSTED_ERROR, could_afford, draw, with_draws
from credo.engine.refine.rows import exact_target
from credo.engine.refine.sample import Sample
from credo.errors import CredoError
from credo.fitted import Model
from credo.frames import summary_frame
from credo.model.mixtures import mixtures
from credo.posterior.base import generator
from credo.posterior.posterior import Posterior
from credo.progress import Progress
from credo.questions.predict import summary_table
from credo.rows.sources import Source
from credo.threads import using_cores

if TYPE_CHECKING:
    import pandas as pd

_METHODS = {
    "laplace": "Laplace",
    "corrected_laplace": "Corrected Laplace",
    "ep": "EP",
    "quadrature": "The quadrature",
    "variational": "The variational fit",
    "refined": "The refined fit",
}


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


def _remedy(posterior: Posterior) -> str:
    if posterior.method != "refined":
        return "Fit again with method='refined'."
    return "A narrower prior, with lighter tails, makes the posterior easier to follow."


def _verdict(
    posterior: Posterior, names: list[str], before: Array, after: Array, error: float
) -> tuple[bool, str]:
    """Two standard errors of the check's own draws are allowed for."""
    with np.errstate(invalid="ignore"):
        sds = np.where(np.isfinite(after[:, 1]), after[:, 1], (after[:, 3] - after[:, 2]) / 4)
        moves = np.nan_to_num(np.abs(after - before)[:, :4] / sds[:, None], posinf=0.0)
    shifts, stretches, ends = moves[:, 0], moves[:, 1], moves[:, 2:].max(axis=1)
    found = (
        f"means by up to {shifts.max():.2f} sd ({names[shifts.argmax()]!r}), sds by up to "
        f"{stretches.max():.0%} ({names[stretches.argmax()]!r}) and interval limits by up to "
        f"{ends.max():.2f} sd ({names[ends.argmax()]!r})"
    )
    method = _METHODS[posterior.method]
    if shifts.max() <= PROMISED / 2 + error and ends.max() <= PROMISED + 2 * error:
        return True, f"{method} is good enough: the correction moves {found}."
    return False, (
        f"{method} is off: the correction moves {found}. The interval limits in this check's "
        f"summary() are good to about {max(2 * error, 0.01):.2f} sd. {_remedy(posterior)}"
    )


def _fresh_draws(model: Model, source: Source, random_state: Seed) -> Sample | None:
    spec, posterior = model.spec, model.posteriors[0].gaussian
    if not could_afford(posterior, limits.CHECK_WORK):
        return None
    likelihood = Likelihood(source, posterior.layout, spec.family, model.moments.rows)
    with using_cores():
        target = exact_target(posterior, likelihood)
        progress = Progress("checking the fit against exact draws")
        random = generator(random_state).spawn(1)[0]  # apart from the fit's own draws
        return draw(target, random, progress, limits.CHECK_WORK) if target else None


def check(model: Model, source: Source, random_state: Seed) -> Check:
    """The verdict is on the model's own posterior. The summary is widened as the model's is."""
    model.require_training_rows(source, "check")
    spec, posteriors = model.spec, model.posteriors
    uncorrected, posterior = (
        partial(summary_table, spec, model.widened.posteriors),
        posteriors[0],
    )
    if all(each.method == "exact" for each in posteriors):
        return Check(
            True, 0.0, "The posterior is exact for this model, so needs no correction.", uncorrected
        )
    if mixtures(spec):
        raise CredoError(
            "check does not take a Mixture prior. Fit with each component alone, and check those "
            "fits: the mixture of their posteriors is exact if they are."
        )
    if len(posteriors) > 1:
        raise CredoError(
            "check needs one outcome column under a heavy-tailed prior. Fit each on its own."
        )
    sample = _fresh_draws(model, source, random_state)
    if sample is None or sample.error > TRUSTED_ERROR:
        cause = (
            "the model is too large for draws from its exact posterior"
            if sample is None
            else "draws from the exact posterior did not settle"
        )
        remedy = (
            "Check a fit to a part of the rows, groups or columns."
            if sample is None
            else _remedy(replace(posterior, method="refined"))
        )
        advice = (
            f"{_METHODS[posterior.method]} could not be confirmed: {cause}, so nothing was "
            f"corrected. That is no finding that it is wrong. {remedy}"
        )
        return Check(False, sample.pareto_k if sample else np.inf, advice, uncorrected)
    exact = replace(model, solved=(with_draws(posterior.gaussian, sample),))
    corrected = partial(summary_table, spec, exact.widened.posteriors)
    before, after = (summary_table(spec, own.posteriors, 0.95) for own in (model, exact))
    ok, advice = _verdict(posterior, *before, after[1], sample.error)
    return Check(ok, sample.pareto_k, advice, corrected)
