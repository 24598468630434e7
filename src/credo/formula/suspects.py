"""Text that would silently become categories, but looks like something else that went wrong."""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from credo.formula.categories import Tally
from credo.formula.expressions import quoted
from credo.tables.cells import MISSING_MARK, NUMBER, are_codes
from credo.tables.dates import DATE
from credo.tables.header import SURVEY_IDS

_MANY = 12  # distinct numbers, past which a column holds measurements and not codes
_AMONG_NUMBERS = re.compile(r"missing|unknown|none|n\.?d\.?|x", re.IGNORECASE)
_TRUTHS = ({"yes", "no"}, {"y", "n"}, {"true", "false"}, {"t", "f"})
_QUANTITY = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,'\s]*\D{0,4}")


class Suspicion(NamedTuple):
    """A message is the `finding`, then the `label` with its place, then the `remedy`."""

    finding: str
    label: str
    remedy: str
    certain: bool = True  # else it is only worth a warning


def holds_dates(tally: Tally) -> bool:
    """Two dates stay two levels, and a categorical's stay its own."""
    levels = [label for label, count in tally.counts.items() if count][:50]
    dates = sum(bool(DATE.fullmatch(level)) for level in levels)
    return tally.order == "sorted" and dates > max(2, len(levels) / 2)


def _dates(tally: Tally) -> Suspicion | None:
    remedy = "Turn them into a number, such as days since a start."
    return (
        Suspicion("holds dates, such as", tally.levels[0], remedy) if holds_dates(tally) else None
    )


def _missing_marks(levels: list[str], counts: Counter[str], is_outcome: bool) -> Suspicion | None:
    marks = [level for level in levels if MISSING_MARK.fullmatch(level)]
    others = [level for level in levels if level not in marks]
    words = [level for level in others if not NUMBER.fullmatch(level)]
    numeric = len(others) - len(words) >= 2 and all(map(_AMONG_NUMBERS.fullmatch, words))
    if not (marks := marks or words * numeric) or not others:
        return None
    certain = is_outcome or numeric or {level.casefold() for level in others} in _TRUTHS
    # In a balanced design, such a label is as common as the others.
    if are_codes(levels) or (not certain and len({counts[level] for level in levels}) == 1):
        return None
    remedy = "If that marks a missing value, leave the cell empty."
    return Suspicion(
        "holds numbers, but also" if numeric else "has the level", marks[0], remedy, certain
    )


def _numbers(levels: list[str], counts: Counter[str], is_outcome: bool) -> Suspicion | None:
    rows = counts.total()
    words = [level for level in levels if not NUMBER.fullmatch(level)]
    if not words and any(level.isdigit() and level[0] == "0" != level for level in levels):
        return None  # codes, padded with zeros
    quantities = [level for level in levels if _QUANTITY.fullmatch(level)]
    numbers, strays = len(levels) - len(words), sum(counts[word] for word in words)
    few_strays = 0 < strays <= max(rows // 50, 1 + (rows > 10)) and strays < rows / 3
    mostly_numbers = 2 * sum(counts[level] for level in quantities) > rows
    fractions = sum("." in level or "," in level for level in set(quantities) - set(words))
    measured = len(quantities) > _MANY or (bool(words) and fractions > 2)
    # The word that made the column text may be in a row that was dropped, as a footnote is.
    dropped = [] if words else [label for label in counts if not NUMBER.fullmatch(label)]
    strange = few_strays or dropped or (is_outcome and set(words) - set(quantities))
    if not ((numbers >= 2 and strange) or (mostly_numbers and measured)):
        return None
    words = words or dropped
    stray = min(words or levels, key=lambda word: (bool(_QUANTITY.fullmatch(word)), counts[word]))
    cause = "numbers, but also" if words and numbers else "numbers as text, such as"
    remedy = "Make every cell a plain number, or empty if it is missing; delete notes and totals."
    return Suspicion(f"holds {cause}", stray, remedy)


def _letter_case(levels: list[str], counts: Counter[str]) -> Suspicion | None:
    spellings: dict[str, str] = {}
    for level in sorted(levels, key=counts.__getitem__, reverse=True):
        plain = unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
        if (usual := spellings.setdefault(plain, level)) != level:
            remedy = "They differ only in letter case, width or a full stop: spell them alike."
            return Suspicion(f"has {usual!r} and also", level, remedy)
    return None


def _identifiers(name: str, levels: list[str], rows: int) -> Suspicion | None:
    if len(levels) <= max(4 * _MANY, rows / 2):
        return None
    return Suspicion(
        f"has {len(levels):,} different labels in {rows:,} rows, such as",
        levels[0],
        f"It looks like an identifier: leave it out (y ~ . - {quoted(name)}).",
    )


def suspect(name: str, tally: Tally, is_outcome: bool) -> Suspicion | None:
    levels, counts = tally.levels, tally.counts
    if tally.order != "sorted" or not levels:
        return None
    if ids := [level for level in levels if level.startswith(SURVEY_IDS)]:
        remedy = "Drop the two rows of a survey's header, or give credo the file itself."
        return Suspicion("has the label", ids[0], remedy)
    found = _dates(tally) or _numbers(levels, counts, is_outcome) or _letter_case(levels, counts)
    found = found or (None if is_outcome else _identifiers(name, levels, counts.total()))
    return found or _missing_marks(levels, counts, is_outcome)


def missing_mark(tally: Tally) -> Suspicion | None:
    """Among the labels of groups, which may be anything else."""
    marks = [level for level in tally.levels if MISSING_MARK.fullmatch(level)]
    if tally.order != "sorted" or not marks or are_codes(tally.levels):
        return None
    remedy = "If that marks a missing value, leave the cell empty."
    return Suspicion("has the level", marks[0], remedy, certain=False)
