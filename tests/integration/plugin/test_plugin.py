"""Whole pytest runs in a user's project."""

from xml.etree import ElementTree

import pytest

from tests.harness import last_record

TWO_DEVICES = """
[devices.a]
transport = "local"
soc = "SA8650"
tags = ["lab"]
[devices.b]
transport = "local"
soc = "SM8650"
tags = ["lab", "phone"]
"""
ACCURATE = """
@pytest.mark.qnn_p_points(6, 13)
def test_accurate(qnn, qnn_p):
    qnn.assert_bit_accurate(qnn.build(digits, p=qnn_p))
"""


def collected(pytester, *options):
    lines = pytester.runpytest_subprocess("--collect-only", "-q", *options).outlines
    return [line.partition("[")[2][:-1] for line in lines if "::" in line]


def test_an_unrelated_project_pays_and_sees_nothing(pytester):
    pytester.makepyfile(
        """
        import sys
        def test_light():
            assert "pytest_qnnval.plugin" in sys.modules
            assert not {"numpy", "paramiko", "adbutils", "msgspec"} & set(sys.modules)
        """
    )
    result = pytester.runpytest_subprocess("-q", "-p", "no:hypothesispytest")
    result.assert_outcomes(passed=1)
    assert "qnn" not in result.stdout.str() + result.stderr.str()
    assert not (pytester.path / "qnnval-results").exists()


def test_devices_and_p_points_parametrize_a_test(project):
    pytester = project(ACCURATE, TWO_DEVICES)
    assert collected(pytester) == ["a-P6", "a-P13", "b-P6", "b-P13"]
    assert collected(pytester, "--qnn-device=phone", "--qnn-p=2,3") == ["b-P2", "b-P3"]
    project(ACCURATE.replace("(6, 13)", ""))
    assert len(collected(pytester, "--qnn-device=a")) == 16


def test_a_pass_reaches_the_summary_the_record_and_junit(project):
    pytester = project(ACCURATE)
    result = pytester.runpytest_subprocess("--junitxml=junit.xml", "--qnn-p=6")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*15 of 15 layers, 4 inputs*emulated*"])
    record = last_record(pytester.path)
    assert (record.complete, record.verdict, record.tests[0].device.emulated) == (True, "pass", True)
    properties = {p.get("name"): p.get("value") for p in ElementTree.parse("junit.xml").iter("property")}
    assert (properties["qnn_verdict"], properties["qnn_layers_compared"]) == ("pass", "15")


def test_the_table_of_outcomes(project):
    pytester = project(
        """
        def test_fail(qnn):
            qnn.assert_latency(qnn.build(digits), median_ms=0.0001)
        def test_error(qnn):
            qnn.build(digits, p=99)
        def test_not_judged(qnn):
            qnn.assert_latency(qnn.build(digits), median_ms=10)
        def test_judged_something_else(qnn):
            qnn.assert_latency(qnn.build(digits), median_ms=10, max_ddr_mb=10)
        def test_own_assertion(qnn):
            assert qnn.device.arch == "v99"
        """
    )
    result = pytester.runpytest_subprocess("-rs")
    result.assert_outcomes(failed=3, skipped=1, passed=1, warnings=1)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["ERROR: P=99 is not a valid*", "", "test_model.py:7"], consecutive=True)
    result.stdout.no_fnmatch_line("*pytest_qnnval/*")
    verdicts = [entry.verdict for entry in last_record(pytester.path).tests]
    assert verdicts == ["fail", "error", "not_judged", "pass", "fail"]


def test_only_infrastructure_failures_exit_with_75(project):
    pytester = project(
        """
        def test_plain(qnn): assert qnn.device
        @pytest.mark.xfail
        def test_expected_to_fail(qnn): assert not qnn.device
        def test_other(): assert False
        """,
        '[devices.a]\ntransport = "local"\nsoc = "SA8650"\nworkdir = "/proc/nowhere"',
    )
    result = pytester.runpytest_subprocess("-v", "-k", "not other")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*FAILED (infrastructure)*"])
    assert result.ret == 75
    assert pytester.runpytest_subprocess().ret == 1


def test_require_hardware_fails_on_the_emulator(project):
    result = project(ACCURATE).runpytest_subprocess("--qnn-require-hardware")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*Hardware is required*is emulated*"])


@pytest.mark.parametrize(
    ("body", "option", "message"),
    [
        (ACCURATE, "--qnn-device=emulatr", "*Did you mean 'emulator'?*"),
        (ACCURATE, "--qnn-p=7", "*P=7 is not a valid*"),
        (ACCURATE, "--qnn-config=absent.toml", "*Cannot read*absent.toml*"),
        (ACCURATE.replace("13", "99"), "-q", "*P=99 is not a valid*"),
        ("@pytest.mark.qnn_p_points(6)\ndef test_a(qnn): pass", "-q", "*needs the qnn_p fixture*"),
        ("def test_a(): pass", "--qnn-require-hardware", "*no test that uses the qnn fixture ran*"),
        ("def test_a(qnn): pass", "--qnn-p=6", "*no test that uses the qnn_p fixture ran*"),
    ],
)
def test_usage_errors(project, body, option, message):
    result = project(body).runpytest_subprocess(option)
    assert result.ret in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERRUPTED)
    pytest.LineMatcher(result.outlines + result.errlines).fnmatch_lines([message])
    result.stdout.no_fnmatch_line("*pytest_qnnval/*")


def test_a_project_may_have_a_fixture_of_its_own_called_qnn(pytester):
    pytester.makepyfile("import pytest\n@pytest.fixture\ndef qnn(): return 7\ndef test_it(qnn): assert qnn == 7")
    pytester.runpytest().assert_outcomes(passed=1)
    assert not (pytester.path / "qnnval-results").exists()
