"""Every way in which pytest can end a test or a run, crossed with the gate, a diff, an upgrade and xdist."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

# pytester forgets what a run in this process imported, and NumPy cannot be imported twice.
import pytest_qnnval.plugin.recording
import pytest_qnnval.plugin.running  # noqa: F401
from testbed import models
from tests.endings import CHECK, ENDINGS, WRONG, Ending, Views, write_suite
from tests.environment import older_sdk, require_emulator
from tests.harness import last_record
from tests.standin.sdk import local_phone

OPTIONS = ("gate", "against", "upgrade", "xdist")
CROSSED = [chosen for count in range(5) for chosen in itertools.combinations(OPTIONS, count)]
POSSIBLE = {name: each for name, each in ENDINGS.items() if hasattr(pytest, "Subtests") or "subtest" not in name}
SURVIVABLE = {name: ending for name, ending in POSSIBLE.items() if not name.startswith("worker_dies")}


@pytest.fixture
def run(pytester, monkeypatch):
    require_emulator()
    models.save("m.onnx", [models.node("Tanh", ["x"], ["y"])], {"x": [1, 8]}, {"y": [1, 8]})
    Path("devices.toml").write_text(local_phone(pytester.path))
    pytester.makeini("[pytest]")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("LATER", "1")

    def run(*arguments, options=()):
        flags = {
            "gate": ["--qnn-require-hardware"],
            "against": ["--qnn-against=old"],
            "upgrade": [f"--qnn-upgrade-from={older_sdk('2.47')}"],
            "xdist": ["-pxdist.plugin", "-n1"],
        }
        given = [flag for option in options for flag in flags[option]]
        common = ["-ppytest_qnnval.plugin", "--junitxml=junit.xml", "--tb=line", "--assert=plain"]
        return pytester.runpytest_inprocess(*common, *given, *arguments, no_reraise_ctrlc=True)

    return run


@pytest.fixture
def old_record(run, monkeypatch, shared_cache):
    """The whole suite's record from before anything drifted, made once for each process."""
    kept = shared_cache.parent / f"old-record-{os.getpid()}"
    if not kept.exists():
        write_suite(POSSIBLE)
        with monkeypatch.context() as patch:
            patch.delenv("LATER")
            run("--qnn-results=first")
        shutil.move(next(Path("first").glob("*/record.json")).parent, kept)
    shutil.copytree(kept, "old")


@pytest.mark.parametrize("options", CROSSED, ids=lambda options: "-".join(options) or "plain")
@pytest.mark.thorough(but_every=5)
def test_the_views_agree_and_nothing_unchecked_is_green(run, options, request, qnnval):
    if "against" in options:
        request.getfixturevalue("old_record")
    endings = POSSIBLE if "xdist" in options else SURVIVABLE
    write_suite(endings)
    views = Views(run(options=options))
    views.assert_agree()
    assert views.recorded == {name: ending.expected(options) for name, ending in endings.items()}
    assert (views.status, views.record.complete) == (1, True)
    if "against" in options:
        assert qnnval("diff", "old", "qnnval-results").status == 1
        assert last_record(Path.cwd()).tests == views.record.tests


@pytest.mark.parametrize("options", [(), ("gate", "xdist")], ids=["plain", "gate-xdist"])
@pytest.mark.parametrize(
    ("verdicts", "status"), [(("pass", "not_judged"), 0), (("infrastructure",), 75), (("error",), 1)]
)
def test_the_exit_status_follows_the_verdicts(run, options, verdicts, status):
    endings = POSSIBLE if "xdist" in options else SURVIVABLE
    write_suite({name: ending for name, ending in endings.items() if ending.expected(options) in verdicts})
    views = Views(run(options=options))
    views.assert_agree()
    assert views.status == status


@pytest.mark.parametrize("options", [(), ("gate",), ("xdist",)], ids=["plain", "gate", "xdist"])
@pytest.mark.parametrize(
    ("body", "flags", "verdict"),
    [
        (WRONG, ["-x"], "fail"),
        ("raise KeyboardInterrupt", [], "infrastructure"),
        ("pytest.exit('enough', returncode=0)", [], "infrastructure"),
    ],
    ids=["-x", "Ctrl-C", "pytest.exit"],
)
def test_a_run_that_is_cut_short_accounts_for_every_test(run, options, body, flags, verdict):
    write_suite({"first": ENDINGS["passes"], "second": Ending(body, verdict), "third": ENDINGS["passes"]})
    views = Views(run(*flags, "--max-worker-restart=0" if "xdist" in options else "-ra", options=options))
    views.assert_agree()
    assert views.recorded == {"first": "pass", "second": verdict, "third": "not_judged"}
    assert (views.record.complete, views.record.tests[-1].ending) == (False, "not reached")
    assert views.status != 0


@pytest.mark.parametrize(
    ("end", "options"), [("raise KeyboardInterrupt", ()), ("os._exit(9)", ("xdist",))], ids=["Ctrl-C", "lost worker"]
)
def test_a_failure_outlives_a_test_that_never_ends(run, end, options):
    Path("test_cut.py").write_text(f"""
import os, pytest
def test_cut(qnn):
    qnn.run(qnn.build("m.onnx", layers=False), inputs="random")
    with pytest.raises(AssertionError):
        qnn.assert_metric("top-1", 0, at_least=1)
    {end}
""")
    run("--max-worker-restart=0" if options else "-ra", options=options)
    (entry,) = last_record(Path()).tests
    assert (entry.ending, entry.verdict) == ("lost", "infrastructure")
    assert [(check.kind, check.verdict) for check in entry.checks] == [
        ("metric", "fail"),
        ("problem", "infrastructure"),
    ]


@pytest.mark.parametrize("options", [(), ("gate",), ("gate", "xdist")], ids=["plain", "gate", "gate-xdist"])
@pytest.mark.parametrize("skipped", ["test_more.py", "more/conftest.py"])
def test_a_file_or_folder_that_is_skipped_whole_fails_the_gate(run, options, skipped):
    write_suite({"first": ENDINGS["passes"]})
    Path("more").mkdir()
    for name in ("test_more.py", "more/test_inner.py"):
        Path(name).write_text("def test_more(qnn): pass\n" if name[:4] == skipped[:4] else "")
    with open(skipped, "a") as file:
        file.write("import pytest\npytest.importorskip('no_such_module')")
    views = Views(run(options=options))
    views.assert_agree()
    assert views.status == ("gate" in options)
    assert "no_such_module" in views.record.findings[0].summary


def test_a_file_that_cannot_be_imported_is_in_the_record(run):
    write_suite({"first": ENDINGS["passes"]})
    Path("test_more.py").write_text("import no_such_module\ndef test_more(qnn): pass")
    for flags, first in (([], "not_judged"), (["--continue-on-collection-errors"], "pass")):
        views = Views(run(*flags))
        views.assert_agree()
        assert (views.record.verdict, views.recorded) == ("error", {"first": first})


@pytest.mark.parametrize("flag", ["--setup-only", "--setup-plan"])
def test_tests_that_are_only_set_up_fail_the_gate(run, flag):
    write_suite({"first": ENDINGS["passes"]})
    for options, verdict in (((), "not_judged"), (("gate",), "fail")):
        views = Views(run(flag, options=options))
        views.assert_agree()
        assert views.recorded == {"first": verdict}


def test_an_emulated_device_fails_the_gate_whatever_the_test_expects(run):
    Path("devices.toml").unlink()
    write_suite({name: ENDINGS[name] for name in ("xfail_check", "xfail_in_setup", "fixture_skips_after", "xpass")})
    views = Views(run(options=["gate"]))
    views.assert_agree()
    assert set(views.recorded.values()) == {"fail"}


def test_a_second_attempt_does_not_undo_a_mismatch(run):
    write_suite(
        {"flaky": Ending(f"if os.path.exists('tried'): return {CHECK}\nopen('tried', 'w').close()\n{WRONG}", "")}
    )
    with open("conftest.py", "a") as file:
        file.write(
            "from _pytest.runner import runtestprotocol\n"
            "def pytest_runtest_protocol(item): runtestprotocol(item, log=False)\n"
        )
    views = Views(run())
    views.assert_agree()
    assert "an earlier attempt failed" in views.record.tests[0].checks[0].summary
    assert views.status == 1


def test_a_warning_that_is_an_error_fails_its_test(run):
    write_suite({"first": ENDINGS["partly_judged"]})
    views = Views(run("-Werror::pytest.PytestWarning", "-Wignore::pytest.PytestAssertRewriteWarning"))
    views.assert_agree()
    assert views.recorded == {"first": "fail"}


def test_what_vanished_fails_junit_too(run):
    write_suite({"first": ENDINGS["passes"], "second": ENDINGS["passes"]})
    run("--qnn-results=old")
    result = run("-k", "first", options=["against"])
    views = Views(result)
    views.assert_agree()
    assert (views.status, views.is_junit_green) == (1, False)
    result.assert_outcomes(passed=1, failed=1, deselected=1)
