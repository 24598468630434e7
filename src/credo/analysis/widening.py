"""A formula's robust intervals: how much they were widened, why, and what would explain it."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from credo.arrays import Array, floats
from credo.engine.first_pass import aged
from credo.engine.sandwich.robust import Earlier, Request
from credo.engine.sandwich.robustness import Robustness
from credo.engine.sandwich.widening import CLUSTERS, DISPERSION, SERIAL, Cause
from credo.fitted import Model
from credo.formula import dependence
from credo.formula.dependence import SINGLE_ROWS, unread_terms
from credo.formula.encoding import Encoding
from credo.formula.expressions import quoted
from credo.posterior.base import Distribution
from credo.questions.predict import coefficients
from credo.rows.sources import Source
from credo.tables.base import Selection
from credo.terms.base import NOISE


def request(
    encoding: Encoding,
    setting: Robustness,
    rows: Selection,
    source: Source,
    forgetting: float,
    earlier: Sequence[Earlier] = (),
) -> Request:
    """Return what `infer` needs to widen the intervals.

    `source` is the `rows` as a model reads them.
    """
    if not setting.applies:
        return Request(setting)
    found, source = dependence.find(encoding, rows, source, setting.checked)
    return Request(setting, aged(source, forgetting), found, earlier, unread_terms(encoding))


def _spreads(distribution: Distribution) -> Array:
    """The sds; where one is infinite, the width of the interval stands for it."""
    sds = distribution.std()
    return floats(sds if np.isfinite(sds).all() else np.diff(distribution.interval(), axis=0)[0])


def widening(model: Model) -> "pd.Series[float]":
    own = coefficients(model.spec, model.posteriors)
    factors = np.ones(len(own.names))
    if model.widened is not model:
        factors = _spreads(coefficients(model.spec, model.widened.posteriors)) / _spreads(own)
    return pd.Series(factors, pd.Index(own.names, name="name"), name="widening")


def _reason(model: Model, cause: Cause, causes: Sequence[Cause]) -> str:
    """Return the words that explain all `causes` of this one's kind."""
    names = list(dict.fromkeys(own.name for own in causes if own.kind == cause.kind))
    if cause.kind == CLUSTERS and model.spec.family.unit_name:
        units = ("rows" if name == SINGLE_ROWS else f"levels of {name}" for name in names)
        return f"the {' and the '.join(units)} differ from each other more than the model expects"
    if cause.kind == CLUSTERS:
        return f"rows in the same level of {' or '.join(names)} depend on each other"
    if cause.kind == SERIAL:
        return f"the residuals are correlated along {' and '.join(names)}"
    if cause.kind != DISPERSION:
        return "the outcomes are more spread out in some rows than the model expects"
    known = model.spec.noise_sd is not None or "noise_sd" in model.spec.per_row
    allows = "their noise_sd allows" if known else f"the {model.spec.family_name} family allows"
    return f"the outcomes' variance is {cause.ratio:,.1f} times what {allows}"


def with_term(formula: str, term: str) -> str:
    first, semicolon, others = formula.partition(";")
    return f"{first.rstrip()} + {term}{semicolon}{others}"


def _plain_terms(model: Model, encoding: Encoding, cause: Cause) -> list[str]:
    """The main effects whose intervals the cause widened, starting with the most affected."""
    spec, skipped = model.spec, {*unread_terms(encoding), *encoding.smooths}
    plain = [t for t, blocks in encoding.terms.items() if t not in skipped and len(blocks[0]) == 1]
    term_of = {spec.intercept + column: term for term in plain for column in spec.terms[term]}
    terms = dict.fromkeys(term_of[at] for at in cause.coefficients if at in term_of)
    return [quoted(term) if encoding.factors[term][1] else term for term in terms]


def _better_model(model: Model, encoding: Encoding, cause: Cause) -> str:
    """As a user would type it, or empty if none is evident."""
    spec, formula, terms = model.spec, encoding.formula, _plain_terms(model, encoding, cause)
    if cause.kind == SERIAL:
        by = f", by={quoted(cause.by)}" * (
            cause.by in encoding.text_columns or cause.by.isidentifier()
        )
        fits = cause.evenly_spaced and (bool(by) or not cause.by)
        return f'the formula "{with_term(formula, f"ar1({quoted(cause.name)}{by})")}"' * fits
    if cause.kind == CLUSTERS:
        slopes = [term for term in terms if term not in encoding.states]
        intercept = re.compile(rf"\(\s*1\s*\|\s*(`?{re.escape(cause.name)}`?)\s*\)")
        alone = [":".join(group["factors"]) for group in encoding.groups].count(cause.name) == 1
        if not (slopes and alone and intercept.search(formula)):
            return ""
        return f'the formula "{intercept.sub(lambda m: f"({slopes[0]} | {m[1]})", formula, 1)}"'
    if cause.kind == DISPERSION:
        return f'family="{name}"' if (name := spec.family.words.overdispersed) else ""
    plain = not (spec.options.further or spec.levelled or spec.noise_differs_by_row)
    takes_sigma = NOISE in spec.family.takes_further and plain and spec.noise_sd is None
    return f'the formula "{formula}; sigma ~ {" + ".join(terms[:2])}"' * bool(takes_sigma and terms)


def in_words(model: Model, encoding: Encoding, advise: bool = True) -> str:
    """Whole sentences, or nothing where the data do not contradict the model."""
    robustness, sentences = model.robustness, []
    if not robustness.widenings:
        return ""
    found = robustness.widenings[0]
    if found.unchecked:
        return f"The intervals are the model's own. They were not checked, as {found.unchecked}."
    if robustness.unit:
        sentences.append(
            f"The intervals come from a sandwich covariance, clustered by {robustness.unit}."
        )
    elif robustness.by_row:
        sentences.append(
            "The intervals come from a sandwich covariance, robust to an uneven spread."
        )
    if found.causes:
        factors, spec = widening(model), model.spec
        unread = (spec.columns[at] for term in unread_terms(encoding) for at in spec.terms[term])
        slopes = factors[factors.index.isin(set(spec.columns) - set(unread))]
        shown = slopes if len(slopes) and slopes.max() > 1.05 else factors
        reasons = dict.fromkeys(_reason(model, cause, found.causes) for cause in found.causes)
        sentences.append(
            f"The intervals were widened, by a factor of up to {shown.max():.2f} (for "
            f"{shown.idxmax()}), because {', and because '.join(reasons)}."
        )
        if advise and (better := _better_model(model, encoding, found.causes[0])):
            sentences.append(f"A better model may be {better}.")
    return " ".join(sentences)
