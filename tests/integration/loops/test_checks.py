"""A loop as the inputs of each check, on the real compiler and emulator."""

import random
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import CheckFailed, Loop, Model, UsageError, Verdict
from testbed import loops
from testbed.bench import TIMED, Intercept

STEPS = 12


def counter(folder, **fault):
    Path(folder).mkdir(exist_ok=True)
    return Model(loops.counter(Path(folder, "counter.onnx"), **fault))


def pair(folder, **fault):
    return Model(loops.prefill_and_decode(Path(folder), **fault), name="pair")


def test_run_loop_gives_what_the_same_loop_gives_around_run(emulator):
    binary = emulator.build(counter("good"), layers=False)
    by_hand = loops.counting(4)(lambda inputs: emulator.run(binary, inputs=inputs)[0])
    assert [run.setup.is_fed_back for run in emulator.test_run.results] == [False, True, True, True]
    assert emulator.run_loop(binary, loops.counting(4)) == by_hand
    assert "ran: 4 steps" in emulator.test_run.results[-1].summary
    assert emulator.assert_metric("tokens", len(by_hand), at_least=4).binary.model == "counter"


def test_a_p_point_is_compared_at_every_step_and_the_loop_runs_once(emulator):
    calls = []

    def generate(step):
        calls.append(loops.counting(STEPS)(step))

    result = emulator.assert_bit_accurate(emulator.build(counter("good"), p=6), inputs=Loop(generate))
    assert f"layers, {STEPS} steps" in result.summary
    assert (len(calls), result.warnings) == (1, [])


@pytest.mark.parametrize("seed", range(3))
def test_a_late_fault_is_named_at_its_step_and_layer(emulator, seed):
    chance = random.Random(seed)
    layer, step = loops.CEILINGS[seed], chance.randrange(1, STEPS)
    good = counter("good")
    wrong = emulator.build(counter("wrong", fault_in=layer, fault_at=step))
    loop = Loop(loops.counting(STEPS))

    result = emulator.compare(wrong, baseline=emulator.build(good), inputs=loop)
    assert (result.divergences[0].step, result.divergences[0].source) == (step, f"{layer}_ceiling")
    assert f"at step {step}, first at layer" in result.summary
    assert emulator.compare(wrong, baseline=emulator.build(good), inputs=Loop(loops.counting(step)))


def test_closeness_names_the_step_and_layer_and_rolls_the_loop_out_on_the_reference(emulator):
    good, seen = counter("good"), []

    def generate(step):
        state = loops.start()
        for _ in range(4):
            state = step({"state": state})["next"]
        seen.append(float(state.min()))

    wrong = emulator.build(counter("wrong", fault_in="second", fault_at=2))
    with pytest.raises(CheckFailed, match=r"at step 2: the error enters at .*second_ceiling"):
        emulator.assert_close(wrong, reference=good.path, inputs=Loop(generate), min_sqnr_db=40)
    assert seen == [4]


def test_the_inputs_of_a_step_are_copied(emulator):
    def generate(step):
        feed = {"state": loops.start()}
        for _ in range(STEPS):
            feed["state"][...] = step(feed)["next"]

    wrong = emulator.build(counter("wrong", fault_in="first", fault_at=5), layers=False)
    baseline = emulator.build(counter("good"), layers=False)
    assert emulator.compare(wrong, baseline=baseline, inputs=Loop(generate), layers=False).failing_step == 5


def test_reduce_cuts_from_the_step_that_failed(project, qnnval):
    counter("good"), counter("wrong", fault_in="second", fault_at=7)
    pytester = project("""
        from pytest_qnnval import Loop
        from testbed.loops import counting

        def test_late(qnn):
            wrong, good = qnn.build("wrong/counter.onnx"), qnn.build("good/counter.onnx")
            qnn.assert_bit_accurate(wrong, baseline=good, inputs=Loop(counting(9)))
    """)
    assert pytester.runpytest().ret == 1
    [saved] = Path("qnnval-results").glob("*/*/case-*/0")
    assert np.fromfile(saved, np.float32).min().round() == 7
    reduced = qnnval("reduce", "qnnval-results", "-o", "reduced")
    assert (reduced.status, 'the input "step 7"' in reduced.out) == (0, True)


def test_steps_are_counted_across_graphs(emulator):
    wrong, good = emulator.build(pair("wrong", fault_in="third", fault_at=4)), emulator.build(pair("good"))
    result = emulator.compare(wrong, baseline=good, inputs=Loop(loops.decoding(6)))
    assert (result.divergences[0].graph, result.failing_step, result.setup.input_count) == ("decode", 4, 6)
    assert emulator.compare(wrong, baseline=good, inputs=Loop(loops.decoding(6)), graph="prefill")

    short = emulator.compare(wrong, baseline=good, inputs=Loop(loops.decoding(1)))
    assert "1 of 2 graphs" in short.summary
    assert "never runs the graph 'decode'" in short.warnings[-1]
    assert [each.binary.graph for each in short.judgements] == ["prefill"]
    with pytest.raises(UsageError, match="never runs the graph 'decode'"):
        emulator.compare(wrong, baseline=good, inputs=Loop(loops.decoding(1)), graph="decode")


def test_closeness_is_judged_for_each_graph(emulator):
    binary = emulator.build(pair("good"), layers=False)
    emulator.assert_close(binary, inputs=Loop(loops.decoding(2)), min_sqnr_db=40, layers=False)
    results = emulator.test_run.results
    assert sorted((each.binary.graph, each.verdict, each.warnings) for each in results) == [
        ("decode", Verdict.PASS, []),
        ("prefill", Verdict.PASS, []),
    ]


def test_each_graph_has_its_own_budget(bench, digits):
    timer = Intercept()
    qnn = bench(TIMED, plugin=timer)
    binary, loop = qnn.build(pair("good"), layers=False), Loop(loops.decoding(3))
    plan = {"launches": 6, "samples": 4}
    assert qnn.measure(binary, inputs=loop, graph="decode", plan=plan).setup.input_count == 2
    assert {job.program.graph.name for job in timer.jobs if job.profile} == {"decode"}
    qnn.measure(binary, inputs=loop, plan=plan)
    assert sorted(result.binary.graph for result in qnn.test_run.results[1:]) == ["decode", "prefill"]


def test_a_sweep_takes_a_loop_from_its_model(emulator):
    model = counter("good")
    model.inputs = Loop(loops.counting(3))
    assert emulator.sweep(model, p=[6]).setup.inputs_text == "3 steps"


def test_a_runner_that_cannot_stay_loaded_launches_for_each_step_and_replays_in_one(bench, digits):
    runner = Intercept()
    qnn = bench(plugin=runner)
    candidate = qnn.build(counter("good"), p=6, layers=False)
    result = qnn.assert_bit_accurate(candidate, inputs=Loop(loops.counting(3)), layers=False)
    assert "a launch for each step" in result.warnings[0]
    assert (runner.runs_of("counter without P"), runner.runs_of("counter P=6")) == (
        3,
        1,
    )  # the rollout is the baseline's run


def test_a_loop_is_built_for_on_one_host_and_run_on_another(project):
    pair("good")
    pytester = project("""
        from pytest_qnnval import Loop
        from testbed.loops import decoding

        def test_loop(qnn):
            binary = qnn.build(Model(["good/prefill.onnx", "good/decode.onnx"], name="pair"), p=6, layers=False)
            assert qnn.run_loop(binary, decoding(2)).min().round() == 2
            qnn.assert_bit_accurate(binary, inputs=Loop(decoding(2)), layers=False)
            qnn.assert_close(binary, inputs=Loop(decoding(2)), layers=False, min_sqnr_db=40)
    """)
    assert pytester.runpytest("--qnn-build-only", "--qnn-builds=builds").ret == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pytest_qnnval.checks.accuracy.supplied_reference.has_onnx_runtime", lambda: False)
        pytester.runpytest("--qnn-builds=builds").assert_outcomes(passed=1)
