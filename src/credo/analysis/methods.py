"""The paragraph that tells a reader how a fit was made."""

import credo
from credo.analysis import widening
from credo.analysis.description import WEIGHT_WORDS, rows_used
from credo.fitted import Model
from credo.formula.encoding import Encoding
from credo.report.text import Description
from credo.terms.base import NOISE

_METHODS = {
    "exact": "in closed form",
    "laplace": "by Laplace's approximation",
    "corrected_laplace": "by Laplace's approximation, corrected for skew",
    "ep": "by expectation propagation",
    "quadrature": "by adaptive quadrature over the group effects",
    "variational": "by Gaussian variational inference",
    "matrix_free": "by Gaussian variational inference, with sds from seeded draws",
    "refined": "from seeded Monte Carlo draws, started from a Gaussian approximation",
}
_EXTRAS = {
    "trials": "The numbers of trials were given by {}.",
    "offset": "The offset was {}.",
    "exposure": "The logarithm of {} was an offset.",
    "noise_sd": "Each row's standard error, {}, was taken as known.",
    "event": "A time was observed where {}, and else censored.",
    "entry": "Each row was at risk only after {}.",
    "strata": "Rows were compared only within the levels of {}.",
    "subject": "Rows with the same {} were repeated measures of one subject.",
    "censor_below": "Outcomes at {} were censored from below.",
    "censor_above": "Outcomes at {} were censored from above.",
}


def methods_paragraph(model: Model, encoding: Encoding, fit: Description, dropped: int) -> str:
    posterior = model.posteriors[0]
    name = (
        encoding.family.replace("_", " ")
        .replace("gaussian", "linear")
        .replace("poisson", "Poisson")
    )
    kind = "multilevel " * bool(encoding.groups) + name
    sentences = [
        f"We fitted a Bayesian {kind} regression, {fit.formula}, to "
        f"{rows_used(model, encoding):,} rows"
        + f", after dropping {dropped:,} with missing values" * bool(dropped)
        + ".",
        fit.in_words,
        *(
            _EXTRAS[name].format(source[0])
            for name, source in encoding.extras.items()
            if name in _EXTRAS
        ),
    ]
    if repeated := encoding.options.repeated:
        sentences.append(f"Their covariance over visits was {repeated.structure}.")
    if encoding.options.conditional and not encoding.classes:
        sentences.append("We used the partial likelihood, with Efron's method for tied times.")
    if "weights" in encoding.extras:
        sentences.append(
            f"Rows were weighted by {encoding.extras['weights'][0]}, as "
            f"{WEIGHT_WORDS[encoding.weight_kind]}."
        )
    if model.pooling and "Imputed" in fit.facts:
        sentences.append(
            f"Missing predictors ({fit.facts['Imputed']}) were assumed to be missing at random, "
            "and were imputed from models compatible with the analysis (Bartlett et al., 2015)."
        )
    if model.pooling:
        sentences.append(f"We pooled the posteriors of {model.pooling.copies} completed tables.")
    sentences.append(
        f"The priors were: {'; '.join(f'{n} ~ {prior}' for n, prior in fit.priors.items())}."
    )
    only_noise = [scale.name for scale in posterior.prior.hyperparameters] == [NOISE]
    unknowns = "the noise" if only_noise else "the hyperparameters"
    integrated = f", with numerical integration over {unknowns}" * (len(posterior.weights) > 1)
    sentences.append(
        f"The posterior was computed with credo {credo.__version__}, "
        f"{_METHODS[posterior.method]}{integrated}."
    )
    if words := widening.in_words(model, encoding, advise=False):
        sentences.append(words)
    sentences.append(
        f"We report posterior means with equal-tailed {100 * fit.level:g}% credible intervals."
    )
    return " ".join(sentences)
