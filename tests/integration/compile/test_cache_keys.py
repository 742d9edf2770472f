"""Whatever could change a cached entry makes it again."""

import os
import shutil
from pathlib import Path

import onnx
import pytest

from pytest_qnnval.artifacts import info
from pytest_qnnval.compile import conversion
from pytest_qnnval.compile.compiler import BuiltinCompiler
from pytest_qnnval.compile.generator import Generator
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.errors import UsageError
from pytest_qnnval.host import child
from pytest_qnnval.host.cache import Cache
from tests.environment import DIGITS, require_emulator


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def own_sdk(tmp_path):
    """The wheel's libraries under a stated version, with a libQnnSystem.so that can be patched."""
    require_emulator()
    wheel, root = Sdk.of_wheel().root, tmp_path / "sdk"
    root.mkdir()
    (root / "libQnnHtp.so").symlink_to(wheel / "libQnnHtp.so")
    shutil.copy(wheel / "libQnnSystem.so", root)
    (tmp_path / "onnxruntime_qnn.libs").symlink_to(f"{wheel}.libs")
    (root / "sdk.yaml").write_text("version: 2.99.0\nbuild_id: 1\n")
    return root


def patch(path):
    with Path(path).open("ab") as file:
        file.write(b"\0")


def test_a_patched_library_compiles_and_reads_again_under_the_same_version(bench, digits, own_sdk, monkeypatch):
    qnn, actions, call = bench(sdk=own_sdk), [], child.call
    path = qnn.build(digits, layers=False).path
    monkeypatch.setattr(child, "call", lambda ask, *a, **k: actions.append(ask["action"]) or call(ask, *a, **k))
    qnn.build(digits, layers=False)
    assert actions == []
    patch(own_sdk / "libQnnSystem.so")
    info.read_info(path, Sdk.at(own_sdk), qnn.test_run.session.settings.cache)
    qnn.build(digits, layers=False)
    assert actions == ["inspect", "build"]


@pytest.mark.parametrize(
    ("digest", "name"),
    [
        (lambda sdk, cache: BuiltinCompiler(sdk).digest(cache), "libHtpPrepare.so"),
        (lambda sdk, cache: Generator(sdk, cache).digest(cache), "qnn-context-binary-generator"),
        (lambda sdk, cache: Generator(sdk, cache).digest(cache), "libQnnHtpNetRunExtensions.so"),
        (lambda sdk, cache: conversion.converter_digest(cache), "libQnnIr.so"),
    ],
)
def test_each_tool_counts_by_its_content(cache, tmp_path, monkeypatch, digest, name):
    require_emulator()
    sdk = Sdk(tmp_path, flat=True)
    monkeypatch.setattr(Sdk, "of_wheel", lambda: sdk)
    Path(name).write_bytes(b"code")
    before = digest(sdk, cache)
    os.utime(name, (1, 1))
    assert digest(sdk, cache) == before
    patch(name)
    assert digest(sdk, cache) != before


def test_a_model_that_changes_during_its_conversion_is_not_cached(cache, monkeypatch):
    require_emulator()
    shutil.copy(DIGITS, "m.onnx")

    def convert_another(*arguments, **options):
        model = onnx.load("m.onnx")
        model.doc_string = "edited"
        onnx.save(model, "m.onnx")

    monkeypatch.setattr(child, "call", convert_another)
    with pytest.raises(UsageError, match="changed while it was being converted"):
        conversion.convert(Path("m.onnx"), conversion.Fitting(52), cache, 60)
