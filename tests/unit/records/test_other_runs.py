"""A failure of some bytes in one run is not lost by running again, and is held against no other bytes."""

import msgspec
import pytest

from pytest_qnnval.accuracy.closeness import Distance, Thresholds
from pytest_qnnval.errors import UsageError
from pytest_qnnval.latency.verdicts import Budget
from pytest_qnnval.records.kinds.closeness import Closeness, LayerDistance
from pytest_qnnval.records.kinds.metric import Metric
from pytest_qnnval.records.lookup import Stored
from pytest_qnnval.records.other_runs import Failure, OtherRuns, other_runs_of
from tests.entries import (
    BASE,
    EMULATOR,
    ERROR,
    FAIL,
    INFRASTRUCTURE,
    NET,
    NOT_JUDGED,
    OTHER,
    PASS,
    accuracy,
    crash,
    entry,
    estimate,
    mismatch,
    plain_run,
    record,
    sweep,
    timing,
    trouble,
    upgrade,
)
from tests.results import PHONE, SETUP, changed

NEWER_RUNTIME = changed(SETUP, runtime_build="v2.52.0.1")
PHONE_EMULATED = changed(PHONE, emulated=True)


def name_of(number):
    return f"20260101-00000{number}-abcdef"


@pytest.fixture
def store(tmp_path):
    """Writes a run into a results folder. The higher its number, the later it started."""

    def write(number, *entries, name=None, **fields):
        kept = record(*entries, started_ns=number, **fields)
        path = tmp_path / (name or name_of(number)) / "record.json"
        path.parent.mkdir()
        path.write_bytes(msgspec.json.encode(kept))
        return Stored(kept, path)

    return write


def failed(*results, **fields):
    return entry(*results, verdict=FAIL, **fields)


NEVER = (True, "no later pass undoes that")
NOT_SO = (True, "no later pass with the same baseline and runtime undoes that")
NOT_YET = (True, "it has not passed that since, with the same test, inputs, reference and kinds of limit")
PASSED = (False, "it has passed that since")
PASSED_LOOSER = (False, "it has passed that since, but only with other limits")
PASSED_OTHERWISE = (False, "it has passed since, with another baseline or runtime")
OTHER_INPUTS = changed(SETUP, inputs_digest="night")


def metric(verdict=PASS, setup=SETUP, **fields):
    return Metric(verdict=verdict, summary="", name="top-1", value=0.5, binaries=[NET], setup=setup, **fields)


def budgeted(verdict, name, limit=1):
    return timing(verdict, budgets=[Budget(name, limit, verdict)])


def closeness(verdict, reference="net.onnx", layer="y", min_sqnr_db=30):
    place = {"layer": layer, "pair": "outputs", "position": 0, "reference": layer, "source": None}
    row = LayerDistance(**place, distance=Distance(20, 0.9, None), within=verdict is PASS)
    facts = {"verdict": verdict, "summary": "", "binary": NET, "setup": SETUP}
    return Closeness(**facts, reference=reference, thresholds=Thresholds(min_sqnr_db), layers=[row])


@pytest.mark.parametrize(
    ("earlier", "later", "outcome"),
    [
        (failed(crash()), entry(accuracy()), NEVER),
        (entry(trouble(binary=NET, fault="mismatch")), entry(accuracy()), NEVER),
        (failed(mismatch(baseline=BASE)), entry(accuracy(baseline=BASE)), NOT_SO),
        (failed(mismatch(baseline=BASE)), entry(accuracy(baseline=OTHER)), PASSED_OTHERWISE),
        (failed(mismatch(baseline=BASE)), entry(accuracy(baseline=OTHER), test="test_b"), NOT_SO),
        (failed(mismatch()), entry(accuracy(setup=NEWER_RUNTIME)), PASSED_OTHERWISE),
        (entry(sweep("differs")), entry(sweep("bit-accurate")), NOT_SO),
        (entry(sweep("differs", setup=None)), entry(sweep("bit-accurate", setup=None)), NOT_SO),
        (failed(accuracy(FAIL)), entry(accuracy()), PASSED),
        (failed(timing(FAIL)), entry(timing()), PASSED),
        (failed(timing(FAIL)), entry(accuracy()), NOT_YET),
        (failed(timing(FAIL)), entry(timing(NOT_JUDGED)), NOT_YET),
        (failed(timing(FAIL)), failed(timing()), NOT_YET),
        (failed(timing(FAIL)), entry(timing(), test="test_b"), NOT_YET),
        (failed(timing(FAIL)), entry(timing(), device=changed(PHONE, name="tablet")), NOT_YET),
        (failed(timing(FAIL)), entry(timing(), device=PHONE_EMULATED), NOT_YET),
        (failed(timing(FAIL)), entry(timing(of=changed(NET, graph="decode"))), NOT_YET),
        (failed(timing(FAIL)), entry(timing(of=OTHER), plain_run()), NOT_YET),
        (failed(timing(FAIL), device=PHONE_EMULATED), entry(timing()), PASSED),
        (failed(timing(FAIL), device=EMULATOR), entry(estimate(), device=EMULATOR), NOT_YET),
        (failed(estimate(FAIL)), entry(estimate()), PASSED),
        (failed(trouble(binary=NET, fault="assertion")), entry(plain_run()), PASSED),
        (failed(trouble(binary=NET, fault="assertion")), entry(plain_run(), test="test_b"), NOT_YET),
        (failed(trouble(binary=NET, fault="check")), entry(plain_run()), NOT_YET),
        (failed(trouble(binary=NET, fault="check")), entry(timing()), PASSED),
        (failed(metric(FAIL, at_least=0.9)), entry(metric(at_least=0.9)), PASSED),
        (failed(metric(FAIL, at_least=0.9)), entry(metric(at_least=0.1)), PASSED_LOOSER),
        (failed(metric(FAIL, at_least=0.9)), entry(metric(at_most=1)), NOT_YET),
        (failed(metric(FAIL, at_most=0.1)), entry(metric(at_least=0)), NOT_YET),
        (failed(metric(FAIL, at_least=0.9)), entry(metric(at_least=0.9, setup=OTHER_INPUTS)), NOT_YET),
        (failed(metric(FAIL, at_least=0.9)), entry(metric(at_least=0.9, hollow=["NaN"])), NOT_YET),
        (failed(metric(FAIL, at_least=0.9, hollow=["NaN"])), entry(metric(at_least=0.9, hollow=["NaN"])), PASSED),
        (failed(trouble(binary=NET, fault="assertion")), entry(plain_run(hollow=["NaN"])), NOT_YET),
        (failed(budgeted(FAIL, "median")), entry(budgeted(PASS, "median")), PASSED),
        (failed(budgeted(FAIL, "median")), entry(budgeted(PASS, "median", limit=9)), PASSED_LOOSER),
        (failed(budgeted(FAIL, "median")), entry(budgeted(PASS, "p99")), NOT_YET),
        (failed(timing(FAIL, soak_s=60)), entry(timing()), NOT_YET),
        (failed(timing(FAIL, background="load")), entry(timing()), NOT_YET),
        (failed(timing(FAIL)), entry(timing(timer="accelerator")), NOT_YET),
        (failed(timing(FAIL)), entry(timing(soak_s=60, background="load")), PASSED),
        (failed(closeness(FAIL)), entry(closeness(PASS)), PASSED),
        (failed(closeness(FAIL)), entry(closeness(PASS, min_sqnr_db=1)), PASSED_LOOSER),
        (failed(closeness(FAIL)), entry(closeness(PASS, reference="other.onnx")), NOT_YET),
        (failed(closeness(FAIL, layer="inner")), entry(closeness(PASS)), NOT_YET),
        (failed(mismatch(baseline=BASE, hashes={"layers": {}})), entry(accuracy(baseline=OTHER)), NOT_SO),
        (failed(upgrade(FAIL)), entry(timing()), (False, "that is a change between SDKs, and no fault of the binary")),
    ],
)
def test_a_failure_stands_until_the_same_check_has_passed_and_wrong_bytes_stay_wrong(store, earlier, later, outcome):
    store(1, earlier)
    (failure,) = other_runs_of(store(2, later)).failures
    assert (failure.stands, failure.remark) == outcome


def test_a_failure_is_named_once_and_only_for_this_runs_binaries(store):
    store(1, failed(timing(FAIL), timing(FAIL), crash(OTHER)))
    store(2, failed(crash(OTHER)))
    store(3, failed(crash(), test="test_b"), name="renamed")
    assert other_runs_of(store(4, entry(accuracy(), accuracy(of=BASE), timing(FAIL, BASE)))) == OtherRuns(
        failures=[
            Failure(sha256=NET.sha256, run=run, test=test, title=title, stands=True, remark=remark)
            for run, test, title, remark in (
                (name_of(1), "test_a", "latency of net P=6", NOT_YET[1]),
                ("renamed", "test_b", "a run that crashed or hung", NEVER[1]),
            )
        ]
    )


def test_only_a_later_pass_lifts_a_failure_and_any_run_may_hold_it(store):
    own = store(1, entry(timing()))
    store(2, failed(timing(FAIL)), entry(timing()))
    assert [failure.stands for failure in other_runs_of(own).failures] == [True]
    store(3, entry(timing()))
    assert [failure.stands for failure in other_runs_of(own).failures] == [False]


@pytest.mark.parametrize(
    ("earlier", "is_said"),
    [
        (failed(plain_run(), trouble()), True),
        (entry(accuracy(), verdict=INFRASTRUCTURE), True),
        (entry(plain_run(), verdict=NOT_JUDGED, ending="xfailed"), True),
        (entry(plain_run(), verdict=NOT_JUDGED, ending="skipped"), False),
        (entry(plain_run(), verdict=ERROR), False),
        (entry(accuracy()), False),
        (failed(plain_run(), crash(OTHER)), False),
        (failed(accuracy(FAIL, is_refusal=True)), False),
    ],
)
def test_a_test_that_failed_for_no_known_cause_is_a_warning_until_it_passes(store, earlier, is_said):
    store(1, earlier)
    own = store(2, entry(accuracy(), test="test_b"))
    remark = "the record does not show that this binary was the cause"
    warning = Failure(sha256=NET.sha256, run=name_of(1), test="test_a", title="a test", stands=False, remark=remark)
    assert other_runs_of(own).failures == ([warning] if is_said else [])
    store(3, entry(plain_run()))
    assert other_runs_of(own).failures == []


def test_later_runs_that_did_not_pass_are_said(store):
    store(1, verdict=FAIL)
    own = store(2, entry(accuracy()))
    store(3, verdict=PASS)
    store(4, verdict=NOT_JUDGED)
    store(5, verdict=INFRASTRUCTURE)
    store(6, complete=False)
    store(2, verdict=FAIL, name="as-late")
    assert other_runs_of(own).notes == [
        f"a later run, {name_of(5)}, did not pass (infrastructure)",
        f"a later run, {name_of(6)}, was refused or did not finish",
        "a later run, as-late, did not pass (fail)",
    ]


@pytest.mark.parametrize("content", [b"", b"{"])
def test_a_run_that_cannot_be_read_is_said_and_hides_no_other(store, content):
    store(1).path.write_bytes(content)
    store(2, failed(crash()))
    found = other_runs_of(store(3, entry(accuracy())))
    (note,) = found.notes
    assert note.startswith(f"the run {name_of(1)} cannot be read, so what it found is not known")
    assert [failure.run for failure in found.failures] == [name_of(2)]


def test_other_runs_are_known_only_in_a_results_folder(store):
    store(1, failed(crash()), name="theirs")
    own = store(2, entry(accuracy()), name="ours")
    assert other_runs_of(own) == OtherRuns(is_known=False)
    store(3)
    found = other_runs_of(own)
    assert (found.is_known, [failure.run for failure in found.failures]) == (True, ["theirs"])


@pytest.mark.parametrize("paper", ["SHA256SUMS", "other-runs.json"])
def test_an_export_in_a_results_folder_is_no_run(store, paper):
    store(1, failed(crash())).path.with_name(paper).touch()
    assert other_runs_of(store(2, entry(accuracy()))) == OtherRuns(is_known=True)


def test_an_export_goes_by_what_it_took_along(store):
    store(1, failed(crash()))
    export = store(2, entry(accuracy()), name="export")
    export.path.with_name("SHA256SUMS").touch()
    assert other_runs_of(export) == OtherRuns(is_known=False)
    taken = OtherRuns(notes=["a later run failed"])
    export.path.with_name("other-runs.json").write_bytes(msgspec.json.encode(taken))
    assert other_runs_of(export) == taken


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_bytes(b'{"failures": ['), "other-runs.json is truncated or damaged"),
        (lambda file: file.write_bytes(b'{"notes": ["\xff"]}'), "other-runs.json is truncated or damaged"),
        (lambda file: file.write_bytes(b'{"qnnval_other_runs": 2}'), "newer format .* Upgrade pytest-qnnval"),
        (lambda file: file.mkdir(), "Cannot read .*other-runs.json: Is a directory"),
    ],
)
def test_findings_that_cannot_be_read_are_never_taken_for_none(store, spoil, cause):
    export = store(1, entry(accuracy()))
    spoil(export.path.with_name("other-runs.json"))
    with pytest.raises(UsageError, match=cause):
        other_runs_of(export)
