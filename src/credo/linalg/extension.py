"""New Gaussian values, given older ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from credo.arrays import Array, Matrix, floats


@dataclass(frozen=True, eq=False)
class Extension:
    """The new values are `lever` times the old ones, plus noise.

    Each value's noise is `sds` times a standard normal, plus `carried` times the noise of the value
    that lies `lag` places before it.
    """

    sds: Array
    lever: Matrix | None = None
    carried: Array | None = None
    lag: int = 1

    def noise(self, white: Array, transposed: bool = False) -> Array:
        """Return the root of the noise's covariance, or its transpose, times these columns."""
        from scipy.linalg.lapack import dtbtrs

        found = white if transposed else self.sds[:, None] * white
        if self.carried is not None and white.size:
            band = np.zeros((self.lag + 1, len(self.sds)))
            band[0], band[-1, : -self.lag] = 1.0, -self.carried[self.lag :]
            found = floats(dtbtrs(band, found, "L", "NT"[transposed])[0])
        return self.sds[:, None] * found if transposed else found

    def values(self, old: Array, white: Array) -> Array:
        return self.noise(white) + (0.0 if self.lever is None else self.lever @ old)

    @cached_property
    def variances(self) -> Array:
        """The variance of each value's noise."""
        carried = None if self.carried is None else self.carried**2
        squared = replace(self, carried=carried, sds=self.sds**2)
        return squared.noise(np.ones((len(self.sds), 1)))[:, 0]
