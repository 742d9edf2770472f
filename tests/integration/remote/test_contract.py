"""What every transport and userland must do. None of it needs Python on the target."""

import os
import secrets
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_qnnval.errors import InfrastructureError, LinkError
from pytest_qnnval.targets.files import list_files, pull
from pytest_qnnval.transports.shell import quote, words
from testbed.bench import target_of
from testbed.rigs.boards import table
from tests.harness import eventually

NASTY = ["a b", "it's", 'say "x"', "$(touch pwned)", "`touch pwned`", "a;b", "..x", "-n", "é名", "back\\slash", "*"]


@pytest.fixture(params=["local", "adbd", "openssh", "dropbear", "qnx"])
def target(request):
    workdir = f"work dir's $(é) {secrets.token_hex(4)}"
    if request.param == "local":
        devices = table("here", transport="local", soc=52, workdir=workdir, latency="measured")  # no shared lease
    else:
        devices = request.getfixturevalue("boards")(request.param).table(env={"PATH": ""}, workdir=f"/tmp/{workdir}")
    return target_of(request.getfixturevalue("bench")(devices))


def test_status_and_streams(target):
    reply = target.shell.run("printf 'out\\r\\n '; printf err >&2; exit 3")
    assert (reply.status, reply.stdout, reply.stderr) == (3, b"out\r\n ", b"err")
    assert target.shell.run("kill -9 $$").status == 137


def test_binary_data_in_both_directions_with_a_full_error_stream(target):
    data = os.urandom(3 << 20)
    reply = target.shell.start("head -c 3000000 /dev/zero >&2; cat", [data[:99], data[99:]]).wait(60)
    assert (reply.stdout == data, len(reply.stderr)) == (True, 3_000_000)


def test_a_script_longer_than_any_command_line(target):
    assert target.shell.run("n=0\n" + "n=$((n + 1))\n" * 20_000 + "echo $n").text == "20000\n"


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.sampled_from(NASTY), min_size=1))
def test_text_stays_text(target, texts):
    script = f"for word in {words(texts)}; do cat <<EOF\n<$word>\nEOF\ndone"
    assert target.shell.run(f"TMPDIR=/tmp; {script}").text == "".join(f"<{text}>\n" for text in texts)


def test_a_chatty_command_still_meets_its_deadline(target):
    with pytest.raises(LinkError, match="no answer within"):
        target.shell.run("while echo more; do :; done", timeout=0.3)


def test_files_are_pushed_once_hashed_there_and_pulled(target):
    sources = {}
    for number, name in enumerate(NASTY):
        sources[name] = Path(f"source-{number}").absolute()
        sources[name].write_bytes(os.urandom(number * 1000))
    folder = target.new_folder()
    for _ in range(2):
        with target.store.holding([sources]) as (stored,):
            target.shell.check(f"mkdir -p {quote(folder)}/sub; cp {words(stored.values())} {quote(folder)}/sub", "copy")
    is_local = target.config.transport == "local"
    assert target.store.pushed_bytes == (0 if is_local else sum(path.stat().st_size for path in sources.values()))
    files = list_files(target.shell, target.facts, folder)
    pulled = [Path(f"pulled-{number}") for number in range(len(files))]
    pull(target.shell, target.facts, files, pulled)
    expected = {f"sub/{path.name if is_local else name}": path.read_bytes() for name, path in sources.items()}
    assert {file.path: path.read_bytes() for file, path in zip(files, pulled, strict=True)} == expected

    largest = max(files, key=lambda file: file.size)
    target.shell.run(f"head -c {largest.size} /dev/zero >{quote(f'{folder}/{largest.path}')}")
    with pytest.raises(InfrastructureError, match="changed on the device"):
        pull(target.shell, target.facts, [largest], pulled[:1])


def test_a_guarded_program_gives_its_status_and_log(target):
    ended = target.start(target.new_folder(), "cat note; exit 7", {"note": "it's $HOME\n" * 20_000}).wait(30)
    assert (ended.status, ended.stopped) == (7, False)
    assert ended.log.startswith("it's $HOME\nit's")


def test_a_guarded_program_is_ended_at_its_deadline(target):
    folder = target.new_folder()
    running = target.start(folder, "trap '' HUP TERM INT; echo $$; true >begun; exec sleep 300")
    eventually(lambda: not target.shell.run(f"[ -e {quote(folder)}/begun ]").status)
    ended = running.wait(0.2)
    assert ended.stopped
    eventually(lambda: target.shell.run(f"kill -0 {int(ended.log)}").status)


def test_a_program_that_lost_its_input_has_not_crashed(target):
    running = target.start(target.new_folder(), "exec sleep 300")
    running.stop()
    with pytest.raises(LinkError, match="link to this host closed"):
        running.wait(30)
    crashed = target.start(target.new_folder(), "echo log:; echo input-ended; kill -9 $$").wait(30)
    assert (crashed.status, crashed.stopped, crashed.log) == (137, False, "log:\ninput-ended\n")


def test_losing_the_lease_ends_the_program_and_is_noticed(target):
    running = target.start(target.new_folder(), "exec sleep 300")
    lease = f"{quote(target.facts.lease_folder)}/npu"
    target.shell.run(f"echo thief >{lease}")
    with pytest.raises(LinkError, match="lease was lost, so the runner was ended"):
        running.wait(30)
    with pytest.raises(LinkError, match="lease was lost"):
        target.confirm_lease()
    target.shell.run(f"rm {lease}")
