"""What a column of text cells holds, judged from all of its cells, and its conversion."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from credo.tables.readers import Options

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
# Only among numbers do these mean missing. Among labels, NA is Namibia and None is a category.
_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", ".", "<na>"])
# What people and programs write for a missing value: mere punctuation, or one of these.
MISSING_MARK = re.compile(
    r"[-\u2013\u2014?.*_/]+|#[A-Z/0]+[!?]?|<?n\.?/?a\.?>?|nan|null|\\N", re.IGNORECASE
)
_TRUTHS = pa.array(["true", "false"])
_NO_TEXT = pa.scalar(None, pa.string())


def are_codes(labels: Collection[str]) -> bool:
    """Whether a missing mark among them is a level: NA among countries, or - beside +."""
    return all(re.fullmatch(r"[A-Z]{2}", label) for label in labels) or "+" in labels


def _number_pattern(point: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} '\x{{a0}}\x{{202f}}]\d{{3}})+)"
    return rf"^[-+]?(({whole}([{point}]\d*)?|[{point}]\d+)(e[-+]?\d+)?|inf|infinity)$"


_WITH_POINT, _WITH_COMMA = _number_pattern(".", ","), _number_pattern(",", ".")


def _every(cells: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


def _some(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


def tidy(cells: Any) -> Any:
    """Remove stray spaces, and the quotes that a space after the separator leaves in a cell."""
    cells = pc.utf8_trim_whitespace(cells)
    if pc.any(pc.starts_with(cells, '"')).as_py():
        cells = pc.replace_substring_regex(cells, r'^"([^"]*)"$', r"\1")
    return cells


def _as_floats(cells: Any) -> Any:
    try:
        return pc.cast(pc.if_else(pc.equal(cells, ""), _NO_TEXT, cells), pa.float64())
    except pa.ArrowInvalid:
        return None


def _present(cells: Any) -> Any:
    lower = pc.replace_substring(pc.utf8_lower(cells), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(lower, _MISSING), _NO_TEXT, lower)


@dataclass(frozen=True)
class Readings:
    """The ways in which every cell so far can be read."""

    point: bool = True
    comma: bool = True
    truth: bool = True
    has_point: bool = False
    has_comma: bool = False
    code: bool = False  # some cell is like 007, or too long for a float: not a quantity
    filled: bool = False

    @staticmethod
    def of(cells: Any) -> "Readings":
        plain = _as_floats(cells) is not None
        cells = (
            pc.filter(cells, pc.not_equal(cells, ""))
            if plain
            else _present(pc.unique(cells)).drop_null()
        )
        has_point = bool(pc.any(pc.match_substring(cells, "."), min_count=0).as_py())
        return Readings(
            point=plain or _every(cells, _WITH_POINT),
            comma=(plain and not has_point)
            or (_every(cells[:50], _WITH_COMMA) and _every(cells, _WITH_COMMA)),
            truth=bool(pc.all(pc.is_in(cells, _TRUTHS), min_count=0).as_py()),
            has_point=has_point,
            has_comma=not plain and _some(cells, ","),
            code=not has_point and _some(cells, r"^(0\d+|-?(9\d{15}|\d{17,}))$"),
            filled=len(cells) > 0,
        )

    def __add__(self, other: "Readings") -> "Readings":
        return Readings(
            self.point and other.point,
            self.comma and other.comma,
            self.truth and other.truth,
            self.has_point or other.has_point,
            self.has_comma or other.has_comma,
            self.code or other.code,
            self.filled or other.filled,
        )


def shown_marks(columns: Collection[Readings]) -> set[str]:
    """The decimal marks of the columns that can be read in only one way."""
    return {
        "." if column.point else ","
        for column in columns
        if column.point != column.comma and (column.has_point or column.has_comma)
    }


def kind_of(column: Readings, shown: set[str], separator: str, options: Options) -> str:
    """A number's decimal mark, or truth, text, empty or ambiguous.

    `shown` comes from the columns that are read with this one. No others have a say.
    """
    marked = column.has_point or column.has_comma
    if not column.filled:
        return "empty"
    if column.truth:
        return "truth"
    if not (column.point or column.comma) or (column.code and not marked):
        return "text"
    if column.point != column.comma or not marked:
        return "." if column.point else ","
    # Every mark has three digits after it: 1,234 is either 1.234 or 1234.
    votes = shown | ({"."} if separator != ";" and not column.has_comma else set())
    if options.seen and not shown:
        own_separator, mark = options.seen
        # A model's decimal comma settles a file like its own, and casts doubt on another's point.
        if separator == own_separator or (votes and separator != ","):
            votes.add(mark)
    return options.decimal or (votes.pop() if len(votes) == 1 else "ambiguous")


def with_fractions(cells: Any) -> set[str]:
    """The distinct cells that have a fraction, to tell whether any differ only in zeros."""
    cells = pc.unique(cells)
    return set(pc.filter(cells, pc.match_substring_regex(cells, r"[.,]\d*[1-9]0*$")).to_pylist())


def convert(cells: Any, kind: str) -> Any:
    if kind == "truth":
        return pc.equal(_present(cells), "true")
    if kind == "empty":
        return pa.chunked_array([pa.nulls(len(cells), pa.float64())])
    if kind not in (".", ","):
        return cells
    if kind == "." and (numbers := _as_floats(cells)) is not None:
        return numbers
    thousands = "," if kind == "." else "."
    digits = pc.replace_substring_regex(_present(cells), rf"[{thousands} '\x{{a0}}\x{{202f}}]", "")
    return pc.cast(pc.replace_substring(digits, ",", "."), pa.float64())
