"""Records put together by hand, for the code that only reads them."""

from pathlib import Path

import msgspec
import numpy as np

from pytest_qnnval.errors import Verdict, worst
from pytest_qnnval.latency.steady import analyse
from pytest_qnnval.latency.verdicts import judge
from pytest_qnnval.records.record import DeviceFacts, Entry, Record
from pytest_qnnval.records.results import BinaryFacts, Comparison, Latency, Setup
from pytest_qnnval.session.account import verdict_of_run

PHONE = DeviceFacts(
    name="phone", member="phone", soc="SM8650", soc_model=57, emulated=False, transport="adb", os="android"
)
SETUP = Setup(runner="net-run", runtime_build="v2.51.0.1", perf_profile="burst", inputs_digest="i", input_count=4)
changed = msgspec.structs.replace


def binary(p=6, model="net"):
    return BinaryFacts(model=model, sha256=f"{p:064x}", graph=model, p=p, sdk_build="v2.51.0.1")


def comparison(layers, **fields):
    hashes = {"layers": layers, "outputs": {"y": "0"}}
    usual = {
        "verdict": Verdict.PASS,
        "summary": "equal",
        "binary": binary(),
        "setup": SETUP,
        "hash_algorithm": "sha256",
    }
    return Comparison(**{**usual, "hashes": hashes, **fields})


def latency(milliseconds, limits=None, **fields):
    generator = np.random.default_rng(0)
    launches = [analyse((1e3 * milliseconds * generator.lognormal(0, 0.02, 320)).tolist()) for _ in range(20)]
    usual = {"verdict": Verdict.PASS, "summary": "timed", "binary": binary(), "setup": SETUP, "source": "measured"}
    return Latency(**{**usual, "launches": launches, "budgets": judge(launches, limits or {}), **fields})


def write_record(path, tests, device=PHONE, **fields):
    """Each test is one result, or a list of them."""
    entries = []
    for name, given in tests.items():
        results = given if isinstance(given, list) else [given]
        checks, runs = ([each for each in results if (each.kind == "run") == wanted] for wanted in (False, True))
        verdict = worst([Verdict.PASS, *(each.verdict for each in results if each.asserted)])
        entries.append(Entry(test=name, device=device, verdict=verdict, checks=checks, runs=runs))
    record = Record(**{"version": "0", "started": "then", "complete": True, "tests": entries, **fields})
    record.verdict = verdict_of_run(record)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(msgspec.json.encode(record))
    return path
