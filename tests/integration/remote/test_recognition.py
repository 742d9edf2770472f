"""What a board is taken for, and what it is given, over the real daemons."""

from pathlib import Path

import adbutils
import pytest

from pytest_qnnval.config.sdk import Runtime, Sdk
from pytest_qnnval.errors import InfrastructureError
from pytest_qnnval.runners.choice import choose_runtime
from pytest_qnnval.runners.net_run import NetRunRunner
from pytest_qnnval.runners.shell_executor import ShellExecutor
from pytest_qnnval.targets.deployment import deployed
from pytest_qnnval.targets.thermal import read_thermal
from testbed.bench import target_of
from testbed.rigs.boards import OLD_ADBD_SERIAL, table
from tests.harness import eventually
from tests.standin.sdk import disguise

ANDROID = "case $1 in ro.build.version.sdk) echo 29;; ro.serialno) echo 1234abcd;; *) echo;; esac"


@pytest.fixture
def disguised(boards, bench):
    """An Arm board with these programs first on its PATH."""
    board = boards("adbd")

    def connect(programs, **keys):
        disguise(board.path("/tmp/disguise"), **programs)
        return bench(board.table(env={"PATH": "/tmp/disguise", **keys.pop("env", {})}, **keys))

    connect.path = board.path
    yield connect
    board.wipe("/tmp/disguise")
    board.wipe("/sys")


def test_an_adbd_without_the_shell_protocol_is_named_and_not_retried(boards, bench):
    board = boards("adbd")
    qnn = bench(board.table(serial=OLD_ADBD_SERIAL))
    try:
        with pytest.raises(InfrastructureError, match=r"has no shell protocol \(shell_v2\).*transport = .ssh"):
            target_of(qnn)
    finally:
        adbutils.AdbClient("127.0.0.1", board.port).disconnect(OLD_ADBD_SERIAL)
    assert not [line for line in qnn.progress if "retry" in line]


@pytest.mark.parametrize(
    ("getprop", "system", "identity"),
    [
        (ANDROID, "android", "1234abcd"),
        ("case $1 in ro.build.version.release) echo 2024;; *) echo;; esac", "linux", "77"),
    ],
    ids=["Android", "Qualcomm Linux"],
)
def test_getprop_does_not_mean_android(disguised, getprop, system, identity):
    disguised.path("/sys/devices/soc0").mkdir(parents=True)
    disguised.path("/sys/devices/soc0/serial_number").write_text("77\n")
    qnn = disguised({"getprop": getprop})
    facts = target_of(qnn).facts
    qnn.test_run.close()
    assert (facts.os, facts.identity) == (system, identity)


def test_shared_memory_is_no_work_folder(boards, bench):
    board = boards("qnx")
    board.path("/dev/shmem").symlink_to("/data/local/tmp")
    try:
        qnn = bench(board.table())
        assert target_of(qnn).facts.root == "/data/qnnval-2000"
        qnn.test_run.close()
    finally:
        board.path("/dev/shmem").unlink()
        board.wipe("/data/qnnval-2000")


def test_the_zones_of_public_device_trees(disguised):
    npu = ["nspss-0", "nspss0-thermal", "nsphmx-0", "nsp-0-0-0-thermal", "nsp0-thermal", "cdsp0-thermal"]
    zones = {**dict.fromkeys([*npu, "cpu0-thermal", "gpuss-0", "mdmss-0"], 41200), "nspss-1": -274000}
    for number, (kind, millidegrees) in enumerate(zones.items()):
        zone = disguised.path(f"/sys/class/thermal/thermal_zone{number}")
        zone.mkdir(parents=True)
        (zone / "type").write_text(f"{kind}\n")
        (zone / "temp").write_text(f"{millidegrees}\n")
    qnn = disguised({})
    assert read_thermal(target_of(qnn)) == (dict.fromkeys(npu, 41.2), None)
    qnn.test_run.close()


@pytest.mark.parametrize("transport", ["adb", "local"])
def test_the_dsp_finds_the_skel_of_extra_files_first(disguised, bench, tmp_path, transport):
    skel = "libQnnHtpV73Skel.so"
    for folder, names in (
        ("sdk", ["libQnnHtp.so", "libQnnSystem.so", "libQnnHtpV73Stub.so", skel]),
        ("signed", [skel]),
    ):
        Path(folder).mkdir()
        for name in names:
            Path(folder, name).write_text(folder)
    if transport == "adb":
        qnn = disguised({}, extra_files=["signed"])
    else:
        env = {"PATH": disguise(tmp_path / "disguise")}
        qnn = bench(table("here", transport="local", soc="SA8650", env=env, extra_files=["signed"]))
    target = target_of(qnn)
    with deployed(target, Runtime(Sdk.at(tmp_path / "sdk"), None), ["libQnnHtp.so"], {}) as there:
        search = f'IFS=";"; for folder in $ADSP_LIBRARY_PATH; do cat "$folder/{skel}" && break; done'
        assert target.shell.run(f"{there.exports}\n{search}").text == "signed"
    qnn.test_run.close()


def test_a_background_command_has_the_devices_env_but_not_our_library_path(disguised):
    version = 'case $LD_LIBRARY_PATH in /own:/vendor/lib64) echo "QNN SDK v2.37.0.1" >&2;; esac'
    qnn = disguised({"qnn-net-run": version}, runtime="board", env={"LD_LIBRARY_PATH": "/own"})
    target, seen = target_of(qnn), disguised.path("/tmp/disguise/seen")
    runtime = choose_runtime(target, None)
    assert runtime.build_id == "v2.37.0.1"
    executor = ShellExecutor(target, NetRunRunner(), runtime, Path("scratch"), Path("logs"))
    with executor.under_load('echo "$LD_LIBRARY_PATH" >/tmp/disguise/seen; exec sleep 300'):
        eventually(lambda: seen.exists() and seen.read_text())
    qnn.test_run.close()
    assert seen.read_text() == "/own\n"
