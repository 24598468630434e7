"""Each row's chance of being a case, given how many cases its matched set has."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from credo.arrays import Array
from credo.families.base import Family
from credo.posterior.base import Distribution
from credo.posterior.draws import Draws
from credo.posterior.posterior import Posterior
from credo.predictive.gapped import Gapped
from credo.predictive.of_draws import OfDraws
from credo.rows.sources import Rows
from credo.rows.units import whole_units
from credo.threads import in_order


class _BySet(OfDraws):
    """The rows come set by set, and no block splits one."""

    def _blocks(self, work: Callable[[slice], Any]) -> list[Any]:
        blocks = whole_units(np.asarray(self._rows.units), self._block_rows)
        edges = np.cumsum([0, *map(len, blocks)]).tolist()
        return list(in_order(work, [slice(*ends) for ends in pairwise(edges)]))


def chances(posterior: Posterior, rows: Rows, family: Family) -> Distribution:
    def of_draws(a: Array, own: Rows, _: Draws) -> Array:
        return family.mean(a, own.renumbered().outcomes[:, None])

    order = np.argsort(np.asarray(rows.units), kind="stable")
    return Gapped(_BySet(posterior, rows[order], of_draws), order, len(rows))
