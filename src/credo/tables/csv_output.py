"""CSV in which text stays text, for a spreadsheet and for a terminal."""

from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def _inert(column: Any, for_terminal: bool) -> Any:
    """Cells as text. One that a spreadsheet would run gets an apostrophe before it.

    Arrow's own writer would quote every number that is kept as it was typed.
    """
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.string())
    plain = pa.types.is_string(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind)
    if not plain or pa.types.is_duration(kind):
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
    text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[,"\r\n]'), quoted, text)


def write_csv(file: BinaryIO, original: Any, added: Any, header: bool) -> None:
    """An Arrow table with a data frame's columns after it. Those yield where a name is taken."""
    names = list(original.column_names)
    for name in added.columns:
        while name in names:
            name = f"predicted_{name}"
        names.append(name)
    columns = [*original.columns, *(pa.array(added[name], from_pandas=True) for name in added)]
    terminal = file.isatty()
    if header:
        file.write(f"{','.join(_inert(pa.array(names), terminal).to_pylist())}\n".encode())
    texts = (_inert(column, terminal).fill_null("") for column in columns)
    lines = pc.binary_join_element_wise(*texts, ",").to_pylist()
    file.write("\n".join([*lines, ""]).encode())
