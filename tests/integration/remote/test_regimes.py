"""Heat, sensors and background load on a board."""

import shutil

import pytest

from pytest_qnnval.errors import InfrastructureError, UsageError
from testbed.bench import Intercept
from tests.standin.sdk import disguise

PLAN = {"launches": 6, "samples": 4}


@pytest.fixture
def hot_board(boards):
    board = boards("adbd")
    for number, (kind, millidegrees) in enumerate([("cpu-0", 99000), ("nsphvx-0", 61500), ("nspss-0", None)]):
        zone = board.path(f"/sys/class/thermal/thermal_zone{number}")
        zone.mkdir(parents=True)
        (zone / "type").write_text(f"{kind}\n")
        if millidegrees:
            (zone / "temp").write_text(f"{millidegrees}\n")
    yield board
    shutil.rmtree(board.path("/sys"))


def test_a_background_binary_is_counted_and_leaves_nothing_running(boards, bench, digits):
    board = boards("adbd")
    qnn = bench(board.table(latency="measured"))
    binary = qnn.build(digits, layers=False)
    assert qnn.measure(binary, background=binary, plan=PLAN).background_inferences > 0
    assert [line for line in board.leftovers() if "request.json" in line and "python" in line] == []


def test_a_sustained_run_under_load_records_its_conditions(hot_board, bench, digits):
    def while_loaded(job, launch):
        loaded.append(any(line.startswith("sleep 300") for line in hot_board.leftovers()))
        return launch()

    loaded, programs = [], disguise(hot_board.path("/tmp/hot"), dumpsys="echo 'Thermal Status: 2'")
    (programs / "uname").unlink()
    qnn = bench(
        hot_board.table(latency="measured", env={"PATH": "/tmp/hot:/opt/tools"}),
        plugin=(spy := Intercept(while_loaded)),
    )
    result = qnn.assert_latency(qnn.build(digits), median_ms=5000, soak_s=0.5, background="sleep 300; true", plan=PLAN)
    assert [job.seconds for job in spy.jobs] == [0.5] + [0] * 7
    assert all(loaded[1:-1])
    assert [(r.before_launch, r.celsius, r.android_status) for r in result.thermal] == [
        (n, {"nsphvx-0": 61.5}, 2) for n in range(7)
    ]
    for words in ("sustained after a soak of 0.5 s", "background: sleep 300", "61.5 C", "Android reported throttling"):
        assert words in str(result)


def test_a_boards_own_tools_tell_a_load_from_a_command_that_does_nothing(board, bench, digits):
    def doubts(command):
        result = qnn.measure(qnn.build(digits, layers=False), background=command, plan=PLAN)
        return "\n".join(warning for warning in result.warnings if "background" in warning)

    qnn = bench(board.table(latency="measured"))
    assert doubts("cat /dev/zero | cat >/dev/null") == ""
    said = doubts("no-such-camera; sleep 300")
    assert "no-such-camera" in said
    assert "under 1% of a CPU" in said


def test_waiting_to_cool(hot_board, bench, digits, monkeypatch):
    qnn = bench(hot_board.table(latency="measured"))
    binary = qnn.build(digits)
    with pytest.raises(InfrastructureError, match=r"still at 61\.5 C"):
        qnn.measure(binary, plan={**PLAN, "cool_to_c": 45, "cool_timeout_s": 0})
    sensor = hot_board.path("/sys/class/thermal/thermal_zone1/temp")
    qnn.on_progress = lambda line: line.startswith("cooling") and sensor.write_text("44000\n")
    assert qnn.measure(binary, plan={**PLAN, "cool_to_c": 45}).thermal[0].celsius == {"nsphvx-0": 44}


def test_conditions_that_cannot_be_met_are_errors(boards, bench, digits):
    qnn = bench(boards("openssh").table(latency="measured"))
    with pytest.raises(UsageError, match="shows no NPU temperature"):
        qnn.measure(qnn.build(digits), plan={**PLAN, "cool_to_c": 45})
    with pytest.raises(InfrastructureError, match=r"background command ended .* status 127"):
        qnn.measure(qnn.build(digits), background="no-such-camera", plan=PLAN)
