"""`qnnval reduce` rests on no file that has changed since the run."""

import json
import os
import shutil
from pathlib import Path

import pytest

from testbed.rigs.boards import table
from tests.environment import require_emulator
from tests.standin.sdk import BUILD_TOOLS, HOST, PYTHON_FOLDER, TOOLS, make_sdk, net_run_keys
from tests.tickets import fail_to_compare, save_inputs, three_layers

OLD_CASE_KEYS = {"kind", "sides", "input", "inputs", "project", "layer", "reference", "thresholds"}
OLD_SIDE_KEYS = {"binary", "graph", "source", "source_sha256", "sdk"}


@pytest.fixture(autouse=True)
def emulator_only():
    require_emulator()


def write_models():
    for seed in (0, 1):
        three_layers(f"{seed}.onnx", seed, save_as_external_data=True, location=f"{seed}.data", size_threshold=0)


def fail_to_be_close(qnnval):
    qnnval("build", "1.onnx", "-o", "1.bin", "--layers")
    options = ("--reference", "0.onnx", "--inputs", save_inputs(), "--min-sqnr-db", 40)
    assert qnnval("accuracy", "1.bin", *options).status == 1


def changed(file):
    """Other bytes that are as readable as the file's own."""
    content = file.read_bytes()
    if file.suffix == ".json":
        return content + b" "
    if file.suffix == ".onnx":
        return content.replace(b"masking", b"hashing")
    if file.suffix == ".bin":
        return file.with_name(file.name.replace("1", "0")).read_bytes()
    return bytes([content[0] ^ 1]) + content[1:]


def assert_each_change_is_refused(qnnval, *patterns):
    for pattern in patterns:
        file = next(Path().glob(pattern))
        content, other = file.read_bytes(), changed(file)
        file.unlink()  # it may be a link to the cache's
        file.write_bytes(other)
        done = qnnval("reduce", "qnnval-results", "-o", "cut")
        assert (done.status, str(file) in done.err, Path("cut").exists()) == (2, True, False), (pattern, done)
        file.write_bytes(content)
    done = qnnval("reduce", "qnnval-results", "-o", "cut")
    assert done.out.startswith("reduced to 1 op"), done
    assert "unknown" not in done.out


def test_the_files_of_a_comparison(qnnval):
    write_models()
    fail_to_compare(qnnval)
    stored = ("qnnval-results/**/case-*/0", "qnnval-results/**/case.json")
    assert_each_change_is_refused(qnnval, "0.onnx", "1.data", "1.bin", "1.layers.bin", "1.bin.json", *stored)


def test_twins_without_a_manifest(qnnval):
    write_models()
    fail_to_compare(qnnval)
    for manifest in Path().glob("*.bin.json"):
        manifest.unlink()
    twins = ("--baseline-layers", "0.layers.bin", "--candidate-layers", "1.layers.bin")
    assert qnnval("compare", "0.bin", "1.bin", *twins, "--inputs", "x.npy").status == 1
    shutil.copyfile("0.layers.bin", "1.layers.bin")
    assert "1.layers.bin has changed" in qnnval("reduce", "qnnval-results", "-o", "cut").refusal()


def test_a_reference_and_its_weights(qnnval):
    write_models()
    fail_to_be_close(qnnval)
    assert_each_change_is_refused(qnnval, "0.onnx", "0.data")


@pytest.mark.thorough
def test_the_compilers_config_and_op_packages(project, qnnval, tmp_path, monkeypatch):
    body = """
        def test_it(qnn):
            extras = {"name": "net", "htp_config": "htp.json", "op_packages": ["libops.so:Provider"]}
            baseline, candidate = (qnn.build(Model(f"{seed}.onnx", **extras)) for seed in (0, 1))
            qnn.assert_bit_accurate(candidate, baseline=baseline, inputs="x.npy")
    """
    sdk, journal = make_sdk(tmp_path / "sdk", tools=TOOLS | BUILD_TOOLS), tmp_path / "journal"
    for name in ("libQnnModelDlc.so", "libQnnHtpProfilingReader.so"):
        (sdk / "lib" / HOST / name).touch()
    monkeypatch.setenv("PATH", f"{PYTHON_FOLDER}:{os.environ['PATH']}")
    monkeypatch.setenv("STANDIN_JOURNAL", str(journal))
    device = table("emulator", transport="local", soc=52, **net_run_keys(sdk))
    pytester = project(body, f'sdk = "{sdk}"\ncache_dir = "cache"\n{device}')
    write_models()
    save_inputs()
    Path("libops.so").write_text("ops")
    Path("htp.json").write_text('{"graphs": [{"graph_names": ["net"], "O": 3}]}')
    pytester.runpytest().assert_outcomes(failed=1)
    assert_each_change_is_refused(qnnval, "libops.so", "qnnval-results/builds/*/htp_context.json")
    assert json.loads(journal.read_text().splitlines()[-1])["op_packages"].endswith("libops.so:Provider")
    assert "--op_packages libops.so:Provider" in Path("cut/README.md").read_text()


def test_a_source_that_was_replaced_before_the_run_is_not_cut(qnnval):
    write_models()
    fail_to_compare(qnnval)
    three_layers("1.onnx", 5)
    assert qnnval("compare", "0.bin", "1.bin", "--inputs", "x.npy").status == 1
    assert qnnval("reduce", "qnnval-results", "-o", "cut").out.startswith("not reduced: the ONNX source is gone or has")


def test_an_old_case_reduces_and_says_what_is_unknown(qnnval):
    write_models()
    fail_to_be_close(qnnval)
    file = next(Path().glob("qnnval-results/**/case.json"))
    case = {key: value for key, value in json.loads(file.read_text()).items() if key in OLD_CASE_KEYS}
    case["sides"] = [{key: case["sides"][0][key] for key in OLD_SIDE_KEYS}]
    file.write_text(json.dumps(case))
    assert qnnval("reduce", "qnnval-results", "-o", "old").out.count("it is unknown whether") == 4
    assert "it is unknown whether the reference" in Path("old/README.md").read_text()
    Path("1.data").write_bytes(changed(Path("1.data")))
    assert "1.data" in qnnval("reduce", "qnnval-results", "-o", "cut").refusal()
