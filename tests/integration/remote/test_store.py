import os
import secrets
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval.errors import InfrastructureError
from pytest_qnnval.host.digests import file_digest
from pytest_qnnval.targets import room, shipment
from pytest_qnnval.targets.files import list_files
from pytest_qnnval.targets.store import Store
from testbed.bench import target_of
from tests.environment import ROOT

BIG_PUSH = """
import resource, sys
from pathlib import Path
from testbed.bench import open_bench, target_of
with open_bench(Path(sys.argv[1])) as qnn:
    store = target_of(qnn).store
    with store.holding([{"big": Path(sys.argv[1], "big")}]):
        print(store.pushed_bytes, Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def file_of(size):
    path = Path(secrets.token_hex(4)).absolute()
    path.write_bytes(os.urandom(size))
    return path


def push(target, path, name="file"):
    def step():
        with target.store.holding([{name: path}]) as (stored,):
            return stored[name]

    return target.retrying(step)


@pytest.fixture
def connect(board, bench):
    workdir = f"/tmp/{secrets.token_hex(4)}"
    return lambda **keys: target_of(bench(board.table(**{"workdir": workdir, **keys})))


def test_a_link_cut_during_a_push(board, connect):
    target, path = connect(), file_of(8 << 20)
    board.cable.cut_after("up", 3 << 20)
    assert board.path(push(target, path)).read_bytes() == path.read_bytes()
    assert len(target.events) == 1


def test_a_corrupted_file_is_pushed_again(board, connect):
    target, path = connect(), file_of(1000)
    board.path(push(target, path)).write_bytes(bytes(1000))
    assert board.path(push(target, path)).read_bytes() == path.read_bytes()


def rot(path):
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", ["adbd", "dropbear", "qnx"])
def test_rot_that_keeps_the_date_is_mended_before_use(boards, bench, kind):
    board = boards(kind)
    target = target_of(bench(board.table(workdir=f"/tmp/{secrets.token_hex(4)}")))
    for name, size in (("input.raw", 5 << 20), ("context.bin", 1000)):
        path = file_of(size)
        rot(board.path(push(target, path, name)))
        assert board.path(push(target, path, name)).read_bytes() == path.read_bytes()


def test_a_large_binary_is_hashed_again_only_after_a_write_or_a_boot(board, connect, monkeypatch):
    target, path = connect(), file_of(5 << 20)
    stored = board.path(push(target, path))
    scripts, start = [], target.shell.start
    monkeypatch.setattr(target.shell, "start", lambda script, *a, **k: scripts.append(script) or start(script, *a, **k))

    def hashings():
        scripts.clear()
        assert board.path(push(target, path)).read_bytes() == path.read_bytes()
        return sum("md5sum" in script for script in scripts)

    assert (hashings(), len(scripts)) == (0, 1)
    seal = stored.parent / ".seals/file"
    seal.write_text(f"an-earlier-boot {seal.read_text().partition(' ')[2]}")
    assert (hashings(), hashings(), target.store.pushed_bytes) == (1, 0, 5 << 20)
    rot(stored)
    assert (hashings(), hashings(), target.store.pushed_bytes) == (2, 0, 10 << 20)


def test_the_host_hashes_a_sealed_binary_only_once_unless_damage_is_looked_for(connect, monkeypatch):
    target, path = connect(), file_of(5 << 20)
    push(target, path)
    algorithms = set()

    def noting(source, algorithm="sha256"):
        algorithms.add(algorithm)
        return file_digest(source, algorithm)

    monkeypatch.setattr(shipment, "file_digest", noting)
    push(target, path)
    assert "md5" not in algorithms
    assert target.store.remove_damaged() == []
    assert "md5" in algorithms


@pytest.mark.parametrize(
    ("change", "is_rotten"),
    [("deleted", False), ("deleted", True), ("overwritten", False)],
)
def test_a_sealed_binary_is_checked_after_its_source_has_gone(board, connect, change, is_rotten):
    target, path = connect(), file_of(5 << 20)
    stored = board.path(push(target, path))
    if change == "deleted":
        path.unlink()
    else:
        path.write_bytes(b"the next build")
    if is_rotten:
        rot(stored)
    assert target.store.remove_damaged() == ([path.name] if is_rotten else [])
    assert stored.exists() != is_rotten


def test_many_inputs_are_hashed_in_one_command(connect, monkeypatch):
    target, bundles = connect(), [{"input.raw": file_of(100)} for _ in range(3)]
    scripts, start = [], target.shell.start
    with target.store.holding(bundles):
        monkeypatch.setattr(target.shell, "start", lambda script, *a: scripts.append(script) or start(script, *a))
        with target.store.holding(bundles):
            assert len(scripts) == 1


def test_a_runner_that_cannot_even_write_its_log_has_not_crashed(connect):
    target = connect(workdir="/small")
    folder = target.new_folder()
    try:
        with pytest.raises(InfrastructureError, match="work folder is full") as failure:
            target.start(folder, "cat /dev/zero >filler 2>/dev/null; kill -ABRT $$").wait(30)
        assert failure.type is InfrastructureError
        with pytest.raises(InfrastructureError, match="work folder is full"):
            list_files(target.shell, target.facts, folder)
    finally:
        target.shell.run(f"rm -rf {folder}")


def test_a_full_disk_is_known_before_the_push(board, connect):
    target = connect(workdir="/small")
    with pytest.raises(InfrastructureError, match=r"no space on the device: 2\.0 MB"):
        push(target, file_of(2_000_000))
    assert board.cable.carried["up"] < 100_000


def test_a_disk_that_fills_during_the_push(connect, monkeypatch):
    monkeypatch.setattr("pytest_qnnval.targets.room._free_in", lambda df_output: None)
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


def stored_and_partial(board, target):
    root = board.path(target.facts.root)
    return [path for path in root.glob("store/*/*") if path.is_file()], list(root.glob("runs/*"))


@pytest.mark.parametrize("has_tar", [True, False])
def test_nothing_is_stored_of_a_push_that_arrives_damaged(boards, bench, monkeypatch, has_tar):
    board = boards("adbd")
    target = target_of(bench(board.table(workdir=f"/tmp/{secrets.token_hex(4)}")))
    if not has_tar:
        monkeypatch.setattr(room, "GLANCE", room.GLANCE.replace("-v tar", "-v no-tar"))
    paths, chunks = [file_of(size) for size in (0, 700, 512)], shipment.chunks
    bundles = [{"input.raw": path} for path in paths]
    with monkeypatch.context() as patch:
        patch.setattr(shipment, "chunks", lambda path: [bytes(512)] if path == paths[2] else chunks(path))
        with pytest.raises(InfrastructureError, match=f"push {paths[2].name} .* arrived damaged"):
            target.store.holding(bundles).__enter__()
    assert stored_and_partial(board, target) == ([], [])
    with target.store.holding(bundles) as stored:
        assert [board.path(each["input.raw"]).read_bytes() for each in stored] == [path.read_bytes() for path in paths]


@pytest.mark.parametrize("kind", ["openssh", "dropbear", "qnx"])
def test_many_files_are_mended_pushed_and_checked_again_together(boards, bench, kind):
    board = boards(kind)
    target = target_of(bench(board.table(workdir=f"/tmp/it's {secrets.token_hex(4)}")))
    paths = [file_of(100 + number) for number in range(40)]
    rot(board.path(push(target, paths[3])))
    with target.store.holding([{"file": path} for path in paths]) as stored:
        copies = [board.path(each["file"]) for each in stored]
    assert [copy.read_bytes() for copy in copies] == [path.read_bytes() for path in paths]
    rot(copies[7])
    assert (target.store.remove_damaged(), copies[7].exists()) == ([paths[3].name, paths[7].name], False)


@pytest.mark.thorough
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


@pytest.mark.parametrize(
    ("tar", "cause"),
    [
        ("echo tar: read-only >&2; exit 1", "tar: read-only"),
        ("exit 1", "it was cut short. No space left on the device is the usual cause"),
        ("cat >/dev/null; true >accept; true >000000", "it was cut short"),
        ('echo "called with $*" >&2; exit 1', "called with -xof -"),
    ],
)
def test_a_failed_stream_names_its_cause(boards, bench, tar, cause):
    board, tools = boards("adbd"), f"/tmp/{secrets.token_hex(4)}"
    board.path(tools).mkdir()
    board.path(f"{tools}/tar").write_text(f"#!/bin/sh\n{tar}\n")
    board.path(f"{tools}/tar").chmod(0o755)
    target = target_of(bench(board.table(workdir=f"{tools}/work", env={"PATH": f"{tools}:/opt/tools"})))
    with pytest.raises(InfrastructureError, match=f"Could not push .*: {cause}"):
        push(target, file_of(1000))
    assert stored_and_partial(board, target) == ([], [])


def test_a_stream_of_inputs_leaves_the_store_bounded_and_verifiable(boards, bench, digits, monkeypatch):
    monkeypatch.setattr(room, "MOST_ENTRIES", 20)
    board = boards("adbd")
    qnn = bench(board.table(workdir=f"/tmp/{secrets.token_hex(4)}"))
    qnn.run(qnn.build(digits), inputs=iter(np.random.default_rng(0).random((100, 8, 8))))
    assert len(list(board.path(f"{target_of(qnn).facts.root}/store").iterdir())) < 50
    assert target_of(qnn).store.remove_damaged() == []
