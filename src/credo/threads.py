"""Share the cores between credo's row blocks and BLAS."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, ContextVar
from functools import partial
from threading import Thread, current_thread, main_thread
from typing import TypeVar

from credo import blas

Task = TypeVar("Task")
Result = TypeVar("Result")

LARGE_MATRIX = 400  # from this size on, a factorisation gains from BLAS's own threads
_SLOW_MATRIX = 2500  # and from this, it may take over a second
_GLANCE = 0.2  # seconds between looks for Ctrl-C, on systems where that does not end a wait


class _Cores:
    """The threads that one call may use. Its passes share them, as starting one is slow."""

    def __init__(self, count: int, hold: blas.Hold | None = None) -> None:
        self.count, self.hold = count, hold
        self.pools: dict[int, ThreadPoolExecutor] = {}

    def pool(self, workers: int) -> ThreadPoolExecutor:
        if workers not in self.pools:
            self.pools[workers] = ThreadPoolExecutor(workers, initializer=blas.limit_helper)
        return self.pools[workers]

    def close(self) -> None:
        for pool in self.pools.values():
            pool.shutdown(cancel_futures=True)


_cores: ContextVar[_Cores | None] = ContextVar("cores", default=None)


@contextmanager
def using_cores(n_jobs: int | None = None) -> Iterator[_Cores]:
    """Hold BLAS to one thread, and let passes over rows use `n_jobs` threads.

    The default is the caller's own BLAS limit, which joblib and Dask lower in their workers.
    """
    # Dask's threads inherit their caller's context, and must still be able to ask for one core.
    if (cores := _cores.get()) is not None and (n_jobs != 1 or cores.count == 1):
        if cores.hold:
            cores.hold.renew()
        yield cores
        return
    hold = blas.Hold()
    wanted = hold.available if n_jobs is None else n_jobs + (n_jobs < 0) * (hold.available + 1)
    token = _cores.set(cores := _Cores(max(wanted, 1), hold))
    try:
        yield cores
    finally:
        _cores.reset(token)
        hold.release()
        cores.close()


def _workers() -> int:
    """Fits that run at once in this process share the cores."""
    cores = _cores.get()
    return 1 if cores is None else max(cores.count // max(len(blas.Hold.running), 1), 1)


def threaded_blas(size: int) -> AbstractContextManager[None]:
    """Give the cores back to BLAS for algebra on a matrix of this size, if it is large."""
    return nullcontext() if size < LARGE_MATRIX or _workers() == 1 else _released_to_blas()


@contextmanager
def _released_to_blas() -> Iterator[None]:
    cores = _cores.get()
    assert cores
    assert cores.hold
    cores.hold.allow(_workers())
    try:
        yield
    finally:
        cores.hold.allow(1)


def interruptibly(call: Callable[[], Result], size: float) -> Result:
    """Make a long call to compiled code on another thread, so that this one can notice Ctrl-C.

    `size` is that of a matrix. An interrupted call runs on in the background until it ends.
    """
    if size < _SLOW_MATRIX or current_thread() is not main_thread():
        return call()
    result: Future[Result] = Future()

    def work() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    Thread(target=work, daemon=True).start()
    while not wait([result], _GLANCE).done:
        pass
    return result.result()


def _alone(work: Callable[[Task], Result], task: Task) -> Result:
    _cores.set(_Cores(1))
    return work(task)


def _beside_helpers(
    pool: ThreadPoolExecutor, calls: list[Callable[[], Result]]
) -> Iterator[Result]:
    """The caller does tasks that no helper has begun, as a waiting thread is slow to wake."""
    futures = deque(pool.submit(call) for call in calls)
    for first in range(len(calls)):
        for place in range(len(futures)):
            if futures[0].done():
                break
            if futures[place].cancel():
                futures[place] = Future()
                try:
                    futures[place].set_result(calls[first + place]())
                except Exception as error:  # an earlier task's error comes first
                    futures[place].set_exception(error)
        yield futures.popleft().result()


def _few_at_once(
    pool: ThreadPoolExecutor, calls: list[Callable[[], Result]], count: int
) -> Iterator[Result]:
    running: deque[Future[Result]] = deque()
    for call in calls:
        running.append(pool.submit(call))
        if len(running) > count:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def in_order(
    work: Callable[[Task], Result], tasks: Sequence[Task], small: bool = True
) -> Iterator[Result]:
    """Each task's result, in the tasks' order. Unless results are `small`, few wait at any time."""
    if len(tasks) == 1:
        yield work(tasks[0])
        return
    with using_cores() as cores:
        if (workers := _workers()) == 1:
            yield from map(work, tasks)
            return
        calls: list[Callable[[], Result]]
        calls = [partial(Context().run, _alone, work, task) for task in tasks]
        if small:
            yield from _beside_helpers(cores.pool(workers - 1), calls)
        else:
            yield from _few_at_once(cores.pool(workers), calls, workers)


def reading_ahead(items: Iterator[Result]) -> Iterator[Result]:
    """Each next item is made on another thread, while the caller works on the last."""
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, items, None)
        while (item := ahead.result()) is not None:
            ahead = pool.submit(next, items, None)
            yield item
