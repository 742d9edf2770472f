"""The release gate refuses all that a release cannot rest on, and blames no binary for it."""

import pytest

from pytest_qnnval.config.settings import Settings
from pytest_qnnval.errors import CheckFailed
from pytest_qnnval.records.evidence import Evidence
from pytest_qnnval.records.other_runs import OtherRuns
from pytest_qnnval.records.standing import standing_of_context
from pytest_qnnval.session import gate
from tests.entries import (
    EMULATOR,
    ERROR,
    FAIL,
    NET,
    NOT_JUDGED,
    OTHER,
    accuracy,
    entry,
    estimate,
    plain_run,
    record,
    sweep,
    timing,
    upgrade,
)
from tests.results import changed

LEAD = "require_hardware is set, and "
PREFILL, DECODE = (changed(NET, graph=graph, graphs=("prefill", "decode")) for graph in ("prefill", "decode"))


def test_only_the_gate_turns_away_emulators_and_result_folders(tmp_path):
    off, on = Settings(None, tmp_path), Settings(None, tmp_path, require_hardware=True)
    gate.admit_device(off, "sim", is_emulated=True)
    gate.admit_device(on, "phone", is_emulated=False)
    gate.admit_result_folders(off)
    with pytest.raises(CheckFailed, match="device 'sim' is emulated"):
        gate.admit_device(on, "sim", is_emulated=True)
    with pytest.raises(CheckFailed, match=r"^Hardware is required, and result folders cannot show where"):
        gate.admit_result_folders(on)


@pytest.mark.parametrize(
    ("weak", "reason"),
    [
        (accuracy(NOT_JUDGED), "this was not judged"),
        (accuracy(ignores_inputs=True), "the outputs ignore their inputs"),
        (accuracy(hollow=["All is 0.", "One input."]), "this pass is hollow (All is 0. One input)"),
        (timing(hollow=["Too short."], asserted=False), "this pass is hollow (Too short)"),
    ],
)
def test_a_weak_result_fails_without_blaming_its_binary(weak, reason):
    result = changed(weak)
    assert gate.refuse_weak_result(result)
    assert (result.verdict, result.summary) == (FAIL, f"{LEAD}{reason}: {weak.summary}")
    assert [judgement.verdict for judgement in result.judgements] == [NOT_JUDGED]


@pytest.mark.parametrize(
    "given",
    [
        accuracy(),
        timing(),
        timing(NOT_JUDGED, asserted=False),
        accuracy(FAIL, hollow=["constant"]),
        accuracy(ERROR, ignores_inputs=True),
        plain_run(hollow=["constant"]),
    ],
)
def test_any_other_result_is_left_as_it_is(given):
    result = changed(given)
    assert (gate.refuse_weak_result(result), result) == (False, given)


def never_ran(label):
    return f"{label} never ran: it passed only latency of {label}. Add a check that runs it"


@pytest.mark.parametrize(
    ("entries", "reasons"),
    [
        ([entry(accuracy())], []),
        ([entry(estimate()), entry(plain_run())], []),
        ([entry(accuracy(), estimate(NOT_JUDGED, OTHER))], []),
        ([entry(sweep("bit-accurate"))], []),
        ([entry(accuracy(), estimate(of=OTHER), estimate(of=OTHER))], [never_ran("net P=8")]),
        (
            [entry(estimate(), estimate(of=OTHER))],
            [never_ran("net P=6"), never_ran("net P=8"), "no binary ran on a device"],
        ),
        ([entry(upgrade(), estimate())], [never_ran("net P=6"), "no binary ran on a device"]),
        ([entry(upgrade(), test="qnnval upgrade a.onnx")], []),
        ([entry()], ["no binary ran on a device"]),
        ([entry(test="qnnval measure a.bin")], ["no binary ran on a device"]),
        ([entry(test="qnnval partitions a.onnx")], []),
    ],
)
def test_a_run_is_refused_if_it_passed_a_binary_without_running_it_or_ran_none(entries, reasons):
    refusals = list(gate.refuse_what_never_ran(record(*entries)))
    assert [refusal.summary for refusal in refusals] == [LEAD + reason for reason in reasons]
    assert all(refusal.verdict is FAIL and refusal.is_refusal for refusal in refusals)


def objections(*entries, **fields):
    kept = record(*entries, **fields)
    standing = standing_of_context(Evidence(kept), OtherRuns(), NET.sha256)
    standing.contexts[0].lead = "a.bin: "
    return list(gate.objections_to_sign_off(kept, standing))


@pytest.mark.parametrize(
    ("on_hardware", "emulated", "objection"),
    [
        ([accuracy()], [], None),
        ([accuracy(hollow=["constant"]), timing()], [accuracy()], None),
        ([accuracy(of=PREFILL), accuracy(of=DECODE)], [], None),
        ([], [], None),
        ([estimate()], [accuracy()], "hardware is required, and it passed only in emulation"),
        ([accuracy(hollow=["constant"])], [accuracy()], "hardware is required, and every pass there is hollow"),
        ([accuracy(of=PREFILL)], [accuracy(of=DECODE)], "its graph 'decode' passed no check on hardware"),
        (
            [accuracy(of=PREFILL), accuracy(of=DECODE, hollow=["constant"])],
            [],
            "its graph 'decode' passed no check on hardware",
        ),
    ],
)
def test_a_sign_off_needs_a_solid_pass_on_hardware_for_every_graph(on_hardware, emulated, objection):
    found = objections(entry(*on_hardware), entry(*emulated, device=EMULATOR))
    assert found == ([f"a.bin: {objection}"] if objection else [])


def test_a_sign_off_needs_the_rest_of_the_run_to_have_passed():
    assert objections(entry(accuracy()), other_failures=["test_b"]) == [
        "hardware is required, and pytest also failed test_b"
    ]
