"""A file holds the precisions behind its covariances, and gives the same numbers back."""

import io

import numpy as np
import pandas as pd
import pytest

import credo


@pytest.mark.parametrize(
    ("formula", "settings", "most_bytes"),
    [
        ("y ~ x + (x | few)", {}, 500_000),
        ("y ~ s(x) + s(t)", {}, 300_000),
        ("y ~ ar1(t)", {}, 1_000_000),
        ("y ~ (1 | g) + (1 | h)", {}, 700_000),
        ("count ~ (1 | g) + (1 | h)", {"family": "poisson", "method": "laplace"}, 3_000_000),
    ],
)
def test_a_file_is_small_and_loses_nothing(formula, settings, most_bytes, random):
    rows = 200 if "ar1" in formula else 2400
    g, h = random.integers(300, size=(2, rows))
    data = pd.DataFrame({"g": g, "h": h, "few": g % 20, "t": np.arange(rows)})
    data["x"], effects = random.normal(size=rows), random.normal(0, 0.5, 300)
    a = effects[g] + effects[h] + effects[g % 20] * (1 + data["x"]) + np.sin(data["t"] / 9)
    data = data.assign(y=a + random.normal(0, 0.5, rows), count=random.poisson(np.exp(a / 2)))
    fit = credo.fit(formula, data, robust=False, **settings)
    fit.save(file := io.BytesIO())
    assert len(file.getvalue()) < most_bytes
    loaded = credo.load(io.BytesIO(file.getvalue()))
    for answer in (lambda f: f.summary(), lambda f: f.predict(data[:20], "link")):
        pd.testing.assert_frame_equal(answer(loaded), answer(fit), rtol=1e-12, atol=0)
    loaded.save(again := io.BytesIO())
    assert len(again.getvalue()) < most_bytes
