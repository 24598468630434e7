"""Turn the user's priors and the columns' scales into one `Prior`. The defaults live here."""

from math import log
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from credo.arrays import Array, Indices, Mask, floats
from credo.design.layout import Layout
from credo.design.moments import Moments
from credo.errors import CredoError
from credo.priors.assignment import Assignment, assign
from credo.priors.coefficients import ARD, Flat, Normal, Shrinkage, Weak, covariance_root
from credo.priors.prior import NOISE, RELEVANCE, SHAPE, SHRINKAGE, Block, Kind, Prior, Scale
from credo.priors.scales import (
    JEFFREYS,
    UNIFORM,
    Conjugate,
    HalfCauchy,
    HalfT,
    InverseGamma,
    LogNormal,
    PartialCorrelation,
    ScalePrior,
)
from credo.priors.specification import INTERCEPT, Specification

_INTERCEPT_SD = 10.0


class _Coefficients:
    """The coefficients' part of a prior, filled in entry by entry."""

    def __init__(self, spec: Specification, width: int) -> None:
        self.spec = spec
        self.mean, self.sd = np.zeros(width), np.ones(width)
        self.kind = np.full(width, Kind.BLOCK.value, dtype=np.intp)
        self.correlated: list[Indices] = []
        self.roots: list[Array] = []

    def put(self, at: Indices, kind: Kind, sd: Array | float = 1.0) -> None:
        self.kind[at], self.sd[at] = kind.value, sd

    def put_normal(self, at: Indices, prior: Normal, what: str) -> None:
        if prior.relative_to_noise and self.spec.family != "gaussian":
            raise CredoError(
                f"The {self.spec.family} family has no noise sd: drop relative_to_noise."
            )
        root = None if prior.cov is None else covariance_root(prior.cov)
        sd = floats(prior.sd) if root is None else floats(np.linalg.norm(root, axis=1))
        for name, values in (("mean", floats(prior.mean)), ("sd" if root is None else "cov", sd)):
            if values.ndim and len(values) != len(at):
                raise CredoError(
                    f"The prior's {name} has {len(values)} entries, but it covers {len(at)}: "
                    f"{what}. Give one for each; the intercept has a prior of its own."
                )
        self.put(at, Kind.RELATIVE if prior.relative_to_noise else Kind.FIXED, sd)
        self.mean[at] = floats(prior.mean)
        if root is not None:
            self.correlated.append(at)
            self.roots.append(root / sd[:, None])


def _informed(assignment: Assignment, kind: type, idle: Mask) -> int:
    """How many slopes share this kind of prior. An idle column must not change the others'."""
    own = (columns for _, columns, prior in assignment.slopes if isinstance(prior, kind))
    return max(sum(int((~idle[columns]).sum()) for columns in own), 1)


def _outcome_sd(spec: Specification, moments: Moments, at: int) -> float:
    """Outcomes that happen to agree better than their known noise allows give no finer scale."""
    known = spec.noise_sd or 0.0
    if "noise_sd" in spec.per_row:
        known = float(np.exp(moments.total_log_noise / moments.weight))
    return known if known and moments.constant[at] else max(float(moments.spread[at]), known)


def _coefficients(
    spec: Specification, assignment: Assignment, spread: Array, idle: Mask, outcome_sd: float
) -> _Coefficients:
    first = int(spec.intercept)
    filled = _Coefficients(spec, first + len(spread))
    shrunk = _informed(assignment, Shrinkage, idle)
    for key, columns, prior in assignment.slopes:
        at = columns + first
        match prior:
            case Flat():
                filled.put(at, Kind.FLAT)
            case Weak(scale):
                filled.put(at, Kind.FIXED, scale * outcome_sd / spread[columns])
            case Shrinkage():
                filled.put(at, Kind.SHRUNK, 1 / (np.sqrt(shrunk) * spread[columns]))
            case ARD():
                filled.put(at, Kind.RELEVANCE, outcome_sd / spread[columns])
            case _:
                filled.put_normal(at, prior, "the slopes" if key == "*" else repr(key))
    if spec.intercept:
        at, prior = np.zeros(1, dtype=np.intp), assignment.named.get(INTERCEPT)
        if isinstance(prior, Normal):
            filled.put_normal(at, prior, "the intercept")
        elif prior is None and spec.family != "gaussian":
            filled.put(at, Kind.FIXED, _INTERCEPT_SD)
        else:
            filled.put(at, Kind.FLAT)
    return filled


def _noise_prior(given: Any, slope_kinds: set[int], outcome_sd: float) -> ScalePrior:
    match given:
        case None if slope_kinds <= {Kind.FLAT, Kind.RELATIVE, Kind.SHRUNK}:
            return JEFFREYS
        case None:
            return HalfCauchy(outcome_sd)
        case Flat():
            return UNIFORM
        case InverseGamma(shape, scale):
            return Conjugate(shape, scale)
    prior: ScalePrior = given
    return prior


def _blocks(
    spec: Specification, named: dict[str, Any], outcome_sd: float, scales: list[Scale]
) -> tuple[tuple[Block, ...], tuple[Block, ...]]:
    """The smooths' and the groups' blocks. Their scales are appended to `scales`."""

    def add_sd(name: str, unit: float) -> None:
        prior = named.get(name, HalfT(4, unit))
        scales.append(Scale(name, prior, log(min(unit / 2, prior.scale))))

    smooths, groups, start = [], [], len(spec.coefficient_names)
    for smooth in spec.smooths:
        smooths.append(Block(start, smooth.size, 1, len(scales)))
        add_sd(f"sd({smooth.name})", outcome_sd)
        start += smooth.size
    for term in spec.groups:
        groups.append(Block(start, len(term.levels), len(term.effects), len(scales)))
        for name, spread in zip(term.sd_names, term.spreads, strict=True):
            add_sd(name, outcome_sd / spread)
        # These shapes make the whole correlation matrix uniform (Lewandowski et al., 2009).
        for name, (_, column) in term.correlation_names.items():
            scales.append(Scale(name, PartialCorrelation((len(term.effects) - column) / 2), 0.0))
        start = groups[-1].span.stop
    return tuple(smooths), tuple(groups)


def resolve(
    spec: Specification, moments: Moments, outcome: int = 0, noise_sd: float | None = None
) -> Prior:
    """The prior for one outcome column. `noise_sd` stands in for a noise that differs by row."""
    assignment, gaussian = assign(spec), spec.family == "gaussian"
    columns = len(spec.columns) + sum(term.size for term in spec.smooths)
    spread = moments.spread
    outcome_sd = _outcome_sd(spec, moments, columns + outcome) if gaussian else 1.0
    idle = moments.idle(spec.intercept)
    filled = _coefficients(spec, assignment, spread[:columns], idle, outcome_sd)
    if gaussian and spec.implied_intercept is not None:  # its priors must not pull y toward zero
        for _, at, given in assignment.slopes:
            if isinstance(given, Weak | Shrinkage | ARD):
                filled.mean[at] = spec.implied_intercept[at] * moments.mean[columns + outcome]
    kinds = set(filled.kind[int(spec.intercept) :].tolist())
    known_noise = (noise_sd or spec.noise_sd) if gaussian else 1.0

    scales: list[Scale] = []
    if known_noise is None:
        blocks = {Kind.BLOCK.value} if spec.groups else set()
        noise = _noise_prior(assignment.named.get(NOISE), kinds | blocks, outcome_sd)
        scales.append(Scale(NOISE, noise, log(outcome_sd / 2)))
    if spec.family == "negative_binomial":
        scales.append(Scale(SHAPE, assignment.named.get(SHAPE, LogNormal(1, 2)), 1.0))
    if Kind.SHRUNK in kinds:
        ratio = HalfCauchy(1.0) if gaussian else HalfT(4, 2.5)
        scales.append(Scale(SHRINKAGE, ratio, log(outcome_sd)))
    if Kind.RELEVANCE in kinds:
        shared = 1 / _informed(assignment, ARD, idle)
        scales.append(Scale(RELEVANCE, HalfCauchy(shared), log(shared)))
    smooths, groups = _blocks(spec, assignment.named, outcome_sd, scales)

    at_means = spec.intercept and not isinstance(assignment.named.get(INTERCEPT), Normal)
    origin = moments.mean[:columns] if at_means else np.zeros(columns)
    if spec.intercept and not at_means and spec.as_written is not None:
        origin[: len(spec.columns)] = spec.as_written[:1, 1:].toarray()[0]
    copies = spec.predictors
    # Under one prior for every class, a common mean is a shift that the report centres away.
    mean = filled.mean if copies == 1 else np.zeros(copies * len(filled.mean))
    correlated = [
        at + copy * len(filled.mean) for copy in range(copies) for at in filled.correlated
    ]
    return Prior(
        Layout(spec.intercept, origin, copies),
        mean,
        np.concatenate([filled.sd] * copies),
        np.concatenate([filled.kind] * copies),
        tuple(scales),
        known_noise,
        np.concatenate([np.zeros(0, np.intp), *correlated]),
        block_diag(*filled.roots * copies) if correlated else np.zeros((0, 0)),
        smooths,
        groups,
    )


def depends_on_data(spec: Specification) -> bool:
    """Whether any part of the prior is scaled or centred by the rows."""
    assignment = assign(spec)
    if any(not isinstance(prior, Normal | Flat) for _, _, prior in assignment.slopes):
        return True
    if spec.family != "gaussian":
        return spec.intercept and INTERCEPT not in assignment.named
    absolute = any(isinstance(p, Normal) and not p.relative_to_noise for *_, p in assignment.slopes)
    return absolute and spec.noise_sd is None and NOISE not in assignment.named
