"""Tasks shared between the caller and its helpers."""

import threading
import time

import pytest

from credo.threads import in_order, using_cores


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("cores", [1, 2, 5])
def test_each_task_runs_once_on_no_more_threads_than_allowed(cores, small, random):
    pauses, ran = random.random(40) / 500, []

    def work(task):
        time.sleep(pauses[task])
        ran.append((task, threading.get_ident()))
        return -task

    with using_cores(cores):
        assert list(in_order(work, range(40), small)) == [-task for task in range(40)]
    tasks, used = zip(*ran, strict=True)
    assert sorted(tasks) == list(range(40))
    assert len(set(used)) <= cores


def test_large_results_do_not_pile_up():
    begun = []
    with using_cores(3):
        for task in in_order(lambda task: begun.append(task) or task, range(30), small=False):
            time.sleep(0.002)
            assert max(begun) <= task + 3


def test_the_earliest_task_names_the_error_though_a_later_one_fails_first():
    later_failed = threading.Event()

    def work(task):
        if task == 0:
            later_failed.wait(2)
        later_failed.set()
        raise ValueError(f"task {task}")

    with using_cores(2), pytest.raises(ValueError, match="task 0"):
        list(in_order(work, range(4)))


def test_a_pass_inside_a_task_stays_on_its_thread():
    def work(_):
        inner = in_order(lambda _: time.sleep(0.001) or threading.get_ident(), range(4))
        return set(inner) == {threading.get_ident()}

    with using_cores(2):
        assert all(in_order(work, range(8)))
