"""Which fits of a batch `credo.fit` would treat in a special way, or would warn of."""

import numpy as np

from credo.arrays import Mask
from credo.checks import agreement, diagnostics
from credo.engine.batch.solve import Solved
from credo.engine.batch.stack import taken
from credo.errors import CredoWarning, ModelFitWarning

_NEARLY = 0.9  # of a threshold, since the ordinary engine's numbers differ a little
_OVERDISPERSED = 1.3  # a variance ratio below which 95% intervals never miss 15% of the rows


def has_moved_prior(solved: Solved) -> Mask:
    """Return the fits for which the default prior is not weak, and would be widened."""
    (_, means, roots), priors = solved.at_peak, solved.priors
    at = np.flatnonzero(priors.weak[solved.is_good].any(axis=0))
    weak = np.where(solved.is_good[:, None], priors.weak[:, at], 0.0)
    white, gaps = roots[:, at] * weak[..., None], np.nan_to_num(means - priors.mean)[:, at] * weak
    return np.asarray(
        (diagnostics.moves_of_weak_priors(white @ white.mT, gaps) > _NEARLY).any(axis=1)
    )


def draws_a_warning(solved: Solved) -> Mask:
    """Return the fits of which `diagnose` might have something to say."""
    spec, (_, means, roots), priors = solved.spec, solved.at_peak, solved.priors
    moments, size, covariances = solved.posteriors.moments, means.shape[1], roots @ roots.mT
    variances, tightness = (
        covariances.diagonal(0, 1, 2),
        np.nan_to_num(priors.precision.diagonal(0, 1, 2)),
    )
    kept = variances * tightness
    surprise = (means - priors.mean) ** 2 * tightness / np.maximum(1 - kept, 0.01)
    found = np.asarray((kept > (_NEARLY * diagnostics.DOMINATED) ** 2).any(axis=1))
    found |= (surprise > (_NEARLY * diagnostics.CONTRADICTED) ** 2).any(axis=1)
    inflation = np.linalg.inv(covariances).diagonal(0, 1, 2) * variances
    found |= (inflation > _NEARLY * diagnostics.INFLATION).any(axis=1)
    for at in np.flatnonzero(solved.is_good).tolist() if size >= diagnostics.FEWEST_JUDGED else ():
        found[at] |= (
            spec.family.evidence_count(moments[at])[0] <= diagnostics.ROWS_A_COEFFICIENT * size
        )
    return np.asarray(found | has_moved_prior(solved))


def failed_checks(solved: Solved) -> dict[int, CredoWarning]:
    """Return a warning for each fit whose intervals for new outcomes miss too many of its rows."""
    fits = np.flatnonzero(solved.is_good & (solved.dispersion > _OVERDISPERSED))
    if not len(fits) or not agreement.is_judged(solved.spec):
        return {}
    stack, family = solved.stack[fits], solved.spec.family
    outside = agreement.lie_outside(
        family, stack.predictor(solved.at_peak[1][fits]), stack.outcomes
    )
    shares = np.vecdot(stack.weights, outside) / stack.weights.sum(axis=1)
    counts = taken(solved.batch.counts, fits)
    messages = map(
        agreement.of_narrow_predictions, [family] * len(fits), shares, np.resize(counts, len(fits))
    )
    return {
        at: ModelFitWarning(own, lasting=True)
        for at, own in zip(fits.tolist(), messages, strict=True)
        if own
    }
