"""Results as data frames. pandas is imported only when one is asked for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from credo.arrays import Array
from credo.errors import CredoError

if TYPE_CHECKING:
    import pandas as pd

_SUMMARY_COLUMNS = ("mean", "sd", "lower", "upper", "p_positive")


def summary_frame(names: Sequence[str], rows: Array) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, index=pd.Index(names, name="name"), columns=list(_SUMMARY_COLUMNS))


def own_columns(X: Any, names: Any) -> Any:
    """Models of different columns can share one data frame."""
    known = names is not None and set(names) <= set(getattr(X, "columns", ()))
    return X[list(names)] if known else X


def is_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], Mapping)


def from_records(records: Sequence[Any]) -> "pd.DataFrame":
    """A key that a record lacks is a missing value."""
    import pandas as pd

    for at, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise CredoError(
                f"Record {at} is a {type(record).__name__}. Give a dict for each row of the list."
            )
    return pd.DataFrame(list(map(dict, records)))
