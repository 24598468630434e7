"""The methods of a `Fit` that report its parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from credo.analysis import export
from credo.analysis.answer import summarised
from credo.analysis.base import Fitted
from credo.analysis.contrasts import contrasts
from credo.arrays import Array, Seed
from credo.distributions.base import Distribution, check_draws, generator
from credo.distributions.coefficients import Coefficients
from credo.distributions.marginals import summary_rows
from credo.errors import CredoError
from credo.formula.missing import complete_rows
from credo.frames import summary_frame
from credo.model import derived, predict
from credo.model.explain import warn_of_skewed_levels

_AT_THE_MEDIAN = 1e-9  # the level of an interval whose ends are both there


class Parameters(Fitted):
    @property
    def posterior(self) -> Distribution:
        """The coefficients' posterior, with their `names`."""
        return predict.coefficients(self._model.spec, self._answering.posteriors)

    def _summary_rows(self, level: float, exponentiate: bool) -> tuple[list[str], Array]:
        model = self._answering
        names, rows = predict.summary_table(model.spec, model.posteriors, level)
        if exponentiate:
            logs = self.posterior
            assert isinstance(logs, Coefficients)
            ratios = derived.ratios(model, logs, self._encoding.log_unit)
            rows[: len(logs.names)] = summary_rows(ratios, level, 1.0)
        return names, rows

    def summary(
        self, level: float = 0.95, exponentiate: bool = False, *, median: bool = False
    ) -> pd.DataFrame:
        """Summarise each parameter's posterior.

        Parameters
        ----------
        level
            The probability that each interval holds.
        exponentiate
            Give the coefficients as ratios: of odds, of rates, of a logged outcome, or in a
            meta-analysis of log ratios. `p_positive` is then the chance of a ratio above 1.
        median
            Add the medians.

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
        (names, rows), groups = self._summary_rows(level, exponentiate), self._model.spec.groups
        table = summary_frame(names, rows)
        if median or (exponentiate and np.isinf(table["mean"]).any()):
            table["median"] = self._summary_rows(_AT_THE_MEDIAN, exponentiate)[1][:, 2]
        if len(groups) < 2:
            return table
        terms = [groups[at] for at in self._groups_as_written()]
        last = [name for term in terms for name in (*term.sd_names, *term.correlation_names)]
        return table.loc[[*names[: -len(last)], *last]]

    def _groups_as_written(self) -> list[int]:
        groups = self._encoding.groups
        return sorted(range(len(groups)), key=lambda at: groups[at]["written"])

    def _require_groups(self) -> None:
        if not self._model.spec.groups:
            raise CredoError("The formula has no group terms. Add one, such as (1 | site).")

    def group_effects(
        self, level: float = 0.95, *, total: bool = False, median: bool = False
    ) -> pd.DataFrame:
        """Summarise each level's departure from the common coefficients.

        Parameters
        ----------
        level
            The probability that each interval holds.
        total
            Give each level's own intercept and slopes: with the common ones added, and for a
            nested level the effects of the level that holds it.
        median
            Add the medians.

        Returns
        -------
        Summary rows, named as in `1|site[a]`.

        Examples
        --------
        >>> import credo
        >>> data = {"site": list("aabbcc"), "y": [1.1, 1.3, 3.2, 2.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ (1 | site)", data)
        >>> fit.group_effects().index[0]
        '1|site[a]'
        """
        self._require_groups()
        model, parts = self._answering, []
        warn_of_skewed_levels(model.posteriors[0].level_error)
        for at in self._groups_as_written():
            names, effects = (
                derived.effect_names(model.spec.groups[at]),
                derived.group_effects(model, at, total),
            )
            parts.append(summarised(names, effects, level, median=median))
        return pd.concat(parts)

    def contrast(
        self,
        combination: str | Sequence[str],
        level: float = 0.95,
        *,
        exponentiate: bool = False,
        above: float | None = None,
        median: bool = False,
    ) -> Any:
        """Summarise a linear combination of coefficients.

        Parameters
        ----------
        combination
            Names of coefficients, reference levels and group effects, added, subtracted and scaled
            by numbers; or a list of such texts.
        level
            The probability that each interval holds.
        exponentiate
            Give it as a ratio, as `summary` does.
        above
            Add `p_above`, the chance that it is over this value.
        median
            Add the median.

        Returns
        -------
        One summary row, as a series; for a list, a data frame of them.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> print(fit.contrast("Intercept + 3.5 * x")["mean"].round(1))
        3.5
        """
        several = pd.api.types.is_list_like(combination)
        texts: list[Any] = list(combination) if several else [combination]
        sums = contrasts(self._answering, self._encoding, texts)
        shown = (
            derived.ratios(self._answering, sums, self._encoding.log_unit) if exponentiate else sums
        )
        table = summarised(texts, shown, level, exponentiate, median, above)
        return table if several else table.iloc[0]

    def _joint_draws(self, count: int, random_state: Seed) -> tuple[dict[str, Array], list[Array]]:
        count = check_draws(count, len(self._model.posteriors[0].mean))
        return derived.parameter_draws(self._answering, count, generator(random_state))

    def draws(self, count: int = 4000, random_state: Seed = None) -> pd.DataFrame:
        """Draw all parameters and group effects jointly.

        Parameters
        ----------
        count
            How many draws to make.
        random_state
            A seed, or a NumPy generator.

        Returns
        -------
        A data frame with a column for each row of `summary()` and of `group_effects()`.

        Examples
        --------
        >>> import credo
        >>> data = {"site": list("aabbcc"), "y": [1.1, 1.3, 3.2, 2.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ (1 | site)", data)
        >>> draws = fit.draws(1000, random_state=0)
        >>> print((draws["1|site[c]"] > draws["1|site[a]"]).mean() > 0.9)
        True
        """
        (found, effects), order = self._joint_draws(count, random_state), self._groups_as_written()
        names = [name for at in order for name in derived.effect_names(self._model.spec.groups[at])]
        values = np.vstack([*found.values(), *(effects[at] for at in order)])
        return pd.DataFrame(values.T, columns=[*found, *names])

    def to_arviz(self, draws: int = 4000, random_state: Seed = None, *, data: Any = None) -> Any:
        """Draw from the posterior, for ArviZ.

        A coefficient named `chain` or `draw` gets an underscore after its name.

        Parameters
        ----------
        draws
            How many independent draws to make. They are dealt into four chains.
        random_state
            A seed, or a NumPy generator.
        data
            The table that was fitted. It adds the outcomes, their log likelihood and draws of new
            ones, which `arviz.loo` and `arviz.plot_ppc` need.

        Returns
        -------
        ArviZ's data. It has a variable for each row of the summary. Each group effect, series and
        map has one with a value for each level, time or area, and each smooth has its spline
        coefficients.

        Examples
        --------
        >>> import credo
        >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.1, 1.9, 3.2, 3.9, 5.1, 5.8]}
        >>> fit = credo.fit("y ~ x", data)
        >>> fit.to_arviz(100, data=data)["log_likelihood"]["y"].shape
        (4, 25, 6)
        """
        rows = None
        if data is not None:
            table = self._with_outcomes(data).map(complete_rows).whole()
            rows = self._encoding.rows(table, training=True)
            self._model.require_training_rows(rows, "to_arviz")
        return export.to_arviz(self._model, draws, random_state, rows, self._encoding.outcome[0])
