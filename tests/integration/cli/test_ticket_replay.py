"""A ticket's replay.sh does the same wherever it is started, and its README's commands work as printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed import models
from tests.environment import ROOT, older_sdk, require_emulator
from tests.standin.sdk import BUILD_TOOLS, HOST, PYTHON_FOLDER, TOOLS, local_phone, make_sdk
from tests.tickets import contents, fail_to_compare, replay, save_inputs, section, three_layers

CHOOSERS = ("QNN_SDK_ROOT", "QAIRT_SDK_ROOT", "ANDROID_SERIAL", "LG_COORDINATOR", "ADSP_LIBRARY_PATH")
AMBIENT = (*CHOOSERS, "DEVICE", "DEVICES", "RUNTIME", "REFERENCE", "CANDIDATE_SDK", "CDPATH", "IFS", "work", "TMPDIR")
RECORDER = f"""#!/bin/sh
{{ pwd -P; printf '%s\\n' "$@" {" ".join(f'"${name}"' for name in CHOOSERS)} "$LD_LIBRARY_PATH"; }} >> "$JOURNAL"
[ "$1" != compare ]
"""
CONVERTER = f"""#!{sys.executable}
import json, shutil, sys
sys.path.insert(0, {str(ROOT)!r})
from tests.standin.sdk import model_library
options = dict(zip(sys.argv[1::2], sys.argv[2::2]))
with open(model_library(options["--output_path"], options["--input_network"], "cut")) as library:
    shutil.copyfile(json.load(library)["dlc"], options["--output_path"])
"""
AS_THEY_ARE, BUILT_AGAIN = "To see it with the SDK's tools", "To build it again with the SDK's tools"


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def write_failure(qnnval, is_hidden=False):
    require_emulator()
    for seed in (0, 1):
        three_layers(f"{seed}.onnx", seed, is_hidden)
    fail_to_compare(qnnval)


def reduce(qnnval, *options):
    done = qnnval("reduce", "qnnval-results", "-o", "a ticket", *options)
    assert done.status == 0, done
    return Path("a ticket").absolute()


@pytest.mark.parametrize("is_board", [False, True])
@pytest.mark.thorough(but_every=2)
def test_no_environment_changes_what_the_replay_runs(qnnval, tmp_path, is_board):
    if is_board:
        Path("devices.toml").write_text(local_phone(tmp_path))
    write_failure(qnnval)
    ticket, journal, decoy = reduce(qnnval), tmp_path / "journal", tmp_path / "decoy"
    write_program(tmp_path / "bin/qnnval", RECORDER)
    (decoy / ticket.name).mkdir(parents=True)
    (decoy / "libQnnHtp.so").touch()
    (decoy / "link").symlink_to(ticket / "replay.sh")
    starts = [
        (ticket, ["./replay.sh"]),
        (ticket, ["sh", "replay.sh"]),
        (tmp_path, ["a ticket/replay.sh"]),
        (tmp_path, ["bash", "a ticket/replay.sh"]),
        (decoy, [str(ticket / "replay.sh")]),
        (decoy, ["./link"]),
    ]

    def calls(start, variables, is_path_relative=False):
        folder, command = start
        journal.write_text("")
        programs = os.path.relpath(tmp_path / "bin", folder) if is_path_relative else tmp_path / "bin"
        environment = {"PATH": f"{programs}:{os.defpath}", "JOURNAL": str(journal), **variables}
        status = subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode
        return status, re.sub(r"(?m)^/.*/tmp\.\w+", "WORK", journal.read_text())

    expected = calls(starts[0], {})
    assert expected[0] == 1
    assert expected[1].count("\n--config\n") == 3
    values = st.sampled_from(["", ".", "cuda", "a b", "*", "/nowhere", str(decoy)])
    others = {"LD_LIBRARY_PATH": st.just(str(decoy)), "SHELLOPTS": st.just("errexit:nounset:noglob")}
    environments = st.fixed_dictionaries({}, optional=dict.fromkeys(AMBIENT, values) | others)

    @given(st.sampled_from(starts), environments, st.booleans())
    def search(start, variables, is_path_relative):
        assert calls(start, variables, is_path_relative) == expected

    search()


@pytest.mark.thorough
def test_the_replay_takes_arguments(qnnval, tmp_path):
    Path("devices.toml").write_text(local_phone(tmp_path))
    write_failure(qnnval)
    ticket = reduce(qnnval)
    Path("devices.toml").rename("the lab.toml")
    assert replay(ticket, "DEVICES=the lab.toml", DEVICE="cuda", QNN_SDK_ROOT="/nowhere") == 1
    for wrong in ("DEVICE=other", "DEVICE=", "DEVISE=phone", "phone"):
        assert replay(ticket, "DEVICES=the lab.toml", wrong) == 2


@pytest.mark.thorough
def test_a_variable_that_chose_the_board_is_an_argument_and_not_in_the_ticket(qnnval, tmp_path, monkeypatch):
    monkeypatch.setenv("ANDROID_SERIAL", "serial-of-the-lab")
    Path("devices.toml").write_text(local_phone(tmp_path, env={"SERIAL": "${ANDROID_SERIAL}"}))
    write_failure(qnnval)
    ticket = reduce(qnnval)
    assert not [name for name, content in contents(ticket).items() if b"serial-of-the-lab" in content]
    assert (replay(ticket), replay(ticket, "ANDROID_SERIAL=serial-of-the-lab")) == (2, 1)


@pytest.fixture
def as_printed(tmp_path):
    """Runs a section of a README in a copy of its ticket, with stand-ins for the tools, and gives the last command."""
    sdk = make_sdk(tmp_path / "sdk", tools=TOOLS | BUILD_TOOLS)
    write_program(sdk / "bin" / HOST / "qairt-converter", CONVERTER)
    environment = {
        **os.environ,
        "PATH": f"{sdk / 'bin' / HOST}:{PYTHON_FOLDER}:{os.defpath}",
        "LD_LIBRARY_PATH": str(sdk / "lib" / HOST),
        "STANDIN_JOURNAL": str(tmp_path / "journal"),
        "CANDIDATE_SDK": str(sdk),
    }

    def run(ticket, title, **variables):
        copy = shutil.copytree(ticket, tmp_path / title)
        commands, done = section(ticket, title), None
        assert commands
        for command in commands:
            assert done is None or done.returncode == 0, done
            done = subprocess.run(
                command, shell=True, cwd=copy, env=environment | variables, capture_output=True, text=True
            )
        assert contents(ticket).items() <= contents(copy).items()
        return done

    return run


def shows_a_difference(done):
    return done.returncode == 1 and " differ" in done.stdout


def test_the_sdks_tools_show_the_difference_of_a_cut(qnnval, as_printed):
    write_failure(qnnval)
    ticket = reduce(qnnval)
    assert shows_a_difference(as_printed(ticket, AS_THEY_ARE))
    assert shows_a_difference(as_printed(ticket, BUILT_AGAIN))


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.thorough(but_every=2)
def test_the_sdks_tools_show_a_difference_that_is_only_in_a_layer(qnnval, as_printed, is_fixed):
    write_failure(qnnval, is_hidden=True)
    assert qnnval("compare", "0.bin", "1.bin", "--inputs", "x.npy", "--outputs-only", "--results", "other").status == 0
    Path("1.onnx").unlink()
    ticket = reduce(qnnval)
    if is_fixed:
        shutil.copyfile(ticket / "baseline.layers.bin", ticket / "candidate.layers.bin")
    done = as_printed(ticket, AS_THEY_ARE)
    assert done.returncode == 0 if is_fixed else shows_a_difference(done), done


def test_the_sdks_tools_run_the_graph_that_failed(project, qnnval, as_printed):
    body = """
        def test_it(qnn):
            old, new = (Model([f"{side}/first.onnx", f"{side}/second.onnx"], name="net") for side in (0, 1))
            baseline, candidate = (Binary(qnn.build(model).path, graph="second") for model in (old, new))
            qnn.assert_bit_accurate(candidate, baseline=baseline, inputs="x.npy")
    """
    pytester = project(body)
    save_inputs()
    for seed in (0, 1):
        Path(str(seed)).mkdir()
        three_layers(f"{seed}/first.onnx", 0)
        three_layers(f"{seed}/second.onnx", seed)
    pytester.runpytest().assert_outcomes(failed=1)
    shutil.rmtree("1")
    assert shows_a_difference(as_printed(reduce(qnnval), AS_THEY_ARE))


@pytest.mark.thorough
def test_the_sdks_tools_run_each_side_of_an_upgrade_with_its_release(qnnval, as_printed, tmp_path):
    wheel, old = older_sdk("2.47"), make_sdk(tmp_path / "old")
    for library in (*wheel.glob("libQnn*.so"), *wheel.with_name(f"{wheel.name}.libs").glob("*")):
        (old / "lib" / HOST / library.name).unlink(missing_ok=True)
        (old / "lib" / HOST / library.name).symlink_to(library)
    np.save("x.npy", np.random.default_rng(1).normal(size=(1, 128, 256)))
    assert qnnval("upgrade", models.transformer_block("block.onnx"), "--from", wheel, "--inputs", "x.npy").status == 1
    assert shows_a_difference(as_printed(reduce(qnnval), AS_THEY_ARE, BASELINE_SDK=str(old)))


def test_the_sdks_tools_show_the_distance_from_a_reference(qnnval, as_printed):
    require_emulator()
    qnnval("build", three_layers("1.onnx", 1), "-o", "1.bin", "--layers")
    options = ("--reference", three_layers("0.onnx", 0), "--inputs", save_inputs(), "--min-sqnr-db", 40)
    assert qnnval("accuracy", "1.bin", *options).status == 1
    ticket = reduce(qnnval)
    stated = re.search(r"SQNR \S+ dB", (ticket / "README.md").read_text())[0]
    assert as_printed(ticket, AS_THEY_ARE).stdout.strip() == stated
