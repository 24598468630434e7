"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry, 2024)."""

import numpy as np

from credo.arrays import Array, floats, log_sum_exp


def _fit_pareto(excess: Array) -> tuple[float, float]:
    """Shape and scale of sorted excesses, by Zhang and Stephens's (2009) posterior mean."""
    count = len(excess)
    size = 30 + int(np.sqrt(count))
    quartile = excess[int(count / 4 + 0.5) - 1]
    rates = 1 / excess[-1] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    rate = np.exp(profile - log_sum_exp(profile)) @ rates
    shape = np.log1p(-rate * excess).mean()
    return float((count * shape + 5) / (count + 10)), float(-shape / rate)


def smoothed_weights(log_ratios: Array) -> tuple[Array, float]:
    """Weights that sum to 1, and the shape k of their tail."""
    weights = np.exp(log_ratios - log_ratios.max())
    count = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    order = np.argsort(weights)
    tail, floor = order[-count:], weights[order[-count - 1]]
    excess = weights[tail] - floor
    if excess[count // 4 - 1] < 1e-250:  # all weights are equal, or a handful hold everything
        return floats(weights / weights.sum()), 0.0 if floor > 0.5 else np.inf
    shape, scale = _fit_pareto(excess)
    ranks = (np.arange(count) + 0.5) / count
    weights[tail] = np.minimum(floor + scale * np.expm1(-shape * np.log1p(-ranks)) / shape, 1.0)
    return floats(weights / weights.sum()), shape
