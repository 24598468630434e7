"""A formula with all that it learned from the table: chunks in, rows of features out."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from credo.arrays import Array, Indices, Matrix, floats
from credo.design.features import Grouping
from credo.design.rows import Rows
from credo.errors import CredoError
from credo.families.catalogue import check_outcome, check_trials, refuse_rows
from credo.formula import categories, curves
from credo.formula.expressions import Expression, expression
from credo.formula.syntax import check_syntax
from credo.storage.columns import Chunk, Column, Labels, as_labels

Block = list[tuple[str, bool]]  # factors, each with whether it drops a level
Entries = tuple[Indices | None, Array]  # each row's columns (None: all of them) and values

_SPARSE_FROM, _SPARSE_FILL = 100, 0.1


@dataclass(frozen=True)
class Encoding:
    """Plain data, as the model file stores it. Expressions are (text, is a bare column)."""

    formula: str
    family: str
    outcome: tuple[str, bool]
    classes: list[str]  # empty for a numeric outcome; of two, the last is the event
    extras: dict[str, tuple[str, bool]]  # weights, offset, trials, noise_sd
    factors: dict[str, tuple[str, bool]]
    text_columns: list[str]
    scalings: dict[str, tuple[float, float]]
    states: dict[str, dict[str, Any]]  # of categorical factors and of curves
    intercept: bool
    terms: dict[str, list[Block]]
    smooths: list[str]
    groups: list[dict[str, Any]]  # factors, levels, intercept, blocks; the largest last

    def __post_init__(self) -> None:
        # Refuse other Python now, also when this comes from a model file.
        check_syntax(self.formula)
        for source in (self.outcome, *self.extras.values(), *self.factors.values()):
            expression(*source)

    def as_data(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    def factor(self, name: str) -> Expression:
        return expression(*self.factors[name])

    def needed_columns(self, training: bool, noise: bool = True) -> list[str]:
        unused = () if training else ("weights",) if noise else ("weights", "noise_sd")
        sources = [*[self.outcome] * training, *self.factors.values()]
        sources += [source for name, source in self.extras.items() if name not in unused]
        return list(dict.fromkeys(name for s in sources for name in expression(*s).columns))

    def factor_names(self, name: str, reduced: bool) -> list[str]:
        state = self.states.get(name, {})
        if name in self.smooths:
            return [f"{name}[linear]"]
        if "levels" not in state:
            return (
                [f"{name}[{state['first'] + at}]" for at in range(state["width"])]
                if state
                else [name]
            )
        prefix = f"{state['contrast']}." if reduced else ""
        return [
            f"{name}[{prefix}{level}]"
            for level in state["levels"]
            if not reduced or level != state["base"]
        ]

    def block_names(self, block: Block) -> list[str]:
        """The first factor varies fastest, as in formulaic."""
        parts = [self.factor_names(*factor) for factor in reversed(block)]
        return [":".join(reversed(names)) for names in product(*parts)]

    def _sizes(self, name: str, reduced: bool) -> tuple[int, int]:
        """A factor's columns, and how many of them one row can fill."""
        state = self.states.get(name, {})
        if "levels" not in state:
            return (1, 1) if name in self.smooths else (state.get("width", 1),) * 2
        width = len(state["levels"]) - reduced
        return width, width if reduced and state["contrast"] == "S" else 1

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The columns of X, and how many numbers are stored for each row."""
        blocks = [
            [self._sizes(*f) for f in block] for term in self.terms.values() for block in term
        ]
        smooth = sum(self.states[name]["width"] for name in self.smooths)
        width, filled = (
            smooth + sum(prod(size[at] for size in b) for b in blocks) for at in (0, 1)
        )
        return width, filled if width >= _SPARSE_FROM and filled < _SPARSE_FILL * width else width

    @cached_property
    def _places(self) -> dict[Any, dict[str, int]]:
        lists: dict[Any, list[str]] = {
            n: s["levels"] for n, s in self.states.items() if "levels" in s
        }
        lists |= {at: group["levels"] for at, group in enumerate(self.groups)} | {
            None: self.classes
        }
        return {
            key: {level: at for at, level in enumerate(levels)} for key, levels in lists.items()
        }

    def _values(self, source: tuple[str, bool], chunk: Chunk) -> Column:
        return expression(*source).evaluate(chunk, self.scalings)

    def numbers(self, source: tuple[str, bool], chunk: Chunk) -> Array:
        name = expression(*source).name
        values = chunk.numbers(self._values(source, chunk), name)
        if not np.isfinite(values).all():
            rule = "Correct or drop the row, or change the transform (log1p takes zero)."
            refuse_rows(~np.isfinite(values), values, repr(name), rule, chunk.where)
        return values

    def _factor_entries(self, name: str, reduced: bool, chunk: Chunk) -> Entries:
        state, factor = self.states.get(name, {}), self.factor(name)
        if "levels" not in state:
            x = self.numbers(self.factors[name], chunk)
            plain = not state or name in self.smooths
            return None, x[:, None] if plain else curves.expand(factor.expansion, state, x)
        labels, known = as_labels(self._values(self.factors[name], chunk)), self._places[name]
        column = factor.columns[0] if len(factor.columns) == 1 else name
        codes = categories.codes(labels, known, chunk, column)[:, None]
        if not reduced:
            return codes, np.ones(codes.shape)
        base = known[state["base"]]
        if state["contrast"] == "S":
            return None, (codes == np.delete(np.arange(len(known)), base)) - 1.0 * (codes == base)
        return np.maximum(codes - (codes >= base), 0), 1.0 * (codes != base)

    def _block_entries(
        self, block: Block, chunk: Chunk, seen: dict[Any, Entries]
    ) -> tuple[Entries, int]:
        places: Indices | None = None
        values, width = None, 1
        for key in block:
            if key not in seen:
                seen[key] = self._factor_entries(*key, chunk)
            own_places, own = seen[key]
            if values is None:
                places, values = own_places, own
            else:
                size = own.shape[1] * values.shape[1]
                if places is not None or own_places is not None:
                    left, right = _explicit(places, values), _explicit(own_places, own)
                    places = (right[:, :, None] * width + left[:, None, :]).reshape(-1, size)
                values = (own[:, :, None] * values[:, None, :]).reshape(-1, size)
            width *= self._sizes(*key)[0]
        assert values is not None
        return (places, values), width

    def _features(self, chunk: Chunk, seen: dict[Any, Entries]) -> Matrix:
        parts = [self._block_entries(b, chunk, seen) for term in self.terms.values() for b in term]
        for name in self.smooths:
            columns = curves.expand("s", self.states[name], self.numbers(self.factors[name], chunk))
            parts.append(((None, columns), columns.shape[1]))
        return _assemble(parts, chunk.length, self.shape[1] < self.shape[0])

    def group_labels(self, factors: list[str], chunk: Chunk) -> Labels:
        labels = as_labels(self._values(self.factors[factors[0]], chunk))
        for name in factors[1:]:
            inner = as_labels(self._values(self.factors[name], chunk))
            pairs, codes = np.unique(
                labels.codes * len(inner.names) + inner.codes, return_inverse=True
            )
            places = zip(*np.divmod(pairs, max(len(inner.names), 1)), strict=True)
            escaped = [label.replace(":", r"\:") for label in inner.names]
            labels = Labels(codes, tuple(f"{labels.names[a]}:{escaped[b]}" for a, b in places))
        return labels

    def group_values(self, group: dict[str, Any], chunk: Chunk, seen: dict[Any, Entries]) -> Array:
        ones: list[tuple[Entries, int]] = [((None, np.ones((chunk.length, 1))), 1)] * group[
            "intercept"
        ]
        slopes = [self._block_entries(block, chunk, seen) for block in group["blocks"]]
        return np.ascontiguousarray(_assemble(ones + slopes, chunk.length, False))

    def _outcome(self, chunk: Chunk, trials: Array | None) -> Array:
        name = expression(*self.outcome).name
        if self.classes:
            labels, known = as_labels(self._values(self.outcome, chunk)), self._places[None]
            if self.classes in (["0", "1"], ["False", "True"]) and labels.order != "sorted":
                labels, known = (
                    as_labels(chunk.numbers(labels, name)),
                    {"0": 0, "1": 1},
                )  # True is 1
            return floats(categories.codes(labels, known, chunk, name))
        y = self.numbers(self.outcome, chunk)
        check_outcome(self.family, y, trials, repr(name), chunk.where)
        return y

    def extra(self, name: str, chunk: Chunk) -> Array | None:
        source = self.extras.get(name)
        if source is None or not set(expression(*source).columns) <= chunk.columns.keys():
            return None
        values, what = self.numbers(source, chunk), f"{name} ({source[0]})"
        if name == "trials":
            check_trials(values, chunk.where)
        elif name == "weights":
            refuse_rows(values < 0, values, what, "A weight cannot be negative.", chunk.where)
        elif name == "noise_sd":
            refuse_rows(values <= 0, values, what, "A noise sd must be positive.", chunk.where)
        return values

    def rows(self, chunk: Chunk, training: bool) -> Rows:
        """For a chunk without missing values."""
        seen: dict[Any, Entries] = {}
        groups = []
        for at, group in enumerate(self.groups):
            labels, name = self.group_labels(group["factors"], chunk), ":".join(group["factors"])
            codes = categories.codes(labels, self._places[at], chunk, name, allow_new=not training)
            groups.append(
                Grouping(codes, self.group_values(group, chunk, seen), len(group["levels"]))
            )
        trials = self.extra("trials", chunk)
        return Rows(
            self._features(chunk, seen),
            self._outcome(chunk, trials) if training else None,
            self.extra("weights", chunk) if training else None,
            self.extra("offset", chunk),
            trials,
            self.extra("noise_sd", chunk),
            tuple(groups),
        )

    def require_same(self, other: "Encoding") -> None:
        theirs = other.as_data()
        for name, ours in self.as_data().items():
            if name == "formula" and "".join(ours.split()) == "".join(other.formula.split()):
                continue
            if name in ("text_columns", "factors", "terms") and self.states != other.states:
                continue
            if ours == theirs[name]:
                continue
            what, pair = name, (ours, theirs[name])
            if name in ("states", "scalings"):
                key = next(k for k in (*ours, *pair[1]) if ours.get(k) != pair[1].get(k))
                pair = tuple(side.get(key, {}) for side in pair)
                what = f"the encoding (levels, scale or knots) of {key!r}"
            raise CredoError(
                f"The models differ in {what}: {pair[0]!r:.200} against {pair[1]!r:.200}. Only "
                "like models can be merged; update one of them with the other's rows."
            )


def _explicit(places: Indices | None, values: Array) -> Indices:
    return np.broadcast_to(np.arange(values.shape[1]), values.shape) if places is None else places


def _assemble(parts: list[tuple[Entries, int]], length: int, as_sparse: bool) -> Matrix:
    starts = np.cumsum([0, *(width for _, width in parts)])
    if as_sparse:
        places = np.hstack(
            [_explicit(*e) + start for (e, _), start in zip(parts, starts, strict=False)]
        )
        values = np.hstack([entries[1] for entries, _ in parts])
        pointers = np.arange(length + 1) * values.shape[1]
        matrix = sparse.csr_array(
            (values.ravel(), places.ravel(), pointers), shape=(length, starts[-1])
        )
        matrix.eliminate_zeros()
        return matrix
    dense = np.zeros((length, starts[-1]), order="F")
    for ((own, values), width), start in zip(parts, starts, strict=False):
        if own is None:
            dense[:, start : start + width] = values
        else:
            np.put_along_axis(dense[:, start : start + width], own, values, axis=1)
    return dense
