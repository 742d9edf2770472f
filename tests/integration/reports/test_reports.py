import os
import shutil
from pathlib import Path

import pytest

from testbed.nights import steady, timed, write_night
from tests.environment import ROOT, unavailable
from tests.large_record import HOSTILE, write_large_record


@pytest.fixture
def large_record():
    return write_large_record()


@pytest.fixture
def browser(tmp_path):
    from selenium import webdriver

    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        unavailable("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = [
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "disable-quic",
        "no-first-run",
    ]
    for flag in ["headless", "disable-gpu", "window-size=1200,900", f"user-data-dir={tmp_path}/profile", *quiet]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver, env={**os.environ, "TMPDIR": "/tmp"})) as opened:
        yield opened


def test_html_in_a_browser(qnnval, large_record, browser):
    assert qnnval("report", large_record, "-o", "report.html").status == 0
    assert Path("report.html").stat().st_size < 1_000_000
    browser.get(Path("report.html").absolute().as_uri())

    def count(selector):
        return len(browser.find_elements("css selector", selector))

    assert (browser.title, count("script, [src], link"), count("#matrix tr")) == ("qnnval: FAIL", 0, 18)
    assert count("*") < 5000
    assert HOSTILE in browser.find_element("tag name", "body").text
    assert "ticket 12 | <b>" in browser.find_element("id", "waivers").text
    latency = browser.find_element("id", "test-17")
    assert not latency.is_displayed()
    browser.find_element("link text", "latency: pass").click()
    captions = [caption.text for caption in latency.find_elements("tag name", "figcaption")]
    assert captions == ["Latency over time", "NPU temperature", "Distribution of steady samples"]
    assert count("figure") == 17 + 3 + 1


def test_a_history_in_a_browser(qnnval, browser):
    for night, milliseconds in enumerate([4, 4, 4, 6]):
        result = timed(steady(milliseconds), sdk=f"v2.{46 + milliseconds}.0.1", background=HOSTILE)
        write_night(Path("results"), night, {HOSTILE: [result]})
    assert qnnval("history", "results", "--max-drift", 0.1, "-o", "history.html").status == 1
    browser.get(Path("history.html").absolute().as_uri())
    assert browser.find_elements("css selector", "script, [src], link, img") == []
    assert browser.find_element("tag name", "h2").text == f"{HOSTILE} on phone (SM8650)"
    median = browser.find_element("class name", "series")
    assert HOSTILE in median.find_element("tag name", "figcaption").text
    assert "SDK 2.50.0 to 2.52.0" in median.text
    assert median.find_element("css selector", "figure > svg .alarm").get_attribute("d").count("M") == 1


def test_the_overview_of_a_search_and_of_layers_alone(qnnval, browser):
    assert qnnval("report", ROOT / "tests/stored/record-2-search.json", "-o", "report.html").status == 0
    browser.set_window_size(500, 800)
    browser.get(Path("report.html").absolute().as_uri())
    assert "layers alone: " in browser.find_element("id", "matrix").text
    cells = browser.find_elements("css selector", "#matrix td:nth-child(2)")
    assert {cell.value_of_css_property("overflow-wrap") for cell in cells} == {"normal"}
