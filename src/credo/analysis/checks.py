"""The methods of a `Fit` that judge it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from credo import limits
from credo.analysis.answer import answer, summarised
from credo.analysis.columns import row_weights
from credo.analysis.parameters import Parameters
from credo.analysis.predictions import indexed_like
from credo.arrays import Seed
from credo.assessment.calibration import residuals_of
from credo.assessment.check import Check, check
from credo.assessment.loo import Loo, leave_levels_out, leave_one_out
from credo.assessment.replication import MOST_REPEATS, Replication, replicate
from credo.assessment.sensitivity import sensitivity
from credo.design.rows import Rows
from credo.distributions.base import generator
from credo.errors import CredoError
from credo.formula.categories import Tally
from credo.formula.missing import complete_rows, incomplete, report_unpredicted, usable_rows
from credo.model import variation
from credo.priors.coefficients import positive_number
from credo.tables.base import Selection
from credo.tables.columns import Chunk, as_labels
from credo.threads import using_cores


class Checks(Parameters):
    def loo(self, data: Any, *, groups: str | None = None) -> Loo:
        """Score each row, or each level of a column, as if it had been left out of the fit.

        Parameters
        ----------
        data
            The table that the model was fitted to.
        groups
            A column. The model is fitted again without each of its levels, whose rows are then
            predicted together.

        Returns
        -------
        A result with `elpd`, the summed log density, its standard error `se`, and `pointwise`.
        With `groups`, that has a value for each of its `levels`.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> len(fit.loo(data).pointwise)
        6
        """
        if groups is None:
            return leave_one_out(self._model, self._training_rows(data))
        if not isinstance(groups, str):
            raise CredoError("groups must name one column of data, such as 'site'.")
        wanted = self._encoding.wanted(training=True)
        names = list(dict.fromkeys([*wanted.names, groups]))
        chunk = self._select(data, replace(wanted, names=names, categories=[groups])).whole()
        own = replace(chunk, columns={name: chunk.columns[name] for name in wanted.names})
        chunk = chunk[np.flatnonzero(~incomplete(own)[0])]
        labels = as_labels(chunk.columns[groups], groups)
        if (labels.codes < 0).any():
            raise CredoError(
                f"{groups!r} is missing in {chunk.where(int(labels.codes.argmin()))}. Give every "
                "row a level."
            )
        if not 1 < len(levels := Tally.of(labels).levels) <= limits.LEFT_OUT_LEVELS:
            raise CredoError(
                f"{groups!r} has {len(levels):,} levels, and each needs a fit without it. Give a "
                f"column of 2 to {limits.LEFT_OUT_LEVELS:,}, such as folds of whole levels."
            )
        places = {level: at for at, level in enumerate(levels)}
        codes = np.array([places.get(name, -1) for name in labels.names])[labels.codes]
        return leave_levels_out(self._model, self._encoding.rows(chunk, True), codes, tuple(levels))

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

    def _observed(self, chunk: Chunk) -> Rows:
        if not chunk.length:
            raise CredoError(
                "There are no complete rows with outcomes. Give a table that has some."
            )
        return self._encoding.rows(chunk, True, self._as_fitted)

    def _usable(self, data: Any) -> Chunk:
        return usable_rows(self._with_outcomes(data), self._missing)[0].whole()

    def residuals(self, data: Any) -> "pd.Series[float]":
        """Each outcome's place in its predictive distribution, as a normal score.

        They are standard normal in every family if the model is right (Dunn and Smyth, 1996).

        Parameters
        ----------
        data
            Rows with outcomes. If they are the fitted table, each is predicted without itself.

        Returns
        -------
        A series with a value for each row. Incomplete rows are NaN, with a warning.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> print(fit.residuals(data).abs().max() < 2)
        True
        """
        chunk = self._with_outcomes(data).whole()
        report_unpredicted(Selection.of(chunk), self._missing)
        scores = np.full(chunk.length, np.nan)
        scores[~incomplete(chunk)[0]] = residuals_of(
            self._model, self._observed(complete_rows(chunk))
        )
        return indexed_like(pd.DataFrame({"residual": scores}), data)["residual"]

    def _replication(self, chunk: Chunk, random_state: Seed = 0) -> Replication:
        with using_cores():
            return replicate(
                self._answering,
                self._observed(chunk),
                self._encoding.classes,
                generator(random_state),
            )

    def _replication_table(self, found: Replication, level: float) -> pd.DataFrame:
        heads = ["observed", "mean", "lower", "upper", "p_above"]
        words = (
            f"Each statistic of the outcomes stands beside its mean and {100 * level:g}% interval "
            f"in {len(found.drawn):,} tables drawn from the model. p_above is the chance of a "
            "larger one: near 0 or 1, the model misses that feature."
        )
        words += f" Both use a sample of {MOST_REPEATS:,} of the rows' repeats." * found.sampled
        words += " A censored outcome counts as a draw from beyond its limit." * bool(
            self._encoding.options.censoring
        )
        return answer(
            pd.DataFrame(found.summary(level), pd.Index(found.names, name="name"), heads), words
        )

    def predictive_check(
        self, data: Any, level: float = 0.95, random_state: Seed = 0
    ) -> pd.DataFrame:
        """Set statistics of the outcomes beside those of outcomes that the model draws.

        Parameters
        ----------
        data
            Rows with outcomes: the fitted table, or another.
        level
            The probability that each interval holds.
        random_state
            A seed, or a NumPy generator.

        Returns
        -------
        A row for the mean, sd, min, median, max and count of zeros, or for each class's share:
        `observed`, the drawn `mean`, `lower` and `upper`, and `p_above`, the chance of more.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.predictive_check(data)["p_above"].between(0.05, 0.95).tolist()
        [True, True, True, True, True]
        """
        return self._replication_table(self._replication(self._usable(data), random_state), level)

    def r2(self, data: Any, level: float = 0.95) -> "pd.Series[float]":
        """Bayesian R²: the variance of the expected outcomes, over that plus the noise's.

        Group effects count as explained. With trials, it is that of single trials.

        Parameters
        ----------
        data
            The rows over which the expected outcome varies.
        level
            The probability that the interval holds.

        Returns
        -------
        One summary row, as a series.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> print(fit.r2(data)["mean"] > 0.9)
        True
        """
        encoding = self._encoding
        chunk = self._read(
            data, list(encoding.wanted(training=False).names), encoding.columns_of("weights")
        )
        weights = row_weights(encoding, chunk)[0]
        if not weights.any():
            raise CredoError("There are no complete rows with weight. Give a table that has some.")
        with using_cores():
            shares = variation.r_squared(self._answering, encoding.rows(chunk, False), weights)
        return summarised(["r2"], shares, level).iloc[0]

    def icc(self, level: float = 0.95) -> pd.DataFrame:
        """Each grouping factor's share of the variance that the common coefficients leave.

        Slopes count at the fitted rows' values. Outside the Gaussian family the share is on the
        predictor's scale, where the noise has the variance π²/3 for the logit and 1 for the probit.

        Parameters
        ----------
        level
            The probability that each interval holds.

        Returns
        -------
        A summary row for each grouping factor.

        Examples
        --------
        >>> import credo
        >>> data = {"site": list("aabbcc"), "y": [1.1, 1.3, 3.2, 2.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ (1 | site)", data)
        >>> print(fit.icc().loc["site", "mean"] > 0.5)
        True
        """
        self._require_groups()
        groups = self._encoding.groups
        if any(group["blocks"] and group["products"] is None for group in groups):
            raise CredoError(
                "This model's file lacks what icc needs of its group slopes. Fit it again."
            )
        products = [group["products"] if group["blocks"] else np.ones((1, 1)) for group in groups]
        table = summarised(*variation.variance_shares(self._model, products), level)
        scale = "" if self._model.spec.family.is_exact else ", on the scale of the linear predictor"
        order = dict.fromkeys(self._model.spec.groups[at].name for at in self._groups_as_written())
        return answer(
            table.loc[list(order)],
            "This is each factor's share of the variance of group effects and noise "
            f"together{scale}.",
        )

    def edf(self) -> "pd.Series[float]":
        """Each smooth's effective degrees of freedom: 1 for a straight line, more as it bends.

        Returns
        -------
        A series, by smooth.

        Examples
        --------
        >>> import credo
        >>> data = {"x": range(12), "y": [0, 5, 9, 9, 8, 3, -2, -7, -9, -10, -6, -2]}
        >>> print(credo.fit("y ~ s(x)", data).edf()["s(x)"] > 3)
        True
        """
        if not self._model.spec.smooths:
            raise CredoError("The formula has no smooths. Add one, such as s(x).")
        return pd.Series(variation.degrees_of_freedom(self._model), name="edf").rename_axis("name")

    def sensitivity(self, data: Any, factor: float = 2.0) -> pd.DataFrame:
        """Fit again with tighter and with wider priors, and see how far each parameter moves.

        Parameters
        ----------
        data
            The table that the model was fitted to.
        factor
            By which the width of every proper prior is divided, and multiplied.

        Returns
        -------
        A row for each parameter: its `mean`, its means under the `tighter` and `wider` priors, and
        in posterior sds the larger move of the mean, `shift`, and of a 95% end, `end_shift`.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> print(fit.sensitivity(data).loc["x", "shift"] < 0.2)
        True
        """
        if positive_number(factor, "factor") <= 1:
            raise CredoError(f"factor must be above 1, such as 2; it is {factor}.")
        names, rows = sensitivity(self._model, self._training_rows(data), factor)
        heads = ["mean", "tighter", "wider", "shift", "end_shift"]
        return answer(
            pd.DataFrame(rows, pd.Index(names, name="name"), heads),
            f"These are the means with every proper prior {factor:g} times tighter and wider. "
            "shift and end_shift are the largest moves of the mean and of a 95% end, in "
            "posterior sds.",
        )
