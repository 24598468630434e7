"""Results as data frames. pandas is imported only when one is asked for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from credo.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

_SUMMARY_COLUMNS = ("mean", "sd", "lower", "upper", "p_positive")


def summary_frame(names: Sequence[str], rows: Array) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, index=pd.Index(names, name="name"), columns=list(_SUMMARY_COLUMNS))
