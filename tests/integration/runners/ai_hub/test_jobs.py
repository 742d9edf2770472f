"""Checks as jobs on a hosted board, and what is refused."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from qai_hub import public_api_pb2 as pb

from pytest_qnnval import CheckFailed, InfrastructureError, Model, UsageError, Verdict
from testbed import models
from testbed.rigs.boards import table
from tests.environment import DIGITS, ROOT
from tests.harness import last_record
from tests.standin.ai_hub import BOARDS, TOKEN

QUICK = {"launches": 6, "samples": 20}


def test_the_readmes_bit_accuracy_test_passes_and_uploads_each_file_once(hub, project):
    pytester = project("", hub.table())
    pytester.makepyfile(test_model=re.search(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())[1])
    for _ in range(2):
        done = pytester.runpytest_subprocess("--qnn-device=hub", "--qnn-require-hardware", "-k", "bit_accurate", "-l")
        done.assert_outcomes(passed=2)
        assert sorted(hub.uploads) == ["datasets", *["models"] * 6]
    entry = last_record(pytester.path).tests[0]
    assert "15 of 15 layers, 4 inputs" in entry.checks[0].summary
    assert (entry.device.identity, entry.checks[0].setup.runtime_build) == ("SA8775P ADP", "v2.51.0.1")
    assert len(entry.events) == 4
    assert all(f"{hub.url}/jobs/j" in event for event in entry.events)
    files = (file for file in pytester.path.rglob("*") if file.is_file() and file.name != "devices.toml")
    assert not any(TOKEN.encode() in file.read_bytes() for file in files)


def test_a_planted_fault_is_named_at_its_layer_with_the_emulators_very_bytes(hub, qnn, bench, digits):
    faulty = Model(models.edited_digits("faulty.onnx", "/down/down.0/Conv"), inputs=digits.inputs)
    local = bench(table("here", transport="local", soc=52))
    hosted, emulated = (each.compare(each.build(faulty, p=6), baseline=each.build(digits)) for each in (qnn, local))
    assert [d.source for d in hosted.divergences if d.origin] == ["/down/down.0/Conv"]
    assert (hosted.hashes, hosted.divergences) == (emulated.hashes, emulated.divergences)


def test_latency_passes_fails_and_leaves_unjudged_what_it_cannot_know(hub, qnn, digits):
    binary = qnn.build(digits, p=6)
    result = qnn.assert_latency(binary, median_ms=5000, load_ms=60_000, plan=QUICK)
    assert (result.verdict, len(result.launches)) == (Verdict.PASS, 6)
    assert "jobs may run on different boards" in result.summary
    with pytest.raises(CheckFailed, match=r"budget 0\.001 ms: fail"):
        qnn.assert_latency(binary, median_ms=0.001, plan=QUICK)
    hub.most_iterations = 20
    result = qnn.assert_latency(binary, p99_ms=5000, first_ms=5000)
    assert (result.verdict, len(result.launches), result.p99_ms) == (Verdict.NOT_JUDGED, 10, None)
    assert "a p99 needs 368" in result.summary
    assert "does not tell its first inference apart" in result.summary


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"soak_s": 1}, "a soak would warm another board"),
        ({"background": "yes"}, "no command can run beside a job"),
        ({"plan": {"cool_to_c": 40}}, "shows no NPU temperature"),
        ({"timer": "accelerator"}, "has one timer"),
    ],
)
def test_what_the_service_cannot_do_is_refused_before_any_upload(hub, qnn, digits, arguments, words):
    with pytest.raises(UsageError, match=words):
        qnn.assert_latency(qnn.build(digits), median_ms=5, **arguments)
    assert hub.uploads == []


def test_a_background_binary_is_refused_before_any_upload(hub, qnn, digits):
    with pytest.raises(UsageError, match="runs one binary at a time"):
        qnn.assert_latency(qnn.build(digits), median_ms=5, background=qnn.build(digits, p=6))
    assert hub.uploads == []


def test_builds_are_not_timed_against_each_other(hub, qnn, digits):
    result = qnn.assert_not_slower(qnn.build(digits, p=6))
    assert (result.verdict, "cannot be timed in turns" in result.summary) == (Verdict.NOT_JUDGED, True)
    swept = qnn.sweep(digits, p=[6])
    assert (swept.source, swept.points[1].status) == ("estimated", "bit-accurate")
    assert not any(job.is_profiling_on for job in hub.jobs.values())


@pytest.mark.parametrize(
    ("status", "request_to", "kind", "words"),
    [
        (401, "GET /api", UsageError, r"refused the token of device 'hub' \(401\)"),
        (401, "GET /api/v1/jobs", UsageError, "refused the token"),
        (403, "POST /api/v1/models", UsageError, r"refused, for token \*\*\*"),
        (503, "GET /api", InfrastructureError, "unavailable right now"),
        (503, "POST /api/v1/jobs", InfrastructureError, "unavailable right now"),
    ],
)
def test_a_refusal_names_its_cause(hub, qnn, digits, status, request_to, kind, words):
    hub.refuse = lambda method, path: f"{method} {path}".startswith(request_to) and status
    with pytest.raises(kind, match=words) as raised:
        qnn.run(qnn.build(digits))
    assert TOKEN not in str(raised.getrepr(showlocals=True, funcargs=True))


@pytest.mark.parametrize(
    ("fails", "kind", "words"),
    [
        (lambda job, earlier: True, InfrastructureError, "The baseline does not run"),
        (lambda job, earlier: "P=6" in job.name, CheckFailed, "the candidate does not. Two jobs .* caught a cold"),
        (lambda job, earlier: "P=6" in job.name and job.name not in earlier, InfrastructureError, "a second did not"),
    ],
)
def test_a_failed_job_is_the_builds_only_if_it_repeats_and_the_baseline_runs(hub, qnn, digits, fails, kind, words):
    def state(job):
        return fails(job, [each.name for each in hub.jobs.values() if each is not job]) and pb.JOB_STATE_FAILED

    hub.state = state
    with pytest.raises(kind, match=words):
        qnn.assert_bit_accurate(qnn.build(digits, p=6), layers=False)


@pytest.mark.parametrize(
    ("state", "key"), [(pb.JOB_STATE_CREATED, "lease_timeout"), (pb.JOB_STATE_RUNNING_INFERENCE, "timeout")]
)
def test_a_job_that_never_ends(hub, bench, digits, state, key):
    qnn, hub.state = bench(hub.table(**{key: 0.5}), "hub"), lambda job: state
    with pytest.raises(InfrastructureError, match=rf"after 0.5 s \({key}\).*/jobs/j"):
        qnn.run(qnn.build(digits))
    assert any("on AI Hub: " in line for line in qnn.progress)


def off_the_grid(job, outputs):
    outputs["_Relu_1_output_0_QuantizeLinear"][-1].flat[0] += np.float32(1e-4)
    return outputs


@pytest.mark.parametrize(
    ("alter", "words"),
    [
        (off_the_grid, "off the quantization grid"),
        (lambda job, outputs: {name: arrays[1:] for name, arrays in outputs.items()}, "3 results for 4 inputs"),
        (lambda job, outputs: dict(list(outputs.items())[1:]), "it gave the outputs"),
        (lambda job, outputs: {f"output_{n}": each for n, each in enumerate(outputs.values())}, "cannot be told apart"),
    ],
)
def test_outputs_that_are_not_exact_are_not_judged(hub, qnn, digits, alter, words):
    hub.alter = alter
    with pytest.raises(InfrastructureError, match=f"is not judged: .*{words}"):
        qnn.run(qnn.build(digits).layers[0], inputs=digits.inputs)


def test_a_job_that_succeeds_with_nothing_is_no_pass(hub, qnn, digits):
    hub.state = lambda job: pb.JOB_STATE_DONE
    with pytest.raises(InfrastructureError, match="it gave the outputs none"):
        qnn.assert_bit_accurate(qnn.build(digits, p=6))
    with pytest.raises(InfrastructureError, match="no usable time"):
        qnn.assert_latency(qnn.build(digits), median_ms=5)


def test_one_graph_of_several_and_an_upload_that_the_service_has_lost(hub, bench, digits):
    for _ in range(2):
        qnn = bench(hub.table(), "hub")
        (binary := qnn.build(Model([models.float_cnn("other.onnx"), DIGITS]), layers=False)).graph = "digits"
        assert [outputs["logits"].argmax() for outputs in qnn.run(binary, inputs=digits.inputs)] == [2, 0, 4, 7]
        hub.blobs.clear()
    assert hub.uploads == ["models", "datasets"] * 2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"hub_device": "SA8650 (Proxy)"}, "is a proxy"),
        ({"soc": "QCS8550"}, "is a proxy"),
        ({"soc": "SM8550"}, "is a proxy"),
        ({"soc": "SM8650"}, "hosts no SM8650. It has SA8295"),
        ({"hub_device": "SA8775 ADP"}, "Did you mean 'SA8775P ADP'"),
        ({"hub_device": "sa8295p adp"}, "configured as SA8650, but 'SA8295P ADP'"),
        ({"runtime": "2.50"}, "no runtime 2.50. It has 2.47, 2.51"),
        ({"runtime": "2.47"}, "newer than the runtime 2.47.0"),
    ],
)
def test_an_unfit_board_or_runtime_is_refused_before_any_upload(hub, bench, digits, keys, words):
    qnn = bench(hub.table(**keys), "hub")
    with pytest.raises(UsageError, match=words):
        qnn.run(qnn.build(digits))
    assert hub.uploads == []


@pytest.mark.parametrize(
    ("name", "attributes", "is_chosen"),
    [
        ("A board", ["chipset:qualcomm-sa8650p"], True),
        ("A board", ["soc-model:52", "hexagon:v73"], True),
        ("SA8650 ADP", [], False),
        ("SA8650 ADP", ["chipset:qualcomm-sa8295p"], False),
        ("SA8650 ADP", ["chipset:qualcomm-sa8650p", "soc-model:43"], False),
        ("SA8650 ADP", ["chipset:qualcomm-sa8650p", "hexagon:v68"], False),
        ("SA8650 ADP", ["chipset:qualcomm-sa8650p", "chipset:sm8550"], False),
        ("SA8650 ADP", ["chipset:qualcomm-sa8650p-proxy", "chipset:sa8650p", "soc-model:52"], False),
    ],
)
def test_a_board_is_chosen_by_its_attributes(hub, bench, monkeypatch, name, attributes, is_chosen):
    monkeypatch.setitem(BOARDS, name, attributes)
    monkeypatch.delitem(BOARDS, "SA8775P ADP")
    for keys in ({}, {"hub_device": name}):
        qnn = bench(hub.table(**keys), "hub")
        if is_chosen:
            assert qnn.device
            assert qnn.test_run.handle.board.name == name
        else:
            with pytest.raises(UsageError, match=r"proxy|configured as SA8650"):
                _ = qnn.device


def test_the_very_chip_is_preferred_to_its_sibling_whatever_their_names(hub, qnn, monkeypatch):
    monkeypatch.setitem(BOARDS, "SA8650 ADP", ["chipset:qualcomm-sa8255p", "soc-model:52"])
    monkeypatch.setitem(BOARDS, "Zed", ["chipset:qualcomm-sa8650p", "soc-model:52"])
    assert qnn.device
    assert qnn.test_run.handle.board.name == "Zed"


def test_a_slow_model_gets_its_samples_from_a_longer_timeout(hub, bench, digits):
    hub.inference_seconds = 200
    qnn = bench(hub.table(), "hub")
    binary, plan = qnn.build(digits, layers=False), {"launches": 6, "samples": 8}
    with pytest.raises(InfrastructureError, match=r"only 3 inferences of 8\. .* raise the timeout"):
        qnn.measure(binary, plan=plan)
    assert bench(hub.table(timeout=1600), "hub").assert_latency(binary, median_ms=5000, plan=plan)


def test_it_is_contacted_only_when_it_is_named(hub, bench, qnnval, digits):
    qnn = bench(table("here", transport="local", soc=52) + hub.table(tags=["hil"]))
    with pytest.raises(UsageError, match="would be uploaded"):
        qnn.assert_close(qnn.build(digits), reference="hub", max_steps=1)
    assert "would be uploaded" in qnnval("doctor", "--device", "hil").refusal()
    done = qnnval("doctor")
    assert (done.status, "needs --device: hub" in done.err, hub.requests) == (0, True, [])


def test_the_doctor_checks_the_token_of_the_clients_own_file_and_the_device(hub, qnnval):
    Path("devices.toml").write_text('default = "hub"\n' + hub.table(token=None))
    assert "Run qai-hub configure" in qnnval("doctor").out
    for token, status, words in (("wrong", 2, "refused the token"), (TOKEN, 0, "gave the right answer")):
        text = f"[api]\napi_token = {token}\napi_url = {hub.url}\nweb_url = {hub.url}\n"
        Path(os.environ["QAIHUB_CLIENT_INI"]).write_text(text)
        done = qnnval("-v", "doctor")
        assert (done.status, words in done.out, token in done.out + done.err) == (status, True, False)
    assert "hosted device: SA8775P ADP, android 14" in done.out
