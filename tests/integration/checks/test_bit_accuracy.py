"""Verdicts on binaries that the real compiler built and the real emulator ran."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Binary, Model
from pytest_qnnval.errors import CheckFailed, InfrastructureError, LaunchError, UsageError, Verdict
from testbed import models
from testbed.bench import Intercept
from tests.environment import DIGIT_INPUTS, DIGITS, WHEELS, older_sdk

DOWN = ("/down/down.0/Conv", "_Relu_1_output_0_QuantizeLinear")
BRANCH = ("/block1/second/second.0/Conv", "_block1_second_second_0_Conv_output_0_QuantizeLinear")
MASKED = ("/block1/first/first.0/Conv", "_block1_Relu_output_0_QuantizeLinear")


def without_manifest(binary, name):
    return Binary(shutil.copy(binary.path, f"{name}.bin"), layers=shutil.copy(binary.layers[0], f"{name}-twin.bin"))


def test_a_p_point_matches_in_every_layer(emulator, digits):
    result = emulator.assert_bit_accurate(emulator.build(digits, p=6))
    assert "15 of 15 layers, 4 inputs" in result.summary
    assert "emulated" in result.summary
    assert (result.binary.p, result.baseline.p, result.warnings) == (6, 0, [])


@pytest.mark.parametrize("release", WHEELS)
def test_every_older_sdk_builds_and_runs(bench, digits, release):
    qnn = bench(sdk=older_sdk(release))
    result = qnn.assert_bit_accurate(qnn.build(digits, p=6))
    assert result.binary.sdk_build.startswith(f"v{release}.")
    assert result.setup.runtime_build == result.binary.sdk_build
    assert (result.binary.soc_model, result.binary.o, result.layers_compared) == (52, 3, 15)


@pytest.mark.parametrize("manifests", [True, False], ids=["manifests", "as declared"])
@pytest.mark.parametrize("fault", [DOWN, BRANCH, MASKED], ids=["main path", "residual branch", "masked"])
def test_a_changed_channel_is_named_first(emulator, fault, manifests):
    (convolution, layer), deafen = fault, BRANCH[0] if fault is MASKED else None
    baseline = emulator.build(Model(models.edited_digits("good.onnx", deafen=deafen)))
    candidate = emulator.build(Model(models.edited_digits("bad.onnx", convolution, deafen)), p=6)
    if not manifests:
        baseline, candidate = without_manifest(baseline, "good"), without_manifest(candidate, "bad")

    result = emulator.compare(candidate, baseline=baseline, inputs=DIGIT_INPUTS)

    lead = result.divergences[0]
    assert (result.verdict, lead.layer) == (Verdict.FAIL, layer)
    assert any(d.pair == "outputs" for d in result.divergences) == (fault is not MASKED)
    assert ("a later layer masks" in str(result)) == (fault is MASKED)
    if manifests:
        assert (lead.op, lead.source) == ("Conv2d", convolution)
        assert [d.layer for d in result.divergences if d.origin] == [layer]
    else:
        assert "as declared" in str(result)
        assert "order is inferred" in str(result)
    expected, observed = (np.load(file).astype(int) for file in result.files)
    assert set(np.nonzero(expected != observed)[-1]) == {0}
    assert lead.difference.count == np.count_nonzero(expected != observed)
    assert lead.difference.largest == np.abs(expected - observed).max()
    assert lead.difference.expected.startswith(f"{expected[lead.difference.element]} (")


def test_two_faults_on_parallel_paths_and_what_follows_them(emulator):
    def branches(path, seed):
        nodes = [
            models.node("MatMul", ["x", "w1"], ["left"]),
            models.node("MatMul", ["x", "w2"], ["right"]),
            models.node("Mul", ["left", "right"], ["y"]),
        ]
        constants = {"w1": models.weights(8, 8, seed=seed), "w2": models.weights(8, 8, seed=seed + 1)}
        return emulator.build(Model(models.save(path, nodes, {"x": [4, 8]}, {"y": [4, 8]}, constants)))

    result = emulator.compare(branches("a.onnx", 1), baseline=branches("b.onnx", 5), inputs="random")
    origins = {d.layer: d.origin for d in result.divergences if d.pair == "layers"}
    assert origins == {"left": True, "right": True, "y": False}
    assert result.divergences[0].difference.unit == "ulp"


def test_a_changed_scale_leads_the_report(emulator, digits):
    import onnx

    model = onnx.load(DIGITS)
    scale = next(t for t in model.graph.initializer if t.name == "/block1/Relu_output_0_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(1.5), scale.name))
    onnx.save(model, "rescaled.onnx")
    result = emulator.compare(emulator.build("rescaled.onnx"), baseline=emulator.build(digits))
    assert result.divergences[0].layer == MASKED[1]
    assert "has quantization scale" in result.details[0]


def test_partial_twins_say_how_much_they_cover(emulator, digits):
    result = emulator.assert_bit_accurate(emulator.build(digits, p=6, layers="/block1/*"))
    assert "4 of 15 layers" in result.summary
    halves = [[emulator.build(digits, p=p, layers=half) for half in ("*block1*", "*block2*")] for p in (0, 6)]
    baseline, candidate = (
        Binary(a.path, layers=[*a.layers, *b.layers][:: 1 if a is halves[0][0] else -1]) for a, b in halves
    )
    assert emulator.assert_bit_accurate(candidate, baseline=baseline, inputs="random").layers_compared == 7


def test_a_missing_or_extra_layer_fails(emulator, digits):
    result = emulator.compare(
        emulator.build(digits, p=6, layers="*block1*"), baseline=emulator.build(digits, layers="*block2*")
    )
    assert result.verdict is Verdict.FAIL
    assert {d.problem for d in result.divergences} == {"is missing from the candidate", "exists only in the candidate"}


def test_p_0_is_not_judged(emulator, digits):
    assert emulator.assert_bit_accurate(emulator.build(digits, p={"SA8650": 0})).verdict is Verdict.NOT_JUDGED


def test_one_build_under_two_names_is_no_comparison(emulator, digits):
    with pytest.raises(UsageError, match="same build"):
        emulator.assert_bit_accurate(emulator.build(Model(DIGITS, name="other")), baseline=emulator.build(digits))


def test_an_accuracy_check_needs_its_inputs_said(emulator):
    with pytest.raises(UsageError, match="no inputs"):
        emulator.assert_bit_accurate(emulator.build(DIGITS, p=6))


def test_the_baseline_runs_once_and_a_candidate_every_time(bench, digits):
    qnn = bench(plugin=(spy := Intercept()))
    for p in (6, 13, 6):
        qnn.assert_bit_accurate(qnn.build(digits, p=p))
    assert (spy.runs_of("digits without P"), spy.runs_of("the twin of digits without P")) == (1, 1)
    assert (spy.runs_of("digits P=6"), spy.runs_of("the twin of digits P=6")) == (2, 2)


def test_a_baseline_that_disagrees_with_itself_is_the_finding(bench, digits):
    def first_run_goes_wrong(job, launch):
        is_first = job.program.label == "digits without P" and spy.runs_of(job.program.label) == 1
        return launch(inputs=job.inputs[::-1]) if is_first else launch()

    qnn = bench(plugin=(spy := Intercept(first_run_goes_wrong)))
    with pytest.raises(CheckFailed, match="baseline disagrees with itself"):
        qnn.assert_bit_accurate(qnn.build(digits, p=6))


def test_repeats_find_a_candidate_that_is_only_sometimes_wrong(bench, digits):
    def third_run_goes_wrong(job, launch):
        is_third = job.program.label == "digits P=6" and spy.runs_of(job.program.label) == 3
        return launch(inputs=job.inputs[::-1]) if is_third else launch()

    qnn = bench(plugin=(spy := Intercept(third_run_goes_wrong)))
    with pytest.raises(CheckFailed, match="matched in 2 earlier runs"):
        qnn.assert_bit_accurate(qnn.build(digits, p=6, layers=False), layers=False, repeats=5)
    assert spy.runs_of("digits P=6") == 3


@pytest.mark.parametrize(
    ("victims", "error"), [("digits P=6", CheckFailed), ("digits", InfrastructureError)], ids=["candidate", "both"]
)
def test_a_crash_is_the_models_only_where_the_baseline_runs(bench, digits, victims, error):
    def crash(job, launch):
        if job.program.label.startswith(victims):
            raise LaunchError("it crashed")
        return launch()

    qnn = bench(plugin=Intercept(crash))
    with pytest.raises(error, match="it crashed"):
        qnn.assert_bit_accurate(qnn.build(digits, p=6))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda launch: replace(launch, completed=3), "after 3 of 4 inferences"),
        (lambda launch: replace(launch, outputs=launch.outputs[:3]), "results for 3 of 4 inputs"),
        (lambda launch: replace(launch, outputs=[{}] * 4), "logits.* is missing"),
        (lambda launch: replace(launch, runtime_build="v2.28.0.1"), "ran on runtime v2.28"),
    ],
)
def test_an_incomplete_run_is_never_a_pass(bench, digits, spoil, message):
    qnn = bench(plugin=Intercept(lambda job, launch: spoil(launch())))
    with pytest.raises(InfrastructureError, match=message):
        qnn.assert_bit_accurate(qnn.build(digits, p=6, layers=False), layers=False)


def test_a_mismatch_in_a_later_batch_is_found(bench, digits, monkeypatch):
    monkeypatch.setattr("pytest_qnnval.runners.shell_executor.BATCH_INPUTS", 3)

    def last_input_goes_wrong(job, launch):
        if job.program.label == "digits P=6" and len(job.inputs) == 1:
            return launch(inputs=spy.jobs[0].inputs[:1])
        return launch()

    qnn = bench(plugin=(spy := Intercept(last_input_goes_wrong)))
    result = qnn.compare(qnn.build(digits, p=6, layers=False), layers=False)
    assert (result.divergences[0].input, result.divergences[0].inputs_affected) == ("digits.npy[3]", 1)
    assert all(Path(file).exists() for file in result.files)
    assert len(result.files) == 2
