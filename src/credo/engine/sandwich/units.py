"""Rows that stand in for units of several rows, so that a sandwich can sum their scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from credo.arrays import Array, dense, floats
from credo.engine.sandwich.influence import Influence
from credo.families.conditional import Conditional
from credo.families.wrappers import Wrapper
from credo.predictive.visits import subjects_of, whitening
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows


@dataclass(frozen=True, kw_only=True)
class _Linearised(Wrapper):
    """A row's outcome is its gradient, and its exposure is its curvature."""

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        return iter([0 * a, outcomes.values, floats(outcomes.exposure)])


def stand_ins(influence: Influence, rows: Rows, has_own_clusters: bool) -> Rows:
    """Return them, and give the `influence` the family that reads them.

    `has_own_clusters` says that the user named none, so that a row alone in its cluster stands for
    as many clusters as it has repeats.
    """
    family, layout = influence.family, influence.layout
    if not isinstance(family, Conditional):
        covariance = influence.prior.over_visits(influence.theta)
        return replace(rows.mixed(whitening(covariance, rows, subjects_of(rows))), units=None)
    assert rows.clusters is not None
    a, columns = layout.predictor(rows, influence.mean), dense(rows.X) - layout.shift
    parts, shares = family.score_parts(a, rows.outcomes, columns), np.ones(len(rows))
    if has_own_clusters and not rows.indivisible:
        is_alone = np.bincount(rows.clusters[:, 0])[rows.clusters[:, 0]] == 1
        shares = np.where(is_alone, np.maximum(rows.repeats, 1), 1.0) ** -0.5
    influence.family = _Linearised(inner=family)
    return Rows(
        np.vstack([part.columns for part in parts]),
        np.concatenate([part.gradient * shares for part in parts]),
        None if rows.weights is None else np.tile(rows.weights, len(parts)),
        clusters=np.tile(rows.clusters, (len(parts), 1)),
        indivisible=rows.indivisible,
        exposure=np.concatenate([part.curvature for part in parts]),
        ones=np.zeros(len(parts) * len(rows)),
    )
