"""Hold BLAS to one thread during a call, and leave it as it was found.

Only the thread that lowered a count puts it back. MKL and OpenMP builds have a count for each
thread. Other builds have one for the process, which threadpoolctl lets one thread at a time set.
"""

import os
import threading
from functools import cache
from typing import Any, NamedTuple

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController


class _Libraries(NamedTuple):
    by_thread: list[Any]
    by_process: list[Any]
    no_limit: Any  # on no library


@cache
def _libraries() -> _Libraries:
    # Finding the libraries takes milliseconds; setting them takes microseconds.
    controller = ThreadpoolController()
    found = controller.select(user_api="blas").lib_controllers
    by_thread = [
        library
        for library in found
        if library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"
    ]
    by_process = [library for library in found if library not in by_thread]
    return _Libraries(by_thread, by_process, controller.select(user_api=[]).limit())


def limit_helper() -> None:
    """Limit BLAS in a new thread of credo's own, which starts with the default count."""
    for library in _libraries().by_thread:
        library.set_num_threads(1)


class Hold:
    """One call's hold. `available` is how many threads BLAS had before credo lowered it."""

    lock = threading.Lock()
    running: "list[Hold]" = []  # noqa: RUF012  (shared by design)
    owner: "Hold | None" = None  # of the counts that belong to the process

    def __init__(self) -> None:
        self.thread, libraries = threading.get_ident(), _libraries()
        with Hold.lock:
            self.found = {library: library.get_num_threads() for library in libraries.by_thread}
            Hold.running.append(self)
            self._take_over()
            assert Hold.owner is not None
            counts = Hold.owner.found | self.found
        self.available: int = min(counts.values()) if counts else os.cpu_count() or 1

    def _set(self, most: float) -> None:
        with _libraries().no_limit:  # leaving any limit gives up the sole right to set counts
            for library, found in self.found.items():
                if found > 1:
                    library.set_num_threads(min(most, found))

    def _take_over(self) -> None:
        if Hold.owner is None:
            Hold.owner = self
            self.found |= {lib: lib.get_num_threads() for lib in _libraries().by_process}
        self._set(1)

    def renew(self) -> None:
        """Hold BLAS again, if the call that held it for the process has ended."""
        if Hold.owner is None and self.thread == threading.get_ident():
            with Hold.lock:
                self._take_over()

    def allow(self, threads: int) -> None:
        self.renew()
        if self.thread == threading.get_ident():
            with Hold.lock:
                self._set(threads)

    def release(self) -> None:
        with Hold.lock:
            self._set(float("inf"))
            Hold.running[:] = [other for other in Hold.running if other is not self]
            if Hold.owner is self:
                Hold.owner = None


def _after_fork() -> None:
    """The threads that were fitting do not exist in the child."""
    Hold.lock.release()
    if Hold.owner is not None:
        Hold.owner.found = {lib: Hold.owner.found[lib] for lib in _libraries().by_process}
        Hold.owner.release()
    Hold.running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=Hold.lock.acquire, after_in_parent=Hold.lock.release, after_in_child=_after_fork
    )
