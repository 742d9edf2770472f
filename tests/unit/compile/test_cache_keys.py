"""Whatever could change a cached entry makes it again."""

from pathlib import Path

import onnx
import pytest

from pytest_qnnval.artifacts import tool_digests
from pytest_qnnval.artifacts.onnx_files import model_digest
from pytest_qnnval.host import cache as cache_module
from pytest_qnnval.host.cache import Cache
from pytest_qnnval.host.digests import file_digest
from tests.environment import DIGITS

PLACES = {
    "initializer": lambda m: m.graph.initializer.add(),
    "sparse values": lambda m: m.graph.sparse_initializer.add().values,
    "sparse indices": lambda m: m.graph.node[0].attribute.add().sparse_tensor.indices,
    "nested graph": lambda m: m.graph.node[0].attribute.add().graphs.add().initializer.add(),
    "function": lambda m: m.functions.add().node.add().attribute.add().t,
    "function's default": lambda m: m.functions.add().attribute_proto.add().t,
    "training": lambda m: m.training_info.add().initialization.initializer.add(),
}


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def patch(path):
    with Path(path).open("ab") as file:
        file.write(b"\0")


@pytest.mark.parametrize("place", PLACES)
def test_external_data_counts_wherever_it_is(cache, place):
    model = onnx.ModelProto()
    model.graph.node.add()
    PLACES[place](model).external_data.add(key="location", value="weights")
    Path("m.onnx").write_bytes(model.SerializeToString())
    Path("weights").write_bytes(b"old")
    before = model_digest(Path("m.onnx"), cache)
    patch("weights")
    assert model_digest(Path("m.onnx"), cache) != before


def test_the_hash_of_an_ordinary_model_is_that_of_its_file(cache):
    assert model_digest(DIGITS, cache) == file_digest(DIGITS)


def test_an_entry_made_by_other_code_is_not_used(cache, monkeypatch):
    assert cache.entry("shelf", "key", str, lambda folder: "first")[1] == "first"
    assert cache.entry("shelf", "key", str, lambda folder: "second")[1] == "first"
    monkeypatch.setattr(cache_module, "__file__", str(Path("config/cache.py").absolute()))
    monkeypatch.setattr(cache_module, "_own_code", cache_module._own_code.__wrapped__)
    for name in ("native/compose.py", "compile/onnx_worker.py"):
        Path(name).parent.mkdir()
        Path(name).write_text("changed")
        assert cache.entry("shelf", "key", str, lambda folder, name=name: name)[1] == name


def test_a_large_library_is_read_once_for_all_processes(tmp_path, monkeypatch):
    library, reads = tmp_path / "lib.so", []
    library.write_bytes(bytes(2 << 20))
    monkeypatch.setattr(tool_digests, "_CLOCK_TICK_SECONDS", -1)
    monkeypatch.setattr(tool_digests, "file_digest", lambda path: reads.append(path) or file_digest(path))
    (before,) = {tool_digests.tools_digest([library], Cache(tmp_path)) for _ in range(2)}
    assert len(reads) == 1
    patch(library)
    assert tool_digests.tools_digest([library], Cache(tmp_path)) != before
