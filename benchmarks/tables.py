"""The tables of docs/speed.md."""

from math import isnan

RATIOS = ("case", "credo", "against", "its cost", "times faster")
GROWTH = ("case", "cost", "with ten times the rows", "time grows by", "memory grows by")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def header(names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def duration(seconds):
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1])
    return f"{figure(seconds / size)} {unit}"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def shown(run):
    if isnan(run.megabytes):
        return duration(run.seconds)
    memory = "under 1" if run.megabytes < 1 else f"{run.megabytes:,.0f}"
    return f"{duration(run.seconds)}, {memory} MB"


def ratio_row(case, peer, ours, theirs):
    row(case, shown(ours), peer, shown(theirs), figure(theirs.seconds / ours.seconds))


def growth_row(case, small, large):
    memory = max(large.megabytes, 1) / max(small.megabytes, 1)
    row(case, shown(small), shown(large), figure(large.seconds / small.seconds), f"{memory:.2g}")
