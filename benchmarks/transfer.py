"""Checking one candidate over adb and SSH, against a script that pushes and pulls everything with the usual tools."""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from pytest_qnnval.checks.accuracy.bit_accuracy import judge_pair
from pytest_qnnval.checks.inputs import read_inputs
from pytest_qnnval.host.digests import _digest
from pytest_qnnval.targets.shipment import chunks
from testbed.bench import open_bench, target_of
from testbed.rigs.boards import PREFIX, SERIAL, command_line, table

from .synthetic import InstantRunner, build_of, layer_names
from .timing import in_turns, run, seconds

BINARY_BYTES, LAYERS, LAYER_BYTES = 100_000_000, 2000, 16 << 10
RESULTS = "/data/local/tmp/results"


def loopback_bytes():
    line = next(line for line in Path("/proc/net/dev").read_text().splitlines() if "lo:" in line)
    return int(line.split()[1])


def compare_on(rig, kind):
    root, work = rig / kind, rig / f"host-{kind}"
    (root / RESULTS[1:] / "Result_0").mkdir(parents=True)
    work.mkdir()
    expected = {f"{name}_native.raw": np.frombuffer(os.urandom(LAYER_BYTES), np.uint8) for name in layer_names(LAYERS)}
    for name, tensor in expected.items():
        tensor.tofile(root / RESULTS[1:] / "Result_0" / name)
    (baseline := work / "baseline").write_text("baseline")
    (candidate := work / "candidate").write_bytes(os.urandom(BINARY_BYTES))
    if kind == "adbd":
        run(rig / "adb", "connect", SERIAL)
        devices = table("board", transport="adb", serial=SERIAL, server="127.0.0.1:15037", soc=52)
        adb = [rig / "adb", "-s", SERIAL]
        push, shell, pull = (
            [*adb, "push", candidate, "/tmp/"],
            [*adb, "shell", "true"],
            [*adb, "pull", RESULTS],
        )
    else:
        (known := rig / "known").write_text(f"[127.0.0.1]:2222 {(rig / 'openssh.pub').read_text()}")
        devices = table(
            "board", transport="ssh", host="board@127.0.0.1:2222", key_file=rig / "id", known_hosts=known, soc=52
        )
        options = ["-F", "none", "-i", rig / "id", "-o", "Port=2222", "-o", f"UserKnownHostsFile={known}"]
        scp, host = [PREFIX / "usr/bin/scp", "-q", "-S", PREFIX / "usr/bin/ssh", *options], "board@127.0.0.1"
        push, shell = [*scp, candidate, f"{host}:/tmp/"], [PREFIX / "usr/bin/ssh", *options, host, "true"]
        pull = [*scp, "-r", f"{host}:{RESULTS}"]

    def script():
        with tempfile.TemporaryDirectory(dir=work) as pulled:
            for command in (push, shell, [*pull, pulled]):
                run(*command)
            assert all(
                np.array_equal(np.fromfile(f"{pulled}/results/Result_0/{n}", np.uint8), t) for n, t in expected.items()
            )

    def ours(reference):
        """With a new connection and lease. Like the script, it already knows the baseline's results."""
        _digest.cache_clear()
        with open_bench(work, devices, plugin=InstantRunner(lambda job: RESULTS)) as qnn:
            context = qnn.test_run.context
            context = replace(context, folders=replace(context.folders, scratch=reference))
            old, new = (build_of(context, path, LAYERS, LAYER_BYTES) for path in (baseline, candidate))
            assert judge_pair(context, old, new, read_inputs(context, np.zeros(64), new))

    def first_time():
        shutil.rmtree(root / "data/local/tmp/qnnval-2000")
        ours(work / "scratch")

    def stream(qnn):
        """As the store sends a large file. Like the command line's push, this leaves out verifying them."""
        assert target_of(qnn).shell.upload("/tmp/candidate", chunks(candidate)).wait(60).status == 0

    def bare_push():
        with open_bench(work, devices) as qnn:
            stream(qnn)

    ours(work / "scratch")
    contenders = {
        "script": script,
        "first": first_time,
        "repeat": lambda: ours(work / "scratch"),
        "push": lambda: run(*push),
    }
    times = {name: median(each) for name, each in in_turns(5, **contenders, bare=bare_push).items()}
    with open_bench(work, devices) as qnn:
        streaming = median(seconds(stream, qnn) for _ in range(5))
    before = loopback_bytes()
    ours(work / "scratch")
    hops = 2 if kind == "adbd" else 1  # to the adb server, and from there to the device
    share = (loopback_bytes() - before) / hops / (LAYERS * LAYER_BYTES)
    print(
        f"{kind}: the script takes {times['script']:.2f} s; "
        f"first time {times['script'] / times['first']:.2f}x its speed, "
        f"repeat {times['script'] / times['repeat']:.2f}x; "
        f"transfer {times['push'] / streaming:.2f}x the command line's "
        f"({times['push'] / times['bare']:.2f}x with login and lease); equal layers cost {share:.2%} of their bytes",
        flush=True,
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.spawnvp(os.P_WAIT, "bash", list(map(str, command_line(folder, sys.executable, "-m", __spec__.name, folder))))


if __name__ == "__main__":
    for each in ("adbd", "openssh"):
        compare_on(Path(sys.argv[1]), each)
