import os

import numpy as np
import pytest
from hypothesis import settings

from benchmarks import reference

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def shared():
    """The folder of public data and of other tools' results, which is not part of the project."""
    if not reference.SHARED.is_dir():
        pytest.skip("no reference data: set CREDO_SHARED")
    return reference
