"""Leases, pools and labgrid: several processes that want one device."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest

from pytest_qnnval.errors import InfrastructureError
from pytest_qnnval.targets import lease
from testbed.bench import TIMED, Intercept, target_of
from tests.harness import PATIENCE, QUICK, eventually, last_record
from tests.standin.sdk import net_run_keys

JOURNALLED = """
import time
@pytest.mark.parametrize("turn", range({turns}))
def test_turn(qnn, turn):
    start = time.time()
    time.sleep({seconds})
    with open("journal", "a") as journal:
        print(qnn.device.name, start, time.time(), file=journal)
"""
HANGS = "def test_hangs(qnn): qnn.assert_bit_accurate(qnn.build(digits, p=6))"


def journal():
    rows = [line.split() for line in Path("journal").read_text().splitlines()]
    return sorted((float(start), float(end), name) for name, start, end in rows)


def unheld_target(qnn):
    return qnn.test_run.session.handle(qnn.test_run.group.members[0]).target


def has_a_runner(board):
    """In the shell that only writes the runner's script, the same words are quoted."""
    return any("--retrieve_context /" in line for line in board.leftovers())


@contextmanager
def started(*command):
    with subprocess.Popen([sys.executable, "-m", *map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.thorough(but_every=2)
def test_four_workers_and_a_second_pytest_never_overlap(board, project):
    devices = board.table("a") + board.table("b", workdir="/tmp/elsewhere")
    pytester = project(JOURNALLED.format(turns=8, seconds=0.15), devices)
    with started("pytest", "-n", "4", "--qnn-device=a") as workers:
        eventually(Path("journal").exists)
        pytester.runpytest_subprocess("--qnn-device=b", "--qnn-results=second").assert_outcomes(passed=8)
        assert workers.wait(PATIENCE) == 0
    assert len(journal()) == 16
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(journal()))
    assert len(last_record(pytester.path).tests) == 8


@pytest.mark.parametrize("kind", ["adbd", "dropbear", "qnx"])
def test_waiters_are_served_in_the_order_in_which_they_came(boards, bench, kind):
    board = boards(kind)
    holder, *waiters = (unheld_target(bench(board.table())) for _ in range(3))
    assert holder.try_hold("the first") is None
    assert all("the first" in waiter.try_hold(f"waiter {number}") for number, waiter in enumerate(waiters))
    holder.release()
    for later in (holder, waiters[1]):
        assert "waiter 0" in later.try_hold("a later one")
    assert waiters[0].try_hold("waiter 0") is None
    waiters[0].release()
    assert "came earlier" in holder.try_hold("the first again")
    waiters[1].release()  # it gives up
    assert holder.try_hold("the first again") is None
    holder.release()


def test_a_waiter_that_has_vanished_is_passed_over(boards, bench, monkeypatch):
    monkeypatch.setattr(lease, "_TICKET_SECONDS", 1)
    board = boards("dropbear")
    holder, waiter = (unheld_target(bench(board.table())) for _ in range(2))
    assert holder.try_hold("the first") is None
    assert waiter.try_hold("one that never asks again")
    holder.release()
    eventually(lambda: holder.try_hold("the first again") is None)
    holder.release()


def test_local_emulators_take_turns_only_with_one_that_is_timed(bench, digits):
    devices = TIMED + '[devices.plain]\ntransport = "local"\nsoc = "SA8650"\n'
    one, other, third, timed = (bench(devices, name) for name in ("plain", "plain", "plain", "timed"))
    folder = Path(target_of(one).new_folder())
    folder.mkdir()
    assert other.run(other.build(digits))
    assert folder.exists()
    for sharer in (one, other):
        assert "for a test" in unheld_target(timed).try_hold("timing")
        assert "for timing" in unheld_target(third).try_hold("a later one")
        sharer.test_run.close()
    assert unheld_target(timed).try_hold("timing") is None
    assert "for timing" in unheld_target(third).try_hold("a later one")
    unheld_target(timed).release()
    assert unheld_target(third).try_hold("a later one") is None


def test_a_pool_shares_the_tests_in_parallel_and_survives_a_member(boards, project):
    members = {name: boards(name) for name in ("dropbear", "adbd", "openssh")}
    members["dropbear"].cable.unplug()
    devices = "".join(board.table(name, pool="rides") for name, board in members.items())
    pytester = project(JOURNALLED.format(turns=6, seconds=1.5), devices)
    pytester.runpytest_subprocess("-n", "2").assert_outcomes(passed=6)
    assert sorted({name for *_, name in journal()}) == ["adbd", "openssh"]
    assert any(earlier[1] > later[0] for earlier, later in pairwise(journal()))


def test_a_waiter_sees_the_holder_and_entries_share_a_lease(boards, bench):
    host, guest = boards("qnx"), boards("adbd")
    devices = (
        host.table("host", lease_timeout=0) + guest.table("guest", lease="host") + host.table("also", lease="host")
    )
    for name in ("guest", "also"):
        holder = bench(devices, name)
        assert holder.device.name == name
        with pytest.raises(InfrastructureError, match=rf"held by .*\(pid {os.getpid()}, since .*\) for a test"):
            _ = bench(devices, "host").device
        holder.test_run.close()
    assert bench(devices, "host").device.name == "host"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "Ctrl-C"])
@pytest.mark.parametrize("kind", ["adbd", "openssh", "qnx"])
@pytest.mark.thorough(but_every=5)
def test_an_ended_holder_leaves_no_runner_and_no_lease(boards, project, standin_sdk, kind, how):
    board = boards(kind)
    pytester = project(HANGS, board.table(env={"STANDIN_FAULT": "hang"}, **net_run_keys(standin_sdk)))
    with started("pytest") as holder:
        eventually(lambda: has_a_runner(board))
        holder.send_signal(how)
        assert holder.wait(PATIENCE) == (-how if how == signal.SIGKILL else pytest.ExitCode.INTERRUPTED)
    eventually(lambda: not board.leftovers() and not board.lease_files)
    assert not last_record(pytester.path).complete


def test_a_silent_holder_is_taken_over_and_its_runner_ends(boards, project, bench, standin_sdk, monkeypatch):
    board = boards("dropbear")
    monkeypatch.setattr(lease, "STALE_SECONDS", 3)
    project(HANGS, board.table(env={"STANDIN_FAULT": "hang"}, **net_run_keys(standin_sdk)))
    with started("pytest") as holder:
        eventually(lambda: has_a_runner(board))
        holder.send_signal(signal.SIGSTOP)
        assert bench(board.table()).device.name == "board"
        assert not has_a_runner(board)


def test_after_a_reboot_the_lease_is_taken_again_and_the_timings_are_discarded(board, bench, digits):
    def reboot_after_the_fourth_launch(job, launch):
        done = launch()
        if len(spy.jobs) == 4:
            tainted.extend(done.execute_us)
            board.signal(board.processes().keys() - board.daemons(), signal.SIGKILL)
            board.cable.cut()
        return done

    tainted = []
    qnn = bench(board.table(latency="measured"), plugin=(spy := Intercept(reboot_after_the_fourth_launch)))
    result = qnn.measure(qnn.build(digits), plan=QUICK)
    assert len(result.launches) == 6
    assert len(tainted) == 20
    assert tainted not in [launch.samples_us for launch in result.launches]
    assert "npu" in board.lease_files


def test_a_device_that_stays_away_fails_its_tests_at_once(board, project):
    board.cable.unplug()
    pytester = project(JOURNALLED.format(turns=3, seconds=0), board.table())
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=3)
    assert result.ret == 75
    assert [len(entry.events) for entry in last_record(pytester.path).tests] == [2, 0, 0]


def test_two_claimants_of_one_labgrid_place(boards, project, bench, monkeypatch):
    board = boards("openssh")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    monkeypatch.setenv("LG_COORDINATOR", address)
    devices = board.table(host=None, port=None, user=None, labgrid_place="ride", lease_timeout=0)
    project("import time\ndef test_holds(qnn):\n    open('held', 'w').close()\n    time.sleep(600)", devices)
    Path("exports.yaml").write_text(
        f"ride: {{NetworkService: {{address: 127.0.0.1, port: {board.port}, username: board}}}}"
    )

    def client(*words):
        return subprocess.run(
            [sys.executable, "-m", "labgrid.remote.client", *words], capture_output=True, text=True
        ).stdout

    with started("labgrid.remote.coordinator", "--listen", address) as coordinator:
        assert "listening" in coordinator.stdout.readline()
        with started("labgrid.remote.exporter", "--name", "lab", "--hostname", "127.0.0.1", "exports.yaml"):
            client("-p", "ride", "create")
            client("-p", "ride", "add-match", "lab/ride/*")
            eventually(lambda: "NetworkService" in client("resources"))
            with started("pytest", "-p", "no:labgrid"):
                eventually(Path("held").exists)
                with pytest.raises(InfrastructureError, match=r"held by .* \(labgrid place ride\)"):
                    _ = bench(devices).device
            second = bench(devices.replace("lease_timeout = 0", "lease_timeout = 60"))
            assert second.device.name == "board"
            assert "ride" in client("who")
            second.test_run.close()
            assert "ride" not in client("who")
