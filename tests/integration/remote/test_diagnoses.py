"""Failed launches as a board reports them: in logcat, or as code that its work folder will not run."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_qnnval.errors import InfrastructureError, LaunchError, LinkError, QnnvalError, UsageError
from pytest_qnnval.runners import process
from testbed.bench import Intercept
from tests.standin.sdk import disguise, net_run_keys

# Each line of the buffer begins with its second. Only -T is honoured, so that the host must tell processes apart.
LOGCAT = """
echo called >>/tmp/logcat/calls
since=0; while [ $# != 0 ]; do [ "$1" != -T ] || since=${2%.*}; shift; done
while read -r second line; do [ $second -lt $since ] || echo "$line"; done </tmp/logcat/buffer
"""
LOG = """log() { echo "${5:-$(date +%s)} 12-29 13:54:11.252 $1 $1 $2 $3  : $4" >>/tmp/logcat/buffer; }"""
NO_SKEL = "'<E> Failed to load skel, error: 1008'"
FASTRPC = "'vendor/qcom/proprietary/adsprpc/src/apps_std_imp.c:9: Error 0x80000406 (errno Read-only file system)'"


@pytest.fixture
def phone(boards):
    board = boards("adbd")
    board.wipe("/tmp/logcat")
    disguise(board.path("/tmp/logcat"), logcat=LOGCAT)
    for name in ("uname", "getprop"):
        board.path(f"/tmp/logcat/{name}").unlink()
    board.path("/tmp/logcat/buffer").touch()
    return board


@pytest.fixture
def failure_of(phone, bench, digits):
    """The error of a launch whose runner is a script."""

    def fail(script):
        errors = []

        def launch(job, _):
            try:
                process.run_process(job, SimpleNamespace(exports=""), ["sh", "-c", f"{LOG}\n{script}"])
            except QnnvalError as error:
                errors.append(error)
                raise

        qnn = bench(phone.table(env={"PATH": "/tmp/logcat:/opt/tools"}), plugin=Intercept(launch))
        with pytest.raises(QnnvalError):
            qnn.run(qnn.build(digits, layers=False))
        return errors[0]

    return fail


@pytest.mark.parametrize(
    ("script", "kind", "cause"),
    [
        (f"log $$ E QNN {NO_SKEL}; kill -SEGV $$", InfrastructureError, "could not load libQnnHtpV73Skel.so"),
        (
            "log $$ E QnnDsp '<E> Request feature vtcm size'; echo Create From Binary failure; exit 16",
            UsageError,
            "more VTCM than the chip has",
        ),
        (
            "log $$ E QnnDsp '<E> Dsp startup: SoC model (SnapdragonModel) is unknown'\n"
            "log $$ E QnnDsp '<E> Unable to load Remote symbols 4000'; echo Backend Initialization failure; exit 10",
            InfrastructureError,
            r"SoC is probably newer than the runtime\. .* newer than 2\.\d+",
        ),
        (
            """log $$ W QnnDsp '<W> dlopen failed: library "libcdsprpc.so" not found'\n"""
            "echo Device Creation failure; exit 11",
            InfrastructureError,
            "FastRPC library, was not found",
        ),
    ],
    ids=["only in logcat", "the binary's", "new SoC", "in a warning"],
)
def test_the_cause_is_taken_from_logcat(failure_of, script, kind, cause):
    error = failure_of(script)
    assert type(error) is kind
    assert re.search(cause, str(error))


@pytest.mark.parametrize(
    ("ending", "kind", "cause"),
    [("kill -SEGV $$", LaunchError, "SIGSEGV. The log"), ("echo Initialization failure; exit 9", None, "not load on")],
)
def test_other_lines_are_kept_and_prove_nothing(failure_of, ending, kind, cause):
    earlier_run = f"log $$ E QNN {NO_SKEL} 1000"
    other_process = f"log 1$$ E QNN {NO_SKEL}"
    error = failure_of(f"{earlier_run}; {other_process}; log $$ I QNN {NO_SKEL}; {ending}")
    assert type(error) is (kind or InfrastructureError)
    assert cause in str(error)
    assert "Failed to load skel" in Path(str(error).rpartition(" is ")[2]).read_text()


def test_what_good_runs_log_too_excuses_no_crash(failure_of):
    error = failure_of(f"log $$ E qnn-net-run {FASTRPC}; log $$ W QnnDsp {NO_SKEL}; kill -SEGV $$")
    assert type(error) is LaunchError


def test_a_crash_whose_logcat_is_out_of_reach_blames_nothing(failure_of, monkeypatch):
    def drop(*_):
        raise LinkError("the link closed")

    monkeypatch.setattr(process, "read_system_log", drop)
    error = failure_of("kill -SEGV $$")
    assert type(error) is InfrastructureError
    assert "logcat, which was not read" in str(error)


def test_a_good_launch_reads_no_logcat(phone, bench, digits):
    qnn = bench(phone.table(env={"PATH": "/tmp/logcat:/opt/tools"}))
    assert qnn.run(qnn.build(digits, layers=False))
    assert not phone.path("/tmp/logcat/calls").exists()


@pytest.mark.parametrize(("kind", "runner"), [("adbd", "net-run"), ("openssh", "builtin")])
def test_a_noexec_work_folder_is_named_with_one_that_works(boards, bench, digits, standin_sdk, kind, runner):
    board, keys = boards(kind), net_run_keys(standin_sdk) if runner == "net-run" else {}
    qnn = bench(board.table(workdir="/noexec", **keys))
    with pytest.raises(InfrastructureError, match="/noexec/qnnval-2000 is on a noexec mount") as failure:
        qnn.run(qnn.build(digits, layers=False))
    assert failure.type is InfrastructureError
    qnn.test_run.close()
    advised = re.search(r'workdir = "(.*?)"', str(failure.value))[1]
    assert not any(board.path(advised).glob("qnnval-exec-*"))
    qnn = bench(board.table(workdir=advised, **keys))
    assert qnn.run(qnn.build(digits, layers=False))


def test_a_library_that_is_not_mapped_for_another_reason(failure_of):
    error = failure_of("echo 'libQnnHtp.so: failed to map segment from shared object'; exit 1")
    assert type(error) is InfrastructureError
    assert "could not be mapped" in str(error)
    assert "work folder" not in str(error)
