"""Check what users pass to an estimator, and turn it into rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, column_or_1d

from credo.arrays import Array, Matrix, floats
from credo.errors import CredoError, listing
from credo.families.base import Family
from credo.families.outcomes import check_trials, refuse_rows
from credo.frames import from_records, is_records
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows

# A rate times its exposure counts as whole within this share, which allows for rates saved with
# five digits.
_RATE_ROUNDING = 1e-4


@contextmanager
def as_credo_errors() -> Iterator[None]:
    """scikit-learn's wording, under credo's type."""
    try:
        yield
    except (CredoError, NotFittedError):
        raise
    except ValueError as error:
        raise CredoError(str(error)) from None


def is_plain(X: Any) -> bool:
    """An array that needs none of scikit-learn's checks, which cost more than a small update."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and X.shape[1] > 0


def framed(X: Any, names: Any) -> Any:
    """A list of records as a data frame, with the columns `names` if they are known."""
    if not is_records(X):
        return X
    frame = from_records(X)
    if names is not None and (absent := [name for name in names if name not in frame.columns]):
        raise CredoError(f"The records lack {listing(absent)}. Give each one every column.")
    return frame if names is None else frame[list(names)]


def as_matrix(X: Any) -> Matrix:
    """Without a copy where X is an array or CSR already. NaN shows up later, in the sums."""
    if is_plain(X):
        return X
    if np.ma.is_masked(X):
        X = X.astype(float).filled(np.nan)
    if hasattr(X, "select_dtypes"):
        others = X.select_dtypes(exclude=["number", "bool"])
        for name in others.columns:
            try:
                floats(others[name].to_numpy(dtype=object, na_value=np.nan))
            except (TypeError, ValueError):
                raise CredoError(
                    f"Column {name!r} is not numeric. Encode it first, or use credo.fit, whose "
                    "formulas take text columns."
                ) from None
    with as_credo_errors():
        checked = check_array(
            X, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=0, input_name="X"
        )
    return sparse.csr_array(checked) if sparse.issparse(checked) else checked


def require_length(array: Array, name: str, count: int) -> None:
    if array.ndim not in ((1, 2) if name == "y" else (1,)) or len(array) != count:
        raise CredoError(
            f"Found inconsistent numbers of samples: X has {count:,} rows, but {name} has shape "
            f"{array.shape}. Give one value for each row."
        )


def _is_whole(values: Any) -> bool:
    """A vector whose type spares it the checks for NaN and for fractions."""
    return type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iu"


def per_row(values: Any, name: str, count: int, where: Callable[[int], str]) -> Array:
    """Finite numbers, one for each row. Only `y` may have columns, and it may not be a scalar."""
    try:
        if sparse.issparse(values) or np.iscomplexobj(np.asarray(values)):
            raise TypeError("Complex data not supported, nor sparse")
        array = floats(
            np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else values
        )
    except (TypeError, ValueError) as error:
        raise CredoError(f"{name} must hold real numbers. {error}.") from None
    if array.ndim == 0 and name != "y":
        array = np.full(count, array)
    require_length(array, name, count)
    if not _is_whole(values) and not np.isfinite(array).all():
        refuse_rows(~np.isfinite(array), array, name, "Drop the row or fill in the value.", where)
    return array


def _from_rates(
    rates: Array, exposure: Array, offset: Array | None, where: Callable[[int], str]
) -> tuple[Array, Array, Array]:
    """The counts, weights and offset of rates whose weights are their exposures."""
    counts, exposed = rates * exposure, exposure > 0
    whole = np.round(counts)
    rule = (
        "With fractions in y, it is taken as a rate and sample_weight as its exposure, so their "
        "product must be a whole count. Give the rates unrounded, or the counts with an offset."
    )
    off = np.abs(counts - whole) > _RATE_ROUNDING * np.maximum(whole, 1)
    refuse_rows(off, counts, "y times sample_weight", rule, where)
    logs = np.log(np.where(exposed, exposure, 1.0))
    return whole, floats(exposed), logs if offset is None else logs + offset


def build_rows(
    matrix: Matrix, y: Any, extras: dict[str, Any], family: Family, first_row: int = 0
) -> Rows:
    """`extras` holds whichever of sample_weight, offset and trials were given."""

    def where(row: int) -> str:
        return f"row {first_row + row}"

    count = matrix.shape[0]
    given = {name: per_row(values, name, count, where) for name, values in extras.items()}
    weights, trials = given.get("sample_weight"), given.get("trials")
    if weights is not None:
        rule = "A weight counts repeats, so it cannot be negative."
        refuse_rows(weights < 0, weights, "sample_weight", rule, where)
    if trials is not None:
        check_trials(trials, where)
    if "offset" in given:
        family.check_offset(given["offset"], "offset", where)
    outcome, offset = None, given.get("offset")
    if y is not None:
        outcome = per_row(y, "y", count, where)
        if outcome.ndim > 1 == family.outcome_axes:
            with as_credo_errors():
                outcome = column_or_1d(outcome, warn=True)
        if weights is not None and family.takes_rates and (outcome != np.floor(outcome)).any():
            outcome, weights, offset = _from_rates(outcome, weights, offset, where)
        family.check(Outcomes(y if _is_whole(y) else outcome, trials), "y", where)
    return Rows(matrix, outcome, weights, offset, trials, first_row=first_row)


def present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def require_same_extras(fitted: tuple[str, ...], extras: dict[str, Any], to_fit: bool) -> None:
    for name in fitted:
        if name not in extras:
            raise CredoError(
                f"The model was fitted with {name}, so these rows need {name}= too. To cross-"
                "validate it, call sklearn.set_config(enable_metadata_routing=True), and give "
                "cross_val_score or a search scoring=credo.log_density_scorer. cross_val_predict "
                "cannot pass it to predict."
            )
    # A new offset moves a prediction and harms nothing; new trials have no meaning without a fit's.
    unexpected = extras.keys() - {*fitted, "sample_weight", *(() if to_fit else ("offset",))}
    if unexpected:
        raise CredoError(f"The model was fitted without {listing(unexpected)}: leave it out here.")
