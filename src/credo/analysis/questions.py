"""The methods of a `Fit` that say what it expects of outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from credo.analysis import effects
from credo.analysis.averaging import Request
from credo.analysis.base import Fitted, with_present
from credo.analysis.columns import meanings, predictor_columns
from credo.analysis.predictions import indexed_like, prediction_table
from credo.analysis.survival import checked_times, survival_table
from credo.analysis.unknown import admitted, report_unknown, with_forecasts
from credo.arrays import Array
from credo.distributions.base import Distribution
from credo.distributions.gapped import Gapped
from credo.errors import CredoError
from credo.formula.expressions import expression
from credo.formula.missing import complete_rows, incomplete, report_unpredicted
from credo.model import predict
from credo.model.explain import warn_of_skewed_levels
from credo.model.fitted import no_rows
from credo.model.prior_only import prior_as_posterior, with_proper_intercept
from credo.tables.base import Selection, Table, Wanted
from credo.tables.columns import Chunk
from credo.tables.opening import open_table
from credo.threads import using_cores


class Questions(Fitted):
    def means(
        self,
        data: Any,
        column: str | Sequence[str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        weights: str | None = None,
        balanced: bool = False,
        groups: str = "population",
        level: float = 0.95,
        above: float | None = None,
        median: bool = False,
        draws: int | None = None,
        horizon: float | None = None,
    ) -> pd.DataFrame:
        """The expected outcome, averaged over rows. With trials it is a probability.

        Parameters
        ----------
        data
            The rows to average over.
        column
            One or more columns, which are set to each of their values in every row.
        level
            The probability that each interval holds.
        by
            One or more columns that split the rows: subgroups, or areas in poststratification.
        at
            Values to set, by column, as in `{"dose": [1, 2]}`. It may give those of `column`.
        weights
            A column of row weights. By default the fit's own, times any trials.
        balanced
            Use a grid in place of the rows: every level equally, and numbers at their means.
        groups
            "population" averages over the distribution of each group term's levels, "fitted" takes
            these very levels, and "typical" puts their effects at zero. A factor that `column`,
            `at` or `by` names stays fitted.
        above
            Add `p_above`, the chance that each result is over this value.
        median
            Add the medians.
        draws
            Return so many joint draws, a column for each result, in place of the summary.
        horizon
            For times to an event: the mean is of the time up to this horizon, which is the
            restricted mean survival time. For the Cox family it is by default the last time of
            follow-up.

        Returns
        -------
        Summary rows. They print with words on what was averaged, which are `attrs["description"]`.

        Examples
        --------
        >>> import credo
        >>> data = {"arm": ["control", "new"], "sales": [500, 560], "visits": [10000, 10000]}
        >>> fit = credo.fit("sales ~ arm", data, trials="visits")
        >>> fit.means(data, "arm")["mean"].round(3).to_dict()
        {'arm=control': 0.05, 'arm=new': 0.056}
        """
        request = Request(by, at, weights, balanced, groups, level, median, above, draws, horizon)
        with using_cores():
            return effects.means(
                self._answering, self._encoding, partial(self._read, data), column, request
            )

    def effect(
        self,
        data: Any,
        column: str,
        low: Any = None,
        high: Any = None,
        level: float = 0.95,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        weights: str | None = None,
        balanced: bool = False,
        groups: str = "population",
        scale: str = "difference",
        pairs: bool = False,
        above: float | None = None,
        median: bool = False,
        draws: int | None = None,
        horizon: float | None = None,
    ) -> pd.DataFrame:
        """How the average of `means` changes as one column goes from `low` to `high`.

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
        scale
            "difference", "ratio", "odds_ratio", or "slope" for the average derivative. The ratio
            of a logged outcome is that of its geometric means.
        pairs
            Compare every pair of levels, not each with the reference.
        by
            One or more columns that split the rows: subgroups, or areas in poststratification.
        at
            Values to set, by column, as in `{"dose": [1, 2]}`. It may give those of `column`.
        weights
            A column of row weights. By default the fit's own, times any trials.
        balanced
            Use a grid in place of the rows: every level equally, and numbers at their means.
        groups
            "population" averages over the distribution of each group term's levels, "fitted" takes
            these very levels, and "typical" puts their effects at zero. A factor that `column`,
            `at` or `by` names stays fitted.
        above
            Add `p_above`, the chance that each result is over this value.
        median
            Add the medians.
        draws
            Return so many joint draws, a column for each result, in place of the summary.
        horizon
            For times to an event: the mean is of the time up to this horizon, which is the
            restricted mean survival time. For the Cox family it is by default the last time of
            follow-up.

        Returns
        -------
        Summary rows, with words as `means` has. A ratio's `p_positive` is the chance of over 1.

        Examples
        --------
        >>> import credo
        >>> data = {"arm": ["control", "new"], "sales": [500, 560], "visits": [10000, 10000]}
        >>> fit = credo.fit("sales ~ arm", data, trials="visits")
        >>> lift = fit.effect(data, "arm", scale="ratio", above=1.05)
        >>> lift[["mean", "p_above"]].round(1).values.tolist()
        [[1.1, 0.9]]
        """
        request = Request(by, at, weights, balanced, groups, level, median, above, draws, horizon)
        read = partial(self._read, data)
        with using_cores():
            return effects.effect(
                self._answering, self._encoding, read, column, (low, high), scale, pairs, request
            )

    def _needed(self, kind: str, groups: str) -> Wanted:
        return self._encoding.wanted(False, kind == "outcome", meanings(self._encoding, groups))

    def _wanted_of(self, table: Table, kind: str, groups: str) -> Wanted:
        wanted, encoding = self._needed(kind, groups), self._encoding
        outcome, trials = expression(*encoding.outcome).columns, encoding.columns_of("trials")
        if set(outcome) & set(trials):  # as in cbind(): rows without outcomes have one trial each
            unknown = set(trials) - set(predictor_columns(encoding))
            wanted = replace(wanted, names=[name for name in wanted.names if name not in unknown])
            wanted = with_present(table, wanted, trials)
        if kind != "outcome" or encoding.weight_kind != "precision":
            return wanted
        wanted = with_present(table, wanted, encoding.columns_of("weights"))
        if not set(encoding.columns_of("weights")) <= set(wanted.names):
            raise CredoError(
                "An outcome's noise depends on its precision weight, and the rows have none. Add "
                f'{encoding.extras["weights"][0]}, or predict their means with kind="mean".'
            )
        return wanted

    def _to_predict(self, data: Any, kind: str, groups: str) -> Selection:
        table = open_table(data, self._options, self._needed(kind, groups).names)
        return table.select(self._wanted_of(table, kind, groups))

    def _chunk_predictive(
        self,
        chunk: Chunk,
        kind: str,
        groups: str,
        unknown: str,
        prior: bool = False,
        times: Array | None = None,
    ) -> Distribution:
        model, encoding, present = self._answering, self._encoding, ~incomplete(chunk)[0]
        chunk, ways, posterior = (
            complete_rows(chunk),
            meanings(encoding, groups),
            model.posteriors[0],
        )
        if prior:
            rows = no_rows(model.spec)
            posterior = prior_as_posterior(model.spec, with_proper_intercept(model), rows)
        if kind != "outcome" and ("fitted" in ways or encoding.fields):
            warn_of_skewed_levels(posterior.level_error)
        posterior, encoding, able = admitted(model, posterior, encoding, chunk, unknown)
        if not able.all():
            chunk, present[present] = chunk[np.flatnonzero(able)], able
        posterior = with_forecasts(posterior, encoding, chunk)
        rows = encoding.rows(chunk, False, ways, forecasting=True)
        if times is not None:
            inner = predict.survival(model.spec, posterior, rows, times)
        elif "population" in ways and kind in ("mean", "link"):
            inner = predict.population_mean(model.spec, posterior, rows, kind)
        else:
            inner = predict.predictive(model.spec, [posterior], rows, kind)
        return inner if present.all() else Gapped(inner, present)

    def _report_gaps(self, selection: Selection, unknown: str) -> None:
        report_unpredicted(selection, self._missing)
        report_unknown(self._encoding, selection, unknown)

    def _whole_predictive(
        self, data: Any, kind: str, groups: str, unknown: str, prior: bool
    ) -> Distribution:
        chunk = self._to_predict(data, kind, groups).whole()
        self._report_gaps(Selection.of(chunk), unknown)
        return self._chunk_predictive(chunk, kind, groups, unknown, prior)

    def predictive(
        self,
        data: Any,
        kind: str = "outcome",
        *,
        groups: str = "fitted",
        unknown: str | None = None,
    ) -> Distribution:
        """The joint distribution of predictions.

        Parameters
        ----------
        data
            A table, in any form that `credo.fit` takes.
        kind
            "outcome" for a new observation, "mean" for its expected value, or "link" for
            the linear predictor.
        groups
            "fitted" takes each row's own levels, and "typical" puts their effects at zero.
            "population" averages the mean over all levels, and gives an outcome a new level.
        unknown
            For a category never seen: "error", "missing" or "prior". By default, as in the fit.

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
        return self._whole_predictive(data, kind, groups, self._unknown(unknown), prior=False)

    def prior_predictive(self, data: Any, kind: str = "outcome") -> Distribution:
        """As `predictive`, from the priors alone. Default priors keep the fitted table's scale.

        Parameters
        ----------
        data
            A table, in any form that `credo.fit` takes.
        kind
            "outcome" for a new observation, "mean" for its expected value, or "link" for
            the linear predictor.

        Returns
        -------
        A distribution with a value for each row.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [-1, 0, 1, 2], "y": [1, 2, 4, 7]}
        >>> fit = credo.fit("y ~ 0 + x", data, family="poisson", prior=credo.Normal(0, 1))
        >>> fit.prior_predictive({"x": [2]}, "link").std().round(3).tolist()
        [2.0]
        """
        with using_cores():
            return self._whole_predictive(data, kind, "fitted", self._unknown(None), prior=True)

    def predict(
        self,
        data: Any,
        kind: str = "outcome",
        level: float = 0.95,
        *,
        groups: str = "fitted",
        median: bool = False,
        unknown: str | None = None,
    ) -> pd.DataFrame:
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
        groups
            "fitted" takes each row's own levels, and "typical" puts their effects at zero.
            "population" averages the mean over all levels, and gives an outcome a new level.
        unknown
            For a category never seen: "error", "missing" or "prior". By default, as in the fit.
        median
            Add the medians.

        Returns
        -------
        A data frame of `mean`, `sd`, `lower` and `upper`. For labels it has each class's
        probability, with that probability's interval. Of two, the first four are the event's.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.predict({"x": [3.5]})["mean"].round(1).tolist()
        [3.5]
        """
        selection, way = self._to_predict(data, kind, groups), self._unknown(unknown)
        self._report_gaps(selection, way)
        parts = [
            self._chunk_predictions(c, kind, level, groups, median, way) for c in selection.chunks()
        ]
        table = parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
        return indexed_like(table, data)

    def survival(
        self, data: Any, times: Any, level: float = 0.95, *, groups: str = "fitted"
    ) -> pd.DataFrame:
        """Each row's chance of lasting beyond each of the times.

        Parameters
        ----------
        data
            The rows, which need no outcome.
        times
            A number or a list of them, in the outcome's units.
        level
            The probability that each interval holds.
        groups
            "fitted" for the rows' own levels, "typical" for group effects of zero, or
            "population" for a new level.

        Returns
        -------
        A data frame by `row` and `time`, with `mean`, `sd`, `lower` and `upper`.

        Examples
        --------
        >>> import credo
        >>> data = {"t": [2, 3, 5, 8, 9, 14, 20, 20], "died": [1, 1, 1, 1, 1, 1, 0, 0]}
        >>> fit = credo.fit("t ~ 1", data, family="weibull", event="died")
        >>> fit.survival(data, [0, 10]).loc[0, "mean"].round(1).tolist()
        [1.0, 0.5]
        """
        at, way = checked_times(times), self._unknown(None)
        chunk = self._to_predict(data, "mean", groups).whole()
        self._report_gaps(Selection.of(chunk), way)
        curves = self._chunk_predictive(chunk, "mean", groups, way, times=at)
        index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(chunk.length)
        return survival_table(curves, index.to_flat_index(), at, level)

    def _chunk_predictions(
        self, chunk: Chunk, kind: str, level: float, groups: str, median: bool, unknown: str
    ) -> pd.DataFrame:
        predictive = partial(self._chunk_predictive, chunk, groups=groups, unknown=unknown)
        return prediction_table(self._encoding.classes, predictive, kind, level, median)
