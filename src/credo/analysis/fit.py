"""`Fit`: a fitted formula."""

import ast
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from credo.analysis import figures, updating, widening
from credo.analysis.checks import Checks
from credo.analysis.description import description
from credo.analysis.predictions import indexed_like, prediction_table
from credo.analysis.questions import Questions
from credo.analysis.report_page import report_page
from credo.assessment.diagnostics import diagnose, moved_by_weak_priors, still_standing
from credo.atomic import FilePath, PathOrFile, replacing
from credo.design.rows import Source
from credo.distributions.base import Distribution
from credo.errors import CredoError, CredoWarning, refusing_inexact
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.formula.missing import complete_rows, incomplete
from credo.formula.training import training_rows
from credo.model.fitted import Model
from credo.model_file import archive
from credo.report import text
from credo.tables.paths import refuse_overwriting
from credo.tables.readers import Options
from credo.threads import using_cores

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_Change = tuple[Model, Encoding, Source | None]


class Fit(Questions, Checks):
    """The result of `credo.fit`. It never changes: `update` and `merge` return a new one.

    Print it for the model, its priors, its summary and its warnings.

    Examples
    --------
    >>> import credo
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
    >>> fit = credo.fit("y ~ x", data)
    >>> fit.family, fit.method, fit.warnings
    ('gaussian', 'exact', ())
    """

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._encoding.formula

    @property
    def family(self) -> str:
        """The name of the likelihood."""
        return self._model.spec.family_name

    @property
    def method(self) -> str:
        """How the posterior was found. The printed fit says why."""
        return self._model.posteriors[0].method

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood. Flat slopes and sampling weights have none."""
        return None if self._encoding.weight_kind == "sampling" else self._model.log_evidence

    @property
    def widening(self) -> "pd.Series[float]":
        """Each coefficient's reported sd, divided by the model's own.

        The values are all 1 where the data do not contradict the model. The printed fit says why
        any are larger.
        """
        return widening.widening(self._model)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each warning that holds for this fit."""
        return tuple(map(str, self._warnings))

    def _described(
        self, table: pd.DataFrame, level: float, warnings: tuple[str, ...]
    ) -> text.Description:
        return description(self._model, self._encoding, warnings, table, level)

    def __repr__(self) -> str:
        return text.as_text(self._described(self.summary(), 0.95, self.warnings))

    def _repr_html_(self) -> str:
        return text.as_html(self._described(self.summary(), 0.95, self.warnings))

    def _require_memory(self) -> None:
        updating.require_residuals(self._model, self._encoding)
        if self._model.spec.family.has_baseline:
            raise CredoError(
                f"A {self.family} fit cannot be updated or merged, because the knots of its "
                "baseline hazard follow all the times. Fit all rows at once."
            )
        self._model.require_memory()

    def _followed_by(
        self, change: Callable[[], _Change], earlier: tuple[CredoWarning, ...]
    ) -> "Fit":
        told = [type(warning).__name__ for warning in earlier]
        with refusing_inexact(told) as found, using_cores():
            model, encoding, source = change()
            if model is not self._model:
                moved = moved_by_weak_priors(model, found)
                diagnose(model, source, list(found), encoding.logs_offset, moved)
        if model is self._model:
            return self
        warnings = (*still_standing(earlier, found), *found)
        return Fit(model, encoding, self._missing, warnings, self._options)

    def update(
        self, data: Any, *, unknown: str | None = None, forgetting: float | None = None
    ) -> "Fit":
        """Add rows, and the levels that they bring. Knots and reference levels stay as they are.

        It is exact for the Gaussian family. The others hold up to 10,000 rows and a summary of
        the rest. If that summary would cost accuracy, the update is refused.

        Parameters
        ----------
        data
            A table, in any form that `credo.fit` takes.
        unknown
            In place of the fit's own setting. New categories are added unless it is "error".
        forgetting
            From now on, each row multiplies the weight of all earlier rows by this.

        Returns
        -------
        A new `Fit`.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> later = fit.update({"x": [7], "y": [7.1]})
        >>> print(later.posterior.std()[1] < fit.posterior.std()[1])
        True
        """

        def change() -> _Change:
            model, encoding = self._model, self._encoding
            self._require_memory()
            way, given = self._unknown(unknown), model
            if forgetting is not None:
                given = updating.with_forgetting(model, encoding, forgetting)
            rows, count, _ = training_rows(encoding, self._with_outcomes(data), self._missing)
            if not count:
                return model, encoding, None
            return updating.updated(given, encoding, rows, count, way)

        return self._followed_by(change, self._warnings)

    def merge(self, other: "Fit") -> "Fit":
        """Combine two fits of one model to different rows.

        Parameters
        ----------
        other
            A `Fit` with the same formula, settings and reference levels. Other levels may differ
            where `update` would add them.

        Returns
        -------
        A new `Fit`, of the rows of both.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.merge(credo.fit("y ~ x", data)).posterior.mean().round(1).tolist()
        [0.1, 1.0]
        """
        if not isinstance(other, Fit):
            raise CredoError(f"A formula fit cannot be merged with a {type(other).__name__}.")

        def change() -> _Change:
            self._require_memory()
            other._require_memory()
            return *updating.merged(
                self._model, self._encoding, other._model, other._encoding
            ), None

        return self._followed_by(change, self._warnings + other._warnings)

    def plot(
        self,
        kind: str = "coefficients",
        data: Any = None,
        *,
        column: str | None = None,
        by: str | None = None,
        level: float = 0.95,
    ) -> "Figure":
        """Draw the fit.

        Parameters
        ----------
        kind
            "coefficients", "groups" (a forest plot), "effects", "calibration", "residuals",
            "predictive" (the outcomes over some that the model draws) or "survival".
        data
            The table, which all but the first two kinds need.
        column, by
            For "effects": draw this column alone, and a curve for each level of that one.
            "survival" takes `by` too.
        level
            The probability that each interval holds.

        Returns
        -------
        A Matplotlib figure.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.plot("effects", data).savefig("effects.png")
        """
        return figures.figure(self, kind, data, column, by, level)

    def report(self, data: Any, path: FilePath, level: float = 0.95) -> None:
        """Write one HTML page about the fit, with its checks and a paragraph of methods.

        Parameters
        ----------
        data
            The table that the model was fitted to.
        path
            The file. It is replaced all at once.
        level
            The probability that each interval holds.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.report(data, "report.html")
        """
        if isinstance(data, str | PathLike):
            refuse_overwriting(Path(path), data)
        page = report_page(self, data, level)
        with replacing(path) as file:
            file.write(page.encode())

    def drop_rows(self) -> "Fit":
        """Forget the recent training rows that the fit holds.

        Returns
        -------
        A new `Fit` with the same answers. Its updates are less exact, as after `save`.

        Examples
        --------
        >>> import credo, pickle
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [0, 2, 3, 5, 9, 14]}
        >>> shared = pickle.dumps(credo.fit("y ~ x", data, family="poisson").drop_rows())
        """
        model = self._model.for_saving(keep_rows=False)
        return Fit(model, self._encoding, self._missing, self._warnings, self._options)

    def save(self, path: PathOrFile, keep_rows: bool = False) -> None:
        """Write the model file, for `credo.load`.

        Parameters
        ----------
        path
            The file, which is replaced all at once; or a file object open for writing bytes.
        keep_rows
            Also store the recent rows, which make later updates more exact.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.save("model.credo")
        """
        content = {
            "model": self._model.for_saving(keep_rows),
            "encoding": self._encoding.as_data(),
            "missing": self._missing,
            "warnings": [
                {"class": type(each).__name__, "message": str(each), "lasting": each.lasting}
                for each in self._warnings
            ],
            "reading": asdict(self._options),
        }
        archive.write(path, "fit", content)

    @staticmethod
    def _restore(content: dict[str, Any]) -> "Fit":
        encoding, options = Encoding(**content["encoding"]), Options(**content["reading"])
        known: list[type[CredoWarning]] = [CredoWarning, *CredoWarning.__subclasses__()]
        kinds = {kind.__name__: kind for kind in known}
        warnings = tuple(
            kinds[w["class"]](w["message"], lasting=w["lasting"]) for w in content["warnings"]
        )
        if encoding.shape[0] != len(content["model"].spec.feature_names):
            raise ValueError("the formula does not fit the posterior")
        unmeasured = (g["means"] is None or g["products"] is None for g in encoding.groups)
        if content["model"].memory and any(unmeasured):
            raise ValueError("a group term lacks its moments")
        return Fit(content["model"], encoding, content["missing"], warnings, options)

    # The methods of `assessment.comparable.Comparable`.

    def _outcome_identity(self) -> str:
        classes = self._encoding.classes
        labelled = classes and classes not in (["0", "1"], ["False", "True"])
        extras, censoring = self._encoding.extras, self._encoding.options.censoring
        words = repr(self._encoding.outcome[0])
        if labelled:  # their order is the model's affair
            column = ast.unparse(expression(*self._encoding.outcome).tree)
            words = f"{column!r} with the classes {sorted(classes)}"
        return words + "".join(f", {name}={''.join(extras[name][0].split())}" for name in censoring)

    def _compared_rows(self, data: Any) -> tuple[Source, Any]:
        selection = self._with_outcomes(data)
        dropped = np.concatenate(selection.reduce(lambda chunk: [incomplete(chunk)[0]]))
        return self._source(selection.map(complete_rows)), dropped

    def _own_predictive(self, data: Any, kind: str) -> Distribution:
        return self.predictive(data, kind)

    def _predict_with(
        self, mixture: Any, data: Any, kind: str = "outcome", level: float = 0.95
    ) -> pd.DataFrame:
        predictive = partial(mixture.predictive, data)
        return indexed_like(prediction_table(self._encoding.classes, predictive, kind, level), data)
