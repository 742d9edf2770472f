"""The real HTP backend at the far end of adb and SSH, and what goes wrong on the way."""

import shutil
import threading
from pathlib import Path

import adbutils
import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.errors import CheckFailed, InfrastructureError, UsageError
from pytest_qnnval.host.digests import file_digest
from testbed import models
from testbed.bench import Intercept, executor_of, target_of
from testbed.rigs.boards import SERIAL, table
from tests.environment import DIGITS, ROOT, older_sdk
from tests.harness import eventually, last_record
from tests.standin.sdk import disguise, make_sdk, net_run_keys


def layer_hashes(folder):
    checks = [check for entry in last_record(folder).tests for check in entry.checks if check.kind == "bit_accuracy"]
    return [check.hashes for check in checks]


@pytest.mark.parametrize(
    ("kind", "runner"), [("adbd", "builtin"), ("openssh", "builtin"), ("adbd", "net-run"), ("dropbear", "net-run")]
)
@pytest.mark.thorough(but_every=3)
def test_the_demo_gives_the_same_bytes_as_locally(boards, project, standin_sdk, kind, runner):
    keys = net_run_keys(standin_sdk) if runner == "net-run" else {}
    pytester = project("", table("here", transport="local", soc=52) + boards(kind).table(latency="measured", **keys))
    shutil.copy(ROOT / "examples/digits/test_digits.py", ".")
    with np.load(ROOT / "examples/digits/held_out.npz") as held_out:
        np.savez("held_out.npz", **{name: array[:30] for name, array in held_out.items()})
    pytester.runpytest_subprocess("--qnn-device=board").assert_outcomes(passed=5)
    remote = layer_hashes(pytester.path)
    pytester.runpytest_subprocess("--qnn-device=here", "-k", "P13").assert_outcomes(passed=1)
    assert remote == 3 * layer_hashes(pytester.path)


def test_a_qnx_like_board_names_the_faulty_layer(boards, bench, digits):
    qnn = bench(boards("qnx").table(os="qnx"))
    result = qnn.compare(qnn.build(models.edited_digits("bad.onnx", "/down/down.0/Conv")), baseline=qnn.build(digits))
    assert (result.divergences[0].source, result.hash_algorithm) == ("/down/down.0/Conv", "sha1")
    assert result.divergences[0].difference.count > 0


def test_a_second_run_pushes_nothing(board, bench, digits):
    work = board.path("/data/local/tmp")
    spared = set(work.glob("qnnval-*/runs/*"))  # unfetched results of other tests, which share the rig
    for _ in range(2):
        before, qnn = board.cable.carried["up"], bench(board.table())
        qnn.assert_bit_accurate(qnn.build(digits, p=6))
        qnn.test_run.close()
    assert target_of(qnn).store.pushed_bytes == 0
    assert board.cable.carried["up"] - before < 100_000
    root = board.path(target_of(qnn).facts.root)
    assert root.parent == work
    assert set(root.glob("runs/*")) <= spared


def test_a_link_cut_during_a_run(board, bench, digits):
    def cut_once_it_runs():
        eventually(lambda: any("native.worker" in line for line in board.leftovers()))
        board.cable.cut()

    qnn = bench(board.table())
    binary = qnn.build(digits, p=6)
    (cutter := threading.Thread(target=cut_once_it_runs)).start()
    assert qnn.assert_bit_accurate(binary)
    cutter.join()
    qnn.test_run.close()
    assert "retry 1" in qnn.test_run.entry().events[0]


def test_a_link_cut_during_a_pull_does_not_run_the_candidate_again(board, bench, digits):
    def cut_the_pull(job, launch):
        done = launch()
        if job.program.label == "the twin of bad without P":
            board.cable.cut_after("down", 600)
        return done

    qnn = bench(board.table(), plugin=(spy := Intercept(cut_the_pull)))
    executor_of(qnn, qnn.build(digits)).parallel_runs = 1
    result = qnn.compare(qnn.build(models.edited_digits("bad.onnx", "/down/down.0/Conv")), baseline=qnn.build(digits))
    assert result.divergences[0].source == "/down/down.0/Conv"
    assert (spy.runs_of("the twin of bad without P"), len(target_of(qnn).events)) == (1, 1)


def test_adb_reconnects_a_device_that_was_disconnected(boards, bench, digits):
    board = boards("adbd")
    qnn = bench(board.table())
    binary = qnn.build(digits, layers=False)
    adbutils.AdbClient("127.0.0.1", board.port).disconnect(SERIAL)
    assert len(qnn.run(binary)) == 4


@pytest.mark.thorough(but_every=2)
def test_a_frozen_daemon(board, bench, digits):
    qnn = bench(board.table(timeout=3))
    binary = qnn.build(digits, p=6)
    with board.frozen(), pytest.raises(InfrastructureError, match="stayed away"):
        qnn.assert_bit_accurate(binary)


def test_rot_after_the_store_was_checked_does_not_get_a_build_blamed(board, bench, digits, monkeypatch):
    def rot_and_start(*arguments):
        for stored in board.path(target.facts.root).glob("store/*/context.bin"):
            if file_digest(stored) == file_digest(binary.path):
                stored.write_bytes(bytes(stored.stat().st_size))
        return start(*arguments)

    qnn = bench(board.table())
    binary, target = qnn.build(digits, p=6, layers=False), target_of(qnn)
    executor_of(qnn, binary).parallel_runs = 1
    start = target.start
    with monkeypatch.context() as patch:
        patch.setattr(target, "start", rot_and_start)
        with pytest.raises(InfrastructureError, match="was damaged"):
            qnn.assert_bit_accurate(binary, layers=False)
    assert qnn.assert_bit_accurate(binary, layers=False)


@pytest.mark.thorough(but_every=2)
def test_a_hung_candidate_is_ended_and_is_the_models_failure(board, bench, digits, standin_sdk):
    local = bench(table("here", transport="local", soc=52))
    binary = local.build(digits, p=6, layers=False)
    env = {"STANDIN_FAULT": "hang", "STANDIN_VICTIM": file_digest(binary.path)}
    qnn = bench(board.table(timeout=10, env=env, **net_run_keys(standin_sdk)))
    with pytest.raises(CheckFailed, match=r"without P runs.*hung, and was ended after 10 s"):
        qnn.assert_bit_accurate(binary, layers=False)
    assert target_of(qnn).events == []


@pytest.mark.parametrize("runner", ["builtin", "net-run"])
def test_hostile_names_stay_text(board, bench, standin_sdk, runner, tmp_path):
    name = "../g 'é\"; $(touch pwned)"
    path = models.float_cnn("it's $(m); é.onnx", source="in put:0", result="../../y é")
    np.save("x; $(y).npy", models.weights(1, 8, 8, 8))
    qnn = bench(board.table(**(net_run_keys(standin_sdk) if runner == "net-run" else {})))
    result = qnn.assert_bit_accurate(qnn.build(Model(path, name=name, inputs="x; $(y).npy"), p=6))
    assert result.binary.graph == name
    assert not [*board.path("/data/local/tmp").rglob("pwned"), *tmp_path.rglob("pwned")]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"soc": "SM8650"}, "built for HTP v73.*SM8650 with v75"), ({"runtime": "2.47"}, r"2\.51\.0.*runtime 2\.47\.0")],
)
def test_what_cannot_run_is_stopped_before_the_push(boards, bench, built, keys, message):
    board = boards("adbd")
    qnn = bench(board.table(**({"runtime": older_sdk("2.47")} if "runtime" in keys else keys)))
    with pytest.raises(UsageError, match=message):
        qnn.run("p6.bin", inputs="random")
    assert board.cable.carried["up"] < 20_000


def test_a_failure_is_translated_and_logcat_is_attached(boards, bench, digits, tmp_path):
    board = boards("adbd")
    line = '"12-29 13:54:11.252 $pid $pid E QnnDsp  : <E> qnn_open failed, 0x80000406"'
    disguise(board.path("/tmp/phone"), logcat=f"read -r pid <runner.pid; echo {line}")
    env = {"PATH": "/tmp/phone:/opt/tools", "STANDIN_FAULT": "say:Device Creation failure"}
    qnn = bench(board.table(env=env, **net_run_keys(make_sdk(tmp_path / "sdk", ["aarch64-android"]))))
    with pytest.raises(InfrastructureError, match=r"could not load libQnnHtpV73Skel\.so.*with logcat") as failure:
        qnn.run(qnn.build(digits))
    assert "0x80000406" in Path(str(failure.value).rpartition(" is ")[2]).read_text()
    core = next(board.path("/data/local/tmp").glob("qnnval-2000/store/*/libQnnHtpV73Skel.so")).parent
    assert {"libQnnHtp.so", "libQnnSystem.so", "libQnnHtpV73Stub.so"} < {file.name for file in core.iterdir()}


def test_doctor(boards, qnnval, digits):
    good, full, away = boards("adbd"), boards("dropbear"), boards("openssh")
    away.cable.unplug()
    Path("devices.toml").write_text(good.table("good") + full.table("full", workdir="/small") + away.table("away"))
    healthy = qnnval("doctor", "--device", "good")
    assert healthy.status == 0
    assert "gave the right answer" in healthy.out
    everything = qnnval("doctor")
    assert everything.status == 3
    for line in ("PROBLEM free space: Only 1 MB is free", "PROBLEM connection: Device 'away' stayed away"):
        assert line in everything.out
    assert qnnval("compare", DIGITS, DIGITS, "--device", "away").status == 3
