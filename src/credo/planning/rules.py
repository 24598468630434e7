"""Stopping rules, such as "P(arm[T.drug] > 0) > 0.975". They are interpreted, and never run."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from credo import limits
from credo.arrays import Array, Mask
from credo.errors import CredoError
from credo.formula.expressions import Expression, expression
from credo.tables.columns import Chunk, Column, Labels

# From text, to its weights on the reported coefficients and its constant.
Reader = Callable[[str], tuple[Array, float]]

BELOW, STATISTICS = "below", ("mean", "sd", "lower", "upper")
_COUNTS = ("rows", "look")
_CALL = re.compile(rf"(?<![\w.`])(P|{'|'.join(STATISTICS)})\s*\(")
_EXAMPLE = 'An example is "P(arm[T.drug] > 0) > 0.975".'


def _outermost(text: str) -> Iterator[tuple[int, str]]:
    """Yield each character that stands outside all brackets and backticks, with its place."""
    depth, is_quoted = 0, False
    for at, character in enumerate(text):
        is_quoted ^= character == "`"
        if not is_quoted and not depth:
            yield at, character
        depth += 0 if is_quoted else (character in "([") - (character in ")]" and depth > 0)


@dataclass
class Questions:
    """The sums of coefficients that some rules ask about, and what they ask of each."""

    read: Reader
    sums: list[tuple[str, Array]] = field(default_factory=list)
    asked: list[tuple[str, int, float]] = field(default_factory=list)  # kind, sum and a value

    def column(self, kind: str, text: str, weights: Array, value: float = 0.0) -> int:
        if not weights.any():
            raise CredoError(f"{text.strip()!r} depends on no coefficient. {_EXAMPLE}")
        known = [at for at, (_, own) in enumerate(self.sums) if np.array_equal(own, weights)]
        if not known:
            self.sums.append((text.strip(), weights))
        if (question := (kind, known[0] if known else len(self.sums) - 1, value)) not in self.asked:
            self.asked.append(question)
        return self.asked.index(question)

    def _chance(self, inside: str) -> str:
        marks = [at for at, character in _outermost(inside) if character in "<>"]
        signs, starts = {inside[at] for at in marks}, [0, *(at + 1 for at in marks)]
        texts = [inside[a:b].lstrip("=") for a, b in zip(starts, [*marks, None], strict=True)]
        if len(signs) != 1 or len(marks) > 2:
            raise CredoError(
                f"P() takes one comparison, or a range such as P(-1 < x < 1). {_EXAMPLE}"
            )
        texts = texts if signs == {"<"} else texts[::-1]  # from the least to the greatest
        sides = list(map(self.read, texts))
        if len(sides) == 3:
            (low, least), (weights, constant), (high, most) = sides
            if low.any() or high.any():
                raise CredoError("The ends of a range in P() must be numbers, as in P(-1 < x < 1).")
            ends = (self.column(BELOW, texts[1], weights, own - constant) for own in (most, least))
            return "(s{} - s{})".format(*ends)
        (low, least), (high, most) = sides
        if low.any() and not (high.any() and signs == {">"}):
            name = f"{texts[0].strip()} - ({texts[1].strip()})" if high.any() else texts[0]
            return f"s{self.column(BELOW, name, low - high, most - least)}"
        name = f"{texts[1].strip()} - ({texts[0].strip()})" if low.any() else texts[1]
        return f"(1 - s{self.column(BELOW, name, high - low, least - most)})"

    def _with_columns(self, text: str) -> str:
        """Return the text with the name of a column in place of each statistic."""
        parts: list[str] = []
        while call := _CALL.search(text):
            rest = text[call.end() :]
            if (end := next((at for at, own in _outermost(rest) if own == ")"), None)) is None:
                raise CredoError(f"{call[0]} is never closed. {_EXAMPLE}")
            if call[1] == "P":
                own = self._chance(rest[:end])
            else:
                weights, constant = self.read(rest[:end])
                shift = 0.0 if call[1] == "sd" else float(constant)
                own = f"(s{self.column(call[1], rest[:end], weights)} + {shift!r})"
            parts, text = [*parts, text[: call.start()], own], rest[end + 1 :]
        return "".join([*parts, text])

    def rule(self, text: str, what: str) -> "Rule":
        if not isinstance(text, str) or len(text) > limits.FORMULA_CHARACTERS:
            raise CredoError(f"{what} must be a rule, written as text. {_EXAMPLE}")
        try:
            parsed = expression(f"I({_with_symbols(self._with_columns(text))})")
            known = {*_COUNTS, *(f"s{at}" for at in range(len(self.asked)))}
            if odd := [name for name in parsed.columns if name not in known]:
                raise CredoError(
                    f"{odd[0]!r} must stand inside P(), mean(), sd(), lower() or upper(). Outside "
                    f"those, a rule may use rows and look. {_EXAMPLE}"
                )
            (found := Rule(parsed)).holds(np.zeros((1, len(self.asked))), 1, 1)
        except CredoError as error:
            raise CredoError(f"Cannot use the rule {what}={text[:200]!r}. {error}") from None
        return found


def _with_symbols(text: str) -> str:
    """Let `and`, `or`, `&` and `|` all bind less tightly than a comparison, as readers expect."""
    text = re.sub(r"\band\b|&+", "&", re.sub(r"\bor\b|\|+", "|", text))
    return "(" + re.sub(r"[&|]", r") \g<0> (", text) + ")" if re.search("[&|]", text) else text


@dataclass(frozen=True)
class Rule:
    parsed: Expression

    def holds(self, answers: Array, rows: int, look: int) -> Mask:
        """`answers` has a row for each study, and a column for each of `Questions.asked`."""
        columns: dict[str, Column] = {f"s{at}": own for at, own in enumerate(answers.T)}
        columns |= {
            "rows": np.full(len(answers), 1.0 * rows),
            "look": np.full(len(answers), 1.0 * look),
        }
        found = self.parsed.evaluate(Chunk(columns, len(answers), str), {})
        if not isinstance(found, Labels):
            raise CredoError(f"It gives a number, and must be true or false. {_EXAMPLE}")
        return np.asarray(found.codes == 1)
