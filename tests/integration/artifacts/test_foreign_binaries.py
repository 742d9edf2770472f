"""Binaries that other projects built, with SDKs from 2.22 on."""

import json

import numpy as np
import pytest

from pytest_qnnval import Binary
from tests.environment import sample


def test_every_sample_is_inspected_and_run(qnnval, emulator):
    ran = 0
    for path in sorted(sample("context_binary").iterdir()):
        contexts = json.loads(qnnval("inspect", path, "--json").out)["contexts"]
        for graph in (graph for context in contexts for graph in context["graphs"]):
            outputs = emulator.run(Binary(path, graph=graph["name"]), inputs="random")
            (name,) = (spec["name"] for spec in graph["outputs"])
            assert not np.array_equal(outputs[0][name], outputs[1][name])
            ran += 1
    assert ran == 8


def test_an_addition(emulator):
    inputs = {"serving_default_x_0": [1, 2], "serving_default_y_0": [10, 20]}
    (outputs,) = emulator.run(sample("context_binary/litert_simple_model.bin"), inputs=inputs)
    assert list(outputs["PartitionedCall_0"]) == [11, 22]


def test_what_an_old_binary_does_not_say_is_unknown(qnnval, emulator):
    shown = qnnval("inspect", sample("context_binary/litert_simple_model.bin")).out
    for line in ("SDK build: v2.25.0", "SoC: unknown", "O: unknown", "VTCM: unknown", "graph simple"):
        assert line in shown


@pytest.mark.parametrize("graph", [[], ["--graph", "nope"]])
def test_several_contexts_need_a_choice(qnnval, digits, graph):
    path = sample("context_binary/ort_multi_ctx_embed.onnx")
    assert "QNNExecutionProvider_QNN_" in qnnval("run", path, "--inputs", "random", "-o", "out", *graph).refusal()


def test_inspect_agrees_with_the_vendors_utility(qnnval, digits):
    theirs = json.loads(sample("sdk-tools/context_binary_utility.json").read_text())["info"]
    (ours,) = json.loads(qnnval("inspect", sample("context_binary/litert_simple_model.bin"), "--json").out)["contexts"]
    assert (ours["backend"], ours["sdk_build"]) == (theirs["backendId"], theirs["buildId"])
    for side, key in (("inputs", "graphInputs"), ("outputs", "graphOutputs")):
        stated = [tensor["info"] for tensor in theirs["graphs"][0]["info"][key]]
        assert [(t["name"], t["id"], t["shape"]) for t in ours["graphs"][0][side]] == [
            (t["name"], t["id"], t["dimensions"]) for t in stated
        ]


@pytest.mark.parametrize(
    "name", ["simple_add_op.sm8750", "simple_add_op_qc_v75_precompiled", "simple_model_qualcomm_sm8650_precompiled"]
)
def test_files_that_litert_compiled_are_inspected_and_add(qnnval, emulator, name):
    path = sample(f"container/{name}.tflite")
    (context,) = json.loads(qnnval("inspect", path, "--json").out)["contexts"]
    (graph,) = context["graphs"]
    assert (graph["name"], context["other_ops"]) == ("qnn_partition_0", [])
    first, second = (np.full(spec["shape"], n, "f4") for n, spec in zip((1.5, 20), graph["inputs"], strict=True))
    (outputs,) = emulator.run(path, inputs={graph["inputs"][0]["name"]: first, graph["inputs"][1]["name"]: second})
    (total,) = outputs.values()
    np.testing.assert_allclose(total, 21.5, rtol=1e-3)  # the HTP adds in fp16


def test_a_dlc_of_the_old_snpe_is_named(qnnval, digits):
    path = sample("container/snpe_2022_abs.dlc")
    for command in (["inspect", path], ["build", path, "-o", "out.bin"]):
        assert "old format of SNPE 1.56.2.3050" in qnnval(*command).refusal()
