"""Measure variables from their means, so that no default prior depends on where their zero is.

The model is fitted to the centred columns, and its coefficients are reported as written.
"""

import ast
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from credo.arrays import Array, Matrix
from credo.formula import polynomials
from credo.formula.encoding import Block, Encoding
from credo.formula.monomials import Monomial
from credo.formula.polynomials import ONE, Column, Symbolic
from credo.formula.statistics import Variable
from credo.model.assignment import assign
from credo.model.fitted import Model
from credo.model.rebasing import rebased
from credo.model.specification import Specification
from credo.priors.coefficients import IN_OWN_UNITS
from credo.tables.columns import Chunk

Measure = Callable[[Callable[[Chunk], Array]], Variable]


def _level_columns(key: str, state: dict[str, Any], reduced: bool) -> list[Column]:
    """One level's indicator is 1 less the others', so that the symbols are independent."""
    first = min(state["levels"])

    def indicator(level: str) -> Symbolic:
        if level != first:
            return {frozenset([(key, level)]): 1.0}
        return ONE | {
            frozenset([(key, other)]): -1.0 for other in state["levels"] if other != first
        }

    base = indicator(state["base"]) if reduced and state["contrast"] == "S" else {}
    kept = (indicator(v) for v in state["levels"] if not reduced or v != state["base"])
    return [Column(rest={s: own.get(s, 0) - base.get(s, 0) for s in own | base}) for own in kept]


def _factor_columns(encoding: Encoding, name: str, reduced: bool) -> list[Column]:
    if (monomials := encoding.monomials(name)) is not None:
        return list(map(Column, monomials))
    if "levels" in (state := encoding.states[name]):
        return _level_columns(ast.unparse(encoding.factor(name).tree), state, reduced)
    return [Column(rest={frozenset([(name, str(at))]): 1.0}) for at in range(state["width"])]


def _columns(encoding: Encoding, intercept: bool, blocks: list[Block]) -> list[Column]:
    columns = [Column()] * intercept
    for block in blocks:
        factors = [_factor_columns(encoding, *factor) for factor in reversed(block)]
        columns += [reduce(Column.times, parts) for parts in product(*factors)]
    return columns


def _fixed_columns(encoding: Encoding) -> list[Column]:
    return _columns(encoding, encoding.intercept, encoding.blocks)


def _means(encoding: Encoding, variables: Collection[str], measure: Measure) -> dict[str, float]:
    def mean(variable: str) -> float:
        alone = Monomial(1.0, ((variable, 0.0),))
        return measure(partial(alone.evaluate, scalings=encoding.scalings)).mean()

    return {variable: mean(variable) for variable in sorted(variables)}


def _variables(columns: list[Column]) -> set[str]:
    return {variable for column in columns for variable, _ in column.monomial.zeros}


def _group_value(encoding: Encoding, group: dict[str, Any], at: int, chunk: Chunk) -> Array:
    return encoding.group_values(group, chunk)[:, at]


def _centred_group(
    encoding: Encoding, group: dict[str, Any], held: list[int], measure: Measure
) -> dict[str, Any]:
    columns = _columns(encoding, group["intercept"], group["blocks"])
    variables = polynomials.movable(columns, _variables(columns), held)
    group, spreads = group | {"centres": _means(encoding, variables, measure)}, []
    for at in range(len(columns)):
        weight, mean, squares = measure(
            partial(_group_value, encoding, group, at)
        ).mean_and_squares()
        spreads.append(float(np.sqrt(squares / weight)) or abs(mean) or 1.0)
    products = np.ones((1, 1))
    if group["blocks"]:
        values = measure(partial(encoding.group_values, group))
        products = values.sum(lambda z, w: (z.T * w) @ z) / weight
    return group | {"spreads": spreads, "products": products}


def _needs_centres(encoding: Encoding) -> bool:
    """The intercept's prior is at the column means already, which covers plain slopes."""
    monomials = (m for block in encoding.blocks for m in encoding.monomials(block[0][0]) or ())
    products = any(len(block) > 1 for block in encoding.blocks)
    return products or not encoding.intercept or any(len(m.zeros) > 1 for m in monomials)


def centred(encoding: Encoding, spec: Specification, measure: Measure) -> Encoding:
    """With the centres, and the spreads of the group effects.

    A variable stays as written where moving it would change what a user's own prior is on.
    """
    assignment, centres, groups = assign(spec), {}, []
    if _needs_centres(encoding):
        columns = _fixed_columns(encoding)
        stated = (own for _, own, prior in assignment.slopes if isinstance(prior, IN_OWN_UNITS))
        held = {int(at) + spec.intercept for own in stated for at in own}
        variables = polynomials.movable(columns, _variables(columns), held)
        products = [c for c in columns if len(c.monomial.zeros) > 1 or c.rest != ONE]
        if variables & _variables(products) or not spec.intercept:
            centres = _means(encoding, variables, measure)
    for group, term in zip(encoding.groups, spec.groups, strict=True):
        own = [at for at, name in enumerate(term.sd_names) if name in assignment.named]
        groups.append(_centred_group(encoding, group, own, measure))
    return replace(encoding, centres=centres, groups=groups)


def as_written(encoding: Encoding) -> Matrix | None:
    """The matrix that turns the fitted coefficients into the formula's, if they differ."""
    if not encoding.centres:
        return None
    return polynomials.conversion(_fixed_columns(encoding), encoding.centres, {})


def effects_as_written(encoding: Encoding, group: dict[str, Any]) -> Array | None:
    if not group["centres"]:
        return None
    columns = _columns(encoding, group["intercept"], group["blocks"])
    return np.asarray(polynomials.conversion(columns, group["centres"], {}).toarray())


def implied_intercept(encoding: Encoding) -> Array | None:
    """Without an intercept, the weights with which the columns sum to 1, if they do."""
    return None if encoding.intercept else polynomials.constant_weights(_fixed_columns(encoding))


def pooled_centres(
    ours: Mapping[str, float], weight: float, theirs: Mapping[str, float], their_weight: float
) -> dict[str, float]:
    """The means of two sets of rows together. A model that was fitted as written stays so."""
    if ours.keys() != theirs.keys():
        return {}
    share = their_weight / (weight + their_weight)
    return {name: mean + share * (theirs[name] - mean) for name, mean in ours.items()}


def centres_with(encoding: Encoding, weight: float, measure: Measure) -> dict[str, float]:
    """The centres once the measured rows have joined rows of this weight."""
    if not encoding.centres:
        return {}
    added = measure(lambda chunk: np.zeros(chunk.length)).weight()
    return pooled_centres(
        encoding.centres, weight, _means(encoding, encoding.centres, measure), added
    )


def recentred(
    model: Model, encoding: Encoding, centres: dict[str, float]
) -> tuple[Model, Encoding]:
    """The same rows, as if they had been measured from other centres."""
    if centres == encoding.centres:
        return model, encoding
    columns, moved = _fixed_columns(encoding), replace(encoding, centres=centres)
    forward = polynomials.conversion(columns, centres, encoding.centres)
    backward = polynomials.conversion(columns, encoding.centres, centres)
    return rebased(
        model, replace(model.spec, as_written=as_written(moved)), forward, backward
    ), moved
