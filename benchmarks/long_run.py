"""A plain Hamiltonian sampler with its own densities, which shares no code with credo."""

from dataclasses import dataclass

import numpy as np
from scipy import special

INTERCEPT_SD, SLOPE_SD, GROUP_SCALE, LOG_PARAMETER = 5.0, 2.5, 2.0, (0.5, 1.0)
PARAMETERS = {"gaussian": "sigma", "negative_binomial": "shape", "gamma": "shape"}
CHAINS = 96


def _softplus(a):
    return np.maximum(a, 0) + np.log1p(np.exp(-np.abs(a)))


def _likelihood(family, a, y, trials, k):
    """By row and chain: the log density, and its derivatives in a and in log k."""
    if family in ("logistic", "binomial"):
        normaliser = _softplus(a)
        return y * a - trials * normaliser, y - trials * np.exp(a - normaliser), None
    if family == "probit":
        value = special.log_ndtr((2 * y - 1) * a)
        return value, (2 * y - 1) * np.exp(-a * a / 2 - value) / np.sqrt(2 * np.pi), None
    if family == "poisson":
        return y * a - (rate := np.exp(a)), y - rate, None
    if family == "gaussian":
        squares = ((y - a) / k) ** 2
        return -squares / 2 - np.log(k), (y - a) / k**2, squares - 1
    if family == "gamma":
        log_ratio = np.log(k) + np.log(y) - a
        ratio = np.exp(log_ratio)
        in_k = k * (log_ratio + 1 - special.digamma(k)) - ratio
        return k * log_ratio - ratio - special.gammaln(k), ratio - k, in_k
    counts, which = np.unique(y, return_inverse=True)
    steps = [(f(counts[:, None] + k) - f(k))[which.ravel()] for f in (special.gammaln, special.psi)]
    normaliser = _softplus(odds := a - np.log(k))
    in_a = y - (y + k) * np.exp(odds - normaliser)
    return steps[0] + y * odds - (y + k) * normaliser, in_a, k * (steps[1] - normaliser) - in_a


@dataclass
class Regression:
    """The state: coefficients, then any log parameter, log group sd and standardised effects."""

    family: str
    X: np.ndarray  # with a first column of ones
    y: np.ndarray
    trials: np.ndarray
    groups: np.ndarray | None  # sorted codes

    def __post_init__(self):
        self.classes = 3 if self.family == "multinomial" else 1
        self.named = self.classes * self.X.shape[1]
        self.scales = (self.family in PARAMETERS) + (self.groups is not None)
        levels = 0 if self.groups is None else self.groups.max() + 1
        self.size = self.named + self.scales + levels

    def density(self, state):
        w, at = state[: self.named], self.named
        sds = np.tile([INTERCEPT_SD] + [SLOPE_SD] * (self.X.shape[1] - 1), self.classes)[:, None]
        total, gradient = -((w / sds) ** 2).sum(axis=0) / 2, np.zeros(state.shape)
        gradient[:at] = -w / sds**2
        if self.classes > 1:
            logs = special.log_softmax(self.X @ w.reshape(self.classes, -1, w.shape[1]), axis=0)
            seen = (np.arange(self.classes)[:, None] == self.y)[..., None]
            gradient += (self.X.T @ (seen - np.exp(logs))).reshape(w.shape)
            return total + (seen * logs).sum(axis=(0, 1)), gradient
        a, last = self.X @ w, at + self.scales - 1
        if self.groups is not None:
            sd, effects = np.exp(state[last]), state[last + 1 :]
            a += (sd * effects)[self.groups]
        k = np.exp(state[at]) if self.family in PARAMETERS else None
        value, in_a, in_k = _likelihood(self.family, a, self.y[:, None], self.trials[:, None], k)
        gradient[:at] += self.X.T @ in_a
        if k is not None:
            score = (state[at] - LOG_PARAMETER[0]) / LOG_PARAMETER[1]
            total, gradient[at] = total - score**2 / 2, in_k.sum(axis=0) - score / LOG_PARAMETER[1]
        if self.groups is not None:
            pulls = sd * np.add.reduceat(in_a, np.unique(self.groups, return_index=True)[1])
            total += state[last] - ((sd / GROUP_SCALE) ** 2 + (effects**2).sum(axis=0)) / 2
            gradient[last] = 1 - (sd / GROUP_SCALE) ** 2 + (pulls * effects).sum(axis=0)
            gradient[last + 1 :] = pulls - effects
        return total + value.sum(axis=0), gradient

    def reported(self, states):
        """As credo's summary has them."""
        w = states[: self.named]
        if self.classes > 1:
            by_class = w.reshape(self.classes, -1, *w.shape[1:])
            w = (by_class - by_class.mean(axis=0)).reshape(w.shape)
        return np.concatenate([w, np.exp(states[self.named : self.named + self.scales])])


def _run(model, state, root, step, count, random, adapt):
    value, gradient, visited = *model.density(state), []
    for _ in range(count):
        momentum, sizes = (
            random.standard_normal(state.shape),
            step * random.uniform(0.2, 1.4, CHAINS),
        )
        before, there, slope = value - (momentum**2).sum(axis=0) / 2, state, gradient
        for _ in range(int(np.clip(2 / step, 3, 20))):
            momentum = momentum + sizes / 2 * (root.T @ slope)
            there = there + sizes * (root @ momentum)
            reached, slope = model.density(there)
            momentum = momentum + sizes / 2 * (root.T @ slope)
        taken = np.log(random.random(CHAINS)) < reached - (momentum**2).sum(axis=0) / 2 - before
        state, value = np.where(taken, there, state), np.where(taken, reached, value)
        gradient = np.where(taken, slope, gradient)
        step *= np.exp(adapt * (taken.mean() - 0.85))
        visited.append(state)
    return np.stack(visited, axis=-1), step


def summary(model, random, aim=0.035, most=400):
    """Rows of mean, sd, lower and upper, and the standard errors of the last two in sds."""
    state, step = 0.1 * random.standard_normal((model.size, CHAINS)), 0.3 / len(model.y) ** 0.5
    root, parts = np.eye(model.size), []
    with np.errstate(all="ignore"):
        for stage in range(4):
            states, step = _run(model, state, root, step, 15, random, 1.5)
            moved = np.flatnonzero((np.diff(states[0, :, 5:]) != 0).any(axis=1))
            state = states[:, np.resize(moved, CHAINS), -1]
            if stage < 3:
                covariance = np.cov(states[:, moved, 7:].reshape(model.size, -1))
                root = np.linalg.cholesky(covariance + 0.01 * np.diag(covariance.diagonal()))
                step = 0.4
        while True:
            states, _ = _run(model, state, root, step, 100, random, 0)
            state, parts = states[..., -1], [*parts, model.reported(states)]
            draws = np.concatenate(parts, axis=-1)
            ends, sd = np.quantile(draws, [0.025, 0.975], axis=(1, 2)), draws.std(axis=(1, 2))
            near = np.quantile(draws, [[0.015, 0.965], [0.035, 0.985]], axis=(1, 2))
            masses = (draws < ends[..., None, None]).mean(axis=-1)
            errors = masses.std(axis=-1) / CHAINS**0.5 * (near[1] - near[0]) / 0.02 / sd
            if errors.max() < aim or draws.shape[-1] >= most:
                return np.column_stack([draws.mean(axis=(1, 2)), sd, *ends]), errors.T
