"""What is concluded from a load's CPU time and log."""

from itertools import accumulate
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_qnnval.runners.background import BackgroundLoad, Usage, idle_share
from pytest_qnnval.runners.background_binary import made_in_whole_rounds
from pytest_qnnval.targets.guard import Exit
from pytest_qnnval.targets.lease import waiting_pids
from pytest_qnnval.targets.processes import cpu_seconds_of_family


def stat(pid, parent, session, name="sh"):
    return f"{pid} ({name}) S {parent} {pid} {session} 0 -1 4194304 9 9 9 9 10 20 30 40 20 0 1 0 77\n"


def doubts(log):
    load = BackgroundLoad(SimpleNamespace(new_folder=lambda: "/runs/1"), "camera")
    return load.judge(Exit(137, log, stopped=True))


def test_a_family_has_its_orphans_and_those_who_left_its_session():
    listing = stat(5, 9, 5, "a) R 1 (b") + stat(7, 2, 7) + stat(8, 1, 7) + stat(9, 7, 9) + stat(10, 2, 2)
    assert cpu_seconds_of_family(listing, 7) == {5: 1.0, 7: 1.0, 8: 1.0, 9: 1.0}


@pytest.mark.parametrize(("session", "family"), [(6, {6, 7, 8}), (2, {7})], ids=["setsid", "no setsid"])
def test_a_session_counts_only_if_it_was_made_for_the_command(session, family):
    listing = stat(2, 1, 2) + stat(6, 2, session) + stat(7, 6, session) + stat(8, 1, session)
    assert cpu_seconds_of_family(listing, 7).keys() == family


def test_a_waiter_on_another_host_is_no_process_of_the_device():
    tickets = "1 a@board (pid 7, since 10:00:00 UTC) for x\n1 a@lab (pid 8, since 10:00:00 UTC) for y\n"
    assert waiting_pids(f"board\n{tickets}") == {7}


@pytest.mark.parametrize(
    ("cpu_s", "share"),
    [
        ([0, 1, 2, 3, 4], 0),
        ([0, 0.02, 0.04, 0.06, 0.08], 0),
        ([0, 1, 2, 2, 2], 0.5),
        ([3] * 5, 1),
        ([0, 1, 0.5, 1, 2], 0),
    ],
)
def test_the_idle_share(cpu_s, share):
    assert idle_share([Usage(second, used) for second, used in enumerate(cpu_s)]) == share


@pytest.mark.parametrize(
    "line",
    [
        "sh: 1: camera: not found",
        "bash: line 1: camera: command not found",
        "sh: camera: inaccessible or not found",
        "sh: ./camera: can't execute: Permission denied",
        'CANNOT LINK EXECUTABLE "camera": library "libc++.so" not found',
        "Segmentation fault (core dumped)",
        "camera: error: no sensor",
    ],
)
def test_a_logged_failure_is_quoted(line):
    assert doubts(f"starting\n{line}\n")[0].endswith(f"It logged: {line}")


@given(rounds=st.lists(st.integers(1, 9), max_size=8), looks=st.lists(st.integers(0, 60), min_size=2, max_size=2))
def test_rounds_count_no_inference_from_outside_the_measurement(rounds, looks):
    """Each inference takes one unit of time, and each look comes in the middle of one."""
    start, end = sorted(look + 0.5 for look in looks)
    ends = list(accumulate(rounds))

    def tally(moment):
        return [count for count, ended in zip(rounds, ends, strict=True) if ended < moment]

    inside = [count for count, ended in zip(rounds, ends, strict=True) if start < ended - count and ended < end]
    assert made_in_whole_rounds([(tally(start), tally(start)), (tally(end), tally(end))]) == sum(inside)


def test_a_load_that_was_never_seen_is_unknown_and_its_chatter_is_no_failure():
    [doubt] = doubts("30 fps, 0 errors, failed: 0\nprofile not found, using the default\n")
    assert "is unknown" in doubt
