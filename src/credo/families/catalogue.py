"""The families by name."""

from credo.errors import CredoError, listing, nearest
from credo.families import binomial, counts, gamma, gaussian, multinomial
from credo.families.base import Family

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        gaussian.Gaussian,
        binomial.Logistic,
        binomial.Probit,
        binomial.Binomial,
        counts.Poisson,
        counts.NegativeBinomial,
        gamma.Gamma,
        multinomial.Multinomial,
    )
}


def family_named(name: str, classes: int = 0, noise_sd: float | None = None) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise CredoError(
            f"Unknown family {name!r}.{nearest(str(name), FAMILIES)} Use one of "
            f"{listing(FAMILIES)}."
        )
    return FAMILIES[name].of(classes, noise_sd)


def for_labels(classes: int) -> str:
    return binomial.Logistic.name if classes == 2 else multinomial.Multinomial.name


def automatic(distinct: int, is_text: bool) -> str:
    """The family of an outcome with so many distinct values, where the user names none."""
    return for_labels(distinct) if is_text or distinct == 2 else gaussian.Gaussian.name


def implied(name: str, carried: str) -> str:
    """The family of rows that carry trials or a noise sd: the named one if it takes them."""
    takers = [each for each, family in FAMILIES.items() if carried in family.per_row]
    if name not in ("auto", *takers):
        raise CredoError(f"{carried} needs family={takers[0]!r}, not the {name} family.")
    return takers[0] if name == "auto" else name
