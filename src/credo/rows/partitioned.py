"""Rows in Dask partitions. Workers reduce their own partitions, and only the sums travel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from credo.arrays import slices
from credo.rows.sources import Rows, Source, Total, Visit, add
from credo.threads import using_cores

_FAN_IN = 8  # partitions' sums are added so many at a time, as in Dask's own reductions
_SHUFFLE_TASKS = ("diskshuffle", "taskshuffle", "p2pshuffle", "hashjoinp2p")  # in an array's graph


def is_dask(value: object) -> bool:
    return hasattr(value, "__dask_graph__")


def is_shuffled(value: Any) -> bool:
    """Whether the rows of a Dask collection may come in another order at every computation."""
    if not hasattr(value, "to_dask_array"):
        names = (
            (str(key[0] if isinstance(key, tuple) else key) for key in value.__dask_graph__())
            if is_dask(value)
            else ()
        )
        return any(word in name for name in names for word in _SHUFFLE_TASKS)
    steps = value.optimize(fuse=False).expr.walk()
    return any(word in type(step).__name__ for step in steps for word in ("Shuffle", "P2P"))


def _add_all(*totals: Any) -> Any:
    return reduce(add, totals)


def tree_sum(totals: list[Any]) -> Any:
    """The delayed sum of delayed values, added on the workers in a fixed order."""
    from dask.delayed import delayed

    while len(totals) > 1:
        totals = [delayed(_add_all)(*totals[run]) for run in slices(len(totals), _FAN_IN)]
    return totals[0]


def _in_fixed_order(rows: Rows) -> Rows:
    """A partition that comes from a shuffle has its rows in another order at every pass."""
    per_row = (rows.y, rows.weights, rows.offset, rows.trials, rows.censoring)
    keys: list[Any] = [values for values in per_row if values is not None]
    keys += [values for group in rows.groups for values in (group.codes, *group.values.T)]
    return rows[np.lexsort([rows.X @ np.cos(np.arange(rows.X.shape[1])), *keys])]


def _sweep_partition(rows: Rows, visit: Visit[Total], state: Any) -> tuple[Total, Any]:
    with using_cores(1):  # the scheduler already runs a task on every core
        return rows.sweep(visit, state)


@dataclass(frozen=True)
class Partitioned(Source):
    partitions: list[Any]  # each a delayed Rows

    def _visits(self, visit: Visit[Total], states: Any) -> list[Any]:
        from dask.delayed import delayed

        shared = delayed(visit, traverse=False)
        pairs = zip(self.partitions, states or [None] * len(self.partitions), strict=True)
        return [delayed(_sweep_partition)(rows, shared, state) for rows, state in pairs]

    def sweep(self, visit: Visit[Total], states: Any = None) -> tuple[Total, Any]:
        from dask.base import persist
        from dask.delayed import delayed

        ordered = Partitioned([delayed(_in_fixed_order)(rows) for rows in self.partitions])
        visits = ordered._visits(visit, states)  # a row's state must meet that row again
        total, *kept = persist(tree_sum([v[0] for v in visits]), *(v[1] for v in visits))
        return total.compute(), kept

    def reduce(self, visit: Callable[[Rows], Total], in_place: bool = False) -> Total:
        visits = self._visits(lambda rows, _: (visit(rows), None), None)
        total: Total = tree_sum([pair[0] for pair in visits]).compute()
        return total

    def peek(self, look: Callable[[Rows], Total]) -> Total:
        from dask.delayed import delayed

        seen: Total
        for partition in self.partitions:
            occupied, seen = delayed(lambda r: (r.repeats.any(), look(r)))(partition).compute()
            if occupied:
                break
        return seen
