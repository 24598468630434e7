"""This checkout's speed against another's: `python -m benchmarks.against_release ../old/src`.

Each has a process of its own, and they take turns. Both need the kernel built, or neither.
"""

import os
import statistics
import subprocess
import sys
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import reference
from benchmarks.tables import duration

ESTIMATORS = {
    "linear 1,000,000 x 100": ("gaussian", 10**6, 100),
    "linear 50,000 x 1,000": ("gaussian", 50_000, 1000),
    "linear 500 x 8": ("gaussian", 500, 8),
    "logistic 1,000,000 x 100": ("logistic", 10**6, 100),
    "logistic 1,000,000 x 20": ("logistic", 10**6, 20),
    "logistic 500 x 8": ("logistic", 500, 8),
    "Poisson 1,000,000 x 50": ("poisson", 10**6, 50),
}
FORMULAS = {
    "pima": ("diabetes ~ .", {}),
    "endometrial": ("HG ~ NV + PI + EH", {}),
    "sonar": ("y ~ .", {}),
    "diamonds": ("log(price) ~ log(carat) + cut + color + clarity", {}),
    "sleepstudy": ("Reaction ~ Days + (Days | Subject)", {}),
    "penicillin": ("diameter ~ (1 | plate) + (1 | sample)", {}),
    "cbpp": ("incidence ~ C(period) + (1 | herd)", {"trials": "size"}),
    "contraception": ("use ~ age + urban + (1 | district)", {}),
}


@cache
def _call(name):
    import credo

    _call.cache_clear()  # one table in memory at a time
    if name in FORMULAS:
        (formula, options), data = FORMULAS[name], reference.table(name)
        return lambda: credo.fit(formula, data, **options).summary()
    (family, rows, columns), random = ESTIMATORS[name], np.random.default_rng(0)
    X = random.standard_normal((rows, columns))
    a = X @ random.normal(0, columns**-0.5, columns)
    model, y = {
        "gaussian": (credo.BayesianLinearRegression(), a + random.standard_normal(rows)),
        "logistic": (credo.BayesianLogisticRegression(), random.logistic(size=rows) < a),
        "poisson": (credo.BayesianGLM(), random.poisson(np.exp(a / 2))),
    }[family]
    return lambda: model.fit(X, y).posterior_.std()


def _serve():
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        call, start = _call(line.strip()), time.perf_counter()
        call()
        print(time.perf_counter() - start, flush=True)


def _timed(worker, name):
    print(name, file=worker.stdin, flush=True)
    seconds = float(worker.stdout.readline())
    time.sleep(0.2 * (seconds > 0.05))  # BLAS threads spin for a while after a call
    return seconds


def main(other, wanted):
    command = [sys.executable, "-m", "benchmarks.against_release"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [
        subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(source)}, **pipes)
        for source in (Path(__file__).parents[1] / "src", Path(other).resolve())
    ]
    print("| case | this | the other | ratio of times |\n|---|---|---|---|")
    for name in wanted or (*ESTIMATORS, *FORMULAS):
        first = sum(_timed(worker, name) for worker in workers) and _timed(workers[0], name)
        rounds = [
            [_timed(w, name) for w in workers] for _ in range(int(np.clip(1 / first, 7, 200)))
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"| {name} | {duration(ours)} | {duration(theirs)} | {ours / theirs:.2f} |", flush=True
        )
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:]) if sys.argv[1:] else _serve()
