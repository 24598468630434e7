"""A posterior with further columns, which no fitted row had: their coefficients keep the prior.

Given the scales they are independent of the others. They are stored after them.
"""

from dataclasses import dataclass, replace

import numpy as np

from credo.algebra.precision import Precision
from credo.arrays import Array, Indices, Matrix, floats
from credo.design.features import Design, Features
from credo.design.layout import Layout, Roles
from credo.design.rows import Rows
from credo.distributions.covariances import Covariances
from credo.distributions.draws import FOR_ROWS
from credo.distributions.posterior import Posterior
from credo.limits import require_memory


@dataclass(frozen=True, eq=False)
class _Design(Design):
    fitted: Design
    added: Features
    predictors: int
    roles: Roles | None  # of the added columns

    @property
    def _repeated(self) -> Design:
        matrix = self.added.matrix
        return Layout(False, np.zeros(matrix.shape[1]), self.predictors, self.roles).design(
            Rows(matrix)
        )

    def times(self, coefficients: Array) -> Array:
        split = len(coefficients) - self.predictors * self.added.matrix.shape[1]
        return self.fitted.times(coefficients[:split]) + self._repeated.times(coefficients[split:])

    def transposed_times(self, per_row: Array) -> Array:
        parts = (self.fitted, self._repeated)
        return np.concatenate([part.transposed_times(per_row) for part in parts])

    def plus(self, extra: list[Matrix]) -> Design:
        count = self.predictors * self.added.matrix.shape[1]
        return replace(self, fitted=self.fitted.plus([more[:, :-count] for more in extra]))

    def gram(self, weights: Array | None) -> Precision:
        raise NotImplementedError  # nothing is fitted to these rows


@dataclass(frozen=True, eq=False)
class _Layout(Layout):
    fitted: Layout | None = None
    kept: Indices | None = None
    added: Indices | None = None
    added_roles: Roles | None = None

    def _build(self, rows: Rows) -> Design:
        assert self.fitted is not None
        inner = self.fitted.design(replace(rows, X=rows.X[:, self.kept]))
        return _Design(
            inner, Features(rows.X[:, self.added], False), self.predictors, self.added_roles
        )


@dataclass(frozen=True, eq=False)
class _Covariances(Covariances):
    fitted: Covariances
    variances: Array  # components x added columns, which every predictor shares
    predictors: int

    @property
    def _added(self) -> Array:
        return np.tile(self.variances, self.predictors)

    def of_rows(self, design: Design) -> Array:
        assert isinstance(design, _Design)
        squares = design.added.matrix * design.added.matrix
        added = floats(squares @ self.variances.T)
        if roles := design.roles:
            own = [
                squares @ (self.variances * (roles.columns == at)).T for at in range(roles.count)
            ]
            added = np.stack(own, axis=1)[:, None] * np.eye(roles.count)[..., None]
        if self.predictors > 1:
            added = added[:, None, None] * np.eye(self.predictors)[..., None]
        return self.fitted.of_rows(design.fitted) + added

    def diagonals(self) -> Array:
        return np.hstack([self.fitted.diagonals(), self._added])

    def only(self, component: int) -> "_Covariances":
        return _Covariances(
            self.fitted.only(component), self.variances[[component]], self.predictors
        )

    def stretched(self, head: Array) -> "_Covariances":
        return replace(self, fitted=self.fitted.stretched(head))

    def require_whole(self, purpose: str) -> None:
        self.fitted.require_whole(purpose)

    def white_size(self, coefficients: int) -> int:
        added = int(self._added.shape[1])
        return self.fitted.white_size(coefficients - added) + added

    def times(self, weights: Array, matrix: Array) -> Array:
        own, added = np.split(matrix, [-self._added.shape[1]])
        return np.vstack(
            [self.fitted.times(weights, own), (weights @ self._added)[:, None] * added]
        )

    def unwhiten(self, component: int, white: Array) -> Array:
        own, added = np.split(white, [-self._added.shape[1]])
        sds = np.sqrt(self._added[component])[:, None]
        return np.vstack([self.fitted.unwhiten(component, own), sds * added])

    def log_det(self, component: int) -> float:
        return self.fitted.log_det(component) + float(np.log(self._added[component]).sum())


def with_columns(
    posterior: Posterior, kept: Indices, added: Indices, mean: Array, sds: Array, owners: Indices
) -> Posterior:
    """For rows with the fitted columns at `kept`. `sds` has a row for each component."""
    old, draws = posterior.layout, posterior.draws
    roles = old.roles and Roles(old.roles.count, owners, owners[:0], owners[:0])
    covariances = _Covariances(posterior.covariances, sds**2, old.predictors)
    mean, sds = np.tile(mean, old.predictors), np.tile(sds, old.predictors)
    if draws:
        what = f"Draws for {len(added):,} new columns"
        require_memory(len(mean) * FOR_ROWS, what, "Predict fewer rows at a time.")
        draws = draws.thinned(FOR_ROWS)
        white = np.random.default_rng(0).standard_normal((len(mean), len(draws.components)))
        white = (white - white.mean(axis=1, keepdims=True)) / white.std(axis=1, keepdims=True)
        values = mean[:, None] + sds[draws.components].T * white
        draws = replace(draws, values=np.vstack([draws.values, values]))
    return replace(
        posterior,
        layout=_Layout(
            old.intercept,
            old.shift,
            old.predictors,
            old.roles,
            old.is_sparse,
            old,
            kept,
            added,
            roles,
        ),
        means=np.hstack([posterior.means, np.broadcast_to(mean, sds.shape)]),
        covariances=covariances,
        draws=draws,
    )
