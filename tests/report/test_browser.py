"""The report, in Chromium. Run with `make test-browser`."""

import shutil

import numpy as np
import pandas as pd
import pytest

import credo
from credo.analysis.report_page import report_page

pytestmark = pytest.mark.browser
HOSTILE = "<script>document.title='ran'</script>"


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_fits_the_screen_and_keeps_text_as_text(tmp_path, width):
    from playwright.sync_api import sync_playwright

    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.normal(size=90), "g": ["plain", HOSTILE, "$\\frac$"] * 30})
    data["y"] = data["x"] + random.normal(size=90)
    page_file = tmp_path / "report.html"
    page_file.write_text(report_page(credo.fit("y ~ x + g", data), data, 0.95), encoding="utf-8")
    with sync_playwright() as playwright:
        executable = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=executable)
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].filter(i => i.naturalWidth > 0).length") == 6
        assert HOSTILE in page.inner_text("table.numbers")
        assert page.title() == "y ~ x + g"
        assert page.inner_text("#verdict").startswith("OK")
        assert [url for url in requests if not url.startswith("data:")] == [page_file.as_uri()]
        browser.close()
