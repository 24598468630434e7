"""Speed against peers, in one run. Arguments pick cases by name."""

import sys
import warnings

from benchmarks import against_estimators, against_formulas, scaling

CASES = [*against_estimators.CASES, *against_formulas.CASES, *scaling.CASES]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(
        "| case | credo | against | its cost | times faster | target |\n|---|---|---|---|---|---|"
    )
    for case in CASES:
        if not sys.argv[1:] or case.__name__ in sys.argv[1:]:
            case()
