"""Say how long work is going, through the logger "credo", which by default prints to stderr."""

import logging
from time import monotonic

_QUIET_SECONDS = 10.0  # before the first report, and between reports


class Progress:
    def __init__(self, task: str, advice: str = "") -> None:
        self.task, self.advice = task, advice
        self.began = self.told = monotonic()

    def report(self, state: str) -> None:
        """The advice goes with the first report only."""
        if (now := monotonic()) - self.told >= _QUIET_SECONDS:
            line = f"credo is {self.task}: {state} after {now - self.began:.0f} s. {self.advice}"
            self.told, self.advice = now, ""
            logging.getLogger("credo").warning(line.rstrip())
