"""What a launch's one command does besides running the program."""

from types import SimpleNamespace

import pytest

from pytest_qnnval.errors import InfrastructureError
from pytest_qnnval.runners.process import run_and_collect, with_libraries
from pytest_qnnval.targets.guard import LOG_LIMIT
from testbed.bench import target_of
from tests.harness import eventually

DEPLOYMENT = SimpleNamespace(exports="export LD_LIBRARY_PATH=/ours COLOUR=mauve")
SHOW = 'printf %s "$LD_LIBRARY_PATH$COLOUR"'


def job_on(board, bench):
    target = target_of(bench(board.table()))
    return SimpleNamespace(
        inputs=(), target=target, folder=target.new_folder(), seconds=0, program=SimpleNamespace(label="it")
    )


@pytest.fixture(params=["adbd", "dropbear", "qnx"])
def job(request, boards, bench):
    return job_on(boards(request.param), bench)


def test_only_the_vendors_programs_get_our_variables(job):
    then = {
        "use the target's tools": f"{SHOW} >plain; echo chatter; mkdir out; printf 'a\\000\\377' >out/bytes",
        "use the vendor's": f"{with_libraries(DEPLOYMENT, ['sh', '-c', SHOW])} >viewed; {SHOW} >>plain",
    }
    read = ["plain", "absent", "viewed", "out/bytes"]
    left = run_and_collect(job, DEPLOYMENT, ["sh", "-c", SHOW], then=then, read=read, listed="out")
    assert left.log == "/oursmauve"
    assert left.contents == {"plain": b"", "viewed": b"/oursmauve", "out/bytes": b"a\0\xff"}
    assert [(file.path, file.size) for file in left.listing] == [("bytes", 3)]
    with pytest.raises(InfrastructureError, match=r"^Could not view it: no licence\.$"):
        run_and_collect(job, DEPLOYMENT, ["true"], then={"talk": "echo noise", "view it": "echo no licence; exit 3"})


def test_a_long_log_keeps_its_head_and_its_tail(job):
    ended = job.target.start(job.folder, "echo first; seq 100000; echo last; exit 1", follow_ups=["echo never"]).wait(
        30
    )
    assert (ended.log[:8], ended.log[-12:], ended.replies) == ("first\n1\n", "100000\nlast\n", [])
    assert "is left out" in ended.log
    assert len(ended.log) < LOG_LIMIT + 100


def test_slow_follow_ups_are_no_hang(boards, bench):
    job = job_on(boards("adbd"), bench)
    running = job.target.start(job.folder, "true", follow_ups=["true >begun; sleep 1; echo hashed"])
    eventually(lambda: not job.target.shell.run(f"[ -e {job.folder}/begun ]").status)
    ended = running.wait(0)
    assert (ended.status, ended.stopped, ended.replies[0].text) == (0, False, "hashed\n")


def test_a_folder_that_cannot_be_made_is_no_crash(job):
    with pytest.raises(InfrastructureError, match=r"Could not start the runner in /proc/none: .*mkdir"):
        job.target.start("/proc/none", "true").wait(30)
