"""The families by name."""

from credo.errors import CredoError, listing, nearest
from credo.families.base import Family
from credo.families.binomial import Binomial, Logistic, Probit
from credo.families.counts import NegativeBinomial, Poisson
from credo.families.multinomial import Multinomial

_DISCRETE = {f.name: f for f in (Logistic(), Probit(), Binomial(), Poisson(), NegativeBinomial())}
DISCRETE_NAMES = tuple(_DISCRETE)
ALL_NAMES = ("gaussian", *DISCRETE_NAMES, "multinomial")


def require_known(name: object, known: tuple[str, ...]) -> None:
    if name not in known:
        raise CredoError(
            f"Unknown family {name!r}.{nearest(str(name), known)} Use one of {listing(known)}."
        )


def family_named(name: str, classes: int = 0) -> Family:
    """Any family but the Gaussian, whose factor is exact and needs no derivatives."""
    return Multinomial(classes) if name == "multinomial" else _DISCRETE[name]
