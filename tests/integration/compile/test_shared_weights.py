"""Graphs that share weights: every build of the model does, and the emulator judges none."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from pytest_qnnval import Binary, Loop, Model
from pytest_qnnval.artifacts.manifest import HTP_CONFIG, read_manifest
from pytest_qnnval.backends.shipped import recipe_like
from pytest_qnnval.checks.provenance import facts_of
from pytest_qnnval.errors import EmulatorLimit, UsageError
from testbed.bench import TIMED
from testbed.models import node, save, weights
from tests.environment import older_sdk, require_emulator

from .test_generator import calls, sdk  # noqa: F401

WIDTH = 512
TOKENS = {"prefill": 8, "decode": 1}
WEIGHT_BYTES = 2 * WIDTH * WIDTH


@pytest.fixture
def files():
    require_emulator()
    product, constants = [node("MatMul", ["x", "w"], ["z"]), node("Abs", ["z"], ["y"])], {"w": weights(WIDTH, WIDTH)}
    for name, tokens in TOKENS.items():
        save(f"{name}.onnx", product, {"x": [1, tokens, WIDTH]}, {"y": [1, tokens, WIDTH]}, constants)
    return [f"{name}.onnx" for name in TOKENS]


@pytest.fixture
def model(files):
    return Model(files, inputs="random", share_weights=True)


def load(qnn, binary, with_twins=False):
    binary.graph = "decode"
    return qnn.test_run.context.load(binary, with_twins)


def copies_of_weights(path):
    return Path(path).stat().st_size // WEIGHT_BYTES


def generate(step):
    state = step({"x": np.ones((1, 8, WIDTH), np.float32)}, graph="prefill")["y"][:, -1:]
    return step({"x": state}, graph="decode")["y"]


def test_a_point_its_baseline_and_their_twins_hold_the_weights_once(emulator, files, model):
    apart = load(emulator, emulator.build(Model(files), p=6, layers=False))
    assert (copies_of_weights(apart.shipped.path), facts_of(apart).share_weights) == (2, False)
    assert (apart.manifest.qnnval_manifest, b"share_weights" in apart.manifest.encode()) == (1, False)
    point = load(emulator, emulator.build(model, p=6), with_twins=True)
    for build in (point, point.baseline(with_twins=True)):
        assert [copies_of_weights(each.path) for each in (build.shipped, *build.twins)] == [1, 1]
        assert (build.manifest.qnnval_manifest, facts_of(build).share_weights) == (2, True)
        config = json.loads(build.shipped.path.with_name(HTP_CONFIG).read_text())
        assert config["context"] == {"weight_sharing_enabled": True}


def test_the_old_sdks_rebuild_shares_too(emulator, model):
    build = load(emulator, emulator.build(model, layers=False))
    old_sdk = emulator.test_run.context.settings.sdk(str(older_sdk("2.47")))
    old = build.rebuilt(build.backend.with_sdk(old_sdk), with_twins=False)
    assert (old.shipped.info.sdk_build[:5], copies_of_weights(old.shipped.path)) == ("v2.47", 1)


def test_the_command_shares_and_so_does_the_rebuild_of_what_it_wrote(qnnval, emulator, files):
    assert qnnval("build", *files, "-o", "net.bin", "--share-weights").status == 0
    assert copies_of_weights("net.bin") == 1
    assert "shared weights: " in qnnval("inspect", "net.bin").out
    for _ in ("with its manifest", "without"):
        shipped = load(emulator, Binary("net.bin"))
        recipe, warnings = recipe_like(shipped, Model(files), 0, layers=False)
        assert recipe.model.share_weights
        assert not [warning for warning in warnings if "rebuild has" in warning]
        with pytest.raises(UsageError, match="Give the models of all its graphs"):
            recipe_like(shipped, Model(files[1]), 0, layers=False)
        Path("net.bin.json").unlink(missing_ok=True)


def test_the_built_in_compiler_takes_the_config_that_a_build_exports(emulator, files, model):
    config = emulator.build(model, layers=False).path.with_name(HTP_CONFIG)
    again = emulator.build(Model(files, htp_config=config, share_weights=True), layers=False)
    assert copies_of_weights(again.path) == 1


def test_the_generator_is_asked_and_its_work_is_read_back(bench, sdk, files, model, monkeypatch):  # noqa: F811
    qnn = bench(sdk=sdk)
    binary = qnn.build(model, p=6, layers=False)
    assert (read_manifest(binary.path).compiler, copies_of_weights(binary.path)) == ("qnn-context-binary-generator", 1)
    assert calls()[-1]["config"]["context"] == {"weight_sharing_enabled": True}
    monkeypatch.setenv("STANDIN_OLD", "sharing")
    Path("htp.json").write_text(json.dumps({"context": [{"weight_sharing_enabled": False}]}))
    with pytest.raises(UsageError, match=r"share_weights had no effect on prefill .* nothing is shared"):
        qnn.build(Model(files, htp_config="htp.json", share_weights=True), layers=False)
    assert calls()[-1]["config"]["context"] == [{"weight_sharing_enabled": True}]


@pytest.mark.parametrize(("inputs", "devices"), [("random", None), (Loop(generate), TIMED)], ids=["tensors", "loop"])
def test_no_member_is_judged_on_the_emulator(bench, files, inputs, devices):
    qnn, model = bench(devices), Model(files, inputs=inputs, share_weights=True)
    binary = qnn.build(model, p=6)
    members = [
        lambda: qnn.run_loop(binary, generate),
        lambda: qnn.compare(binary),
        lambda: qnn.assert_bit_accurate(binary),
        lambda: qnn.assert_bit_accurate(binary, layers=False, graph="decode"),
        lambda: qnn.assert_close(binary, min_sqnr_db=30, graph="decode"),
        lambda: qnn.measure(binary, graph="decode"),
        lambda: qnn.assert_latency(binary, median_ms=1e-9, max_ddr_mb=1e3, graph="decode"),
        lambda: qnn.assert_not_slower(binary, graph="decode"),
        lambda: qnn.sweep(model, p=[6], graph="decode"),
        lambda: qnn.run(binary, inputs="random", graph="decode"),
    ]
    for member in members:
        with pytest.raises(EmulatorLimit, match="its graphs share weights"):
            member()
    results = msgspec.to_builtins(qnn.test_run.results)
    assert [(result["verdict"], result["binary"]) for result in results] == [("not_judged", None)] * len(members)


def test_a_declaration_that_cannot_share_is_refused(files):
    with pytest.raises(UsageError, match=r"needs several graphs, and decode\.onnx is one"):
        Model("decode.onnx", share_weights=True)
    with pytest.raises(UsageError, match="must be True or False, not 'no'"):
        Model(files, share_weights="no")


@pytest.mark.parametrize(
    ("devices", "words"),
    [
        (TIMED.replace("SA8650", "SM8450"), "needs HTP v73 or later, and SM8450 has v69"),
        (f'{TIMED}backend = "cpu"\n', "is a setting of the HTP compiler, and prefill runs on the CPU"),
    ],
    ids=["chip", "backend"],
)
def test_a_device_that_cannot_share_is_refused(bench, model, devices, words):
    with pytest.raises(UsageError, match=f"share_weights {words}"):
        bench(devices).build(model)
