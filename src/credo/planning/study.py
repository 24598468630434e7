"""`Study`: what many simulated studies showed."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

import credo
from credo.arrays import Array, floats
from credo.atomic import FilePath, replacing
from credo.errors import CredoError
from credo.report import page, plots, text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEASURES = ("success", "futility", "rows", "bias", "coverage", "width")
_MOST_MESSAGES = 20  # of failures, which are kept for each size


@dataclass(frozen=True)
class Totals:
    """Over the studies of one size: each measure's count, mean, and squares about that mean."""

    counts: Array
    means: Array
    squares: Array
    by_look: Array  # how many stopped there for success, and for futility
    failures: Counter[str]

    @staticmethod
    def of(values: Array, by_look: Array, failures: Counter[str]) -> "Totals":
        """`values` is measures x studies, with NaN where a study has none."""
        counts = floats((~np.isnan(values)).sum(axis=1))
        means = np.nansum(values, axis=1) / np.maximum(counts, 1)
        return Totals(
            counts, means, np.nansum((values - means[:, None]) ** 2, axis=1), by_look, failures
        )

    def __add__(self, other: "Totals") -> "Totals":
        counts, gaps = self.counts + other.counts, other.means - self.means
        share, failures = other.counts / np.maximum(counts, 1), self.failures + other.failures
        for message, count in failures.most_common()[_MOST_MESSAGES:]:
            del failures[message]
            failures["Other causes."] += count
        squares = self.squares + other.squares + gaps**2 * self.counts * share
        return Totals(
            counts, self.means + gaps * share, squares, self.by_look + other.by_look, failures
        )


class Plan(NamedTuple):
    """What was simulated, in words."""

    formula: str
    family: str
    truth: dict[str, str]
    keywords: dict[str, str]
    success: str | None
    futility: str | None
    target: str
    level: float
    runs: int
    looks: dict[int, list[int]]  # the rows at each, by size


class Study:
    """The result of `credo.simulate`. Print it for the summary.

    Examples
    --------
    >>> import credo
    >>> truth, rule = {"Intercept": 0, "x": 0.5, "sigma": 1}, "P(x > 0) > 0.975"
    >>> study = credo.simulate("y ~ x", {"x": [0, 1]}, truth, sizes=[100, 200], success=rule)
    >>> 110 < study.size_for(0.8) < 150
    True
    """

    def __init__(self, plan: Plan, totals: dict[int, Totals]) -> None:
        self._plan, self._totals = plan, totals

    def summary(self) -> pd.DataFrame:
        """Return what the studies of each size showed.

        Returns
        -------
        A row for each size. `success` and `futility` are the shares of the studies that stopped so,
        and `rows` is their mean size at the end. `bias`, `coverage` and `width` describe the
        target's posterior mean and interval at that end. Each has its simulation error beside it,
        as in `success_se`. `failed` counts the studies that could not be fitted at some look.

        Examples
        --------
        >>> import credo
        >>> truth = {"Intercept": 0, "x": 0.5, "sigma": 1}
        >>> study = credo.simulate("y ~ x", {"x": [0, 1]}, truth, sizes=100, runs=4000)
        >>> print(0.94 < study.summary().loc[100, "coverage"] < 0.96)
        True
        """
        rows = []
        for own in self._totals.values():
            counts = np.where(own.counts > 0, own.counts, np.nan)
            errors = np.sqrt(own.squares / counts / np.maximum(counts - 1, 1))
            rows.append(np.column_stack([own.means + 0 * counts, errors]).ravel())
        names = [name + end for name in _MEASURES for end in ("", "_se")]
        table = pd.DataFrame(rows, pd.Index(list(self._totals), name="size"), names)
        return table.assign(failed=[own.failures.total() for own in self._totals.values()])

    @property
    def looks(self) -> pd.DataFrame:
        """The share of the studies that stopped at each look, by size and by the rows so far."""
        index = [(size, rows) for size, each in self._plan.looks.items() for rows in each]
        shares = np.vstack([own.by_look for own in self._totals.values()]) / self._plan.runs
        return pd.DataFrame(
            shares, pd.MultiIndex.from_tuples(index, names=["size", "rows"]), _MEASURES[:2]
        )

    @property
    def failures(self) -> "pd.Series[int]":
        """How many studies could not be fitted, by message, with the commonest first."""
        found = sum((own.failures for own in self._totals.values()), Counter[str]())
        return pd.Series(dict(found.most_common()), dtype=int, name="studies").rename_axis(
            "message"
        )

    def size_for(self, chance: float) -> int:
        """Return the smallest size with this chance of success.

        Parameters
        ----------
        chance
            Such as 0.8.

        Returns
        -------
        A number of rows. Between the sizes that were tried, it takes the normal score of the chance
        to be straight in the root of the size. It is never below the smallest of them.

        Examples
        --------
        >>> import credo
        >>> truth, rule = {"Intercept": 0, "x": 0.5, "sigma": 1}, "P(x > 0) > 0.975"
        >>> study = credo.simulate("y ~ x", {"x": [0, 1]}, truth, sizes=[100, 200], success=rule)
        >>> 150 < study.size_for(0.9) < 190
        True
        """
        if not (isinstance(chance, int | float) and 0 < chance < 1):
            raise CredoError(f"chance must lie between 0 and 1, such as 0.8; it is {chance!r}.")
        if not self._plan.success:
            raise CredoError("The study has no rule for success. Simulate it again with one.")
        success = self.summary()["success"]
        if success.max() < chance:
            raise CredoError(
                f"No size reaches a chance of {chance:g}. The highest is {success.max():.3f}, with "
                f"{success.idxmax():,} rows. Try larger sizes. If truth has a prior, the chance "
                "levels off at about the prior's chance of a real effect."
            )
        if not (at := int(np.argmax(success >= chance))):
            return int(success.index[0])
        pair, edge = success.iloc[at - 1 : at + 1], 0.5 / self._plan.runs
        root = np.interp(ndtri(chance), ndtri(pair.clip(edge, 1 - edge)), np.sqrt(pair.index))
        return int(np.ceil(root**2 - 1e-9))

    def _facts(self) -> dict[str, str]:
        plan, facts = self._plan, {"Formula": self._plan.formula, "Family": self._plan.family}
        facts["Truth"] = ", ".join(f"{name} = {value}" for name, value in plan.truth.items())
        facts |= {name.replace("_", " ").capitalize(): own for name, own in plan.keywords.items()}
        facts |= {
            name: own
            for name, own in (("Success", plan.success), ("Futility", plan.futility))
            if own
        }
        if (most := max(map(len, plan.looks.values()))) > 1:
            facts["Looks"] = f"{most}, of which the last is at the full size"
        return facts | {"Runs": f"{plan.runs:,} at each size"}

    def _cells(self) -> tuple[list[str], list[list[tuple[str, str]]]]:
        """Return the heads, and a row for each size, in which each number has its error."""
        plan, table = self._plan, self.summary()
        shown = {"success": plan.success, "futility": plan.futility}
        shown["rows"] = "yes" * (max(map(len, plan.looks.values())) > 1)
        names = [name for name in _MEASURES if shown.get(name, True)]
        rows = [
            [text.with_error(row[n], row[f"{n}_se"]) for n in names] for _, row in table.iterrows()
        ]
        if table["failed"].any():
            return [*names, "failed"], [
                [*own, (f"{n:,}", "")] for own, n in zip(rows, table["failed"], strict=True)
            ]
        return names, rows

    def _legend(self) -> str:
        plan = self._plan
        return (
            "Each ± is the simulation's standard error. The bias, coverage and width are those of "
            "the mean and the "
            f"{100 * plan.level:g}% interval of {plan.target}, at the look where a study ends."
        )

    def __repr__(self) -> str:
        names, rows = self._cells()
        lines = [text.labelled(label, value) for label, value in self._facts().items()]
        sizes = [own for size in self._totals for own in (f"{size:,} rows", "")]
        cells = [list(part) for own in rows for part in zip(*own, strict=True)]
        table = text.aligned(sizes, [names, *cells])
        return "\n".join([*lines, "", *table, text.paragraph(self._legend())])

    def plot(self) -> "Figure":
        """Draw the chance of success, and the expected rows or the interval's width, by size.

        Returns
        -------
        A Matplotlib figure. Its bars reach two simulation errors to each side.

        Examples
        --------
        >>> import credo
        >>> truth, rule = {"Intercept": 0, "x": 0.5, "sigma": 1}, "P(x > 0) > 0.975"
        >>> study = credo.simulate("y ~ x", {"x": [0, 1]}, truth, sizes=[100, 200], success=rule)
        >>> study.plot().savefig("power.png")
        """
        names, table = self._cells()[0], self.summary()
        chances = [name for name in names if name in _MEASURES[:2]] or ["coverage"]
        other = {"rows": "expected rows"} if "rows" in names else {"width": "width of the interval"}
        return plots.by_size(
            table, [(chances, "chance"), *(([n], own) for n, own in other.items())]
        )

    def report(self, path: FilePath) -> None:
        """Write one HTML page with the plan, the plot and the tables, to send to a colleague.

        Parameters
        ----------
        path
            Where to write it.

        Examples
        --------
        >>> import credo
        >>> truth, rule = {"Intercept": 0, "x": 0.5, "sigma": 1}, "P(x > 0) > 0.975"
        >>> study = credo.simulate("y ~ x", {"x": [0, 1]}, truth, sizes=[100, 200], success=rule)
        >>> study.report("plan.html")
        """
        (names, rows), looks = self._cells(), self.looks
        tables = {
            "By size": (
                ["size", *names],
                [
                    [f"{size:,}", *map(" ".join, own)]
                    for size, own in zip(self._totals, rows, strict=True)
                ],
            )
        }
        if len(looks) > len(rows):
            cells = [
                [f"{size:,}", f"{count:,}", *(f"{v:.3f}" for v in own)]
                for (size, count), own in zip(looks.index, looks.to_numpy(), strict=True)
            ]
            tables["The share that stops at each look"] = ["size", "rows", *looks.columns], cells
        html = text.template("study.html").render(
            facts=self._facts(),
            image=page.encoded(self.plot()),
            tables=tables,
            legend=self._legend(),
            failures=self.failures.to_dict(),
            version=credo.__version__,
        )
        with replacing(path) as file:
            file.write(html.encode())
