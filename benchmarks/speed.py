"""Speed against peers, in one run. Arguments pick the cases whose names contain them."""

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
        if not sys.argv[1:] or any(word in case.__name__ for word in sys.argv[1:]):
            case()
