"""Expectation propagation: one Gaussian site a row, all updated at once (Minka, 2001).

A site is exp(natural mean × a - precision × a² / 2) in the linear predictor. A row of weight k
is k equal sites; a row lighter than 1 is one site on that power of its likelihood.

Plain damping crawls or swings where many rows hold up one wall, as in a level without events. So
the next sites are a blend of recent ones and their updates (Anderson's method). Factors are linear
in the sites, so the blend is chosen from the factors, and the rows apply it in the next sweep.
"""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from credo.arrays import Array, floats
from credo.engine.hyperparameters.method import FactorAt
from credo.engine.likelihood.likelihood import Likelihood
from credo.families.tilted import cavity, own_power
from credo.linalg.factorisation import FAILURES
from credo.linalg.quadratic import Normalised, Quadratic
from credo.rows.sources import Rows

SWEEPS = 150  # far more than the 3 to 20 that a fit usually takes
_TOLERANCE = 3e-4  # in posterior sds, and in log sds
_EVIDENCE_TOLERANCE = 1e-3  # in the log evidence, and so the relative error of a node's weight
# The share of an update that is taken. Anderson's method does the rest of the damping.
_DAMPING = 0.9
# The earlier sweeps that Anderson's method blends (Walker and Ni, 2011, use about 5), and the
# memory that each may take.
_REMEMBERED, _REMEMBERED_ELEMENTS = 5, 2**22


def _sweep(
    likelihood: Likelihood, current: Normalised, origin: Array, states: Any, blend: Array, kept: int
) -> tuple[Quadratic, float, Any]:
    """The updated sites' factor, the change that it makes in the log determinant, and the states.

    A block's state lists recent sites, each followed by its update. `blend` weighs those. The
    factor's value is that of the current sites.
    """
    layout, family = likelihood.layout, likelihood.family

    def update(rows: Rows, history: list[Array] | None) -> tuple[tuple[Any, ...], list[Array]]:
        design, outcomes = layout.design(rows), rows.outcomes
        if history is None:  # Laplace's sites
            a = layout.predictor(rows, origin)
            _, gradient, curvature = family.evaluate(a, outcomes)
            site, history = np.array([curvature, gradient + curvature * a]), []
        else:
            recent = zip(blend, history[-len(blend) :], strict=True)
            site = floats(sum(share * old for share, old in recent if share))
        mean, variance = (
            layout.predictor(rows, current.mean),
            design.variances(current.factorisation),
        )
        light = own_power(rows)
        power = 1.0 if light is None else light
        present = power if rows.weights is None else power * (rows.weights > 0)
        curvature, own = present * site[0], present * (site[1] - site[0] * mean)
        centre, spread = cavity(mean, variance, own, curvature)
        log_tilted, gradient, precision = family.tilted(centre, spread, outcomes, light, mean)
        gap = centre - mean
        gradient, precision = (gradient + precision * gap) / power, precision / power
        # Scale each site so that it has the likelihood's integral against the cavity.
        log_site = gap * (own - curvature * gap / 2)
        log_site += (
            (own - curvature * gap) ** 2 * spread / (1 + curvature * spread)
            - np.log1p(curvature * spread)
        ) / 2
        sums = (
            float(rows.weigh((log_tilted - log_site) / power).sum()),
            *design.gradient_and_gram(rows.weigh(gradient), rows.weigh(precision)),
            float(rows.weigh((precision - site[0]) * variance).sum()),
        )
        return sums, [*history, site, np.array([precision, gradient + precision * mean])][
            -2 * kept :
        ]

    (*sums, resized), states = likelihood.source.sweep(update, states)
    # The sites hold the likelihood's constant, and Laplace's factor does not.
    factor = Quadratic(current.mean, *sums).plus(-likelihood.row_constant)
    return likelihood.with_summarised(factor), resized, states


def _anderson(history: list[Quadratic], variances: Array) -> Array:
    """Weights for the recent factors and their updates, which make the blended update smallest."""
    shares = np.ones(1)
    if len(history) > 2:
        gradients = np.array([factor.gradient for factor in history])
        diagonals = np.array([factor.precision.diagonal() for factor in history])
        states = np.hstack([gradients * np.sqrt(variances), diagonals * variances])
        updates = states[1::2] - states[::2]
        older = np.linalg.lstsq((updates[-1] - updates[:-1]).T, updates[-1], rcond=1e-6)[0]
        shares = np.append(older, 1 - older.sum())
    return np.outer(shares, [1 - _DAMPING, _DAMPING]).ravel()


def _step(
    history: list[Quadratic], prior: Quadratic, current: Normalised, variances: Array
) -> tuple[Array, Quadratic, Normalised]:
    """The blend, cut short until it moves no mean by over an sd and no variance by over half."""
    blend, stay = _anderson(history, variances), np.eye(len(history))[-2]
    for _ in range(60):
        shares = zip(history, blend, strict=True)
        factor: Quadratic = reduce(add, (old * share for old, share in shares))
        try:
            with np.errstate(invalid="ignore"):
                after = (factor + prior).normalised
                moved = np.abs(after.mean - current.mean) / np.sqrt(variances)
                resized = np.abs(np.log(after.factorisation.variances / variances))
                if moved.max() < 1 and resized.max() < 0.5:
                    return blend, factor, after
        except FAILURES:
            pass
        blend = (blend + stay) / 2
    return stay, history[-2], current


def propagate(
    likelihood: Likelihood,
    prior: Quadratic,
    factor: Quadratic,
    states: Any = None,
    rough: bool = False,
) -> FactorAt:
    """Return the data's factor and its sites, starting from Laplace's factor or from earlier sites.

    A `rough` fit settles only the evidence, whose error is the square of the moments'.
    """
    origin, current = factor.point, (factor + prior).normalised
    tolerance = max(_TOLERANCE, rough * (_EVIDENCE_TOLERANCE / len(origin)) ** 0.5)
    size = max(2 * likelihood.row_count, factor.precision.head.size)
    remembered = int(np.clip(_REMEMBERED_ELEMENTS // size, 2, _REMEMBERED))
    history: list[Quadratic] = []
    blend, last = np.array([1.0, 0.0]), np.inf
    for _ in range(SWEEPS):
        updated, resized, states = _sweep(likelihood, current, origin, states, blend, remembered)
        factor = replace(factor.at(current.mean), value=updated.value)
        residual = updated.gradient - factor.gradient
        squares = abs(residual @ current.factorisation.solve(residual)) + resized**2 / 4
        change = float(np.sqrt(squares / len(origin)))
        if not np.isfinite(change):
            break
        if change < tolerance:
            return FactorAt(factor, states)
        # Far from the answer, older sweeps say little about this one.
        useful = history[2 - 2 * remembered :] if change < 2 * last else []
        # Moved to one point here, the factors blend without further products.
        history = [*(old.at(current.mean) for old in useful), factor, updated]
        blend, factor, current = _step(history, prior, current, current.factorisation.variances)
        last = change
    message = (
        f"EP did not converge in {SWEEPS} sweeps: the posterior still moves by {change:.1g} sd a "
        "sweep. Use method='auto', or a narrower prior."
    )
    return FactorAt(history[-2] if history else factor, states, message)
