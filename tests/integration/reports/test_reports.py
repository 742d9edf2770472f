import os
import shutil
from pathlib import Path

import pytest

from pytest_qnnval.accuracy.difference import Difference
from pytest_qnnval.artifacts.manifest import Estimate, Traffic
from pytest_qnnval.config.settings import P_POINTS
from pytest_qnnval.errors import Verdict
from pytest_qnnval.records.results import Divergence, Point, Reading, Sweep, Waiver, WaiverUse
from tests.environment import unavailable
from tests.results import binary, comparison, latency, write_record

HOSTILE = "<script>document.title='pwned'</script>"
WAIVED = WaiverUse(
    Waiver(model="net", sdk="2.51", reason="ticket 12 | <b>", max_ulps=1), "applied", "it accepts 1 of 1"
)


def failing(p):
    def diverged(position):
        difference = Difference(1, 9, (0,), "1", "2", 1, "step", 60 - position / 50, 0.9)
        return Divergence(
            layer=f"layer{position}", pair="layers", position=position, difference=difference, origin=position == 100
        )

    layers = {f"layer{number}": "0" * 32 for number in range(2000)}
    found = {
        "divergences": [diverged(position) for position in range(100, 2001)],
        "details": [f"first: {HOSTILE}", "```"],
    }
    return comparison(
        layers, verdict=Verdict.FAIL, summary=f"differs in {HOSTILE}", binary=binary(p), layers_total=2000, **found
    )


@pytest.fixture
def large_record():
    points = [
        Point(
            p=p,
            status="bit-accurate",
            median_ms=4 + p % 7 / 9,
            pareto=p == 0,
            estimate=Estimate(traffic=(Traffic(0, 10**7 + p * 10**5),)),
        )
        for p in (0, *P_POINTS)
    ]
    thermal = [Reading(number, {"nsp": 40 + number}) for number in range(21)]
    tests = {f"test_accurate[P{p}]": failing(p) for p in (0, *P_POINTS)}
    tests["test_latency"] = latency(4, {"median": 4.2, "p99": 4.5}, thermal=thermal, waivers=[WAIVED])
    tests["test_sweep"] = Sweep(
        verdict=Verdict.PASS, summary="swept", source="measured", binary=binary(0), points=points
    )
    return write_record("record.json", tests)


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
    timed = browser.find_element("id", "test-17")
    assert not timed.is_displayed()
    browser.find_element("link text", "latency: pass").click()
    captions = [caption.text for caption in timed.find_elements("tag name", "figcaption")]
    assert captions == ["Latency over time", "NPU temperature", "Distribution of steady samples"]
    assert count("figure") == 17 + 3 + 1
