"""Sizes past which credo refuses to start. docs/limits.md explains each."""

from credo.errors import CredoError

MATRIX_BYTES = 2**31
MIXTURE_BYTES = 2**32
MODEL_FILE_BYTES = 2**33
MODEL_HEADER_BYTES = 2**28
CHECK_WORK = 1e10  # evaluations of a row's likelihood
REFINED_ELEMENTS = 2**27
FORMULA_CHARACTERS = 20_000
FORMULA_NESTING = 30
FORMULA_TERMS = 25_000
BASIS_COLUMNS = 200
CLASSES = 200
ORDERED_LEVELS = 30
FACTOR_ENTRIES = 2**25
CURVES = 50  # of one smooth
LEVELS = 2_000_000
RELATED_LEVELS = 3_000  # of a known covariance
VISITS, UNSTRUCTURED_VISITS = 100, 20  # of repeated measures
CELLS = 1_000  # of an average
RESULTS = 20_000
GRID_ROWS = 1_000_000
LEFT_OUT_LEVELS = 1_000
COPIES = 1_000  # of an imputed table
MIXTURE_CHOICES = 64
SEGMENTS = 1_000_000  # of fit_each
RUNS, STUDY_ROWS, STUDY_SIZES, LOOKS = 10_000_000, 10_000_000, 100, 1_000  # of simulate


def require_memory(elements: float, what: str, remedy: str, limit: int = MATRIX_BYTES) -> None:
    """Refuse, before allocating, float64 storage above the limit."""
    if 8 * elements > limit:
        raise CredoError(
            f"{what} would take {8 * elements / 2**30:,.1f} GiB of memory; "
            f"the limit is {limit / 2**30:g} GiB. {remedy}"
        )
