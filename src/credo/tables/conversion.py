"""Columns of pandas and of Arrow, as numbers or labels."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from credo.arrays import floats
from credo.errors import CredoError
from credo.tables.columns import Column, Labels, as_labels
from credo.tables.dates import days_in

EXACT_INTEGERS = 2**53  # from here on a float would merge neighbours, so a whole number is a label


def from_distinct(codes: Any, distinct: Any, name: str) -> Column:
    """The column that holds `distinct[codes]`, an array of Python objects. -1 is missing."""
    kind = pd.api.types.infer_dtype(distinct)
    if kind == "timedelta":
        return floats(np.append(days_in(list(distinct)), np.nan)[codes])
    if kind == "boolean":
        return Labels.of_truths(np.append(np.asarray(distinct, bool), False)[codes], codes < 0)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "empty"):
        values = floats(distinct)
        exact = kind in ("integer", "decimal")
        if not exact or (np.abs(values) < EXACT_INTEGERS).all() or (values % 1).any():
            return floats(np.append(values, np.nan)[codes])
    return Labels.of(codes, distinct, name)


def from_pandas(series: Any, name: str) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Labels.of(
            series.array.codes, dtype.categories, name, "ordered" if dtype.ordered else "own"
        )
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(pa.chunked_array(pa.array(series.array)), name)
    if dtype.kind == "b":
        return Labels.of_truths(series.to_numpy(bool, na_value=False), series.isna().to_numpy())
    if dtype.kind == "m":
        return days_in(series)
    if dtype.kind == "c":
        raise CredoError(f"Column {name!r} is complex. Use its real and imaginary parts.")
    if dtype.kind in "fiu":
        values = floats(
            series if isinstance(dtype, np.dtype) else series.to_numpy(float, na_value=np.nan)
        )
        if dtype.kind == "f" or not (np.abs(values) >= EXACT_INTEGERS).any():
            return values
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:
        raise CredoError(
            f"Column {name!r} holds lists or records. Give one value a cell."
        ) from None
    return from_distinct(codes, distinct.to_numpy(object), name)


def from_arrow(column: Any, name: str, held_as: str = "") -> Column:
    """`held_as` is "ordered" or "own" if pandas held the column as categories."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        values = pa.large_string() if pa.types.is_string_view(kind.value_type) else kind.value_type
        labels = as_labels(
            from_pandas(
                column.cast(pa.dictionary(pa.int32(), values, kind.ordered)).to_pandas(), name
            )
        )
        numeric = pa.types.is_integer(values) or pa.types.is_floating(values)
        if kind.ordered or held_as:
            return labels
        return replace(labels, order="numeric" if numeric else "sorted")
    if held_as:  # Parquet keeps only text as a dictionary, and so loses the order of numbers
        labels = as_labels(from_arrow(column, name), name)
        return (
            replace(labels, order="lost")
            if (held_as, labels.order) == ("ordered", "numeric")
            else labels
        )
    if pa.types.is_duration(kind) or getattr(kind, "extension_name", "") == "pandas.period":
        return from_pandas(column.to_pandas(), name)
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return floats(pc.cast(column, pa.float64()).to_numpy())
    if pa.types.is_integer(kind):
        values = floats(pc.cast(column, pa.float64(), safe=False).to_numpy())
        if not (np.abs(values) >= EXACT_INTEGERS).any():
            return values
    elif pa.types.is_boolean(kind):
        return Labels.of_truths(column.fill_null(False).to_numpy(), column.is_null().to_numpy())
    elif pa.types.is_decimal(kind) or pa.types.is_nested(kind) or hasattr(kind, "storage_type"):
        return from_pandas(pd.Series(column.to_pylist(), dtype=object), name)
    elif pa.types.is_string_view(kind):
        column = column.cast(pa.large_string())
    coded = column.combine_chunks().dictionary_encode()
    return Labels.of(coded.indices.fill_null(-1).to_numpy(), coded.dictionary, name)


def pandas_roles(schema: Any) -> tuple[set[str], dict[str, str]]:
    """Which of an Arrow schema's columns pandas held as its index, and which as categories."""
    notes = schema.pandas_metadata or {}
    index = {name for name in notes.get("index_columns", ()) if isinstance(name, str)}
    columns = (c for c in notes.get("columns", ()) if c.get("pandas_type") == "categorical")
    return index, {
        c.get("field_name", c["name"]): "ordered" if c["metadata"].get("ordered") else "own"
        for c in columns
    }
