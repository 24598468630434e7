"""Speed against peers, in one run. Arguments pick cases by name."""

import sys
import warnings

from benchmarks import (
    against_estimators,
    against_formulas,
    against_itself,
    corners,
    production,
    scaling,
    tables,
)

SECTIONS = [
    (tables.RATIOS, against_estimators.CASES),
    (tables.RATIOS, against_formulas.CASES),
    (tables.RATIOS, corners.CASES),
    (tables.RATIOS, against_itself.CASES),
    (tables.RATIOS, production.CASES),
    (tables.GROWTH, scaling.CASES),
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    known = [case.__name__ for _, cases in SECTIONS for case in cases]
    wanted = sys.argv[1:] or known
    if set(wanted) - set(known):
        sys.exit(f"The cases are: {' '.join(known)}")
    for names, cases in SECTIONS:
        if chosen := [case for case in cases if case.__name__ in wanted]:
            tables.header(names)
        for case in chosen:
            case()
    if production.FINDINGS:
        tables.header(production.QUALITY)
    for finding in production.FINDINGS:
        tables.row(*finding)
