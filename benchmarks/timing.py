"""Interleaved timing, peak memory, and the rows of the results table."""

import ctypes
import gc
import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Measured:
    seconds: float
    megabytes: float


def memory_status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def once(call, memory=True):
    """The time, and the peak resident memory above the starting level (Linux only; else NaN)."""
    memory = memory and Path("/proc/self/clear_refs").exists()
    if memory:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = memory_status("VmRSS")
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return Measured(seconds, memory_status("VmHWM") - before if memory else float("nan"))


def race(calls, budget=3.0):
    """Each call in turn, round after round: at least 3 rounds, or 1 for a call of over 8 s."""
    first = {name: once(call) for name, call in calls.items()}
    times = {name: [run.seconds] for name, run in first.items()}
    quick = [name for name, run in first.items() if run.seconds < 8]
    rounds = min(max(budget / sum(first[name].seconds for name in quick), 2), 200) if quick else 0
    for _ in range(int(rounds)):
        for name in quick:
            time.sleep(0.05 * (first[name].seconds > 0.05))  # BLAS threads spin after a call
            times[name].append(once(calls[name], memory=False).seconds)
    return {name: Measured(statistics.median(times[name]), first[name].megabytes) for name in calls}


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return "0"


def shown(run):
    return duration(run.seconds) + (f", {run.megabytes:,.0f} MB" if run.megabytes >= 1 else "")


def ratio_row(case, peer, ours, theirs, target):
    """`target` is the least speed-up wanted; below 1, it allows credo to be slower."""
    ratio = theirs.seconds / ours.seconds
    verdict = "" if target is None else f"{target:.3g}" + " **missed**" * (ratio < target)
    print(
        f"| {case} | {shown(ours)} | {peer} | {shown(theirs)} | {ratio:.3g} | {verdict} |",
        flush=True,
    )
