"""The early look at whether a sparse factor would fill in, and Ctrl-C during a long call."""

import _thread
import signal
import threading

import numpy as np
import pytest
from scipy import sparse

from credo.linalg.crowding import dense_block
from credo.linalg.pattern import Pattern
from credo.threads import interruptibly

MOST = 400


def graph_of(*factors):
    """Return the graph of the levels that meet in some row."""
    parts = [sparse.coo_array((np.ones(len(f)), (np.arange(len(f)), f))) for f in factors]
    rows = sparse.hstack(parts, format="csr")
    return sparse.csr_array(rows.T @ rows + sparse.eye_array(rows.shape[1])).sign()


def test_the_block_of_widely_crossed_factors_is_foreseen(random):
    graph = graph_of(*random.integers(1500, size=(2, 12_000)))
    assert dense_block(graph, MOST) == pytest.approx(Pattern.of(graph).counts.max(), rel=0.25)


def test_factors_that_stay_sparse_are_let_through(random):
    pupils, cells = random.integers(6000, size=60_000), np.arange(80 * 80).reshape(80, 80)
    nested = graph_of(pupils, pupils // 20, random.integers(10, size=60_000))
    few_items = graph_of(pupils, random.integers(300, size=60_000))
    steps = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=cells.shape)
    for graph in (nested, few_items, sparse.csr_array(sparse.kron(steps, steps)).sign()):
        assert Pattern.of(graph).counts.max() < MOST
        assert dense_block(graph, MOST) == 0


def test_a_long_call_gives_way_to_ctrl_c():
    released = threading.Event()

    def long_call():
        _thread.interrupt_main()
        released.wait(60)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("Only the main thread hears of Ctrl-C.")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        interruptibly(long_call, np.inf)
    signal.signal(signal.SIGINT, before)
    released.set()
    assert interruptibly(lambda: 7, np.inf) == 7
    with pytest.raises(ZeroDivisionError):
        interruptibly(lambda: 1 / 0, np.inf)
