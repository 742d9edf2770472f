"""Every shell script, over adbd, on a board whose only tools are mksh and one toybox or BusyBox.

QNNVAL_TOOLBOXES names a folder of further such binaries to try.
"""

import hashlib
import os
import re
import secrets
import signal
import time
from pathlib import Path

import pytest

from pytest_qnnval.errors import InfrastructureError, LinkError
from pytest_qnnval.runners.background import BackgroundLoad
from pytest_qnnval.targets.files import list_files, pull
from pytest_qnnval.targets.guard import LOG_LIMIT
from pytest_qnnval.targets.lease import Lease
from pytest_qnnval.targets.processes import LIST_PROCESSES, cpu_seconds_of_family
from pytest_qnnval.targets.room import free_bytes
from pytest_qnnval.targets.thermal import read_thermal
from testbed.bench import target_of
from testbed.rigs.toolboxes import only_tools, toolboxes
from tests.environment import ROOT
from tests.harness import eventually
from tests.standin.sdk import net_run_keys

NAMES = ["a b", "it's", "$(touch pwned)", "-n", "é名", "back\\slash", "*", "x" * 150]
SEALED_BYTES = 5 << 20


@pytest.fixture(params=toolboxes(), ids=lambda toolbox: toolbox.name)
def board(request, boards):
    with only_tools(boards("adbd"), request.param) as board:
        yield board
        eventually(lambda: not board.leftovers())  # what is still ending needs its tools


@pytest.fixture
def connect(board, bench):
    """Each target has the same new work folder, and no Python."""
    workdir = f"/tmp/work dir's é {secrets.token_hex(4)}"
    yield lambda **keys: target_of(bench(board.table(**{"workdir": workdir, "env": {"PATH": ""}, **keys})))
    board.wipe(workdir)


def file_of(size):
    path = Path(secrets.token_hex(4)).absolute()
    path.write_bytes(os.urandom(size))
    return path


def push(target, bundle):
    with target.store.holding([bundle]) as (stored,):
        return stored


def make_old(path, minutes):
    moment = time.time() - 60 * minutes
    os.utime(path, (moment, moment))


def running_pid(board, command):
    return eventually(lambda: [pid for pid, line in board.processes().items() if line == f"{command} "])[0]


def parent_of(pid):
    return int(re.search(r"PPid:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def guard_on(board):
    """It is a subshell of the command, and has two of its own, which watch its input and the lease."""
    shells = [pid for pid, line in board.processes().items() if "input-ended" in line or line == "sh -s "]
    parents = [parent_of(pid) for pid in shells]
    return next((pid for pid in shells if parents.count(pid) >= 2 and parent_of(pid) in shells), None)


def test_the_probe_finds_the_tools(connect):
    target = connect(workdir=None)
    facts = target.facts
    assert (facts.machine, facts.root) == (os.uname().machine, "/data/local/tmp/qnnval-2000")
    assert {"setsid", "stat"} <= facts.tools
    assert "python3" not in facts.tools
    assert [hasher.command for hasher in facts.hashers] == ["sha256sum", "sha1sum", "md5sum"]
    assert "MIRBSD KSH" in target.shell.run("echo $KSH_VERSION").text
    assert free_bytes(target.shell, "/small") == 1 << 20


def test_the_lease_is_held_queued_for_and_handed_over(board, connect):
    target = connect()
    first, second = (Lease(target.shell, target.facts.lease_folder) for _ in range(2))
    assert "for a test" in first.try_acquire("the first")
    target.confirm_lease()
    target.release()
    assert "a waiter who came earlier" in second.try_acquire("the second")
    assert first.try_acquire("the first") is None
    first.release()
    second.leave_queue()
    assert board.lease_files == []


def test_a_new_holder_clears_old_runs_and_spares_fresh_results(board, connect):
    target = connect()
    fresh, old, unfinished = (target.new_folder() for _ in range(3))
    for folder in (fresh, old, unfinished):
        board.path(folder).mkdir()
    for folder in (fresh, old):
        assert list_files(target.shell, target.facts, folder) == []
    make_old(board.path(old), 70)
    target.release()
    assert list(board.path(connect().facts.root).glob("runs/*")) == [board.path(fresh)]


@pytest.mark.parametrize("has_tar", [True, False], ids=["tar", "no tar"])
def test_files_are_pushed_once_and_mended(board, connect, has_tar):
    if not has_tar:
        board.path("/bin/tar").unlink()
    target = connect()
    bundle = {name: file_of(700 * number) for number, name in enumerate(NAMES)} | {"sealed": file_of(SEALED_BYTES)}
    size = sum(path.stat().st_size for path in bundle.values())
    stored = push(target, bundle)
    assert board.path(stored["sealed"]).with_name(".seals").joinpath("sealed").stat().st_size
    assert (push(target, bundle), target.store.pushed_bytes) == (stored, size)
    assert target.store.remove_damaged() == []

    for name in ("back\\slash", "sealed"):
        file = board.path(stored[name])
        before = file.stat()
        file.write_bytes(bytes(before.st_size))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    push(target, bundle)
    for name, source in bundle.items():
        assert board.path(stored[name]).read_bytes() == source.read_bytes()
        assert os.access(board.path(stored[name]), os.X_OK)
    assert sorted(target.store.remove_damaged()) == sorted(bundle[name].name for name in ("back\\slash", "sealed"))


def test_the_oldest_files_make_room_and_a_full_disk_is_named(board, connect):
    target = connect(store_limit_mb=1)
    paths = [board.path(push(target, {"file": file_of(400_000)})["file"]) for _ in range(2)]
    make_old(paths[1].parent, 5)
    paths.append(board.path(push(target, {"file": file_of(400_000)})["file"]))
    assert [path.exists() for path in paths] == [True, False, True]
    target.release()
    with pytest.raises(InfrastructureError, match="no space on the device"):
        push(target := connect(workdir="/small"), {"file": file_of(2 << 20)})
    target.shell.check(f"rm -r {target.facts.root}", "clean up")


def test_results_are_listed_hashed_and_pulled(board, connect):
    target = connect()
    folder = target.new_folder()
    # Together, the names are longer than one command of `find -exec {} +` may be.
    names = [*NAMES, *(f"Result_{number % 7}/{number:0200}" for number in range(700))]
    contents = {name: os.urandom(number % 50) for number, name in enumerate(names)}
    for name, content in contents.items():
        board.path(f"{folder}/{name}").parent.mkdir(parents=True, exist_ok=True)
        board.path(f"{folder}/{name}").write_bytes(content)
    files = list_files(target.shell, target.facts, folder)
    expected = {name: (len(content), hashlib.sha256(content).hexdigest()) for name, content in contents.items()}
    assert {file.path: (file.size, file.digest) for file in files} == expected
    pulled = [Path(f"pulled-{number}") for number in range(len(files))]
    pull(target.shell, target.facts, files, pulled)
    assert {file.path: path.read_bytes() for file, path in zip(files, pulled, strict=True)} == contents


def test_the_guard_waits_for_a_program_and_gives_its_status(board, connect):
    target = connect()
    ended = target.start(target.new_folder(), "sleep 300 & sleep 0.2; echo late >out", follow_ups=["cat out"]).wait(30)
    assert (ended.status, ended.replies[0].text) == (0, "late\n")
    eventually(lambda: "sleep 300 " not in board.leftovers())
    endings = {"exit 7": 7, "kill -SEGV $$": 139, "kill -9 $$": 137, "kill 0": 143, "exec no-such-program": 127}
    assert {script: target.start(target.new_folder(), script).wait(30).status for script in endings} == endings
    log = target.start(target.new_folder(), "echo first; seq 50000; echo last").wait(30).log
    assert (log[:8], log[-11:]) == ("first\n1\n", "50000\nlast\n")
    assert len(log) < LOG_LIMIT + 100


@pytest.mark.parametrize("has_setsid", [True, False], ids=["setsid", "no setsid"])
def test_the_guard_ends_a_program_with_its_children(board, connect, has_setsid):
    if not has_setsid:
        board.path("/bin/setsid").unlink()
        if not board.path("/bin/pgrep").is_symlink():
            pytest.skip("without setsid and pgrep, a program's children live on")
    target = connect()
    running = target.start(target.new_folder(), "trap '' HUP TERM; /bin/sleep 301 & exec /bin/sleep 302")
    pids = {running_pid(board, f"/bin/sleep {seconds}") for seconds in (301, 302)}
    assert running.wait(0).stopped
    eventually(lambda: not any(board.processes().get(pid) for pid in pids))


def test_an_end_that_the_lab_caused_is_no_crash(board, connect):
    target = connect()
    running = target.start(target.new_folder(), "exec /bin/sleep 303")
    os.kill(parent_of(running_pid(board, "/bin/sleep 303")), signal.SIGKILL)
    with pytest.raises(LinkError, match="shell that started the runner was killed"):
        running.wait(30)

    running = target.start(target.new_folder(), "/bin/sleep 304 & exec /bin/sleep 305")
    running_pid(board, "/bin/sleep 304")
    running.wait_for_start()
    os.kill(eventually(lambda: guard_on(board)), signal.SIGKILL)
    with pytest.raises(LinkError, match="shell that guards the runner was killed"):
        running.wait(0)
    eventually(lambda: not any(line.startswith("/bin/sleep") for line in board.leftovers()))

    lease = board.path(f"{target.facts.lease_folder}/npu")
    lease.write_text("thief\n")
    with pytest.raises(LinkError, match="lease was lost, so the runner was ended"):
        target.start(target.new_folder(), "exec sleep 300").wait(30)
    lease.unlink()


def test_a_loads_orphans_count_as_its_work(board, connect):
    def cpu_seconds():
        root = int(board.path(f"{load.folder}/load.pid").read_text())
        return sum(cpu_seconds_of_family(target.shell.run(LIST_PROCESSES).text, root).values())

    target = connect()
    load = BackgroundLoad(target, "(md5sum /dev/zero &); sleep 300")
    running = load.start()
    running_pid(board, "md5sum /dev/zero")
    load.look()
    eventually(lambda: cpu_seconds() > 0.1)
    load.look()
    assert load.judge(running.wait(0)) == []


def test_temperatures(board, connect, request):
    request.addfinalizer(lambda: board.wipe("/sys"))
    zone = board.path("/sys/class/thermal/thermal_zone3")
    zone.mkdir(parents=True)
    (zone / "type").write_text("nsphvx-0\n")
    (zone / "temp").write_text("61500\n")
    board.path("/bin/dumpsys").write_text("#!/bin/sh\necho IsStatusOverride: false; echo Thermal Status: 2\n")
    board.path("/bin/dumpsys").chmod(0o755)
    assert read_thermal(connect()) == ({"nsphvx-0": 61.5}, 2)


def test_the_readmes_example(board, project):
    pytester = project("", board.table())
    example = re.search(r"(?ms)^```python\n(.*?)^```", (ROOT / "README.md").read_text())[1]
    result = pytester.runpytest_subprocess(pytester.makepyfile(test_digits=example), "--qnn-device=board")
    verdict = "*is bit-accurate with digits without P: 15 of 15 layers, 4 inputs*"
    result.stdout.fnmatch_lines(["PASS *-P6]", verdict, "PASS *-P13]", verdict, "NOT JUDGED *test_latency*"])
    assert result.ret == 0


def test_the_sdks_runner(board, bench, digits, standin_sdk):
    qnn = bench(board.table(**net_run_keys(standin_sdk)))
    assert len(qnn.run(qnn.build(digits, layers=False))) == 4
