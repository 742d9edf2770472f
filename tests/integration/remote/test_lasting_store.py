"""A store that has been in use for long: what a push costs, what makes room, and what another run may remove."""

import os
import secrets
import time

import pytest

from pytest_qnnval.errors import InfrastructureError, LinkError, UsageError
from pytest_qnnval.targets.files import list_files
from testbed.bench import target_of

from .test_store import file_of, push


@pytest.fixture
def board(boards):
    return boards("adbd")


@pytest.fixture
def connect(board, bench):
    workdir = f"/tmp/{secrets.token_hex(4)}"
    return lambda **keys: target_of(bench(board.table(**{"workdir": workdir, **keys})))


def bytes_of_a_push(board, target):
    before = sum(board.cable.carried.values())
    push(target, file_of(100))
    return sum(board.cable.carried.values()) - before


def test_a_push_costs_no_more_when_the_store_is_fuller(board, connect):
    target = connect()
    push(target, file_of(100))
    when_empty = bytes_of_a_push(board, target)
    with target.store.holding([{"input.raw": file_of(100)} for _ in range(300)]):
        pass
    assert bytes_of_a_push(board, target) < when_empty + 1000  # a listing of 300 entries has 10,000


@pytest.mark.parametrize("ledger", ["", "12", "0 0 en", "nonsense\n"])
def test_a_ledger_that_is_not_whole_is_not_believed(board, connect, ledger):
    target = connect(store_limit_mb=1)
    first = board.path(push(target, file_of(700_000)))
    board.path(f"{target.facts.root}/usage").write_text(ledger)
    push(target, file_of(700_000))
    assert not first.exists()


def test_old_files_make_room_for_results_but_those_of_the_launch_stay(board, connect):
    target = connect(workdir=f"/small/{secrets.token_hex(4)}")
    try:
        old = board.mounted_path(push(target, file_of(300_000)))
        needed = board.mounted_path(push(target, file_of(300_000)))
        assert target.store.make_room(600_000)
        assert (old.exists(), needed.exists()) == (False, True)
        assert not target.store.make_room(900_000)
    finally:
        target.shell.run(f"rm -rf {target.facts.root}")


def test_a_new_holder_spares_only_results_that_may_yet_be_fetched(board, connect):
    first = connect()
    folders = {name: f"{first.facts.root}/runs/{name}" for name in ("unfinished", "fresh", "stale")}
    for name, folder in folders.items():
        board.path(f"{folder}/out").mkdir(parents=True)
        if name != "unfinished":
            list_files(first.shell, first.facts, f"{folder}/out")
    two_hours_ago = time.time() - 7200
    os.utime(board.path(folders["stale"]), (two_hours_ago, two_hours_ago))
    first.release()
    connect()
    assert [name for name, folder in folders.items() if board.path(folder).exists()] == ["fresh"]


@pytest.mark.parametrize("name", ["a b", "-n", "back\\slash", "it's $(x)", "*", "größe", " lead", "trail ", ".hidden"])
@pytest.mark.parametrize("kind", ["adbd", "dropbear"])
def test_a_file_of_an_odd_name_is_shown_to_be_whole(boards, bench, kind, name):
    board, path = boards(kind), file_of(100)
    target = target_of(bench(board.table(workdir=f"/tmp/{secrets.token_hex(4)}")))
    stored = [push(target, path, name) for _ in range(2)]
    assert board.path(stored[1]).read_bytes() == path.read_bytes()
    assert (target.store.pushed_bytes, target.store.remove_damaged()) == (100, [])


@pytest.mark.parametrize("name", ["two\nlines", "return\r", "latin\udce9", ".seals"])
def test_a_name_that_cannot_work_is_refused_by_name(connect, name):
    with pytest.raises(UsageError, match="Rename the file") as refusal:
        push(connect(), file_of(100), name)
    assert repr(name) in str(refusal.value)


@pytest.mark.parametrize("kind", ["folder", "read-only"])
def test_a_stored_file_that_cannot_simply_be_overwritten_is_replaced(boards, bench, kind):
    board, source = boards("openssh"), file_of(100)
    target = target_of(bench(board.table(workdir=f"/tmp/{secrets.token_hex(4)}")))
    stored = board.path(push(target, source))
    if kind == "folder":
        stored.unlink()
        stored.mkdir()
    else:
        stored.write_bytes(b"x")
        stored.parent.chmod(0o555)
    assert board.path(push(target, source)).read_bytes() == source.read_bytes()


def test_what_a_cut_push_left_is_not_counted_as_used(board, connect):
    target = connect(workdir=f"/small/{secrets.token_hex(4)}")
    try:
        left = board.mounted_path(f"{target.facts.root}/runs/partial-0/000000")
        left.parent.mkdir(parents=True)
        left.write_bytes(bytes(600_000))
        assert board.mounted_path(push(target, file_of(600_000))).exists()
    finally:
        target.shell.run(f"rm -rf {target.facts.root}")


def test_a_folder_that_is_removed_under_a_runner_is_not_taken_for_a_full_disk(connect):
    target = connect()
    with pytest.raises(LinkError, match="removed the runner's folder"):
        target.start(target.new_folder(), 'rm -rf "$PWD"; exit 1').wait(30)


def test_a_killed_tar_is_named(board, connect):
    tools = f"/tmp/{secrets.token_hex(4)}"
    board.path(tools).mkdir()
    board.path(f"{tools}/tar").write_text("#!/bin/sh\nkill -9 $$\n")
    board.path(f"{tools}/tar").chmod(0o755)
    with pytest.raises(InfrastructureError, match=r"tar, .* was killed on the device by SIGKILL"):
        push(connect(env={"PATH": f"{tools}:/opt/tools"}), file_of(100))
