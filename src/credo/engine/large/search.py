"""The Gaussian that maximises the evidence's lower bound (Opper and Archambeau, 2009).

Its mean makes the expected gradient zero, and its precision is the expected curvature. A few
draws give the expectations, and the traces of MacKay's (1992) fixed point for the prior's scale.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy  # it loads optimize, which is slow to import, on first use

from credo.arrays import Array, Mask, floats
from credo.engine.large.columns import Block, Columns
from credo.engine.large.hessian import Hessian
from credo.families.base import Family
from credo.linalg.curvature import RowCurvature
from credo.rows.sources import NonFiniteError
from credo.terms.prior import Prior
from credo.terms.slopes import Scaled

# The draws that guide the search, and the most turns and Newton steps that it may take.
_FEW_DRAWS, _MOST_TURNS, _MOST_NEWTON_STEPS = 8, 40, 40
_SETTLED_SCALE, _SETTLED_MEAN = 0.015, 0.2  # in its log; in posterior sds, on average
_STEPS = np.array([-0.1, 0.0, 0.1])  # in the log of a parameter


class Expected(NamedTuple):
    log_likelihood: float  # less its constant
    gradient: Array
    curvatures: list[RowCurvature]


@dataclass(eq=False)
class Search:
    columns: Columns
    family: Family
    prior: Prior
    mean: Array
    theta: Array

    def __post_init__(self) -> None:
        columns, self.width = self.columns, len(self.mean)
        self.units = np.append(np.ones(columns.first), columns.sds)
        self.centre = (self.prior.mean[: self.width] * self.units)[:, None, None]
        nothing = np.zeros((self.width, 1, self.family.predictors), np.float32)
        self.spreads, self.tilt = self.spreads_of(nothing), np.zeros(self.mean.shape)
        self.hessian: Hessian | None = None
        self.parameter_sds, self.used, self.converged = np.zeros(len(self.theta)), 0.0, True

    @property
    def precisions(self) -> Array:
        return floats((self.prior.sd_at(self.theta)[: self.width] * self.units) ** -2)

    def spreads_of(self, draws: Any) -> list[Any]:
        columns, by_label = self.columns, self.columns.by_label(draws)
        return columns.each(lambda block: self.family.spread(columns.times(block, by_label)))

    def expected(self, mean: Array, spreads: list[Any] | None = None) -> Expected:
        columns, family, spreads = (
            self.columns,
            self.family.at(self.theta),
            spreads or self.spreads,
        )
        by_label = columns.by_label(mean)

        def sums(block: Block) -> tuple[float, Array, list[RowCurvature]]:
            a, repeats = columns.times(block, by_label)[:, 0] + block.offset, block.repeats
            with np.errstate(over="ignore", invalid="ignore"):
                value, gradient, own = family.expected_terms(
                    a, spreads[block.number], block.outcomes
                )
                curvature = own._replace(weights=own.weights * repeats).single()
                summed = columns.sums(block, (gradient * repeats[:, None])[:, None])
                return float(repeats @ value), summed, [curvature]

        value, gradient, curvatures = columns.total(sums)
        return Expected(value, columns.from_labels(gradient), curvatures)

    def find_mean(self, tolerance: float) -> Expected:
        """Newton's method, until a step is about this many posterior sds, on average."""
        precisions = self.precisions

        def objective(mean: Array, terms: Expected) -> tuple[float, Array]:
            pull = precisions[:, None, None] * (mean - self.centre)
            value = np.vdot(self.tilt, mean) - np.vdot(pull, mean - self.centre) / 2
            return terms.log_likelihood + value, terms.gradient + self.tilt - pull

        terms = self.expected(self.mean)
        if not np.isfinite(terms.log_likelihood):
            raise NonFiniteError
        for _ in range(_MOST_NEWTON_STEPS):
            value, gradient = objective(self.mean, terms)
            self.hessian = Hessian(self.columns, terms.curvatures, precisions, self.hessian)
            step = floats(self.hessian.solve(gradient, 0.1 if tolerance > 0.01 else 0.03))
            gain = float(np.vdot(step, gradient))
            for length in 0.5 ** np.arange(40):
                trial = self.expected(moved := self.mean + length * step)
                # Single precision blurs the value, but not the slope.
                new_value, new_gradient = objective(moved, trial)
                if new_value > value or abs(np.vdot(new_gradient, step)) <= gain / 2:
                    self.mean, terms = moved, trial
                    break
            if gain <= tolerance**2 * self.mean.size:
                break
        else:
            self.converged = False
        self.hessian = Hessian(self.columns, terms.curvatures, precisions, self.hessian)
        return terms

    def _in_parameter(self, at: int) -> Array:
        """The expected log likelihood, as a parabola in the change of a parameter's log."""
        columns, by_label = self.columns, self.columns.by_label(self.mean)
        axis = np.arange(len(self.theta)) == at
        families = [self.family.at(self.theta + step * axis) for step in _STEPS]

        def sums(block: Block) -> Array:
            a, y = columns.times(block, by_label)[:, 0] + block.offset, block.outcomes
            spread = self.spreads[block.number]
            each = (f.expected_terms(a, spread, y)[0] + f.constant(y) for f in families)
            return np.array([block.repeats @ values for values in each])

        parabola = np.polyfit(_STEPS, columns.total(sums), 2)
        return np.array([min(parabola[0], 0.0), parabola[1], 0.0])

    def scaled_by(self, name: str) -> Mask:
        """The features whose prior sd is a multiple of this scale."""
        own = self.prior.where(lambda term: isinstance(term, Scaled) and term.multiplier == name)
        return own[: self.width]

    def _wanted_move(self, draws: Any) -> Array:
        """To the hyperparameters that the present mean and draws suggest."""
        assert self.hessian is not None
        prior, precisions = self.prior, self.precisions
        # Each feature's share of the effective number of coefficients.
        used = floats(np.einsum("jka,jka->j", draws, self.hessian.of_data(draws))) / draws.shape[1]
        # With the prior's share it makes up every coefficient. The ratio has less noise.
        used *= self.mean.size / (used.sum() + precisions @ (draws**2).mean(axis=1).sum(axis=1))
        squares = precisions * ((self.mean - self.centre) ** 2).sum(axis=(1, 2))
        masks = np.array([self.scaled_by(scale.name) for scale in prior.hyperparameters])
        counts, sizes = np.maximum(masks @ used, 0), masks @ squares
        parabolas = [self._in_parameter(at) for at in range(prior.parameters)]
        rows = sum(block.repeats.sum() for block in self.columns.blocks)
        for at, parabola in enumerate(parabolas):
            left = max(1 - used.sum() / rows, 0.01)  # the coefficients use up degrees of freedom
            self.parameter_sds[at] = (1 - 2 * parabola[0] * left) ** -0.5

        def loss(move: Array) -> float:
            gain = prior.log_hyperprior(self.theta + move) - counts @ move
            gain += sum(map(np.polyval, parabolas, move)) - sizes @ np.expm1(-2 * move) / 2
            return -float(gain)

        start = np.zeros(len(self.theta))
        return floats(
            scipy.optimize.minimize(loss, start, method="Powell", bounds=[(-1, 1)] * len(start)).x
        )

    def settle(self) -> None:
        """Take turns at the mean, the draws and the hyperparameters."""
        draws, share, last_change = None, 1.0, np.inf
        wanted, move = np.zeros((2, len(self.theta)))
        for turn in range(_MOST_TURNS):
            before = self.mean
            self.find_mean(0.05 if turn else 0.3)
            assert self.hessian is not None
            change = self.hessian.length(self.mean - before) if turn else np.inf
            if not len(self.theta) and change < _SETTLED_MEAN:
                return
            tolerance = 0.02 if len(self.theta) else 0.1
            draws = self.hessian.solve(self.hessian.noise(0, _FEW_DRAWS), tolerance, draws)
            still = (
                np.abs(move).max(initial=0) < 0.1
            )  # so the change is not the hyperparameters' doing
            share = max(share / 2, 0.25) if change > last_change and still else share
            pairs = zip(self.spreads, self.spreads_of(draws), strict=True)
            self.spreads = [old + share * (new - old) for old, new in pairs]
            last_change = change
            if len(self.theta):
                wanted, earlier = self._wanted_move(draws), wanted
                with np.errstate(divide="ignore", invalid="ignore"):  # a secant, within bounds
                    gains = np.where(move != 0, move / (earlier - wanted), 1.0)
                move = np.clip(np.clip(np.where(gains > 0, gains, 3.0), 0.5, 6.0) * wanted, -1, 1)
                if change < _SETTLED_MEAN / 4 and np.abs(move).max() < _SETTLED_SCALE:
                    return
                self.theta = self.theta + move
        self.converged = False

    def polish(self, panels: list[Any]) -> Expected:
        """The mean again, under many draws, which come in panels of one size."""
        if self.family.predictors == 1:  # a variance is all that a row needs
            each = zip(*map(self.spreads_of, panels), strict=True)
            self.spreads = [np.mean(own, axis=0) for own in each]
            return self.find_mean(0.002)
        # They are too many to hold, so what the few draws miss joins as a constant gradient.
        few, many = self.expected(self.mean), np.zeros(self.mean.shape)
        missed = -few.log_likelihood
        for panel in panels:
            terms = self.expected(self.mean, self.spreads_of(panel))
            many += terms.gradient / len(panels)
            missed += terms.log_likelihood / len(panels)
        self.tilt, start = many - few.gradient, self.mean
        terms = self.find_mean(0.02)
        missed += float(np.vdot(self.tilt, self.mean - start))
        return terms._replace(log_likelihood=terms.log_likelihood + missed)
