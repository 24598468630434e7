"""Run independent tasks on all cores, or on a Dask cluster, with the same results either way."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from time import monotonic
from typing import TypeVar

from credo.progress import Progress
from credo.threads import using_cores

Task = TypeVar("Task")
Result = TypeVar("Result")

_WORTH_PROCESSES = 4.0  # seconds of work left, from which starting them pays


def _on_one_core(work: Callable[[Task], Result], task: Task) -> Result:
    with using_cores(1):
        return work(task)


def each_result(
    work: Callable[[Task], Result], tasks: Iterable[Task], count: int, n_jobs: int, doing: str
) -> Iterator[Result]:
    """Yield the results in order. Tasks run here until it is clear that the rest will take long.

    Within `joblib.parallel_config(backend="dask")`, they all run on that cluster.
    """
    import joblib

    tasks, progress, done, began = iter(tasks), Progress(doing), 0, monotonic()
    is_chosen = type(joblib.parallel.get_active_backend()[0]).__name__ != "LokyBackend"
    for task in () if is_chosen else tasks:
        yield _on_one_core(work, task)
        progress.report(f"{(done := done + 1) / count:.0%} done")
        left = (elapsed := monotonic() - began) / done * (count - done)
        if (
            elapsed > _WORTH_PROCESSES / 8
            and left > _WORTH_PROCESSES
            and joblib.effective_n_jobs(n_jobs) > 1
        ):
            break
    else:
        if not is_chosen:
            return
    with joblib.Parallel(n_jobs, batch_size=1) as pool:
        # A few at a time, so that neither tasks nor results pile up.
        while part := list(islice(tasks, 16 * joblib.effective_n_jobs(n_jobs))):
            yield from pool(joblib.delayed(_on_one_core)(work, task) for task in part)
            progress.report(f"{(done := done + len(part)) / count:.0%} done")
