"""`Fit`: a fitted formula."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from credo.analysis import figures
from credo.analysis.contrasts import linear_combination
from credo.analysis.description import description
from credo.analysis.effects import effect_rows
from credo.analysis.predictions import indexed_like, prediction_table
from credo.arrays import Seed
from credo.assessment.check import Check, check
from credo.assessment.diagnostics import diagnose, still_standing
from credo.assessment.loo import Loo, leave_one_out
from credo.atomic import FilePath
from credo.design.rows import Source
from credo.distributions.base import Distribution, check_draws, generator
from credo.distributions.gapped import Gapped
from credo.errors import CredoError, CredoWarning, collecting_warnings, issue_news
from credo.formula import centring
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.formula.learning import measuring
from credo.formula.missing import complete_rows, incomplete, report_unpredicted, usable_rows
from credo.frames import summary_frame
from credo.model import derived, predict
from credo.model.fitted import Model
from credo.model_file import archive
from credo.report import text
from credo.tables.base import Selection
from credo.tables.columns import Chunk
from credo.tables.opening import open_table
from credo.tables.readers import Options
from credo.threads import using_cores

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_Change = tuple[Model, Encoding, Source | None]


class Fit:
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

    def __init__(
        self,
        model: Model,
        encoding: Encoding,
        missing: str,
        warnings: tuple[CredoWarning, ...],
        options: Options,
    ) -> None:
        self._model, self._encoding, self._missing = model, encoding, missing
        self._warnings, self._options = warnings, options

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
    def posterior(self) -> Distribution:
        """The coefficients' posterior, with their `names`."""
        return predict.coefficients(self._model.spec, self._model.posteriors)

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood; None under flat slopes, which have none."""
        return self._model.log_evidence

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each warning that holds for this fit."""
        return tuple(map(str, self._warnings))

    def _described(self) -> text.Description:
        return description(self._model, self._encoding, self.warnings, self.summary())

    def __repr__(self) -> str:
        return text.as_text(self._described())

    def _repr_html_(self) -> str:
        return text.as_html(self._described())

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """Summarise each parameter's posterior.

        Parameters
        ----------
        level
            The probability that each interval holds.
        exponentiate
            Give odds or rate ratios. `p_positive` is then the chance of a ratio above 1.

        Returns
        -------
        A data frame with a row for each parameter: `mean`, `sd`, `lower`, `upper`, and
        `p_positive`, the chance that it is above zero.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> list(fit.summary().index)
        ['Intercept', 'x', 'sigma']
        """
        model = self._model
        names, rows = predict.summary_table(model.spec, model.posteriors, level)
        table = summary_frame(names, derived.exponentiated(model, rows) if exponentiate else rows)
        if len(model.spec.groups) < 2:
            return table
        terms = [model.spec.groups[at] for at in self._groups_as_written()]
        last = [name for term in terms for name in (*term.sd_names, *term.correlation_names)]
        return table.loc[[*names[: -len(last)], *last]]

    def _groups_as_written(self) -> list[int]:
        groups = self._encoding.groups
        return sorted(range(len(groups)), key=lambda at: groups[at]["written"])

    def group_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Summarise each level's departure from the common coefficients.

        Parameters
        ----------
        level
            The probability that each interval holds.

        Returns
        -------
        Summary rows, named as in `1|site[a]`.

        Examples
        --------
        >>> import credo
        >>> data = {"site": list("aabbcc"), "y": [1.1, 1.3, 3.2, 2.9, 5.1, 5.8]}
        >>> credo.fit("y ~ (1 | site)", data).group_effects().index[0]
        '1|site[a]'
        """
        if not self._model.spec.groups:
            raise CredoError("The formula has no group terms. Add one, such as (1 | site).")
        parts = (
            derived.group_effect_rows(self._model, at, level) for at in self._groups_as_written()
        )
        return pd.concat([summary_frame(*part) for part in parts])

    def contrast(self, combination: str, level: float = 0.95) -> "pd.Series[float]":
        """Summarise a linear combination of coefficients.

        Parameters
        ----------
        combination
            Names from the summary, added, subtracted and scaled by numbers.
        level
            The probability that each interval holds.

        Returns
        -------
        One summary row, as a series.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> print(fit.contrast("Intercept + 3.5 * x")["mean"].round(1))
        3.5
        """
        names = predict.coefficients(self._model.spec, self._model.posteriors).names
        mixing, constant = linear_combination(combination, names, self._encoding.reference_names())
        row = derived.contrast_row(self._model, mixing, constant, level)
        return summary_frame([combination], row[None, :]).iloc[0]

    def effect(
        self, data: Any, column: str, low: Any = None, high: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The change in the expected outcome as one column goes from `low` to `high`.

        Parameters
        ----------
        data
            The rows to average over.
        column
            The column to change.
        low, high
            By default a number's quartiles, or the reference level and each other level.
        level
            The probability that each interval holds.

        Returns
        -------
        Summary rows, one for each change.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.effect(data, "x", 1, 3)["mean"].round(1).tolist()
        [1.9]
        """
        encoding = self._encoding
        wanted = encoding.wanted(training=False, noise=False)
        table = open_table(data, self._options, wanted.names)
        weights = expression(*encoding.extras.get("weights", ("1", False))).columns
        names = list(dict.fromkeys([*wanted.names, *(n for n in weights if n in table.names)]))
        selection = table.select(replace(wanted, names=names, observations=True))
        rows = usable_rows(selection, self._missing)[0]
        with using_cores():
            return summary_frame(
                *effect_rows(self._model, encoding, rows.whole(), column, low, high, level)
            )

    def _select(self, data: Any, training: bool, noise: bool = True) -> Selection:
        wanted = self._encoding.wanted(training, noise)
        return open_table(data, self._options, wanted.names).select(wanted)

    def _source(self, selection: Selection) -> Source:
        return selection.as_source(partial(self._encoding.rows, training=True))

    def _training_rows(self, data: Any) -> Source:
        return self._source(self._select(data, training=True).map(complete_rows))

    def _chunk_predictive(self, chunk: Chunk, kind: str) -> Distribution:
        lacking, counts = incomplete(chunk)
        rows = self._encoding.rows(complete_rows(chunk) if counts else chunk, training=False)
        inner = predict.predictive(self._model.spec, self._model.posteriors, rows, kind)
        return Gapped(inner, ~lacking) if counts else inner

    def predictive(self, data: Any, kind: str = "outcome") -> Distribution:
        """The joint distribution of predictions.

        Parameters
        ----------
        data
            A table, in any form that `credo.fit` takes.
        kind
            "outcome" for a new observation, "mean" for its expected value, or "link" for
            the linear predictor.

        Returns
        -------
        A distribution with a value for each row. Incomplete rows are NaN, with a warning.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.predictive({"x": [3.5]}).sf(3.5).round(1).tolist()
        [0.5]
        """
        chunk = self._select(data, training=False, noise=kind == "outcome").whole()
        report_unpredicted(Selection.of(chunk), self._missing)
        return self._chunk_predictive(chunk, kind)

    def predict(self, data: Any, kind: str = "outcome", level: float = 0.95) -> pd.DataFrame:
        """Predict each row, with its uncertainty.

        Parameters
        ----------
        data
            A table, in any form that `credo.fit` takes.
        kind
            "outcome" for a new observation, "mean" for its expected value, or "link" for
            the linear predictor.
        level
            The probability that each interval holds.

        Returns
        -------
        A data frame of `mean`, `sd`, `lower` and `upper`. For labels it has each class's
        probability, with that probability's interval.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.predict({"x": [3.5]})["mean"].round(1).tolist()
        [3.5]
        """
        selection = self._select(data, training=False, noise=kind == "outcome")
        report_unpredicted(selection, self._missing)
        parts = [self._chunk_predictions(chunk, kind, level) for chunk in selection.chunks()]
        table = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
        return indexed_like(table, data)

    def _chunk_predictions(self, chunk: Chunk, kind: str, level: float) -> pd.DataFrame:
        predictive = partial(self._chunk_predictive, chunk)
        return prediction_table(self._encoding.classes, predictive, kind, level)

    def loo(self, data: Any) -> Loo:
        """Score each row as if it had been left out of the fit.

        Parameters
        ----------
        data
            The table that the model was fitted to.

        Returns
        -------
        A result with `elpd`, the summed log density, its standard error `se`, and `pointwise`.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> len(fit.loo(data).pointwise)
        6
        """
        return leave_one_out(self._model, self._training_rows(data))

    def check(self, data: Any, random_state: Seed = 0) -> Check:
        """Test the approximation against the exact posterior.

        Parameters
        ----------
        data
            The table that the model was fitted to.
        random_state
            A seed, or a NumPy generator.

        Returns
        -------
        A verdict with `ok`, `advice`, `pareto_k` and a corrected `summary()`.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.check(data).ok
        True
        """
        return check(self._model, self._training_rows(data), random_state)

    def _followed_by(
        self, change: Callable[[], _Change], earlier: tuple[CredoWarning, ...]
    ) -> "Fit":
        with collecting_warnings() as found, using_cores():
            model, encoding, source = change()
            if model is not self._model:
                model.posteriors  # noqa: B018  (solved now, so that a failure or a warning comes now)
                diagnose(model, source, list(found), encoding.logs_offset)
        issue_news(found, [type(warning).__name__ for warning in earlier])
        if model is self._model:
            return self
        warnings = (*still_standing(earlier, found), *found)
        return Fit(model, encoding, self._missing, warnings, self._options)

    def update(self, data: Any) -> "Fit":
        """Add rows. Levels, scales and knots stay as they are.

        Parameters
        ----------
        data
            A table, in any form that `credo.fit` takes.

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
            model.require_memory()
            rows, count, _ = usable_rows(self._select(data, training=True), self._missing)
            if not count:
                return model, encoding, None
            centres = centring.centres_with(
                encoding, model.moments.weight, measuring(encoding, rows)
            )
            model, encoding = centring.recentred(model, encoding, centres)
            source = rows.as_source(partial(encoding.rows, training=True))
            return model.updated(source), encoding, source

        return self._followed_by(change, self._warnings)

    def merge(self, other: "Fit") -> "Fit":
        """Combine two fits of one model to different rows.

        Parameters
        ----------
        other
            A `Fit` with the same formula, levels and settings.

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
            self._model.require_memory()
            self._encoding.require_same(other._encoding)
            self._model.spec.require_same(other._model.spec)
            centres = centring.pooled_centres(
                self._encoding.centres, self._model.moments.weight,
                other._encoding.centres, other._model.moments.weight,
            )  # fmt: skip
            ours, encoding = centring.recentred(self._model, self._encoding, centres)
            return (
                ours.merged(centring.recentred(other._model, other._encoding, centres)[0]),
                encoding,
                None,
            )

        return self._followed_by(change, self._warnings + other._warnings)

    def plot(self, kind: str = "coefficients", data: Any = None) -> "Figure":
        """Draw the fit.

        Parameters
        ----------
        kind
            "coefficients", "effects", "calibration" or "residuals".
        data
            The table, which all but the first kind need.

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
        rows = (
            None
            if data is None
            else self._select(data, training=kind != "effects", noise=False).map(complete_rows)
        )
        return figures.figure(kind, self._model, self._encoding, self.summary, rows)

    def to_arviz(self, draws: int = 4000, random_state: Seed = None) -> Any:
        """Draw from the posterior, for ArviZ.

        A coefficient named `chain` or `draw` gets an underscore after its name.

        Parameters
        ----------
        draws
            How many independent draws to make.
        random_state
            A seed, or a NumPy generator.

        Returns
        -------
        ArviZ's data, with one chain and a variable for each row of the summary.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.to_arviz(100)["posterior"]["x"].shape
        (1, 100)
        """
        try:
            import arviz
        except ImportError:
            raise CredoError(
                "to_arviz needs ArviZ. Install credo with its extra: '.[arviz]'."
            ) from None
        count = check_draws(draws, len(self._model.posteriors[0].mean))
        found = derived.parameter_draws(self._model, count, generator(random_state))
        chain = {}
        for name, values in found.items():
            key = name.replace("/", "\N{DIVISION SLASH}")
            while key in ("chain", "draw") or (key != name and key in found):  # ArviZ's own axes
                key += "_"
            chain[key] = values[None, :]
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=chain)
        return arviz.from_dict({"posterior": chain})

    def save(self, path: FilePath, keep_rows: bool = False) -> None:
        """Write the model file, for `credo.load`.

        Parameters
        ----------
        path
            The file. It is replaced all at once.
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
        return Fit(content["model"], encoding, content["missing"], warnings, options)

    # The methods of `assessment.comparable.Comparable`.

    def _outcome_identity(self) -> str:
        classes = self._encoding.classes
        labelled = classes and classes not in (["0", "1"], ["False", "True"])
        return f"{self._encoding.outcome[0]!r}{f' with the classes {classes}' if labelled else ''}"

    def _compared_rows(self, data: Any) -> tuple[Source, Any]:
        selection = self._select(data, training=True)
        dropped = np.concatenate(selection.reduce(lambda chunk: [incomplete(chunk)[0]]))
        return self._source(selection.map(complete_rows)), dropped

    def _own_predictive(self, data: Any, kind: str) -> Distribution:
        return self.predictive(data, kind)

    def _predict_with(
        self, mixture: Any, data: Any, kind: str = "outcome", level: float = 0.95
    ) -> pd.DataFrame:
        predictive = partial(mixture.predictive, data)
        return indexed_like(prediction_table(self._encoding.classes, predictive, kind, level), data)
