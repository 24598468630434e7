"""Measure variables from their means, so that no default prior depends on where their zero is.

The model is fitted to the centred columns, and its coefficients are reported as written.
"""

import ast
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import EPSILON, Array, Matrix, dense, floats
from credo.formula import polynomials
from credo.formula.encoding import Block, Encoding
from credo.formula.monomials import Monomial
from credo.formula.polynomials import ONE, Column, Symbolic
from credo.model.assignment import assign
from credo.model.specification import Specification
from credo.priors.coefficients import IN_OWN_UNITS
from credo.rows.variable import Measure
from credo.tables.columns import Chunk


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
    count = len(encoding.factor_names(name, reduced))
    return [Column(rest={frozenset([(name, str(at))]): 1.0}) for at in range(count)]


def _columns(encoding: Encoding, intercept: bool, blocks: list[Block]) -> list[Column]:
    columns = [Column()] * intercept
    for block in blocks:
        factors = [_factor_columns(encoding, *factor) for factor in reversed(block)]
        columns += [reduce(Column.times, parts) for parts in product(*factors)]
    return columns


def _fixed_columns(encoding: Encoding) -> list[Column]:
    return _columns(encoding, encoding.intercept, encoding.blocks)


def _with_constant(encoding: Encoding) -> Encoding:
    """A conditional likelihood has no intercept, but it absorbs any constant as if it had one."""
    return replace(encoding, intercept=True) if encoding.options.conditional else encoding


def _means(encoding: Encoding, variables: Collection[str], measure: Measure) -> dict[str, float]:
    def mean(variable: str) -> float:
        alone = Monomial(1.0, ((variable, 0.0),))
        return measure(partial(alone.evaluate, scalings=encoding.scalings)).mean()

    return {variable: mean(variable) for variable in sorted(variables)}


def _variables(columns: list[Column]) -> set[str]:
    return {variable for column in columns for variable, _ in column.monomial.zeros}


def _group_value(encoding: Encoding, group: dict[str, Any], at: int, chunk: Chunk) -> Array:
    return encoding.group_values(group, chunk)[:, at]


def _group_moments(encoding: Encoding, group: dict[str, Any], measure: Measure) -> dict[str, Any]:
    """The means and mean products of the values that a group's effects multiply."""
    if not group["blocks"]:
        return group | {"means": np.ones(1), "products": np.ones((1, 1))}
    values = measure(partial(encoding.group_values, group))
    weight, sums, products = values.sum(lambda z, w: (float(w.sum()), w @ z, (z.T * w) @ z))
    return group | {"means": sums / (weight or 1), "products": products / (weight or 1)}


def _spread(variance: float, mean: float) -> float:
    return float(np.sqrt(variance)) or abs(mean) or 1.0


def _centred_group(
    encoding: Encoding, group: dict[str, Any], held: list[int], measure: Measure
) -> dict[str, Any]:
    columns = _columns(encoding, group["intercept"], group["blocks"])
    variables = polynomials.movable(columns, _variables(columns), held)
    group, spreads = group | {"centres": _means(encoding, variables, measure)}, []
    for at in range(len(columns)):
        values = measure(partial(_group_value, encoding, group, at))
        weight, mean, squares = values.mean_and_squares()
        spreads.append(_spread(squares / weight, mean))
    return _group_moments(encoding, group, measure) | {"spreads": spreads}


def needs_centres(encoding: Encoding) -> bool:
    """The intercept's prior is at the column means already, which covers plain slopes."""
    monomials = (m for block in encoding.blocks for m in encoding.monomials(block[0][0]) or ())
    products = any(len(block) > 1 for block in encoding.blocks)
    return products or not encoding.intercept or any(len(m.zeros) > 1 for m in monomials)


def _centres(part: Encoding, held: set[int], measure: Measure) -> dict[str, float]:
    columns = _fixed_columns(part)
    variables = polynomials.movable(columns, _variables(columns), held)
    products = [c for c in columns if len(c.monomial.zeros) > 1 or c.rest != ONE]
    needed = variables & _variables(products) or not part.intercept
    return _means(part, variables, measure) if needed else {}


def centred(encoding: Encoding, spec: Specification, measure: Measure) -> Encoding:
    """Return the encoding with its centres, and the spreads of the group effects.

    A variable stays as written where moving it would change what a user's own prior is on.
    """
    assignment, centres, groups = assign(spec), {}, []
    stated = (own for _, own, prior in assignment.slopes if isinstance(prior, IN_OWN_UNITS))
    fixed = {int(at) for own in stated for at in own}
    for owner, (prefix, part) in enumerate(_with_constant(encoding).parts.items()):
        mine = np.flatnonzero(spec.owners[: len(spec.columns)] == owner).tolist()
        held = {at + part.intercept for at, column in enumerate(mine) if column in fixed}
        centres[prefix[:-1]] = _centres(part, held, measure) if needs_centres(part) else {}
    further = {name: own | {"centres": centres[name]} for name, own in encoding.further.items()}
    for group, term in zip(encoding.groups, spec.groups, strict=True):
        own = [at for at, name in enumerate(term.sd_names) if name in assignment.named]
        groups.append(_centred_group(encoding, group, own, measure))
    return replace(encoding, centres=centres[""], groups=groups, further=further)


def moved_centres(encoding: Encoding, centres: dict[str, float], gaps: Array) -> dict[str, float]:
    """The centres of other rows, whose columns as written have means that are `gaps` higher."""
    columns, found = _fixed_columns(encoding), {}
    one = np.eye(len(columns))[0] if encoding.intercept else polynomials.constant_weights(columns)
    for variable, centre in centres.items():
        # The sum of columns that grows by 1 when the variable does is that variable.
        change = dense(polynomials.conversion(columns, {}, {variable: 1.0})) - np.eye(len(columns))
        weights = np.linalg.lstsq(change, floats(one))[0]
        found[variable] = centre + float(weights[int(encoding.intercept) :] @ gaps)
    return found


def as_written(encoding: Encoding) -> Matrix | None:
    """The matrix that turns the fitted coefficients into the formula's, if they differ."""
    parts = list(_with_constant(encoding).parts.values())
    if not any(part.centres for part in parts):
        return None
    blocks = [polynomials.conversion(_fixed_columns(part), part.centres, {}) for part in parts]
    if len(parts) == 1:
        return sparse.csr_array(blocks[0])[1:, 1:] if encoding.options.conditional else blocks[0]
    # The further intercepts come last.
    last = [
        at > 0 and part.intercept and not own
        for at, part in enumerate(parts)
        for own in range(blocks[at].shape[0])
    ]
    order = np.argsort(last, kind="stable")
    return sparse.csr_array(sparse.block_diag(blocks, "csr")[order][:, order])


def effects_as_written(encoding: Encoding, group: dict[str, Any]) -> Array | None:
    if not group["centres"]:
        return None
    columns = _columns(encoding, group["intercept"], group["blocks"])
    return np.asarray(polynomials.conversion(columns, group["centres"], {}).toarray())


def implied_intercept(encoding: Encoding) -> Array | None:
    """Without an intercept, the weights with which the columns sum to 1, if they do."""
    parts = _with_constant(encoding).parts.values()
    found = [
        None if part.intercept else polynomials.constant_weights(_fixed_columns(part))
        for part in parts
    ]
    if all(weights is None for weights in found):
        return None
    sizes = (sum(len(part.block_names(block)) for block in part.blocks) for part in parts)
    return np.concatenate(
        [np.zeros(n) if w is None else w for w, n in zip(found, sizes, strict=True)]
    )


def measured(encoding: Encoding, measure: Measure) -> Encoding:
    """Return the encoding with the centres and the groups' moments of other rows."""
    groups = [g | {"centres": _means(encoding, g["centres"], measure)} for g in encoding.groups]
    return replace(
        encoding,
        centres=_means(encoding, encoding.centres, measure),
        further={
            name: own | {"centres": _means(encoding, own["centres"], measure)}
            for name, own in encoding.further.items()
        },
        groups=[_group_moments(encoding, group, measure) for group in groups],
    )


def _pooled_centres(
    ours: Mapping[str, float], theirs: Mapping[str, float], share: float
) -> dict[str, float]:
    """A model that was fitted as written stays so."""
    if ours.keys() != theirs.keys():
        return {}
    return {name: mean + share * (theirs[name] - mean) for name, mean in ours.items()}


def effects_conversion(
    encoding: Encoding, group: dict[str, Any], old: Mapping[str, float], new: Mapping[str, float]
) -> Array:
    """A group's values about the old centres, times this, are those about the new."""
    columns = _columns(encoding, group["intercept"], group["blocks"])
    return dense(polynomials.conversion(columns, new, old))


def all_centres(encoding: Encoding) -> list[Mapping[str, float]]:
    return [part.centres for part in encoding.parts.values()]


def conversion(encoding: Encoding, old: Encoding, new: Encoding) -> Matrix:
    """The same, for the intercept and the common columns of every predictor."""
    parts = zip(encoding.parts.values(), all_centres(old), all_centres(new), strict=True)
    blocks = [
        (sparse.csr_array(polynomials.conversion(_fixed_columns(part), after, before)), part)
        for part, before, after in parts
    ]
    if len(blocks) == 1:
        return blocks[0][0]
    inner = sparse.block_diag([own[int(p.intercept) :, int(p.intercept) :] for own, p in blocks])
    if not encoding.intercept:
        return sparse.csr_array(inner)
    constants = np.hstack([dense(own[:1, int(p.intercept) :]) * p.intercept for own, p in blocks])
    return sparse.csr_array(sparse.block_array([[np.ones((1, 1)), constants], [None, inner]]))


def _pooled_group(
    encoding: Encoding, ours: dict[str, Any], theirs: dict[str, Any], share: float
) -> dict[str, Any]:
    centres = _pooled_centres(ours["centres"], theirs["centres"], share)
    means, products = np.zeros(ours["means"].shape), np.zeros(ours["products"].shape)
    for group, own in ((ours, 1 - share), (theirs, share)):
        forward = effects_conversion(encoding, group, group["centres"], centres)
        means += own * group["means"] @ forward
        products += own * forward.T @ group["products"] @ forward
    variances = products.diagonal() - means**2
    variances *= variances > 64 * EPSILON * means**2
    spreads = list(map(_spread, variances.tolist(), means.tolist()))
    return ours | {"centres": centres, "means": means, "products": products, "spreads": spreads}


def pooled(ours: Encoding, theirs: Encoding, share: float) -> Encoding:
    """Return the encoding with the centres and moments of all rows. Theirs weigh this share."""
    pairs = zip(ours.groups, theirs.groups, strict=True)
    return replace(
        ours,
        centres=_pooled_centres(ours.centres, theirs.centres, share),
        further={
            name: own
            | {"centres": _pooled_centres(own["centres"], theirs.further[name]["centres"], share)}
            if ours.intercept
            else own  # without an intercept, no shift can hold their constants
            for name, own in ours.further.items()
        },
        groups=[_pooled_group(ours, *pair, share) for pair in pairs],
    )
