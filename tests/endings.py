"""A generated suite with one test for each way in which pytest can end one, and the four views of its run."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tests.harness import last_record

CONFTEST = '''
import hashlib, os
from pathlib import Path
from types import SimpleNamespace
from pytest_qnnval.runners import Launch
from pytest_qnnval.targets.files import RemoteFile

def pytest_qnn_runner():
    """The account does not care who computes the tensors, so they are made up from the inputs, at once."""
    def launch(job):
        label, outputs = job.program.label, []
        salt = ("wrong" in label and "P=" in label, "drifting" in label and (job.runtime.build_id, os.getenv("LATER")))
        os.makedirs(job.folder)
        for number, sample in enumerate(job.inputs):
            data = bytes(byte % 60 for byte in hashlib.shake_128(f"{sample.digest}{salt}".encode()).digest(32))
            Path(job.folder, str(number)).write_bytes(data)
            outputs.append({"y": RemoteFile(job.folder, str(number), 32, hashlib.sha256(data).hexdigest())})
        return Launch(job.count, outputs)
    return SimpleNamespace(name="made-up", launch=launch)
'''
HEAD = """
import contextlib, os, unittest
import pytest
from pytest_qnnval import Model
from pytest_qnnval.errors import CheckFailed, InfrastructureError, UsageError

LATER = bool(os.getenv("LATER"))

def check(qnn, name="right", p=6):
    qnn.assert_bit_accurate(qnn.build(Model("m.onnx", name=name, inputs="random"), p=p, layers=False), layers=False)

class Gone:
    def __fspath__(self): raise OSError("the share is gone")

def lose_the_lab(qnn): qnn.build(Gone())

@pytest.fixture
def skipping(): pytest.skip("not mounted")
@pytest.fixture
def breaking(): raise FileNotFoundError("val.npy")
@pytest.fixture
def dying():
    if LATER: os.kill(os.getpid(), 9)
@pytest.fixture
def breaking_after(): yield; raise KeyError("late")
@pytest.fixture
def checking_after(qnn): yield; check(qnn)
@pytest.fixture
def failing_after(qnn): yield; check(qnn, "wrong")
@pytest.fixture
def failing_before(qnn): check(qnn, "wrong")
"""


@dataclass(frozen=True)
class Ending:
    """A test's source, its verdict, and the verdicts that options give it instead."""

    body: str
    verdict: str
    gate: str | None = None
    against: str | None = None
    upgrade: str | None = None
    arguments: str = "qnn"
    mark: str | None = None

    def source(self, name):
        body = "".join(f"    {line}\n" for line in self.body.split("\n"))
        return f"{f'@pytest.mark.{self.mark}' if self.mark else ''}\ndef test_{name}({self.arguments}):\n{body}"

    def expected(self, options):
        instead = [getattr(self, option) for option in ("gate", "against", "upgrade") if option in options]
        return next(filter(None, instead), self.verdict)


CHECK, WRONG, DRIFTING = "check(qnn)", 'check(qnn, "wrong")', 'check(qnn, "drifting")'
UNJUDGED, MISUSED, AWAY = "check(qnn, p=0)", "check(qnn, p=99)", "lose_the_lab(qnn)"
CAUGHT = "with contextlib.suppress(Exception): "
SKIPPED = {"verdict": "not_judged", "gate": "fail"}
CHANGED = {"against": "fail", "upgrade": "fail"}
IN_A_SUBTEST = f"{CHECK}\nwith subtests.test(): "

ENDINGS = {
    "passes": Ending(CHECK, "pass"),
    "fails": Ending(WRONG, "fail"),
    "own_assertion": Ending(f"{CHECK}\nassert False", "fail"),
    "own_fail": Ending(f"{CHECK}\npytest.fail('no')", "fail"),
    "own_exception": Ending("{}[0]", "error"),
    "system_exit": Ending("raise SystemExit(0)", "error"),
    "misspelt_budget": Ending("qnn.measure('m.bin', medain_ms=1)", "error"),
    "usage_error": Ending(MISUSED, "error"),
    "lab_fails": Ending(AWAY, "infrastructure"),
    "not_judged": Ending(UNJUDGED, **SKIPPED),
    "partly_judged": Ending(f"{CHECK}\n{UNJUDGED}", "pass", gate="fail"),
    "skip_mark": Ending(CHECK, **SKIPPED, mark="skip"),
    "skipif_mark": Ending(CHECK, **SKIPPED, mark="skipif(True, reason='no model')"),
    "bad_skipif": Ending(CHECK, "error", mark="skipif('no_such_name')"),
    "no_parameters": Ending(CHECK, **SKIPPED, arguments="qnn, x", mark="parametrize('x', [])"),
    "fixture_skips_before": Ending(CHECK, **SKIPPED, arguments="skipping, qnn"),
    "fixture_skips_after": Ending(CHECK, **SKIPPED, arguments="qnn, skipping"),
    "skips_midway": Ending(f"{CHECK}\npytest.importorskip('no_such_module')", **SKIPPED),
    "unittest_skip": Ending("raise unittest.SkipTest('no')", **SKIPPED),
    "fixture_breaks_before": Ending(CHECK, "error", arguments="breaking, qnn"),
    "fixture_breaks_after": Ending(CHECK, "error", arguments="qnn, breaking"),
    "fixture_is_unknown": Ending(CHECK, "error", arguments="no_such_fixture, qnn"),
    "teardown_breaks": Ending(CHECK, "error", arguments="breaking_after, qnn"),
    "checks_in_teardown": Ending("pass", "pass", arguments="checking_after"),
    "fails_in_teardown": Ending(CHECK, "fail", arguments="qnn, failing_after"),
    "fails_in_setup": Ending("pass", "fail", arguments="failing_before"),
    "asks_by_name": Ending("check(request.getfixturevalue('qnn'), 'wrong')", "fail", arguments="request"),
    "xfail_check": Ending(WRONG, "not_judged", mark="xfail"),
    "xfail_in_setup": Ending("pass", "not_judged", arguments="failing_before", mark="xfail"),
    "xfail_own_assertion": Ending("assert False", "not_judged", mark="xfail"),
    "xfail_usage_error": Ending(MISUSED, "error", mark="xfail"),
    "xfail_fixture_breaks": Ending(CHECK, "error", arguments="breaking, qnn", mark="xfail"),
    "xfail_lab_fails": Ending(AWAY, "infrastructure", mark="xfail"),
    "xfail_not_judged": Ending(UNJUDGED, **SKIPPED, mark="xfail"),
    "xfail_strictly_not_judged": Ending(UNJUDGED, **SKIPPED, mark="xfail(strict=True)"),
    "xfail_not_run": Ending(CHECK, **SKIPPED, mark="xfail(run=False)"),
    "xfail_called": Ending("pytest.xfail('later')", **SKIPPED),
    "xfail_called_after_a_failure": Ending(f"{CAUGHT}{WRONG}\npytest.xfail('known')", "not_judged"),
    "xpass": Ending(CHECK, "pass", mark="xfail"),
    "xpass_strictly": Ending(CHECK, "fail", mark="xfail(strict=True)"),
    "expects_a_failure": Ending(f"with pytest.raises(CheckFailed): {WRONG}", "pass"),
    "catches_a_usage_error": Ending(CAUGHT + MISUSED, "pass", gate="error"),
    "catches_the_gate": Ending(CAUGHT + UNJUDGED, **SKIPPED),
    "catches_the_lab": Ending(CAUGHT + AWAY, "infrastructure"),
    "catches_the_lab_and_skips": Ending(f"{CAUGHT}{AWAY}\npytest.skip()", "infrastructure", gate="fail"),
    "drifts": Ending(DRIFTING, "pass", **CHANGED),
    "drifts_as_xfail": Ending(DRIFTING, "pass", **CHANGED, mark="xfail(LATER, reason='flaky')"),
    "drifts_and_xfails": Ending(f"{DRIFTING}\n{WRONG}", "not_judged", **CHANGED, mark="xfail"),
    "drifts_and_skips": Ending(f"{DRIFTING}\npytest.skip()", **SKIPPED, **CHANGED),
    "drifts_in_a_run": Ending(
        "qnn.run(qnn.build(Model('m.onnx', name='drifting'), layers=False), inputs='random')", "pass", **CHANGED
    ),
    "newly_skipped": Ending(CHECK, **SKIPPED, against="fail", mark="skipif(LATER, reason='later')"),
    "newly_xfailed": Ending(f"{CHECK}\nassert not LATER", "not_judged", against="fail", mark="xfail(LATER, reason='')"),
    "drops_a_check": Ending(f"{CHECK}\nif not LATER: {CHECK}", "pass", against="fail"),
    "subtest_passes": Ending(IN_A_SUBTEST + CHECK, "pass", arguments="qnn, subtests"),
    "subtest_fails": Ending(IN_A_SUBTEST + WRONG, "fail", arguments="qnn, subtests"),
    "subtest_asserts": Ending(IN_A_SUBTEST + "assert False", "fail", arguments="qnn, subtests"),
    "subtest_loses_the_lab": Ending(IN_A_SUBTEST + AWAY, "infrastructure", arguments="qnn, subtests"),
    "subtest_skips": Ending(IN_A_SUBTEST + "pytest.skip()", "pass", gate="fail", arguments="qnn, subtests"),
    "subtest_xfails": Ending(IN_A_SUBTEST + WRONG, "not_judged", arguments="qnn, subtests", mark="xfail"),
    "worker_dies": Ending("if LATER: os.kill(os.getpid(), 9)", "infrastructure"),
    "worker_dies_in_a_fixture": Ending("pass", "infrastructure", arguments="dying, qnn"),
}


def write_suite(endings):
    Path("conftest.py").write_text(CONFTEST)
    Path("test_endings.py").write_text(HEAD + "\n".join(ending.source(name) for name, ending in endings.items()))


def _name(test):
    return re.search(r"(?:^|::)test_(\w+)(?:\[|$)", test)[1]


class Views:
    """What the record, the terminal, summary.md and JUnit each say of every test, and of the run."""

    def __init__(self, result):
        self.status, self.record = result.ret, last_record(Path.cwd())
        self.recorded = {_name(entry.test): entry.verdict for entry in self.record.tests}
        assert len(self.recorded) == len(self.record.tests)
        summary = max(Path("qnnval-results").glob("*/summary.md"), key=lambda path: path.stat().st_mtime_ns).read_text()
        printed = result.stdout.str().rpartition("= qnnval =")[2]
        self.printed = self._verdicts(r"(?m)^([A-Z ]+?)  (\S+::\S+)$", printed)
        self.summarised = self._verdicts(
            r"(?m)^\| ([A-Z ]+) \| (\S+::\S+) \|", summary.replace("&#95;", "_").replace("&#91;", "[")
        )
        self.overall = {
            self.record.verdict.label,
            re.search(r"qnnval: (.*)", summary)[1],
            re.search(r"(?m)^run ([A-Z ]+):", printed)[1],
        }
        self.junit, self.junit_verdicts = {}, {}
        root = ElementTree.parse("junit.xml")
        self.is_junit_green = not [*root.iter("failure"), *root.iter("error")]
        for case in (
            case for case in root.iter("testcase") if case.get("name", "").startswith("test_") and case.get("classname")
        ):
            self.junit.setdefault(_name(case.get("name")), set()).update(child.tag for child in case)
            for each in case.iterfind(".//property[@name='qnn_verdict']"):
                self.junit_verdicts[_name(case.get("name"))] = each.get("value")

    @staticmethod
    def _verdicts(pattern, text):
        return {_name(test): label.lower().replace(" ", "_") for label, test in re.findall(pattern, text)}

    def assert_agree(self):
        assert self.printed == self.summarised == self.junit_verdicts == self.recorded
        for name, verdict in self.recorded.items():
            is_failed = bool(self.junit[name] & {"failure", "error"})
            assert is_failed == (verdict not in ("pass", "not_judged")), name
            assert verdict != "not_judged" or "skipped" in self.junit[name], name
        assert len(self.overall) == 1
        assert (self.status == 0) == (self.record.verdict in ("pass", "not_judged"))
        assert self.is_junit_green == (self.status == 0) or not self.record.complete
