"""The models that `Mixture` priors choose among."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from math import prod

from credo import limits
from credo.errors import CredoError
from credo.model.specification import Specification
from credo.priors.coefficients import Mixture


def mixtures(spec: Specification) -> dict[str, Mixture]:
    """Return them by their key in `prior`."""
    given = spec.prior if isinstance(spec.prior, Mapping) else {"*": spec.prior}
    return {key: prior for key, prior in given.items() if isinstance(prior, Mixture)}


def choices(spec: Specification) -> list[tuple[float, Specification]]:
    """Return the prior weight and the model of each choice. The last mixture varies fastest."""
    if not (found := mixtures(spec)):
        return [(1.0, spec)]
    if (count := prod(len(own.components) for own in found.values())) > limits.MIXTURE_CHOICES:
        raise CredoError(
            f"The Mixture priors give {count:,} combinations of components, and each needs a fit. "
            f"The limit is {limits.MIXTURE_CHOICES}. Use fewer components."
        )
    others = dict(spec.prior) if isinstance(spec.prior, Mapping) else {}
    return [
        (
            prod(weight for weight, _ in chosen),
            replace(
                spec, prior=others | {key: own for key, (_, own) in zip(found, chosen, strict=True)}
            ),
        )
        for chosen in product(*(own.components for own in found.values()))
    ]
