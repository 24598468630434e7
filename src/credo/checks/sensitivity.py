"""How far the posterior moves when the priors widen or tighten."""

from dataclasses import replace

import numpy as np

from credo.arrays import Array
from credo.errors import ApproximationWarning, collecting_warnings, issue
from credo.fitted import Model
from credo.questions.predict import summary_table
from credo.rows.sources import Source


def sensitivity(model: Model, source: Source, factor: float) -> tuple[list[str], Array]:
    """Return each parameter's mean, its mean in two refits, and how far its mean and
    limits move.
    """
    model.require_training_rows(source, "sensitivity")
    with collecting_warnings() as found:  # these priors are not the user's, so not theirs to mend
        refits = [Model.fit(replace(model.spec, widening=f), source) for f in (1 / factor, factor)]
    for warning in found:
        if isinstance(warning, ApproximationWarning):
            issue(warning)
    names, own = summary_table(model.spec, model.posteriors, 0.95)
    others = np.array([summary_table(m.spec, m.posteriors, 0.95)[1] for m in refits])
    widened = model.widened
    shown = own if widened is model else summary_table(model.spec, widened.posteriors, 0.95)[1]
    sds = np.where(np.isfinite(shown[:, 1]), shown[:, 1], (shown[:, 3] - shown[:, 2]) / 4)
    with np.errstate(invalid="ignore"):
        moves = np.abs(others - own).max(axis=0) / sds[:, None]
    return names, np.column_stack(
        [own[:, 0], *others[:, :, 0], moves[:, 0], moves[:, 2:4].max(axis=1)]
    )
