"""Seeded nightly runs, as the figures that a history is made of and as results folders."""

import msgspec
import numpy as np

from pytest_qnnval.artifacts.sizes import Sizes
from pytest_qnnval.errors import Verdict
from pytest_qnnval.latency.drift import Reading
from pytest_qnnval.latency.plan import LAUNCHES
from pytest_qnnval.latency.steady import analyse
from pytest_qnnval.latency.verdicts import judge
from pytest_qnnval.records.record import DeviceFacts, Entry, Record, utc_text
from pytest_qnnval.records.results import BinaryFacts, Latency, Setup

PHONE = DeviceFacts(name="phone", member="phone", soc="SM8650", soc_model=57, emulated=False, identity="serial-1")
_DAY_NS = 86_400 * 10**9
_FIRST_NS = 20_800 * _DAY_NS


def launches_of(device, generator, slowness, count=LAUNCHES, **launch):
    return [analyse((device.launch(generator, **launch) * slowness).tolist()) for _ in range(count)]


def readings_of(launches):
    """A night's figures by name, as the product's own statistics give them."""
    budgets = [budget for budget in judge(launches, {}) if budget.name in ("median", "p99")]
    return {
        each.name: Reading(each.observed, each.lower or each.observed, each.upper or each.observed) for each in budgets
    }


def timed(launches, sdk="v2.50.0.1", weights=11_000_000, **fields):
    sizes = Sizes(file=weights + 90_000, weights=weights, io=150_000, op_data=600_000, spill_fill=0)
    binary = BinaryFacts(model="net", sha256=f"{sdk}-{weights}", graph="net", p=6, sdk_build=sdk, sizes=sizes)
    setup = Setup(runner="net-run", runtime_build=sdk, perf_profile="burst", inputs_digest="i", input_count=4)
    usual = {"verdict": Verdict.PASS, "summary": "timed", "binary": binary, "setup": setup, "source": "measured"}
    return Latency(**{**usual, "launches": launches, "budgets": judge(launches, {}), **fields})


def steady(milliseconds):
    """A few launches without much noise."""
    generator = np.random.default_rng(0)
    return [analyse((1e3 * milliseconds * generator.lognormal(0, 0.002, 40)).tolist()) for _ in range(8)]


def write_night(folder, night, tests, device=PHONE, **fields):
    """`tests` has a list of checks for each test's name. Gives the record's path."""
    entries = [Entry(test=name, device=device, verdict=Verdict.PASS, checks=checks) for name, checks in tests.items()]
    started = _FIRST_NS + night * _DAY_NS
    record = Record(version="0", started=utc_text(started), started_ns=started, complete=True, tests=entries, **fields)
    path = folder / f"night-{night:04}" / "record.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(record))
    return path
