import os
import secrets
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_qnnval.errors import InfrastructureError
from pytest_qnnval.targets.files import list_files
from pytest_qnnval.targets.store import Store

from ..environment import ROOT

BIG_PUSH = """
import resource, sys
from pathlib import Path
from tests.harness import open_bench
with open_bench(Path(sys.argv[1])) as qnn:
    store = qnn.visit.context.target.store
    with store.holding([{"big": Path(sys.argv[1], "big")}]):
        print(store.pushed_bytes, Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def file_of(size):
    path = Path(secrets.token_hex(4)).absolute()
    path.write_bytes(os.urandom(size))
    return path


def push(target, path):
    def step():
        with target.store.holding([{"file": path}]) as (stored,):
            return stored["file"]

    return target.retrying(step)


@pytest.fixture
def connect(board, bench):
    workdir = f"/tmp/{secrets.token_hex(4)}"
    return lambda **keys: bench(board.table(**{"workdir": workdir, **keys})).visit.context.target


def test_a_link_cut_during_a_push(board, connect):
    target, path = connect(), file_of(8 << 20)
    board.cable.cut_after("up", 3 << 20)
    assert board.path(push(target, path)).read_bytes() == path.read_bytes()
    assert len(target.events) == 1


def test_a_corrupted_file_is_pushed_again(board, connect):
    target, path = connect(), file_of(1000)
    board.path(push(target, path)).write_bytes(bytes(1000))
    assert board.path(push(target, path)).read_bytes() == path.read_bytes()


def test_a_full_disk_is_known_before_the_push(board, connect):
    target = connect(workdir="/small")
    with pytest.raises(InfrastructureError, match=r"no space on the device: 2\.0 MB"):
        push(target, file_of(2_000_000))
    assert board.cable.carried["up"] < 100_000


def test_a_disk_that_fills_during_the_push(connect, monkeypatch):
    monkeypatch.setattr("pytest_qnnval.targets.store.free_bytes", lambda shell, folder: None)
    target = connect(workdir="/small")
    with pytest.raises(InfrastructureError, match="No space left"):
        push(target, file_of(4_000_000))
    assert target.shell.run(f"find {target.facts.root} -type f").text == ""


def test_the_store_has_a_limit_and_removes_only_its_own(board, connect):
    target = connect(store_limit_mb=0.35)
    root = board.path(target.facts.root)
    bystanders = [root.parent / "notes.txt", root / "store/README"]
    for file in bystanders:
        file.write_text("not the plugin's")
    with target.store.holding([{"file": file_of(100_000)}]) as (in_use,):
        stored = [board.path(push(target, file_of(100_000))) for _ in range(5)]
        assert board.path(in_use["file"]).exists()
    assert sum(path.exists() for path in stored) == 2
    assert stored[-1].exists()
    assert all(file.exists() for file in bystanders)


def test_without_any_hash_tool_files_are_read_back(connect):
    target, path = connect(), file_of(5000)
    facts = replace(target.facts, hashers=())
    with Store(target.shell, facts, 1e9).holding([{"file": path}]):
        folder = f"{facts.root}/store"
        assert list_files(target.shell, facts, folder) == list_files(target.shell, target.facts, folder)


def test_two_gigabytes_take_little_memory(boards, tmp_path):
    board = boards("adbd")
    Path("devices.toml").write_text(board.table(workdir="/tmp/big"))
    with open("big", "wb") as file:
        file.truncate(2 << 30)
    try:
        output = subprocess.check_output([sys.executable, "-c", BIG_PUSH, tmp_path], cwd=ROOT)
    finally:
        board.wipe("/tmp/big")
    pushed, peak_kb = map(int, output.split())
    assert pushed == 2 << 30
    assert peak_kb < 200_000
