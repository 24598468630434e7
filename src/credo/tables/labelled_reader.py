"""Files of Stata, SPSS and SAS, with their value labels and missing codes."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from credo.errors import CredoError
from credo.tables.readers import Batch, Options, Reader

# By a file's ending: its program, and the function of pyreadstat that reads it.
PROGRAMS = {
    ".dta": ("Stata", ""),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_Contents = tuple[Any, Mapping[str, Mapping[Any, str]]]  # a frame, and its columns' value labels


def _stata(path: Path) -> _Contents:
    """pandas does not say which set of labels a column has, so it is asked for both forms."""
    frame = pd.read_stata(path, convert_categoricals=False)
    try:
        labelled = pd.read_stata(path, convert_dates=False)
    except ValueError:  # two values share a label, so only the numbers tell them apart
        return frame, {}
    pairs = {
        name: zip(frame[name], labelled[name], strict=True)
        for name in labelled.select_dtypes("category")
    }
    return frame, {
        n: {v: text for v, text in own if isinstance(text, str)} for n, own in pairs.items()
    }


def _by_pyreadstat(path: Path, function: str, encoding: str | None) -> _Contents:
    import pyreadstat

    options = {"encoding": encoding} if encoding else {}
    frame, notes = getattr(pyreadstat, function)(str(path), **options)
    catalogues = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if function == "read_sas7bdat" and (found := next(filter(Path.is_file, catalogues), None)):
        formats = pyreadstat.read_sas7bcat(str(found))[1].value_labels
        return frame, {name: formats.get(own, {}) for name, own in notes.variable_to_label.items()}
    return frame, notes.variable_value_labels


def _column(values: Any, labels: Mapping[Any, str]) -> Any:
    """Categories in the order of their codes, if every value has a label.

    A score with labels only at its ends stays a number.
    """
    present = sorted(values.dropna().unique()) if labels else []
    if present and all(value in labels for value in present):
        order = list(dict.fromkeys(labels[value] for value in present))
        return pa.array(pd.Categorical(values.map(labels), order, ordered=True))
    return pa.array(values, from_pandas=True)


class LabelledReader(Reader):
    """The whole file is held in memory."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path, (program, function) = path, PROGRAMS[path.suffix.lower()]
        try:
            with warnings.catch_warnings(action="ignore"):
                frame, labels = (
                    _by_pyreadstat(path, function, options.encoding) if function else _stata(path)
                )
            self.table = pa.table(
                {name: _column(frame[name], labels.get(name, {})) for name in frame}
            )
        except ImportError:
            raise CredoError(
                f"{path.name} is a file of {program}, which needs one more package. Install it "
                "with: pip install pyreadstat"
            ) from None
        except Exception as error:  # a damaged file can fail in any way
            raise CredoError(
                f"{path.name} is not a readable {program} file, or is damaged: {error!s:.200}. "
                f"Save it again from {program}, or export it as CSV."
            ) from None
        self.names = list(self.table.column_names)

    def starts(self) -> list[int]:
        return [0, len(self.table)]

    def batches(self, names: Sequence[str], span: range | None = None) -> Iterator[Batch]:
        """There is one batch, so a span holds all rows."""
        cells = self.table.select(list(names))
        yield Batch(cells, np.arange(len(self.table)), cells)
