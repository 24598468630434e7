"""A design's columns as polynomials, to find how they mix when a variable's zero moves.

(x - c) g is x g - c g. So if a design has g as well as x g, it is the same model wherever x's
zero is, and one matrix turns the coefficients for one zero into those for another.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from credo.arrays import Array, Matrix, floats
from credo.formula.monomials import Monomial

# A sum of products of symbols. A symbol is a level's indicator, or one column of a spline.
Symbolic = dict[frozenset[tuple[str, str]], float]
Powers = tuple[tuple[str, float], ...]
ONE: Symbolic = {frozenset(): 1.0}


class Column(NamedTuple):
    monomial: Monomial = Monomial(1.0)
    rest: Symbolic = ONE

    def times(self, other: "Column") -> "Column":
        pairs = product(self.rest.items(), other.rest.items())
        return Column(
            self.monomial.times(other.monomial), {a | b: x * y for (a, x), (b, y) in pairs}
        )


def _by_powers(columns: Sequence[Column], centres: Mapping[str, float]) -> dict[Powers, list[int]]:
    found = defaultdict(list)
    for at, column in enumerate(columns):
        found[tuple(sorted(column.monomial.about(centres).zeros))].append(at)
    return found


def _in_terms_of(basis: Sequence[Column], targets: Sequence[Symbolic]) -> Array | None:
    """The weights that make each target from the basis's symbolic parts, if there are any."""
    parts = [*(column.rest for column in basis), *targets]
    places = {symbol: at for at, symbol in enumerate(dict.fromkeys(s for p in parts for s in p))}
    matrix = np.zeros((len(places), len(parts)))
    for at, part in enumerate(parts):
        matrix[[places[symbol] for symbol in part], at] = list(part.values())
    known, wanted = matrix[:, : len(basis)], matrix[:, len(basis) :]
    if not basis:
        return None
    weights = linalg.lstsq(known, wanted, cond=1e-10, lapack_driver="gelsy")[0]
    # Nearly all are whole numbers, and a far centre would magnify their rounding.
    weights = np.where(np.abs(weights - weights.round()) < 1e-9, weights.round(), weights)
    if np.abs(known @ weights - wanted).max() > 1e-8:
        return None
    return floats(weights / np.array([column.monomial.constant for column in basis])[:, None])


def constant_weights(columns: Sequence[Column]) -> Array | None:
    """The weights with which the columns sum to 1 in every row, as a factor's indicators do."""
    plain = [at for at, column in enumerate(columns) if not column.monomial.zeros]
    if (weights := _in_terms_of([columns[at] for at in plain], [ONE])) is None:
        return None
    return np.bincount(plain, weights[:, 0], len(columns)).astype(float)


def movable(columns: Sequence[Column], variables: set[str], held: Collection[int]) -> set[str]:
    """The variables whose zero can move without changing the model or a `held` coefficient."""
    members = _by_powers(columns, dict.fromkeys(variables, 0.0))
    for powers, own in members.items():
        for at, (variable, _) in enumerate(powers):
            if variable in variables:
                lower = members.get(powers[:at] + powers[at + 1 :], ())
                basis = [columns[other] for other in lower if other not in held]
                if _in_terms_of(basis, [columns[each].rest for each in own]) is None:
                    return movable(columns, variables - {variable}, held)
    return variables


def _expansion(
    columns: Sequence[Column], source: Mapping[str, float], target: Mapping[str, float]
) -> Matrix:
    """`conversion`, where `target` has a centre for every variable that moves."""
    members, lower = _by_powers(columns, target), defaultdict[Powers, dict[int, float]](dict)
    for at, column in enumerate(columns):
        terms: dict[Powers, float] = {(): column.monomial.constant}
        for variable, zero in sorted(column.monomial.about(source).zeros):
            centre, grown = target.get(variable, zero), defaultdict[Powers, float](float)
            for powers, size in terms.items():  # v - zero is (v - centre) + (centre - zero)
                grown[(*powers, (variable, centre))] += size
                if centre != zero:
                    grown[powers] += size * (centre - zero)
            terms = grown
        for powers, size in terms.items():
            if len(powers) < len(column.monomial.zeros):
                lower[powers][at] = size
    matrix = sparse.eye_array(len(columns), format="csr")
    for powers, sizes in lower.items():
        basis, own = np.array(members[powers]), np.array(list(sizes))
        weights = _in_terms_of([columns[at] for at in basis], [columns[at].rest for at in own])
        assert weights is not None
        part = sparse.coo_array(weights * np.array(list(sizes.values())))
        matrix += sparse.csr_array((part.data, (basis[part.row], own[part.col])), matrix.shape)
    return matrix


def conversion(
    columns: Sequence[Column], source: Mapping[str, float], target: Mapping[str, float]
) -> Matrix:
    """T, where the columns about the `source` centres are those about the `target` ones times T.

    So T turns the first's coefficients into the second's. No centres means as written.
    """
    if target:
        return _expansion(columns, source, target)
    # T = I - N has the inverse I + N + N² + ..., and each N lowers the degree.
    inverse = term = identity = sparse.eye_array(len(columns), format="csr")
    step = identity - _expansion(columns, target, source)
    while (term := term @ step).count_nonzero():
        inverse = inverse + term
    return inverse
