"""Logging in."""

import subprocess
from pathlib import Path

import paramiko
import pytest

from pytest_qnnval.errors import InfrastructureError
from testbed.bench import target_of
from testbed.rigs.boards import PASSWORD, PREFIX, table
from tests.harness import eventually


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text(f"IdentityFile {tmp_path}/none\n")


def log_in(bench, devices):
    qnn = bench(devices)
    try:
        return target_of(qnn).shell.run("id -u").text.strip()
    finally:
        qnn.test_run.close()


def test_a_password_works_and_reaches_no_log_or_record(boards, project):
    board = boards("dropbear")
    for password, outcome in ((PASSWORD, "passed"), (f"wrong {PASSWORD}", "failed")):
        pytester = project("def test_it(qnn): assert qnn.device", board.table(key_file=None, password=password))
        result = pytester.runpytest_subprocess(
            "-vv", "--showlocals", "--log-level=DEBUG", "-rA", "--junitxml=qnnval-results/j.xml"
        )
        result.assert_outcomes(**{outcome: 1})
        files = [path.read_text() for path in Path("qnnval-results").rglob("*") if path.is_file()]
        assert "horse" not in "".join([*result.outlines, *result.errlines, *files])
    result.stdout.fnmatch_lines(["*refused the login*"])


@pytest.mark.parametrize("kind", ["openssh", "dropbear"])
def test_an_account_without_a_password(boards, bench, tmp_path, kind):
    board = boards(kind)
    assert log_in(bench, board.table(user="open", key_file=None)) == "2000"
    with pytest.raises(InfrastructureError, match="refused the login"):
        log_in(bench, board.table(key_file=None))
    # More keys than a server lets a client try, none of which it knows.
    for number in range(12):
        paramiko.ECDSAKey.generate().write_private_key_file(f"key{number}")
    Path(".ssh/config").write_text("".join(f"IdentityFile {tmp_path}/key{number}\n" for number in range(12)))
    assert log_in(bench, board.table(user="open", key_file=None)) == "2000"


def test_an_agent(boards, bench, monkeypatch):
    board = boards("openssh")
    socket = board.rig.folder / f"agent-{board.port}"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    with subprocess.Popen([PREFIX / "usr/bin/ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            eventually(socket.exists)
            subprocess.run([PREFIX / "usr/bin/ssh-add", "-q", board.rig.folder / "id"], check=True)
            assert log_in(bench, board.table(key_file=None)) == "2000"
        finally:
            agent.terminate()


@pytest.mark.parametrize("has_ssh", [True, False], ids=["ssh -G", "paramiko"])
def test_an_alias_behind_a_jump_host(boards, bench, tmp_path, monkeypatch, has_ssh):
    jump, inner = boards("openssh"), boards("dropbear")
    Path("known").write_text(f"{jump.known_hosts.read_text()}[127.0.0.1]:2223 {inner.host_key}")
    Path(".ssh/config").write_text(
        f"Host gate\n Port {jump.port}\nHost ride\n Port 2223\n ProxyJump gate\n"
        f"Host *\n HostName 127.0.0.1\n User board\n IdentityFile {jump.rig.folder}/id\n"
        f" UserKnownHostsFile {tmp_path}/known\n"
    )
    monkeypatch.setenv("PATH", str(PREFIX / "usr/bin") if has_ssh else "")
    assert log_in(bench, table("ride", transport="ssh", host="ride", soc=52)) == "2000"
    assert inner.cable.carried["up"] == 0 < jump.cable.carried["up"]


def test_host_keys(boards, bench):
    board, other = boards("openssh"), boards("dropbear")
    name = f"[127.0.0.1]:{board.port}"
    hashed = paramiko.HostKeys.hash_host(name)
    for good in (f"{hashed} {board.host_key}", f"@cert-authority * {other.host_key}[127.0.0.*]:* {board.host_key}"):
        board.known_hosts.write_text(good)
        assert log_in(bench, board.table()) == "2000"
    revoked = f"{name} {board.host_key}@revoked * {board.host_key}"
    for listed, message in ((revoked, "is revoked"), ("", "is not known"), (f"{name} {other.host_key}", "has changed")):
        board.known_hosts.write_text(listed)
        with pytest.raises(InfrastructureError, match=message):
            log_in(bench, board.table())
    assert log_in(bench, board.table(accept_new_host_key=True)) == "2000"


def test_a_server_with_only_sha1(boards, bench):
    if paramiko.__version__.startswith("4."):
        assert log_in(bench, boards("legacy").table()) == "2000"
    else:
        with pytest.raises(InfrastructureError, match="paramiko<5"):
            log_in(bench, boards("legacy").table())
