"""`--qnn-build-only` and `--qnn-builds`, on one host."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_qnnval.host import child
from testbed.rigs.boards import table
from tests.environment import older_sdk
from tests.harness import last_record

BUILD, USE = ("--qnn-build-only", "--qnn-builds=builds"), "--qnn-builds=builds"
ACCURATE = """
    @pytest.mark.qnn_p_points(6, 13)
    def test_accurate(qnn, qnn_p):
        qnn.assert_bit_accurate(qnn.build(digits, p=qnn_p))
"""


def problem(pytester, *options):
    assert pytester.runpytest(USE, "-k", "P6", *options).ret == 1
    [entry] = last_record(pytester.path).tests
    assert entry.verdict == "error"
    return entry.checks[-1].summary


def test_missing_damaged_and_stale_builds_name_the_model_and_p(project):
    pytester = project(ACCURATE)
    assert pytester.runpytest(USE).ret == pytest.ExitCode.USAGE_ERROR
    assert pytester.runpytest(*BUILD, "-k", "P13").ret == 0
    assert "has no build of digits P=6 for SA8650" in problem(pytester)
    assert pytester.runpytest(*BUILD, "-k", "P6", f"--qnn-sdk={older_sdk('2.47')}").ret == 0
    assert pytester.runpytest(*BUILD, "-k", "P13").ret == 0
    assert "digits P=6 is stale: SDK 2.47.0 made it, and the folder's latest" in problem(pytester)
    assert pytester.runpytest(*BUILD).ret == 0
    assert "digits P=6 is stale: SDK 2.51.0 made it" in problem(pytester, f"--qnn-sdk={older_sdk('2.47')}")

    entries = {file: json.loads(file.read_text())["entry"] for file in Path("builds/entries").iterdir()}
    [(file, entry)] = [
        each for each in entries.items() if "digits P=6" in each[1]["what"] and len(each[1]["files"]) == 4
    ]
    for victim in (file, *(Path("builds/files", sha256) for sha256 in entry["files"].values())):
        whole = victim.read_bytes()
        victim.write_bytes(whole.replace(b"6", b"7"))
        assert "build of digits P=6 for SA8650 in" in problem(pytester).partition(" is damaged")[0][:60]
        victim.write_bytes(whole)
    Path("digits.onnx").write_bytes(Path("digits.onnx").read_bytes() + b"\x32\x00")
    assert "is stale: it was made from other files" in problem(pytester)


def test_nothing_is_compiled_converted_or_read_with_a_builds_folder(project, qnnval, monkeypatch, tmp_path):
    body = """
        def test_all(qnn):
            qnn.assert_close(qnn.build(digits, p=6), reference="cpu", min_sqnr_db=5)
            qnn.assert_bit_accurate(Binary("p13.bin"), baseline="p0.bin", inputs="random", layers=False)
            qnn.assert_bit_accurate(qnn.build(digits, p=6, layers="*block1*"))
    """
    old = older_sdk("2.47")
    devices = table("emulator", transport="local", soc=52)
    pytester = project(
        body, f'default = "emulator"\n{devices}' + table("cpu", transport="local", soc=52, backend="cpu", runtime=old)
    )
    for p in (0, 13):
        assert qnnval("build", "digits.onnx", "-o", f"p{p}.bin", "--p", p).status == 0
    assert pytester.runpytest(*BUILD, f"--qnn-upgrade-from={old}").ret == 0
    actions, call = set(), child.call
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setattr(
        child, "call", lambda request, *a, **k: actions.add(request["action"]) or call(request, *a, **k)
    )
    pytester.runpytest(USE, f"--qnn-upgrade-from={old}").assert_outcomes(passed=1)
    assert actions == {"identify"}


def test_a_config_wrapper_may_hold_the_paths_of_its_own_checkout(project):
    def check_out(folder, vtcm_mb):
        config = Path(folder, "htp.json").absolute()
        config.parent.mkdir(exist_ok=True)
        config.write_text(json.dumps({"graphs": [{"graph_names": ["digits"], "vtcm_mb": vtcm_mb}]}))
        extensions = {"shared_library_path": f"/{folder}/libQnnHtpNetRunExtensions.so", "config_file_path": str(config)}
        Path("wrapper.json").write_text(json.dumps({"backend_extensions": extensions}))

    pytester = project(ACCURATE.replace("digits,", "Model('digits.onnx', inputs='random', htp_config='wrapper.json'),"))
    check_out("build", vtcm_mb=4)
    assert pytester.runpytest(*BUILD, "-k", "P6").ret == 0
    check_out("lab", vtcm_mb=4)
    pytester.runpytest(USE, "-k", "P6").assert_outcomes(passed=1)
    check_out("lab", vtcm_mb=2)
    assert "has no build of digits P=6" in problem(pytester)


def test_a_builds_folder_serves_a_sweep_of_options(project):
    pytester = project("def test_sweep(qnn): assert qnn.sweep(digits, p=[6], vtcm_mb=[4], o=[2, 3])")
    assert pytester.runpytest(*BUILD).ret == 0
    pytester.runpytest(USE).assert_outcomes(passed=1)
    assert "bit-accurate" in {point.status for point in last_record(pytester.path).tests[0].checks[0].points}


@pytest.mark.parametrize("workers", ["0", "2"])
def test_building_passes_nothing_and_fails_only_what_does_not_build(project, workers):
    body = """
        def test_plain(): assert False
        def test_reads_a_result(qnn):
            assert qnn.compare(qnn.build(digits, p=6)).layers_compared
        @pytest.mark.xfail(strict=True)
        def test_expected_to_fail(qnn):
            qnn.assert_latency(qnn.build(digits, p=6), median_ms=1e-9)
        def test_bad_model(qnn):
            qnn.build(digits, p=7)
        def test_bad_code(qnn):
            undefined
    """
    unreachable = table("phone", transport="ssh", soc="SA8650", host="${UNSET}", runtime="${UNSET}")
    pytester = project(body, f"require_hardware = true\n{unreachable}")
    result = pytester.runpytest_subprocess(*BUILD, "-n", workers)
    outcomes = result.parseoutcomes()
    assert (result.ret, outcomes["built"], outcomes["failed"], "passed" in outcomes) == (1, 2, 2, False)
    result.stdout.fnmatch_lines(["P=7 is not a valid*", "warning: *test_reads_a_result* ended at test_model.py:6: *"])
    assert not Path("qnnval-results").exists()


def test_an_exported_config_rebuilds_the_binary(project, qnnval, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    pytester = project(ACCURATE.replace("digits,", "Model('digits.onnx', inputs='random', vtcm_mb=2),"))
    pytester.runpytest("-k", "P6").assert_outcomes(passed=1)
    shutil.rmtree(tmp_path / "cache")
    assert (
        "ship/digits-SA8650-P6/digits.bin: passed bit accuracy; never on"
        in qnnval("export", "qnnval-results", "-o", "out").out
    )
    config = "out/ship/digits-SA8650-P6/htp_context.json"
    p = json.loads(Path(config).read_text())["graphs"][0]["finalize_config"]["P"]
    assert qnnval("build", "digits.onnx", "-o", "again.bin", "--htp-config", config, "--p", p).status == 0
    assert qnnval("verify", "again.bin", "--record", "out").status == 0
