"""CSV in which text stays text, for a spreadsheet and for a terminal."""

from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def _inert(column: Any, for_terminal: bool) -> Any:
    """A cell that a spreadsheet would run gets an apostrophe before it."""
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        column = pa.array(
            [None if cell is None else str(cell) for cell in column.to_pylist()], pa.string()
        )
    text = column.cast(pa.string())
    if for_terminal:
        text = pc.replace_substring_regex(
            text, r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}"
        )
    risky = pc.and_not(
        pc.match_substring_regex(text, r"^\s*[-+=@\t\r]"), pc.match_substring_regex(text, _NUMBER)
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def write_csv(file: BinaryIO, original: Any, added: Any, header: bool) -> None:
    """An Arrow table with a data frame's columns after it. Those yield where a name is taken."""
    names = list(original.column_names)
    for name in added.columns:
        while name in names:
            name = f"predicted_{name}"
        names.append(name)
    columns = [*original.columns, *(pa.array(added[name], from_pandas=True) for name in added)]
    terminal = file.isatty()
    table = pa.table(
        [_inert(c, terminal) for c in columns], names=_inert(pa.array(names), terminal).to_pylist()
    )
    plain_header = all(name.isidentifier() for name in table.column_names)
    if header and plain_header:
        file.write(f"{','.join(table.column_names)}\n".encode())
    buffer = pa.BufferOutputStream()
    csv.write_csv(table, buffer, csv.WriteOptions(include_header=header and not plain_header))
    file.write(buffer.getvalue())
