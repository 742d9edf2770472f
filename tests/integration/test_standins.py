"""The stand-in tools, held to transcripts of the SDK 2.25 tools."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval.compile.estimate_text import parse_estimates
from tests.environment import HAS_EMULATOR, NO_EMULATOR, sample, unavailable
from tests.standin.models import quantized_difference
from tests.standin.sdk import BUILD_TOOLS, HOST, PYTHON_FOLDER, TOOLS, make_sdk, model_library

STEP = re.compile(r"(?m)^\$ (.*)\n((?:(?:out|err)\|.*\n)*)exit (\d+)")
BACKENDS_LINE = re.compile(r"(?m)^.*<E> unexpected GraphHtpSettings option 66\n")  # logged on good builds
OUTPUTS = {"out_q": "quantized", "out_f": "float"}
ODD_NAMES = {"difference": "/blk/Sub_output_0", "out_q": "/head/Relu:0", "out_f": "logits.f/x"}


def environment_with(tools, folder):
    """Where there are samples, CI may not skip these tests."""
    sample("sdk-tools")
    if not HAS_EMULATOR:
        unavailable(NO_EMULATOR)
    sdk = make_sdk(folder / "sdk", tools=tools)
    return {"PATH": f"{sdk}/bin/{HOST}:{PYTHON_FOLDER}:/usr/bin:/bin", "LD_LIBRARY_PATH": f"{sdk}/lib/{HOST}"}


def write_the_transcripts_files():
    shutil.copy(sample("context_binary/litert_simple_model.bin"), "simple.bin")
    source = quantized_difference("m.onnx", OUTPUTS)
    model_library("libplain.so", source, "plain")
    model_library("libodd.so", source, "g_odd", ODD_NAMES)
    for name, size in {"l": 8, "p": 128, "q": 128}.items():
        Path(f"{name}.raw").write_bytes(bytes(size))
        Path(f"{name}.txt").write_text(f"{name}.raw {name}.raw\n")
    extensions = {"shared_library_path": "libQnnHtpNetRunExtensions.so", "config_file_path": "b.json"}
    Path("w.json").write_text(json.dumps({"backend_extensions": extensions}))


def what_matters(command, out):
    """Of the tools, their errors and estimates: the rest is the backend's chatter. Of other commands, everything."""
    if command.startswith("qnn-"):
        return re.findall(r"\[ ERROR \] (.*)", out), parse_estimates(out)
    return sorted(re.sub(r"completed: [1-9]\d*", "completed: some", out).splitlines())


@pytest.mark.parametrize(("name", "tools"), [("net_run", TOOLS), ("generator", BUILD_TOOLS)])
def test_a_transcript_is_reproduced(tmp_path, name, tools):
    env = environment_with(tools, tmp_path) | {"STANDIN_OLD": "P estimates", "STANDIN_JOURNAL": "journal"}
    write_the_transcripts_files()
    transcript = sample(f"sdk-tools/{name}_transcript.txt").read_text()
    steps = STEP.findall(transcript)
    assert len(steps) == transcript.count("\n$ ") + transcript.startswith("$ ") > 0
    for command, printed, status in steps:
        out, err = ("".join(re.findall(rf"(?m)^{stream}\| ?(.*\n)", printed)) for stream in ("out", "err"))
        if command == "cat b.json":  # this shows the config of the next command
            Path("b.json").write_text(out)
        done = subprocess.run(command.split(), env=env, capture_output=True, text=True)
        assert (done.returncode, BACKENDS_LINE.sub("", done.stderr)) == (int(status), err), command
        assert what_matters(command, done.stdout) == what_matters(command, out), command


def test_bad_inputs_metadata_and_profiles_are_reproduced(tmp_path):
    env = environment_with(TOOLS, tmp_path)
    shutil.copy(sample("context_binary/litert_simple_model.bin"), "simple.bin")
    for name, values in {"x": [1, 2], "y": [10, 20], "half": [1], "double": [1] * 4}.items():
        np.array(values, "f").tofile(f"{name}.raw")
    lists = {
        "list": "x.raw y.raw\n" * 2,
        "short": "x.raw half.raw",
        "long": "x.raw double.raw",
        "missing": "x.raw nope.raw",
    }
    for name, text in {
        **lists,
        "few": "x.raw",
        "names": "a:=x.raw b:=y.raw",
        "empty": "",
        "crlf": "x.raw y.raw\r\n",
    }.items():
        Path(f"{name}.txt").write_text(text)
    transcript = sample("sdk-tools/transcript.txt").read_text()
    commands = re.findall(
        r"(?m)^\$ (qnn-(?:net-run|profile-viewer) .*)\n((?:(?:out|err)\|.*\n)*)exit (\d+)", transcript
    )
    assert len(commands) == 15
    for command, printed, status in (found for found in commands if "newer.bin" not in found[0]):
        done = subprocess.run(command.split(), env=env, capture_output=True, text=True)
        assert done.returncode == int(status), command
        assert all(line in done.stderr for line in re.findall(r"(?m)^err\| (.*)", printed))
    listing = set(re.findall(r"(?m)^out\| (ok/\S+) [fl]", transcript))
    assert {str(path) for path in Path("ok").rglob("*") if not path.is_dir()} == listing
    ours, theirs = Path("ok/execution_metadata.yaml"), sample("sdk-tools/execution_metadata.yaml")
    assert ours.read_text().splitlines()[2:] == theirs.read_text().splitlines()[2:]
    real = sample("sdk-tools/profile_basic_400.csv")
    shapes = [
        set(re.sub(r"(?m)^\d+,([\w -]+),[\d.]+", r"\1", path.read_text()).splitlines())
        for path in (Path("basic.csv"), real)
    ]
    assert {line for line in shapes[0] if "Backend version" not in line} <= shapes[1]
