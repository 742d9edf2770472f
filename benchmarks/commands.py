"""Many short commands on two threads, beside a held lease and with the host busy. None may need a retry."""

import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from testbed.bench import open_bench, target_of
from testbed.rigs.boards import Board, running_rig

COMMANDS, THREADS = 10_000, 2


def is_answered(target, number):
    """Every fourth command reads its input, so that an end of input that was meant for another one shows."""
    expected = b"%d\n" % number
    script, feed = ("cat", [expected]) if number % 4 == 0 else (f"echo {number}", None)
    reply = target.retrying(lambda: target.shell.start(f"{script}; echo noise >&2", feed).wait(30))
    return (reply.status, reply.stdout, reply.stderr) == (0, expected, b"noise\n")


def is_steady(board):
    with tempfile.TemporaryDirectory() as folder, open_bench(Path(folder), board.table()) as qnn:
        target = target_of(qnn)
        with ThreadPoolExecutor(THREADS) as pool:
            answers = Counter(pool.map(partial(is_answered, target), range(COMMANDS)))
        target.confirm_lease()
        logins = "" if board.kind == "adbd" else f", logins: {board.cable.connections}"
        print(
            f"{board.kind}: {answers[True]:,} of {COMMANDS:,} commands answered rightly; "
            f"retries: {len(target.events)}{logins}",
            *target.events[:5],
            sep="\n",
            flush=True,
        )
        return not answers[False] and not target.events


def main():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            with running_rig() as rig:
                steady = [is_steady(Board(rig, kind)) for kind in ("dropbear", "openssh", "adbd")]
        finally:
            busy.kill()
    if not all(steady):
        sys.exit("Commands failed on a healthy link.")
