"""A fit in words and facts, for print and for the report."""

import pandas as pd

from credo.analysis import widening
from credo.analysis.checks import heterogeneity
from credo.analysis.fitted_formula import FittedFormula
from credo.analysis.parameters import mixture_weights
from credo.errors import listing
from credo.fitted import Model
from credo.formula import steps
from credo.formula.designs import JOINED, PRECISION, UNINFORMATIVE, UNITS
from credo.formula.encoding import Encoding
from credo.formula.expressions import STRATA, expression
from credo.formula.roles import SUBJECT, VISIT
from credo.model.mixtures import mixtures
from credo.model.prior_words import describe_priors
from credo.priors.hyperpriors import PartialCorrelation
from credo.questions.variation import degrees_of_freedom
from credo.report.text import Description, for_print
from credo.terms.series import Series

_LEVELS_SHOWN = 10  # as many as fit on about two lines of the printed fit
WEIGHT_WORDS = {"frequency": "repeats", "precision": "precisions", "sampling": "sampling weights"}


def _shape_words(encoding: Encoding, predictor: str) -> str:
    part = encoding.parts[predictor and f"{predictor}:"]
    fixed = [term for term in part.terms if term not in part.smooths]
    parts = [f"is linear in {listing(fixed, 12)}"] if fixed else []
    parts += [f"follows the smooth curve {name}" for name in part.smooths]
    for own in (own for own in encoding.fields if own["predictor"] == predictor):
        term = own["term"]
        extent = (
            f"in steps of {steps.in_words(term.step, term.clock)}"
            if isinstance(term, Series)
            else f"over {term.nodes:,} areas"
        )
        parts.append(f"follows {own['factor']}, {extent}")
    for group in (group for group in encoding.groups if group["predictor"] == predictor):
        parts.append(
            f"varies between the {len(group['levels']):,} levels of {':'.join(group['factors'])}"
        )
    return ", and ".join(parts) or "is constant"


def _in_words(encoding: Encoding) -> str:
    outcome = expression(*encoding.outcome).name
    outcome += f" is {encoding.classes[1]}" if len(encoding.classes) == 2 else ""
    words = encoding.likelihood.words
    further = (f" The predictor of {n} {_shape_words(encoding, n)}." for n in encoding.further)
    first = f"{words.predictor.format(outcome)} {_shape_words(encoding, '')}. {words.scatter}"
    return first.strip() + "".join(further)


def without_lines(encoding: Encoding, table: pd.DataFrame) -> pd.DataFrame:
    """A smooth's straight part would be read as its effect."""
    parts = encoding.parts.values()
    lines = tuple(
        line for part in parts for name in part.smooths for line in part.factor_names(name, False)
    )
    return table.loc[[not name.endswith(lines) for name in table.index]]


def _levels(encoding: Encoding) -> dict[str, str]:
    found = {}
    for name, state in encoding.states.items():
        if "levels" in state:
            has_base = state["contrast"] == "T" and any(
                (name, True) in map(tuple, b)
                for part in encoding.parts.values()
                for b in part.blocks
            )
            others = [level for level in state["levels"] if not has_base or level != state["base"]]
            shown = [f"{state['base']} (reference)"] * has_base + others[:_LEVELS_SHOWN]
            found[name] = ", ".join(shown) + f", and {len(others) - _LEVELS_SHOWN:,} more" * (
                len(others) > _LEVELS_SHOWN
            )
    groups = {":".join(g["factors"]): f"{len(g['levels']):,} groups" for g in encoding.groups}
    return groups | found


def rows_used(model: Model, encoding: Encoding) -> int:
    return model.moments.rows + int(encoding.totals.get(JOINED, 0))


def _of_design(fit: FittedFormula, level: float) -> dict[str, str]:
    encoding, totals, facts = fit.encoding, fit.encoding.totals, {}
    if repeated := encoding.options.repeated:
        facts["Subject"] = f"{encoding.extras[SUBJECT][0]}, with {totals[UNITS]:,.0f} subjects"
        facts["Visit"] = f"{encoding.extras[VISIT][0]}, in the order {listing(repeated.visits, 12)}"
        facts["Covariance"] = repeated.structure + ", with one sd" * repeated.equal_sd
    if STRATA in encoding.extras:
        kind, lack = ("sets", "case or no control") if encoding.classes else ("strata", "events")
        facts["Strata"] = f"{encoding.extras[STRATA][0]}, with {totals[UNITS]:,.0f} {kind}"
        if count := totals[UNINFORMATIVE]:
            facts["Strata"] += f". Of these, {count:,.0f} have no {lack}, and carry no information"
    if PRECISION in totals:
        share, effect = heterogeneity(fit, level).to_numpy()
        between = f"{100 * level:g}% interval"
        facts["I²"] = f"{share[0]:.0%}, with the {between} {share[2]:.0%} to {share[3]:.0%}"
        facts["New study"] = (
            f"its true effect has the {100 * level:g}% prediction interval {effect[2]:.3g} to "
            f"{effect[3]:.3g}" + ", at the predictors' means" * bool(fit.model.spec.columns)
        )
    return facts


def _of_imputation(fit: FittedFormula) -> dict[str, str]:
    facts = {}
    if own := fit.imputation:
        cells = ", ".join(f"{count:,} of {name}" for name, count in own.holes.items())
        facts["Imputed"] = f"{cells}, in {own.incomplete:,} rows" if cells else "no cell was empty"
        facts["Imputed"] += f", with the help of {listing(own.using)}" * bool(own.using)
        if own.without_outcome:
            facts["No outcome"] = f"{own.without_outcome:,} rows, which add nothing to the fit"
    if pooling := fit.model.pooling:
        facts["Pooled"] = (
            f"{pooling.copies:,} completed tables, which leave a simulation error of up to "
            f"{pooling.error:.2f} sd in the means"
        )
    return facts


def description(
    fit: FittedFormula, warnings: tuple[str, ...], table: pd.DataFrame, level: float
) -> Description:
    model, encoding = fit.model, fit.encoding
    spec, moments, evidence = model.spec, model.moments, model.log_evidence
    facts = {"Family": spec.family_name}
    facts |= {"Link": spec.options.link} if spec.options.link else {}
    facts |= {"Power": f"{spec.options.power:g}"} if spec.options.power else {}
    if len(encoding.classes) == 2:
        facts["Event"] = (
            f"{expression(*encoding.outcome).name} = {encoding.classes[1]} (not "
            f"{encoding.classes[0]})"
        )
    elif encoding.classes:
        facts["Classes"] = (" < " if spec.options.levels else ", ").join(encoding.classes)
    facts["Method"] = ": ".join(
        filter(None, (model.posteriors[0].method, model.posteriors[0].reason))
    )
    if error := model.posteriors[0].level_error:
        facts["Single levels"] = (
            f"their interval limits may be off by {error:.1f} sd; method='refined' mends that"
        )
    counted = {"frequency": "weight", "sampling": "in effect"}.get(encoding.weight_kind)
    facts["Rows used"] = (
        f"{rows_used(model, encoding):,}"
        + f" ({counted} {moments.weight:,.6g})" * bool(counted and "weights" in encoding.extras)
    )
    if encoding.censored is not None:
        censored = encoding.censored + int(encoding.totals.get(JOINED, 0))
        facts["Rows used"] += f", of which {censored:,} are censored"
    extras = {name: source[0] for name, source in encoding.extras.items() if name != "clusters"}
    if "weights" in extras:
        extras["weights"] += f", as {WEIGHT_WORDS[encoding.weight_kind]}"
    facts |= {name.replace("_", " ").capitalize(): text for name, text in extras.items()}
    facts |= _of_design(fit, level) | _of_imputation(fit)
    series = [own["term"] for own in encoding.fields if isinstance(own["term"], Series)]
    if series:
        facts["Steps"] = ", ".join(f"{steps.in_words(s.step, s.clock)} in {s.name}" for s in series)
    if smooths := degrees_of_freedom(model):
        facts["Smooths"] = ", ".join(
            f"{n} has {df:.1f} degrees of freedom" for n, df in smooths.items()
        )
    facts |= {"Noise sd": f"{spec.noise_sd:g}"} if spec.noise_sd else {}
    facts |= {"Forgetting": f"{spec.forgetting:g} a row"} if spec.forgetting < 1 else {}
    facts["Log evidence"] = "none, under flat slopes" if evidence is None else f"{evidence:,.2f}"
    if model.pooling:
        facts["Log evidence"] = "none, after imputation"
    elif encoding.weight_kind == "sampling":
        facts["Log evidence"] = "none, under sampling weights"
    elif spec.options.conditional and evidence is not None:
        facts["Log evidence"] += (
            f", of the {'conditional' if encoding.classes else 'partial'} likelihood"
        )
    priors = describe_priors(spec, model.posteriors[0].prior)
    for key, own in (
        mixture_weights(fit).groupby("name") if mixtures(spec) and not model.pooling else ()
    ):
        shares = ", ".join(f"{share:.3f}" for share in own["posterior"])
        priors[key if key in priors else next(name for name in priors if "slopes" in name)] += (
            f", with the posterior weights {shares}"
        )
    theta = model.posteriors[0].prior.hyperparameters
    positive = [s.name for s in theta if not isinstance(s.prior, PartialCorrelation)]
    table = for_print(without_lines(encoding, table), positive)
    return Description(
        encoding.formula,
        _in_words(encoding),
        facts,
        _levels(encoding),
        priors,
        table,
        level,
        warnings,
        widening.in_words(model, encoding),
    )
