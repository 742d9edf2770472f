"""Faults that people who do this job have reported in public, each with inputs of our own.

Five more need a daemon or a record, and live with those:
- emulated against hardware results: test_records.py::test_unlike_set_ups_are_refused
- builds, but does not run on the phone: remote/test_validation.py::test_a_failure_is_translated_and_logcat_is_attached
- qnn-net-run hangs: remote/test_validation.py::test_a_hung_candidate_is_ended_and_is_the_models_failure
- locks that do not span workers: remote/test_sharing.py::test_four_workers_and_a_second_pytest_never_overlap
- a cancelled job keeps the board: remote/test_sharing.py::test_an_ended_holder_leaves_no_runner_and_no_lease
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.compile.compiler import BuiltinCompiler
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.errors import BuildError, CheckFailed, InfrastructureError, UsageError
from pytest_qnnval.host.child import ChildError
from pytest_qnnval.runners import Launch
from pytest_qnnval.targets import target
from pytest_qnnval.targets.files import list_files
from pytest_qnnval.transports.local import LocalTransport
from testbed import models
from testbed.bench import TIMED, Intercept, hookimpl
from tests.environment import DIGITS, older_sdk
from tests.harness import QUICK
from tests.results import SETUP, changed, latency, write_record
from tests.standin.sdk import disguise, local_phone


def flip_a_bit(label, tensor):
    """A plugin under which one program's output really differs on the device, in its lowest bit."""

    def change(job, launch):
        done = launch()
        if job.program.label != label:
            return done
        file = done.outputs[0][tensor]
        data = Path(file.folder, file.path).read_bytes()
        Path(file.folder, file.path).write_bytes(bytes([data[0] ^ 1]) + data[1:])
        done.outputs[0][tensor] = next(
            f for f in list_files(job.target.shell, job.target.facts, file.folder) if f.path == file.path
        )
        return done

    return Intercept(change)


def test_one_bit_in_layer_7_of_20(bench, digits):
    nodes = [models.node("Tanh", [f"t{n}"], [f"t{n + 1}"]) for n in range(20)]
    chain = Model(models.save("chain.onnx", nodes, {"t0": [1, 8]}, {"t20": [1, 8]}), inputs="random")
    qnn = bench(plugin=flip_a_bit("the twin of chain P=6", "t7"))
    with pytest.raises(CheckFailed, match=r"(?s)first at layer 7, 't7'.*by at most 1 ulp"):
        qnn.assert_bit_accurate(qnn.build(chain, p=6))


def test_constant_outputs_are_flagged(emulator):
    result = emulator.assert_bit_accurate(emulator.build(models.ignores_its_input("m.onnx"), p=6), inputs="random")
    assert "may be ignoring them" in result.warnings[0]


def test_a_difference_that_goes_away_when_instrumented(bench, digits):
    qnn = bench(plugin=flip_a_bit("digits P=6", "logits"))
    with pytest.raises(CheckFailed, match="not reproduced when instrumented"):
        qnn.assert_bit_accurate(qnn.build(digits, p=6))


def test_equal_bytes_but_slower(bench, digits):
    def slower(job, launch):
        return (
            launch()
            if job.keep_outputs
            else Launch(job.count, execute_us=[1500.0 if "P=" in job.program.label else 1000.0] * job.count)
        )

    newest = Sdk.of_wheel().root
    qnn = bench(f'{TIMED}runtime = "{newest}"', plugin=Intercept(slower), sdk=older_sdk("2.47"))
    accurate = qnn.assert_bit_accurate(qnn.build(digits, p=6))
    assert accurate.binary.sdk_build < accurate.setup.runtime_build
    with pytest.raises(CheckFailed, match=r"\+50\.0%"):
        qnn.assert_not_slower(qnn.build(digits, p=6), plan=QUICK)


@pytest.mark.parametrize("failure", ["graphFinalize failed with status 1002", "did not finish within 1800 s"])
def test_a_p_that_fails_or_never_finishes_compiling(emulator, monkeypatch, failure):
    def compile_all_but_13(self, request, output):
        if request.options.p == 13:
            raise ChildError(failure, "")
        return real(self, request, output)

    real, model = BuiltinCompiler.compile, Model(DIGITS, inputs="random", name="unlucky")
    monkeypatch.setattr(BuiltinCompiler, "compile", compile_all_but_13)
    assert [point.status for point in emulator.sweep(model, p=[13, 6]).points[1:]] == ["does not build", "bit-accurate"]
    with pytest.raises(BuildError, match=failure):
        emulator.build(model, p=13)


def test_another_chips_binary_and_a_missing_skel(qnnval, bench, digits, tmp_path):
    qnnval("build", DIGITS, "-o", "v69.bin", "--soc", "SM8450")
    devices = local_phone(tmp_path)
    disguise(tmp_path / "disguise", soc="639")  # the kernel's number for an SM8750 says nothing about QNN's
    qnn = bench(devices)
    with pytest.raises(UsageError, match=r"HTP v69.*SA8650 with v73"):
        qnn.run("v69.bin", inputs="random")
    Path("sdk/lib/hexagon-v73/unsigned/libQnnHtpV73Skel.so").unlink()
    with pytest.raises(UsageError, match=r"no libQnnHtpV73Skel\.so"):
        qnn.run(qnn.build(digits))


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"setup": changed(SETUP, perf_profile="balanced")}, "perf profile was 'burst'"),
        ({"setup": changed(SETUP, runner="builtin")}, "runner was 'net-run'"),
        ({"timer": "accelerator"}, "timer was 'execute'"),
    ],
)
def test_unlike_measurements_are_no_pair(qnnval, emulator, other, reason):
    done = qnnval("diff", write_record("a.json", {"t": latency(1)}), write_record("b.json", {"t": latency(1, **other)}))
    assert (done.status, reason in done.out) == (2, True)
    with pytest.raises(UsageError, match=reason):
        emulator.assert_not_slower(latency(1, **other), baseline=latency(1))


def test_errors_in_the_log_and_times_of_zero(bench, digits):
    def complain(job, launch):
        done = replace(launch(), log="[ ERROR ] <E> Failed to validate op Pow")
        return done if job.keep_outputs else replace(done, execute_us=np.linspace(0, 614e3, job.count).tolist())

    qnn = bench(TIMED, plugin=Intercept(complain))
    assert "Failed to validate op Pow" in qnn.assert_bit_accurate(qnn.build(digits, p=6)).warnings[0]
    with pytest.raises(InfrastructureError, match=r"durations of zero.*Failed to validate op Pow"):
        qnn.assert_latency(qnn.build(digits), median_ms=1000, plan=QUICK)


class Unreliable(LocalTransport):
    def __init__(self, outages=0, chatter=""):
        self.outages, self.chatter = outages, chatter

    @hookimpl
    def pytest_qnn_transport(self):
        return self

    def open(self, command):
        if self.outages:
            self.outages -= 1
            raise ConnectionError("device offline")
        return super().open(self.chatter + command)


def test_offline_twice_and_offline_for_good(bench, monkeypatch):
    monkeypatch.setattr(target, "PAUSES_BEFORE_CONTACT", (0, 0))
    qnn = bench(plugin=Unreliable(2))
    assert qnn.device.name == "emulator"
    qnn.test_run.close()
    assert len(qnn.test_run.entry().events) == 2
    with pytest.raises(InfrastructureError, match=r"stayed away after 2 retries.*device offline"):
        _ = bench(plugin=Unreliable(3)).device


def test_chatter_before_every_command(bench, digits):
    qnn = bench(plugin=Unreliable(chatter="echo '* daemon started successfully'; printf 'Welcome'; "))
    result = qnn.compare(qnn.build(models.edited_digits("bad.onnx", "/down/down.0/Conv")), baseline=qnn.build(digits))
    assert result.divergences[0].difference.count > 0
