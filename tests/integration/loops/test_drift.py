"""Loops from the real SDK 2.47 to the installed one, which round a few of MatMul's sums differently."""

from pathlib import Path

import numpy as np
import pytest

from testbed import models
from tests.environment import older_sdk
from tests.harness import last_record

SHAPE = [1, 128, 256]
WAIVER = '[[waiver]]\nmodel = "step"\nsdk = "2.48..2.99"\nmax_fp16_steps = 2\nreason = "rounding"\n'
LOOPS = """
    import numpy as np
    from pytest_qnnval import Loop

    def generate(step):
        state = np.zeros((1, 128, 256), np.float32)  # there is nothing to round in the first step
        state = step({"state": state})["next"] + np.load("start.npy")
        for _ in range(3):
            state = step({"state": state})["next"]
        return state.argmax(-1).tolist()

    def test_tokens(qnn):
        tokens = qnn.run_loop(qnn.build("step.onnx", layers=False), generate)
        qnn.assert_metric("tokens", len(tokens[0]), at_least=128)

    def test_length(qnn):
        qnn.run_loop(qnn.build("step.onnx", layers=False), lambda step: len(generate(step)))

    def test_by_hand(qnn):
        binary, feed = qnn.build("step.onnx", layers=False), {"state": np.load("start.npy")}
        for _ in range(2):
            feed["state"] = qnn.run(binary, inputs=feed)[0]["next"]
        qnn.run_loop(binary, lambda step: len(step(feed)))
"""


@pytest.fixture
def chaotic(project):
    chance = np.random.default_rng(0)
    np.save("start.npy", chance.normal(size=SHAPE).astype(np.float32))
    nodes = [models.node("Sin", ["state"], ["a"]), models.node("MatMul", ["a", "w"], ["next"])]
    weights = chance.normal(size=(256, 256)).astype(np.float32) * 8
    models.save("step.onnx", nodes, {"state": SHAPE}, {"next": SHAPE}, {"w": weights})
    Path("waivers.toml").write_text(WAIVER)
    return project(LOOPS, 'waivers = "waivers.toml"')


def entries(pytester):
    return {entry.test.rpartition("test_")[2].partition("[")[0]: entry for entry in last_record(pytester.path).tests}


def test_an_upgrade_runs_both_sides_freely(chaotic):
    upgrade = f"--qnn-upgrade-from={older_sdk('2.47')}"
    assert chaotic.runpytest(upgrade).ret == 1
    found = entries(chaotic)
    assert [found[name].verdict for name in ("tokens", "length", "by_hand")] == ["fail", "pass", "pass"]
    assert found["tokens"].checks[0].parting_step == 1
    assert "they part at step 1, and the loop's result changes" in found["tokens"].checks[0].summary
    first, second, last = found["by_hand"].checks
    assert (first.warnings, "fed back" in second.warnings[0]) == ([], True)
    assert "both sides had the new ones" in last.hollow[0]

    Path("waivers.toml").write_text(f"{WAIVER}allow_result_change = true\n")
    assert chaotic.runpytest(upgrade, "-k", "tokens").ret == 0


def test_a_diff_of_records_says_where_the_runs_part(chaotic, qnnval):
    assert chaotic.runpytest(f"--qnn-sdk={older_sdk('2.47')}", "--qnn-results=old", "--qnn-keep-golden").ret == 0
    assert chaotic.runpytest("--qnn-against=old", "--qnn-keep-golden").ret == 1
    found = entries(chaotic)
    assert [found[name].verdict for name in ("tokens", "length", "by_hand")] == ["fail", "pass", "pass"]
    assert "they part at step 1, and the loop's result changes" in found["tokens"].checks[1].summary
    assert "fed back from earlier outputs" in found["by_hand"].checks[1].summary

    Path("waivers.toml").write_text(f"{WAIVER}allow_result_change = true\n")
    assert qnnval("diff", "old", "qnnval-results").status == 0
