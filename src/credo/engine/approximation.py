"""What goes into each route of `infer`, and what comes out."""

from collections.abc import Callable
from typing import NamedTuple

from credo.engine.factors.errors import Errors
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.refine.target import Target
from credo.engine.summaries.stream import SummarisedRows
from credo.linalg.quadratic import Quadratic
from credo.posterior.posterior import Posterior
from credo.rows.moments import Moments
from credo.rows.sources import Rows, Source
from credo.rows.sufficient import SufficientStatistics


class HeadStart(NamedTuple):
    """What the first pass over the rows has already found."""

    likelihood: Likelihood
    factor: Quadratic | None = None  # near the mode. Its precision is a sample's


class Data(NamedTuple):
    """All that is known of the rows."""

    moments: Moments
    rows: Source | None = None
    statistics: SufficientStatistics | None = None  # which stand for them in the linear model
    earlier: SummarisedRows | None = None  # a summary of further rows, which are gone
    start: HeadStart | None = None

    @property
    def source(self) -> Source:
        assert self.rows is not None
        return self.rows

    @property
    def row_count(self) -> int:
        return len(self.rows) if isinstance(self.rows, Rows) else self.moments.rows


class Approximation(NamedTuple):
    """Gaussians that are mixed over the hyperparameters, and what refining them needs."""

    posterior: Posterior
    summary: SufficientStatistics | SummarisedRows | None = None
    errors: Errors = Errors(0.0)  # of its interval limits
    target: Callable[[], Target | None] | None = None  # gives the exact density, if draws can help
    needs_draws: bool = False  # whatever its errors
