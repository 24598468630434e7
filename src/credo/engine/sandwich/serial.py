"""Serial correlation along a time.

The rows' gradients are summed at each time, and turned into cosine coefficients. Under a stationary
series those are nearly independent, with variances that follow its spectrum f. A coefficient whose
moves have the cosine coefficients M then has the variance Σ f M².

f is that of an AR(1) plus white noise. It is fitted by Whittle's likelihood, in which a frequency
counts only as far as the model has not absorbed it. The uncertainty of f gives the degrees of
freedom. Newey and West's estimate is far too small for a step or a trend, whose own fit takes away
the slow waves of the residuals.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, digamma, ndtr, ndtri, softmax

from credo.arrays import Array, Indices, floats
from credo.engine.sandwich.estimate import TINY, Estimate, chance_of_more
from credo.engine.sandwich.influence import Influence, Scores
from credo.engine.sandwich.transfer import Transfer
from credo.rows.sources import Rows
from credo.rows.units import summing

PROBES = 48  # draws of the latent effects, which measure how much of each frequency they absorb
# Steps and trends rest on the slowest waves, and real series are not AR(1). So past this many
# waves each octave counts alike, however many frequencies it has.
_SLOW_WAVES = 24
_BAND_GROWTH = 1.15  # faster waves are pooled in bands, each so much wider than the last
_CORRELATIONS = 32  # values, from 0 to a series that hardly moves
_SERIAL_SHARES = np.array([1.0, 0.9, 0.7, 0.5, 0.3, 0.15, 0.05])  # the rest is white noise
_NEIGHBOURS = 15  # times, over which the curvature is averaged


class Times(NamedTuple):
    """A row's cell is its series times `length`, plus its place in time."""

    name: str
    by: str  # what tells the series apart; empty if all rows of a time are added up
    series: int
    length: int
    evenly_spaced: bool  # whether an ar1() term could take this time


def probes(influence: Influence) -> Array:
    """Fixed draws of the latent effects given the common coefficients, over √(their number)."""
    size = len(influence.mean)
    if size == influence.count:
        return np.zeros((size, 0))
    draws = influence.covariance.unwhiten(
        0, np.random.default_rng(0).standard_normal((size, PROBES))
    )
    common = influence.columns @ influence.inverse_correlation @ influence.standardised(draws)
    return floats((draws - common) / np.sqrt(PROBES))


def predictors_of(influence: Influence) -> Indices:
    """The first linear predictor, and the others that are more than a constant."""
    return np.union1d([0], np.flatnonzero(np.bincount(influence.predictor_of) > 1))


def of_block(
    influence: Influence,
    times: Times,
    cells: Indices,
    rows: Rows,
    scores: Scores,
    moves: Array,
    draws: Array,
) -> Array:
    """Predictors x cells x sums: of g, g² and |W|, then of |W| times the moves and the `draws`."""
    if draws.size:
        moves = np.concatenate([moves, influence.moves(rows, draws)], axis=2)
    adding = summing(cells, times.series * times.length)
    return np.array([adding @ by_row(scores, at, moves[:, at]) for at in predictors_of(influence)])


def by_row(scores: Scores, at: int, moves: Array) -> Array:
    """Return what each row adds to those sums, for one predictor."""
    gradient = scores.gradient[..., at] * scores.scale
    curvature = np.abs(scores.curvature[..., at, at]) * scores.weights + TINY * (scores.copies > 0)
    own = np.stack([scores.copies * gradient, scores.copies * gradient**2, curvature], axis=-1)
    return np.concatenate([own, curvature[..., None] * moves], axis=-1)


def _bands(length: int) -> Indices:
    """The first frequency of each band."""
    count = max(int(np.log(length / _SLOW_WAVES) / np.log(_BAND_GROWTH)), 0)
    wider = np.geomspace(_SLOW_WAVES, length, count, endpoint=False).astype(np.intp)
    return np.union1d(np.arange(_SLOW_WAVES if count else length), wider)


def _places(length: int) -> Array:
    """The middle frequency of each band."""
    return floats((bands := _bands(length)) + (np.diff(bands, append=length) - 1) / 2)


def _spectra(frequencies: Array, length: int) -> Array:
    """Shapes x frequencies, each shape with a mean of about 1. The first is white noise."""
    correlation = np.tanh(np.linspace(0, np.arctanh(1 - 1 / length), _CORRELATIONS))[:, None]
    serial = (1 - correlation**2) / (1 + correlation**2 - 2 * correlation * np.cos(frequencies))
    shares = _SERIAL_SHARES[:, None, None]
    return floats((1 - shares + shares * serial).reshape(-1, len(frequencies)))


def _whittle(spectra: Array, power: Array, counts: Array) -> tuple[Array, Array]:
    """Return each spectral shape's best scale, and Whittle's log likelihood there."""
    total = counts.sum(axis=-1, keepdims=True) + TINY
    theta = power @ (1 / spectra).T / total + TINY
    return theta, -(total * np.log(theta) + counts @ np.log(spectra).T) / 2


class Waves(NamedTuple):
    """The residuals' cosine coefficients, by band of frequencies. A batch adds a first axis."""

    moves: Array  # series x frequencies x coefficients
    power: Array
    counts: Array  # of the frequencies, less what the fit absorbs
    spectra: Array
    independent: Array  # the level of the spectrum, if the rows were independent
    chance: Array  # of so uneven a spectrum, if they were

    @staticmethod
    def of(times: Times, sums: Array, inverse_correlation: Array, weight: float) -> "Waves":
        from scipy.fft import dct
        from scipy.ndimage import uniform_filter1d

        count, both = inverse_correlation.shape[-1], (-2, -1)
        cells = sums.reshape(*sums.shape[:-2], times.series, times.length, -1)
        curvature, filled = cells[..., 2], cells[..., 2] > 0
        # A row's curvature may depend on its outcome, so it is steadied by that of its neighbours.
        nearby = [uniform_filter1d(floats(each), _NEIGHBOURS) for each in (curvature, filled)]
        sds = np.sqrt((curvature + np.abs(nearby[0]) / np.maximum(nearby[1], 1e-9)) / 2 + TINY)
        residuals = dct(cells[..., 0] / sds, norm="ortho")
        scaled = cells[..., 3:] * (sds / np.maximum(curvature, TINY))[..., None]
        moves, drawn = np.split(dct(scaled, axis=-2, norm="ortho"), [count], axis=-1)
        leverage = np.vecdot(moves @ inverse_correlation[..., None, :, :], moves) + np.vecdot(
            drawn, drawn
        )
        left, bands = (
            np.maximum(filled.mean(axis=-1, keepdims=True) - leverage, 0),
            _bands(times.length),
        )
        power, counts = (
            np.add.reduceat(own.sum(axis=-2), bands, -1) for own in (residuals**2, left)
        )
        spectra = _spectra(np.pi * _places(times.length) / times.length, times.length)
        theta, likelihoods = _whittle(spectra, power, counts)
        # Rows that share a time may also share a shock, which raises the whole spectrum.
        independent = (cells[..., 1] / sds**2).sum(axis=both) / filled.sum(axis=both) + TINY
        independent /= 1 - min(count / weight, 0.5)
        chances = [chdtrc(2, 2 * (likelihoods.max(axis=-1) - likelihoods[..., 0])) / 2]
        if weight > 2 * filled.sum(axis=both).max():
            chances.append(
                chance_of_more(theta[..., 0] / independent, 2 / (counts.sum(axis=-1) + TINY))
            )
        else:
            independent = theta[..., 0]
        chance = np.clip(np.min(chances, axis=0) * len(chances), 1e-300, 0.5)
        return Waves(moves, power, counts, spectra, independent, chance)


@dataclass(frozen=True, eq=False)
class SerialScatter:
    """What some rows say of the correlation along one time."""

    name: str
    by: str
    evenly_spaced: bool
    weight: float
    score: float  # the evidence for it, as a standard normal score
    excess: Array  # over the covariance of independent rows
    expected: Array  # what the model expects of the same rows
    # By coefficient: the excess of its own variance, and one over its degrees of freedom.
    variances: Array

    @staticmethod
    def of(
        influence: Influence, times: Times, sums: Array, expected: Array, weight: float
    ) -> "SerialScatter | None":
        """Measure one predictor's `sums`. Return None if too little of the series is left."""
        moves, power, counts, spectra, independent, chance = Waves.of(
            times, sums, influence.inverse_correlation, weight
        )
        if counts.sum() < _SLOW_WAVES / 4 or not power.sum() > TINY:
            return None
        bands, places, count = _bands(times.length), _places(times.length), influence.count
        squares = np.add.reduceat((moves**2).sum(axis=0), bands)
        widths, score = np.diff(bands, append=times.length), -ndtri(chance)
        tempering = np.minimum(_SLOW_WAVES / (places + 1), 1)
        theta, likelihoods = _whittle(spectra, power * tempering, counts * tempering)
        shares, spectra = softmax(likelihoods), spectra * theta[:, None]
        logs = np.log(spectra @ squares + TINY)
        spread = shares @ (logs - shares @ logs) ** 2 + 2 / (counts @ tempering)
        spectrum = np.repeat(np.exp(shares @ np.log(spectra)), widths) - independent
        flat = moves.reshape(-1, count)
        excess = (moves * spectrum[:, None]).reshape(-1, count).T @ flat
        # The scaled inverse χ² with this mean and variance of its log has a t as its predictive.
        half = 1 / spread + 0.5
        serial = np.exp(shares @ logs + digamma(half) - np.log(half))
        own = serial - independent * squares.sum(axis=0)
        # Its uncertainty applies to the part of a variance that the series accounts for.
        part = serial / np.maximum(own + independent * expected.diagonal(), TINY)
        variances = np.array([own, np.minimum(part, 1) ** 2 / (2 * half)])
        return SerialScatter(
            times.name,
            times.by,
            times.evenly_spaced,
            weight,
            float(score),
            excess,
            expected,
            variances,
        )

    @property
    def chance(self) -> float:
        return float(ndtr(-self.score))

    def __add__(self, other: "SerialScatter") -> "SerialScatter":
        weights = np.array([self.weight, other.weight])
        score = np.sqrt(weights / weights.sum()) @ [self.score, other.score]  # Stouffer's method
        shares = np.array([self.expected.diagonal(), other.expected.diagonal()]) + TINY
        shares /= shares.sum(axis=0)
        uncertainty = (shares**2 * [self.variances[1], other.variances[1]]).sum(axis=0)
        return SerialScatter(
            self.name,
            self.by,
            self.evenly_spaced and other.evenly_spaced,
            float(weights.sum()),
            float(score),
            self.excess + other.excess,
            self.expected + other.expected,
            np.array([self.variances[0] + other.variances[0], uncertainty]),
        )

    def transferred(self, transfer: Transfer) -> "SerialScatter":
        change, kept = transfer.curvature_change, transfer.kept
        excess = transfer.between(self.excess) * change**2 * kept
        uncertainty = transfer.by_coefficient(self.variances[1], self.variances[1].max())
        return SerialScatter(
            self.name,
            self.by,
            self.evenly_spaced,
            self.weight * kept,
            self.score,
            excess,
            transfer.between(self.expected) * change * kept,
            np.array([excess.diagonal(), uncertainty]),
        )

    def estimate(self, independent: Estimate, unevenness: Array) -> Estimate:
        """Add the serial correlation to the estimate for independent rows.

        `unevenness` is how much noisier each coefficient's rows are than the average row.
        """
        added = self.variances[0] / np.maximum(self.expected.diagonal(), TINY) * unevenness
        degrees_of_freedom = np.maximum(1 / (self.variances[1] + TINY), 2)
        return Estimate(
            independent.excess + self.excess,
            independent.from_rows,
            np.maximum(independent.ratios + added, 0),
            degrees_of_freedom,
        )
