"""Closeness to the source model, the CPU backend, and partitions."""

from types import SimpleNamespace

import pytest

from pytest_qnnval.accuracy.closeness import entry_point
from pytest_qnnval.artifacts.manifest import Op
from pytest_qnnval.errors import UsageError
from pytest_qnnval.runners.net_run import NetRunRunner


def test_net_runs_arguments_for_the_cpu_backend(tmp_path):
    def arguments(path, exposes_all):
        program = SimpleNamespace(path=path, is_context=False, info=SimpleNamespace(backend=3), exposes_all=exposes_all)
        device = SimpleNamespace(facts=SimpleNamespace(emulated=False), config=SimpleNamespace(target=None, name="d"))
        job = SimpleNamespace(program=program, runtime=SimpleNamespace(sdk=None), target=device)
        files = {path: "/host's", tmp_path / "aarch64-android/libm.so": "/board's"}
        return NetRunRunner._source(job, SimpleNamespace(files=files, named={"libQnnModelDlc.so": "/dlc.so"}))

    assert arguments(tmp_path / "m.dlc", True) == ["--model", "/dlc.so", "--dlc_path", "/host's", "--debug"]
    with pytest.raises(UsageError, match="model library built for it"):
        arguments(tmp_path / "x86_64-linux-clang/libm.so", False)
    (tmp_path / "aarch64-android").mkdir()
    (tmp_path / "aarch64-android/libm.so").touch()
    assert arguments(tmp_path / "x86_64-linux-clang/libm.so", False) == ["--model", "/board's"]


def test_the_entry_is_not_the_worst_layer_nor_the_first_to_fail():
    chain = [Op(name, "Conv", (source,), (name,)) for source, name in zip("xabcd", "abcde", strict=True)]
    assert entry_point(chain, {"a": 38, "b": 22, "c": 21, "d": 19, "e": 5}, "d", 20) == "b"
