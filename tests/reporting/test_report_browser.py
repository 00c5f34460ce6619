"""The page of `riskmc report` in headless Chromium. The test is skipped unless that is on PATH."""

import shutil

import pytest

import riskmc
from support.helpers import ROOT

BROWSER_COMMANDS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
BROWSER_PATH = next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)
PHONE_WIDTH = 390
LAPTOP_WIDTH = 1280
VIEWPORT_HEIGHT = 800
LONG_MARKUP = "<script>console.error(1)</script><img src=missing.png>" + "W" * 80


@pytest.mark.skipif(BROWSER_PATH is None, reason="Chromium is not installed")
def test_page_loads_without_request_console_error_or_horizontal_overflow(tmp_path):
    sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright
    path = tmp_path / "report.html"
    rename = {"gamma_eb": LONG_MARKUP, "coverage": LONG_MARKUP}
    table_path = ROOT / "results" / "baselines" / "rates.parquet"
    riskmc.report(table_path, path, value=["risk_ratio", "coverage"], title=LONG_MARKUP, rename=rename)
    requested_urls = []
    errors = []
    figure_widths = {}
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER_PATH) as browser:
        for width in (PHONE_WIDTH, LAPTOP_WIDTH):
            page = browser.new_page(viewport={"width": width, "height": VIEWPORT_HEIGHT})
            page.on("request", lambda request: requested_urls.append(request.url))
            # The console also reports each request that the Content-Security-Policy blocks.
            page.on("console", lambda message: errors.append(message.text))
            page.on("pageerror", lambda error: errors.append(error.message))
            page.goto(path.as_uri())
            page.get_by_text("Verdicts").click()
            assert page.locator("details table").is_visible()
            assert page.title() == page.inner_text("h1") == LONG_MARKUP
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            figure_widths[width] = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert requested_urls == [path.as_uri()] * 2
    assert not errors
    assert 0 < min(figure_widths[PHONE_WIDTH]) <= max(figure_widths[PHONE_WIDTH]) <= PHONE_WIDTH
    assert min(figure_widths[LAPTOP_WIDTH]) > PHONE_WIDTH
