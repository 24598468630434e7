"""Interleaved timing, and peak memory."""

import ctypes
import gc
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

CREDO = "from credo.cli.main import main; main()"
_PRINT_PEAK = (
    "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read()"
    ".split('VmHWM:')[1].split()[0], file=sys.stderr))"
)
SLOW = 30
PAUSE = 0.25  # BLAS threads spin for a while after a call, and would slow the next one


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


def race(calls, check=None, budget=4.0):
    """A first round for memory and for `check`, then at least three timed rounds, call by call.

    A call of over half a minute keeps the time of its first round. A `Process` has its own memory.
    """
    first = {name: once(call) for name, call in calls.items()}
    if check:
        check()
    quick = [name for name, run in first.items() if run.seconds < SLOW]
    times = {name: [] if name in quick else [run.seconds] for name, run in first.items()}
    one_round = sum(first[name].seconds for name in quick) or budget
    for _ in range(int(min(max(budget / one_round, 3), 500))):
        for name in quick:
            time.sleep(PAUSE * (first[name].seconds > 0.05))
            times[name].append(once(calls[name], memory=False).seconds)
    peaks = {name: getattr(calls[name], "megabytes", run.megabytes) for name, run in first.items()}
    return {name: Measured(statistics.median(times[name]), peaks[name]) for name in calls}


class Process:
    """A call that runs Python code in a new process, and keeps its whole peak memory."""

    def __init__(self, code, *arguments):
        self.command = [sys.executable, "-c", f"{_PRINT_PEAK}; {code}", *arguments]

    def __call__(self):
        finished = subprocess.run(self.command, check=True, capture_output=True)
        self.megabytes = int(finished.stderr.split()[-1]) / 1024


def in_r(data, package, call, repeats=1):
    """The median seconds of R's fitting call alone, on the table as `d`."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "table.csv", index=False)
        script = f"library({package}); d <- read.csv('{path}', stringsAsFactors=TRUE); "
        script += f"cat(median(replicate({repeats}, system.time({call})[[3]])))"
        command = [os.environ.get("RSCRIPT", "Rscript"), "-e", script]
        return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
