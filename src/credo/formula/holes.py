"""Which empty cells can be imputed, and stand-ins for them while a formula learns its columns."""

from dataclasses import replace

import numpy as np

from credo.arrays import Mask
from credo.errors import CredoError
from credo.families.options import LIMITS
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.tables.columns import Chunk, is_dates, is_missing
from credo.terms.catalogue import FIELDS

IMPUTE = "impute"


def outcome_columns(encoding: Encoding) -> list[str]:
    own = [*expression(*encoding.outcome).columns, *encoding.columns_of("event")]
    trials = encoding.columns_of("trials")
    return own + trials * bool(set(own) & set(trials))  # as in cbind(successes, failures)


def has_outcome(encoding: Encoding, chunk: Chunk) -> Mask:
    if not set(names := outcome_columns(encoding)) <= chunk.columns.keys():
        return np.zeros(chunk.length, bool)
    return np.asarray(~np.any([is_missing(chunk.columns[name]) for name in names], axis=0))


def _fixed_columns(encoding: Encoding) -> dict[str, str]:
    """Return those that place a row in the design, with the words for their part in it."""
    found: dict[str, str] = {}
    labels = {name for group in encoding.groups for name in group["factors"]}
    for name in encoding.factors:
        factor = encoding.factor(name)
        if name in labels or factor.expansion in FIELDS:
            words = "names a group" if name in labels else f"places the row in {name}"
            found |= dict.fromkeys(factor.columns, words)
    for role in encoding.extras:
        found |= dict.fromkeys(encoding.columns_of(role), f"gives the {role.replace('_', ' ')}")
    return found


def predictor_columns(encoding: Encoding) -> list[str]:
    """Return the columns that can be imputed, unless they turn out to hold dates."""
    used = (column for name in encoding.factors for column in encoding.factor(name).columns)
    others = {*_fixed_columns(encoding), *outcome_columns(encoding)}
    return [name for name in dict.fromkeys(used) if name not in others]


def rows_to_impute(encoding: Encoding, chunk: Chunk) -> Mask:
    """Return the rows that have an outcome, and refuse the cells in them that cannot be imputed."""
    kept, fixed = has_outcome(encoding, chunk), _fixed_columns(encoding)
    limits = {name for role in LIMITS for name in encoding.columns_of(role)}
    for name, column in chunk.columns.items():
        if name in limits or not (holes := is_missing(column) & kept).any():
            continue
        if name in fixed or is_dates(column):
            raise CredoError(
                f"{name!r} is missing in {chunk.where(int(holes.argmax()))}. It "
                f"{fixed.get(name, 'holds dates')}, so it cannot be imputed. Fill it in, or drop "
                "those rows first."
            )
        if holes.sum() == kept.sum():
            raise CredoError(
                f"{name!r} is empty in every row that has an outcome, so there is nothing to "
                "impute it from. Leave it out."
            )
    return kept


def with_stand_ins(encoding: Encoding, chunk: Chunk) -> Chunk:
    """Give each empty cell the value of another row, so that levels and knots can be learned."""
    kept, columns = rows_to_impute(encoding, chunk), dict(chunk.columns)
    for name in predictor_columns(encoding):
        if (holes := (missing := is_missing(columns[name])) & kept).any():
            donors = np.arange(chunk.length)
            seen = np.random.default_rng(0).permutation(np.flatnonzero(kept & ~missing))
            donors[holes] = np.resize(seen, holes.sum())
            columns[name] = columns[name][donors]
    return replace(chunk, columns=columns)
