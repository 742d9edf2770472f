"""A record with every kind of plot, thousands of layers and hostile text."""

from pytest_qnnval.accuracy.difference import Difference
from pytest_qnnval.artifacts.manifest import Estimate, Traffic
from pytest_qnnval.config.settings import P_POINTS
from pytest_qnnval.errors import Verdict
from pytest_qnnval.records.results import Divergence, Point, Reading, Sweep, Waiver, WaiverUse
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


def write_large_record():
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
