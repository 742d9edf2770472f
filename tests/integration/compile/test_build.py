import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.artifacts.manifest import read_manifest
from pytest_qnnval.compile.conversion import Fitting, whole_dlc
from pytest_qnnval.errors import BuildError, UsageError
from pytest_qnnval.host.cache import Cache
from testbed import models
from tests.environment import DIGITS


def compilations(qnn):
    return sum(line.startswith("compiling") for line in qnn.progress)


def test_options_reach_the_binary_and_the_manifest(qnnval, digits):
    options = ["--soc", "sm8650", "--p", 13, "--vtcm-mb", 4, "--hvx-threads", 2, "--layers"]
    assert qnnval("build", DIGITS, "-o", "out/m.bin", *options).status == 0
    shown = qnnval("inspect", "out/m.bin").out
    for line in ("SM8650 (soc_model 57)", "arch: v75", "P: 13", "O: 3", "VTCM: 4 MB", "HVX threads: 2"):
        assert line in shown
    manifest = read_manifest(Path("out/m.bin"))
    assert manifest.twins[0].file == "m.layers.bin"
    add = next(op for op in manifest.graphs["digits"].ops if op.source == "/block1/Add")
    assert len(add.inputs) == 2


def test_estimates_come_from_the_shipped_binary(emulator, digits):
    with_twin, alone = (read_manifest(emulator.build(digits, layers=layers).path) for layers in (True, False))
    estimate = with_twin.graphs["digits"].estimate
    assert estimate == alone.graphs["digits"].estimate
    assert estimate.cycles_lower < estimate.cycles < estimate.cycles_upper
    assert estimate.us > 0
    assert estimate.ddr_mb > 0


def test_the_cache_compiles_once_under_parallel_use_and_repairs_itself(bench, digits):
    qnn = bench('cache_dir = "cache"')
    assert qnn.device.emulated
    with ThreadPoolExecutor(4) as pool:
        (path,) = {binary.path for binary in pool.map(lambda _: qnn.build(digits, layers=False), range(4))}
    assert compilations(qnn) == 1
    good = path.read_bytes()
    path.write_bytes(good[:-1] + b"x")
    assert qnn.build(digits, layers=False).path.read_bytes() == good
    assert compilations(qnn) == 2


def test_external_data_is_part_of_the_key(emulator):
    path = models.float_cnn("m.onnx", save_as_external_data=True, location="m.data")
    before = emulator.run(emulator.build(path, layers=False), inputs="random")
    np.zeros(Path("m.data").stat().st_size, np.uint8).tofile("m.data")
    after = emulator.run(emulator.build(path, layers=False), inputs="random")
    assert before[0]["y"].std() > 0.1
    assert np.allclose(after[0]["y"], 0.5, atol=0.01)
    Path("m.data").unlink()
    with pytest.raises(UsageError, match=r"m\.data, which does not exist"):
        emulator.build(path)


def test_a_dlc_builds_like_its_onnx(emulator, digits, tmp_path):
    shutil.copy(whole_dlc(DIGITS, Fitting(52), Cache(tmp_path), 60)[0], "digits.dlc")
    result = emulator.assert_bit_accurate(emulator.build("digits.dlc", p=6), baseline=emulator.build(digits))
    assert result.layers_compared == 15


def test_a_model_that_splits_is_refused(emulator):
    with pytest.raises(UsageError, match=r"2 partitions.*Det \(determinant\)"):
        emulator.build(models.det_in_the_middle("det.onnx"))


def test_dynamic_shapes_are_refused(emulator):
    path = models.save("m.onnx", [models.node("Relu", ["x"], ["y"])], {"x": ["batch", 4]}, {"y": ["batch", 4]})
    with pytest.raises(UsageError, match="'x' has a dynamic shape"):
        emulator.build(path)


@pytest.mark.parametrize(("name", "message"), [("m.onnx", "not a readable ONNX"), ("m.dlc", "not a readable DLC")])
def test_a_damaged_model_is_refused(emulator, name, message):
    Path(name).write_bytes(b"not a model" * 100)
    with pytest.raises(UsageError, match=message):
        emulator.build(name)


def test_a_build_has_a_deadline(bench, digits, tmp_path):
    shutil.copy(whole_dlc(DIGITS, Fitting(52), Cache(tmp_path), 60)[0], "digits.dlc")
    with pytest.raises(BuildError, match=r"did not finish within 0\.01 s"):
        bench("build_timeout = 0.01").build("digits.dlc")


def test_the_valid_set_can_be_overridden_and_the_compiler_still_has_its_say(bench, digits):
    qnn = bench("p_points = [7]")
    with pytest.raises(UsageError, match="P=6 is not a valid"):
        qnn.build(digits, p=6)
    with pytest.raises(BuildError, match=r"status 1002.*Invalid multi-nsp") as failure:
        qnn.build(digits, p=7, layers=False)
    assert "multi-nsp" in Path(str(failure.value).split("The log is ")[1]).read_text()


@pytest.mark.parametrize(
    ("model", "build", "message"),
    [
        ({}, {"p": [2, 6]}, "one whole number"),
        ({}, {"p": True}, "one whole number"),
        ({}, {"p": {"SM8650": 2}}, "no entry for device 'emulator'"),
        ({}, {"o": 4}, "O must be"),
        ({}, {"layers": "nothing*"}, "matches no layer"),
        ({"vtcm_mb": 16}, {}, "8 MB of SA8650"),
    ],
)
def test_bad_options_are_refused(emulator, model, build, message):
    with pytest.raises(UsageError, match=message):
        emulator.build(Model(DIGITS, **model), **build)
