"""The families by name."""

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
    hurdle_amounts,
    location,
    multinomial,
    ordinal,
    tweedie,
    zeros,
)
from credo.families.adapted import Adapted
from credo.families.base import Family
from credo.families.general import General
from credo.families.options import FamilyOptions
from credo.families.univariate import Univariate

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        gaussian.Gaussian,
        binomial.Logistic,
        binomial.Probit,
        binomial.Binomial,
        beta_binomial.BetaBinomial,
        counts.Poisson,
        counts.NegativeBinomial,
        gamma.Gamma,
        multinomial.Multinomial,
        ordinal.Ordinal,
        location.StudentT,
        beta.Beta,
        tweedie.Tweedie,
        location.Weibull,
        location.Lognormal,
        cox.Cox,
        zeros.ZeroInflatedPoisson,
        zeros.ZeroInflatedNegativeBinomial,
        zeros.HurdlePoisson,
        zeros.HurdleNegativeBinomial,
        hurdle_amounts.HurdleGamma,
        hurdle_amounts.HurdleLognormal,
    )
}


def general_form(family: Family, options: FamilyOptions = FamilyOptions()) -> General:  # noqa: B008
    if isinstance(family, General):
        return family
    if isinstance(family, Univariate):
        return Adapted(plain=family)
    if family.is_exact and family.parameters:
        return location.Normal()
    asked = [*["link"] * bool(options.link), *options.censoring, *options.further][0]
    which = "With a known noise_sd, the" if family.is_exact else "The"
    raise CredoError(f"{which} {family.name} family takes no {asked!r}. Leave it out.")


def family_named(
    name: str, classes: int = 0, noise_sd: float | None = None, options: FamilyOptions | None = None
) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise CredoError(
            f"Unknown family {name!r}.{nearest(str(name), FAMILIES)} Use one of "
            f"{listing(FAMILIES, 30)}."
        )
    family, options = FAMILIES[name].of(classes, noise_sd), options or FamilyOptions()
    if options.power is not None and not isinstance(family, tweedie.Tweedie):
        raise CredoError(f"power belongs to the tweedie family, not the {name}. Leave it out.")
    if isinstance(family, binomial.Logistic) and options.link == binomial.Probit.name:
        family = binomial.Probit()
    usual = options.link in (None, *family.links[:1]) and not (
        options.further or options.censoring or options.horizon
    )
    return (
        family
        if usual and not family.general
        else general_form(family, options).with_options(options)
    )


def for_labels(classes: int) -> str:
    return binomial.Logistic.name if classes == 2 else multinomial.Multinomial.name


def automatic(distinct: list[Any], is_text: bool) -> str:
    """The family of an outcome with these values, where the user names none.

    Two numbers are classes only if they are the usual codes for no and yes.
    """
    is_coded = distinct in ([0, 1], [1, 2], [-1, 1])
    return for_labels(len(distinct)) if is_text or is_coded else gaussian.Gaussian.name


def implied(name: str, carried: str) -> str:
    """The family of rows that carry trials or a noise sd: the named one if it takes them."""
    takers = [each for each, family in FAMILIES.items() if carried in family.per_row]
    if name not in ("auto", *takers):
        raise CredoError(f"{carried} needs family={takers[0]!r}, not the {name} family.")
    return takers[0] if name == "auto" else name
