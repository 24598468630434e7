"""A run of rows from any table, in two kinds of column: numbers and labels."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from credo.arrays import Array, Indices, Mask, floats
from credo.errors import CredoError

_EXACT_INTEGERS = 2**53


@dataclass(frozen=True, eq=False)
class Labels:
    codes: Indices  # -1 is missing
    names: tuple[str, ...]
    order: str = "sorted"  # or "own" for a categorical's, "numeric", or "boolean"

    def __getitem__(self, rows: Any) -> "Labels":
        return replace(self, codes=self.codes[rows])

    def __len__(self) -> int:
        return len(self.codes)

    @staticmethod
    def of(codes: Any, values: Sequence[Any], order: str = "sorted") -> "Labels":
        """Stray spaces do not make another label, and an empty one is missing."""
        texts = [label_of(value) for value in values]
        names = {text: at for at, text in enumerate(dict.fromkeys(filter(None, texts)))}
        recode = np.array([*(names.get(text, -1) for text in texts), -1], dtype=np.intp)
        return Labels(recode[codes], tuple(names), order)

    @staticmethod
    def of_truths(truths: Any, missing: Any = False) -> "Labels":
        return Labels(np.where(missing, -1, truths).astype(np.intp), ("False", "True"), "boolean")


Column: TypeAlias = Array | Labels


def label_of(value: Any) -> str:
    """A label does not depend on how it was typed: 1 is 1.0, and runs of spaces are one space."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", " ".join(str(value).split()))


def as_labels(column: Column) -> Labels:
    if isinstance(column, Labels):
        return column
    codes, values = pd.factorize(column)
    return Labels.of(codes, values.tolist(), "numeric")


def is_missing(column: Column) -> Mask:
    return column.codes < 0 if isinstance(column, Labels) else np.isnan(column)


@dataclass(frozen=True, eq=False)
class Chunk:
    columns: dict[str, Column]
    length: int
    where: Callable[[int], str]  # a row's place, as the user would look for it

    def __getitem__(self, rows: Indices) -> "Chunk":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Chunk(columns, len(rows), lambda row: self.where(int(rows[row])))

    def numbers(self, column: Column, what: str) -> Array:
        if not isinstance(column, Labels):
            return column
        values = np.full(len(column.names) + 1, np.nan)
        for at, name in enumerate(column.names):
            try:
                values[at] = {"true": 1.0, "false": 0.0}.get(name.lower(), name)
            except ValueError:
                if (column.codes == at).any():
                    raise CredoError(
                        f"{what!r} must hold numbers, but has {name!r} in "
                        f"{self.where(int((column.codes == at).argmax()))}. Correct the cell, or "
                        "leave it empty if the value is missing."
                    ) from None
        return values[column.codes]


def from_pandas(series: Any, name: str) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Labels.of(series.array.codes, dtype.categories.tolist(), "own")
    if dtype.kind == "b":
        return Labels.of_truths(series.to_numpy(bool, na_value=False), series.isna().to_numpy())
    if dtype.kind == "c":
        raise CredoError(f"Column {name!r} is complex. Use its real and imaginary parts.")
    if dtype.kind in "fiu":
        values = floats(
            series if isinstance(dtype, np.dtype) else series.to_numpy(float, na_value=np.nan)
        )
        if dtype.kind == "f" or not (np.abs(values) >= _EXACT_INTEGERS).any():
            return values
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:
        raise CredoError(
            f"Column {name!r} holds lists or records. Give one value a cell."
        ) from None
    kind = pd.api.types.infer_dtype(distinct) if dtype == np.dtype(object) else ""
    if kind == "boolean":
        return Labels.of_truths(np.append(np.asarray(distinct, bool), False)[codes], codes < 0)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "empty"):
        return floats(np.append(floats(distinct), np.nan)[codes])
    return Labels.of(codes, distinct.tolist())


def from_arrow(column: Any, name: str) -> Column:
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return floats(pc.cast(column, pa.float64()).to_numpy())
    if pa.types.is_dictionary(kind):
        labels = as_labels(from_pandas(_as_series(column), name))
        return labels if kind.ordered else replace(labels, order="sorted")
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        coded = column.combine_chunks().dictionary_encode()
        return Labels.of(coded.indices.fill_null(-1).to_numpy(), coded.dictionary.to_pylist())
    return from_pandas(column.to_pandas(), name)


def _as_series(column: Any) -> Any:
    values = column.type.value_type
    text = pa.large_string() if pa.types.is_string_view(values) else values
    return column.cast(pa.dictionary(pa.int32(), text, column.type.ordered)).to_pandas()
