"""A fit in words and facts, for print and for the report."""

import pandas as pd

from credo.errors import listing
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.model.fitted import Model
from credo.model.prior_words import describe_priors
from credo.priors.scales import PartialCorrelation
from credo.report.text import Description, for_print


def _in_words(encoding: Encoding) -> str:
    outcome = expression(*encoding.outcome).name
    outcome += f" is {encoding.classes[1]}" if len(encoding.classes) == 2 else ""
    fixed = [term for term in encoding.terms if term not in encoding.smooths]
    parts = [f"is linear in {listing(fixed, 12)}"] if fixed else []
    parts += [f"follows the smooth curve {name}" for name in encoding.smooths]
    for group in encoding.groups:
        parts.append(
            f"varies between the {len(group['levels']):,} levels of {':'.join(group['factors'])}"
        )
    words = encoding.likelihood.words
    shape = ", and ".join(parts) or "is constant"
    return f"{words.predictor.format(outcome)} {shape}. {words.scatter}".strip()


def description(
    model: Model,
    encoding: Encoding,
    warnings: tuple[str, ...],
    table: pd.DataFrame,
    level: float = 0.95,
) -> Description:
    spec, moments, evidence = model.spec, model.moments, model.log_evidence
    facts = {"Family": spec.family_name}
    if len(encoding.classes) == 2:
        facts["Event"] = (
            f"{expression(*encoding.outcome).name} = {encoding.classes[1]} (not "
            f"{encoding.classes[0]})"
        )
    elif encoding.classes:
        facts["Classes"] = ", ".join(encoding.classes)
    facts["Method"] = ": ".join(
        filter(None, (model.posteriors[0].method, model.posteriors[0].reason))
    )
    facts["Rows used"] = f"{moments.rows:,}" + f" (weight {moments.weight:,.6g})" * (
        "weights" in encoding.extras
    )
    facts |= {
        name.replace("_", " ").capitalize(): source[0] for name, source in encoding.extras.items()
    }
    facts |= {"Noise sd": f"{spec.noise_sd:g}"} if spec.noise_sd else {}
    facts["Log evidence"] = "none, under flat slopes" if evidence is None else f"{evidence:,.2f}"
    priors = describe_priors(spec, model.posteriors[0].prior)
    scales = model.posteriors[0].prior.scales
    positive = [s.name for s in scales if not isinstance(s.prior, PartialCorrelation)]
    table = for_print(table, positive)
    return Description(encoding.formula, _in_words(encoding), facts, priors, table, level, warnings)
