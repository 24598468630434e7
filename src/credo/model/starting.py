"""The likelihood of a model's rows, and the first pass over them."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from credo.algebra.quadratic import Quadratic
from credo.design.chunked import Chunked
from credo.design.layout import Layout
from credo.design.moments import Moments, measure
from credo.design.rows import Rows, Source
from credo.design.shift import choose_shift
from credo.design.ties import ties_of
from credo.inference.likelihood import Likelihood
from credo.inference.problem import Problem
from credo.inference.sampling import Thinner
from credo.inference.stream import (
    Retired,
)
from credo.inference.warm_start import head_start
from credo.model.resolve import needs_ties, resolve
from credo.model.specification import Specification
from credo.threads import LARGE_MATRIX


class HeadStart(NamedTuple):
    likelihood: Likelihood
    factor: Quadratic | None = None  # its precision is a sample's


def likelihood_of(
    spec: Specification, source: Source, count: int, layout: Layout, retired: Retired | None = None
) -> Likelihood:
    """Of these `count` rows, and of any older ones that are only held as a summary."""
    likelihood = Likelihood(source, layout, spec.family, count)
    if retired:
        moved = partial(retired.layout.move_factor, shift=layout.shift)
        likelihood = replace(
            likelihood,
            retired=moved(retired.factor),
            parabolas=retired.parabolas,
            retired_mixture=tuple(map(moved, retired.mixture)),
            coupling=retired.coupling and retired.coupling.mapped(moved),
        )
    return likelihood.with_samples()


def measure_and_start(spec: Specification, source: Source) -> tuple[Moments, HeadStart | None]:
    """The rows' moments. On many rows, the pass that measures them takes the first gradient too."""
    shift = source.peek(choose_shift)
    plain = spec.intercept and spec.family.dimensions == 1 and spec.forgetting == 1
    plain = plain and not (spec.family.parameters or spec.family.general or spec.levelled)
    # With many columns the pass saves little, and the sample's curvature is too large to keep.
    if plain and isinstance(source, Rows) and len(shift) < LARGE_MATRIX:
        likelihood = likelihood_of(spec, source, len(source), spec.layout(shift))
        rough = measure(likelihood.samples[0], shift) if likelihood.samples else None
        if rough and rough.weight:
            problem = Problem(likelihood, resolve(spec, rough), rough)
            same = problem.prior.layout_near(likelihood.layout) is likelihood.layout
            if same and (found := head_start(problem, shift)):
                ties = ties_of(source) if needs_ties(spec) else None
                return replace(found[1], ties=ties), HeadStart(likelihood, found[0])
    if isinstance(source, Chunked) and spec.forgetting == 1 and not spec.levelled:
        thinner = Thinner()
        moments = measure(
            Chunked(lambda: thinner.taking_from(source.read())), shift, needs_ties(spec)
        )
        likelihood = Likelihood(source, spec.layout(shift), spec.family, moments.rows)
        return moments, HeadStart(likelihood.with_samples(thinner.sample()))
    return measure(source, shift, needs_ties(spec)), None
