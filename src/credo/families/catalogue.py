"""The families by name, and with the options that a user chose."""

import math
from typing import Any

from credo.errors import CredoError, listing, nearest
from credo.families import (
    beta,
    beta_binomial,
    binomial,
    counts,
    cox,
    gamma,
    gaussian,
    location,
    multinomial,
    ordinal,
    tweedie,
    zeros,
)
from credo.families.base import Family
from credo.families.options import FamilyOptions
from credo.families.wrappers import Censored, Linked, Restricted, Truncated

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        gaussian.Linear(),
        binomial.Logistic(),
        binomial.Probit(),
        binomial.Binomial(),
        beta_binomial.BetaBinomial(),
        counts.Poisson(),
        counts.NegativeBinomial(),
        gamma.Gamma(),
        multinomial.Multinomial(),
        ordinal.Ordinal(),
        location.StudentT(),
        beta.Beta(),
        tweedie.Tweedie(),
        location.Weibull(),
        location.Lognormal(),
        cox.Cox(),
        zeros.ZeroInflatedPoisson(),
        zeros.ZeroInflatedNegativeBinomial(),
        zeros.HurdlePoisson(),
        zeros.HurdleNegativeBinomial(),
        zeros.HurdleGamma(),
        zeros.HurdleLognormal(),
    )
}


def _check_options(family: Family, options: FamilyOptions) -> None:
    name = family.name
    if options.power is not None and not isinstance(family, tweedie.Tweedie):
        raise CredoError(f"power belongs to the tweedie family, not the {name}. Leave it out.")
    if options.link not in (None, *(links := [link.name for link in family.links])):
        raise CredoError(
            f"The {name} family cannot have link={options.link!r}. Use {listing(links)}."
        )
    if odd := [own for own in options.further if own not in family.takes_further]:
        takes = f"only for {listing(family.takes_further)}" if family.takes_further else "none"
        raise CredoError(
            f"The formula has a predictor for {odd[0]!r}, and the {name} family takes {takes}. "
            "'sigma ~' suits the gaussian, student_t, weibull and lognormal families, and 'zero ~' "
            "the zero_inflated and hurdle ones."
        )
    if odd := [own for own in options.censoring if own not in family.takes_censoring]:
        raise CredoError(
            f"The {name} family takes no {odd[0]}. For censored times use the weibull or lognormal "
            "family, and for other numbers the gaussian."
        )
    if options.late_entry and not family.takes_entry:
        takers = listing(own.name for own in FAMILIES.values() if own.takes_entry)
        raise CredoError(
            f"The {name} family takes no start time. For Surv(start, stop, event), use {takers}."
        )
    if options.repeated and not isinstance(family, gaussian.Linear):
        raise CredoError(
            f"repeated() needs the gaussian family, not the {name}. For other outcomes, give each "
            "subject an effect of its own, with (1 | id)."
        )


def _conditional(family: Family, options: FamilyOptions) -> Family:
    if found := family.with_strata(options):
        return found
    link = f" with link={options.link!r}" * bool(options.link)
    raise CredoError(
        "strata() needs the cox family, or the logistic family with its usual link; this is the "
        f"{family.name} family{link}. Here, give each stratum an intercept with (1 | stratum)."
    )


def family_named(
    name: str, classes: int = 0, noise_sd: float | None = None, options: FamilyOptions | None = None
) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise CredoError(
            f"Unknown family {name!r}.{nearest(str(name), FAMILIES)} Use one of "
            f"{listing(FAMILIES, 30)}."
        )
    _check_options(FAMILIES[name], options := options or FamilyOptions())
    family = FAMILIES[name].configured(options, classes, noise_sd)
    if options.conditional:
        family = _conditional(family, options)
    # The Cox family's own derivatives allow for censoring, which there costs almost nothing.
    elif options.censoring and not isinstance(family, cox.Cox):
        family = Censored(inner=family)
    if options.late_entry and not options.conditional:
        family = Truncated(inner=family, origin=options.origin)
    for link in (link for link in family.links[1:] if link.name == options.link):
        family = family.with_link(link) or Linked(inner=family, chosen=link)
    if options.horizon and options.horizon < math.inf:
        family = Restricted(inner=family, horizon=options.horizon)
    return family


def for_labels(classes: int) -> str:
    return binomial.Logistic.name if classes == 2 else multinomial.Multinomial.name


def automatic(distinct: list[Any], is_text: bool) -> str:
    """Return the family of an outcome with these values, where the user names none.

    Two numbers are classes only if they are the usual codes for no and yes.
    """
    is_coded = distinct in ([0, 1], [1, 2], [-1, 1])
    return for_labels(len(distinct)) if is_text or is_coded else gaussian.Gaussian.name


def implied(name: str, carried: str) -> str:
    """Return the family of rows that carry trials or a noise sd: the named one if it takes them."""
    takers = [each for each, family in FAMILIES.items() if carried in family.per_row]
    if name not in ("auto", *takers):
        raise CredoError(f"{carried} needs family={takers[0]!r}, not the {name} family.")
    return takers[0] if name == "auto" else name
