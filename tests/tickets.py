"""Small failures to reduce, and running what their tickets say."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

from testbed import models
from tests.standin.sdk import PYTHON_FOLDER


def three_layers(path, seed, is_hidden=False, **options):
    """With `is_hidden`, the seed changes only a value that never reaches the output."""
    weights = models.weights(1, 8)
    weights[0, 0] = 1 + seed
    nodes = [models.node("Mul", ["x", "w"], ["product"], name="scale"), models.node("Tanh", ["product"], ["bent"])]
    nodes.append(models.node("Mul", ["bent", "mask"], ["y"], name="masking"))
    mask = np.array([[0 if is_hidden else 2, *[2] * 7]], np.float32)
    return models.save(path, nodes, {"x": [1, 8]}, {"y": [1, 8]}, {"w": weights, "mask": mask}, **options)


def save_inputs(path="x.npy"):
    np.save(path, np.linspace(0.1, 0.8, 8, dtype=np.float32).reshape(1, 8))
    return path


def fail_to_compare(qnnval, *build_options, inputs="x.npy"):
    """A record in which the builds of 0.onnx and 1.onnx differ."""
    for seed in (0, 1):
        done = qnnval("build", f"{seed}.onnx", "-o", f"{seed}.bin", "--name", "net", "--layers", *build_options)
        assert done.status == 0, done
    done = qnnval("compare", "0.bin", "1.bin", "--inputs", save_inputs(inputs))
    assert done.status == 1, done


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def section(folder, title):
    """The indented lines under a heading of a ticket's README."""
    text = Path(folder, "README.md").read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return [line[4:] for line in text.splitlines() if line.startswith("    ")]


def replay(folder, *arguments, **variables):
    """The status of the replay in a copy of the folder."""
    copy = shutil.copytree(folder, Path(os.environ["TMPDIR"], "a copy"), dirs_exist_ok=True)
    environment = {**os.environ, "PATH": f"{PYTHON_FOLDER}:{os.environ['PATH']}", **variables}
    done = subprocess.run([copy / "replay.sh", *arguments], env=environment, capture_output=True, text=True)
    assert ("FAIL: " in done.stdout) == (done.returncode == 1), done.stdout + done.stderr
    assert contents(copy) == contents(folder)
    return done.returncode
