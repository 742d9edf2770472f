"""Finding context binaries in other runtimes' files. Any bytes do for a binary, since none is read."""

import hashlib
import random
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from pytest_qnnval.artifacts import flat_tables
from pytest_qnnval.artifacts.packages import read_package
from pytest_qnnval.artifacts.unpacking import cached_layout, file_of
from pytest_qnnval.errors import UsageError
from pytest_qnnval.host.cache import Cache
from testbed.containers import archive, ep_context, executorch, hub_files, litert, qnn_blob, qnn_graph, qnn_table

A, B = b"first binary" * 9, b"second" * 7
QNN = "QnnBackend"
TANH, ADD = 28, 0
DLC = b"PK\3\4" + A
ONLINE, SEVERAL_SOCS = {4: ("Bool", True)}, {13: {0: [{}, {}]}}


def written(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return Path(name)


def folder(files):
    for name, content in files.items():
        written(f"hub/{name}", content)
    return Path("hub")


def onnx(*contexts, **options):
    return written("m.onnx", ep_context(*contexts, **options))


def cut(path, size):
    return written(path, path.read_bytes()[:size])


def pte(*blobs, **options):
    return executorch("m.pte", {"forward": [(QNN, blob) for blob in blobs]}, **options)


def with_stated_size(path, size):
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, size)
    return written(path, data)


READABLE = {
    "bare": (lambda: written("m.bin", A), {None: A}, {}),
    "litert": (lambda: litert("m.tflite", {"p0": A}), {"p0": A}, {}),
    "litert by content": (lambda: litert("m.bin", {"p0": A}), {"p0": A}, {}),
    "litert, one binary for two graphs": (lambda: litert("m.tflite", {"p0": A, "p1": A}), {"p0": A}, {}),
    "litert, partly": (
        lambda: litert("m.tflite", {"p0": A, "p1": B}, [TANH, ADD, ADD]),
        {"p0": A, "p1": B},
        {"ADD": 2, "TANH": 1},
    ),
    "pte": (lambda: pte(qnn_blob(A), qnn_blob(B)), {"forward_0": A, "forward_1": B}, {}),
    "pte, short header": (lambda: pte(qnn_blob(A, 20)), {"forward_0": A}, {}),
    "pte, no header": (lambda: pte(A), {"forward_0": A}, {}),
    "pte of 0.5": (lambda: pte(qnn_table(A), qnn_table(B)), {"forward_0": A, "forward_1": B}, {}),
    "pte of 0.5, inline": (lambda: pte(qnn_table(A), inline=True), {"forward_0": A}, {}),
    "pte, inline": (lambda: pte(qnn_blob(A), inline=True), {"forward_0": A}, {}),
    "pte, one binary for two methods": (
        lambda: executorch("m.pte", {"a": [(QNN, qnn_blob(A))], "b": [(QNN, qnn_blob(A))]}),
        {"a_0": A},
        {},
    ),
    "pte, partly": (
        lambda: executorch("m.pte", {"f": [("XnnpackBackend", B), (QNN, qnn_blob(A))]}, ["aten::add"]),
        {"f_1": A},
        {"aten::add": 1, "XnnpackBackend partition": 1},
    ),
    "onnx, nodes of one name": (
        lambda: onnx({"ep_cache_context": A}, {"ep_cache_context": B}, {"main_context": 0}),
        {"ctx": A, "ctx#1": B},
        {},
    ),
    "onnx, partly": (
        lambda: onnx({"ep_cache_context": A}, {"ep_cache_context": B, "source": "Vitis"}, others=["Det", "Constant"]),
        {"ctx": A},
        {"Det": 1, "Vitis partition": 1},
    ),
    "zip": (lambda: archive("m.onnx.zip", hub_files(A, others=["Cast"])), {"ctx": A}, {"Cast": 1}),
    "zip named like a model": (lambda: archive("m.onnx", hub_files(A, "model.onnx/")), {"ctx": A}, {}),
    "zip from Windows": (lambda: archive("m.zip", {"job\\": b"", **hub_files(A, "job\\")}), {"ctx": A}, {}),
    "zip from macOS": (lambda: archive("m.zip", {**hub_files(A, ""), "__MACOSX/._model.onnx": B}), {"ctx": A}, {}),
    "folder": (lambda: folder(hub_files(A, "")), {"ctx": A}, {}),
    "folder in a folder": (lambda: folder(hub_files(A)), {"ctx": A}, {}),
}

REFUSED = {
    "holds no compiled context": lambda: litert("m.tflite", {}, [ADD]),
    "compiled by LiteRT for MediaTek X1": lambda: litert("m.tflite", {"p": A}, vendor="MediaTek"),
    "108 bytes from offset 4,096, and the file has 4,100": lambda: cut(litert("m.tflite", {"p": A}), 4100),
    "from offset 1,099,511,627,776": lambda: litert("m.tflite", {"p": A}, bytecode_offset=1 << 40),
    "is said to be -1 bytes": lambda: litert("m.tflite", {"p": A}, bytecode_size=-1),
    "contexts overlap": lambda: litert("m.tflite", {"p": b"x", "q": A * 99}, bytecode_size=9000),
    "truncated or damaged TFLite model": lambda: cut(litert("m.tflite", {"p": A}), 60),
    "program for XnnpackBackend": lambda: executorch("m.pte", {"f": [("XnnpackBackend", A)]}),
    "program with no backend": lambda: pte(kernels=["aten::add"]),
    "for one SoC, with online_prepare=False": lambda: pte(DLC),
    "Export it with online_prepare=False": lambda: pte(DLC, options=ONLINE),
    "was exported for several SoCs:": lambda: pte(DLC, options=SEVERAL_SOCS),
    "one soc_model and one backend_options": lambda: pte(qnn_blob(DLC), options=SEVERAL_SOCS),
    "compiled on the device, and no": lambda: pte(qnn_graph()),
    "a QNN graph that is compiled": lambda: pte(qnn_table(qnn_graph())),
    "is said to hold a context binary of 42": lambda: pte(qnn_table(B)[:-30], A),
    "is said to hold a context binary of 108": lambda: pte(qnn_blob(A, 64)),
    "truncated or damaged: its context 'forward_0'": lambda: cut(pte(qnn_blob(A)), -1),
    "truncated or damaged ExecuTorch program": lambda: cut(pte(qnn_blob(A)), 2000),
    "multi-SoC EPContext model": lambda: onnx({"ep_cache_context": A, "is_multi_soc_ep_context": 1}),
    "compiled for OpenVINO": lambda: onnx({"ep_cache_context": A, "source": "OpenVINOExecutionProvider"}),
    "context of another model": lambda: onnx({"main_context": 0}),
    "has no EPContext node": lambda: onnx(others=["Relu"]),
    "not a readable ONNX model": lambda: cut(onnx({"ep_cache_context": A}), 70),
    "1,025 contexts": lambda: onnx(*[{"ep_cache_context": "x"}] * 1025),
    "'../m.bin', which is outside": lambda: onnx({"embed_mode": 0, "ep_cache_context": "../m.bin"}),
    "old format of SNPE 1.56.2": lambda: archive("m.dlc", {"dlc.metadata": "a=b\nconverter-version=1.56.2\n"}),
    "unpacked outside its folder": lambda: archive("m.zip", {**hub_files(A), "../../escaped": B}),
    "'/escaped', which would be": lambda: archive("m.zip", {**hub_files(A), zipfile.ZipInfo("/escaped"): B}),
    "would unpack to 3,072 MB": lambda: with_stated_size(archive("m.zip", hub_files(A)), 3 << 30),
    "Bad CRC-32": lambda: with_stated_size(archive("m.zip", hub_files(bytes(1 << 20))), 10),
    "1,001 files": lambda: archive("m.zip", {str(n): b"" for n in range(1001)}),
    "another method than deflate": lambda: archive("m.zip", hub_files(A), zipfile.ZIP_BZIP2),
    "both a file and a folder": lambda: archive("m.zip", {**hub_files(A, "a/"), "a": B}),
    "truncated or damaged zip": lambda: cut(archive("m.zip", hub_files(A)), 200),
    "with no EPContext .onnx": lambda: archive("m.zip", {"m.bin": A}),
    "m.zip/model.onnx keeps its context in m.zip/model.bin": lambda: archive(
        "m.zip", {"model.onnx": hub_files(A, "")["model.onnx"]}
    ),
    "holds 2 ONNX models": lambda: folder({**hub_files(A, "a/"), **hub_files(B, "b/")}),
    "is a folder, not a context binary": lambda: folder({"m.bin": A}),
}


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def pieces_of(path):
    return read_package(path, lambda sha256: False).pieces


@pytest.mark.parametrize("kind", READABLE)
def test_contexts_and_the_ops_outside_them_are_found(kind, cache):
    make, binaries, other_ops = READABLE[kind]
    layout = cached_layout(path := make(), cache)
    assert {name: file_of(span, cache).read_bytes() for name, span in layout.contexts.items()} == binaries
    assert dict(layout.other_ops) == other_ops
    (piece,) = pieces_of(path)
    assert piece.contexts == {name: hashlib.sha256(binary).hexdigest() for name, binary in binaries.items()}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_without_a_usable_context_is_refused_with_the_cause(cause, cache, tmp_path):
    with pytest.raises(UsageError) as caught:
        cached_layout(REFUSED[cause](), cache)
    assert cause in str(caught.value)
    assert not list(tmp_path.rglob("escaped"))


def test_a_file_with_too_many_tables_is_refused(monkeypatch):
    monkeypatch.setattr(flat_tables, "MAX_TABLES", 20)
    assert "more than the 20 entries" in pieces_of(litert("m.tflite", {"p": A}, [ADD] * 20))[0].problem


@pytest.mark.parametrize("kind", ["litert", "zip"])
def test_a_changed_copy_in_the_cache_is_made_again(kind, cache):
    def copy():
        (span,) = cached_layout(path, cache).contexts.values()
        return file_of(span, cache)

    path = READABLE[kind][0]()
    copy().write_bytes(B)
    assert copy().read_bytes() == A


@pytest.mark.parametrize(
    "kind", ["litert, partly", "pte, partly", "pte, inline", "pte of 0.5, inline", "onnx, partly", "zip"]
)
def test_damage_is_only_ever_a_usage_error(kind):
    path, rng, refused = READABLE[kind][0](), random.Random(0), 0
    sound = path.read_bytes()
    for _ in range(200):
        data = bytearray(sound)
        for _ in range(3):
            data[rng.randrange(min(len(data), 800))] = rng.choice([0, 255, rng.randrange(256)])
        refused += any(piece.problem for piece in pieces_of(written(path, data)))
    assert refused > 20


def test_hashing_needs_no_optional_package():
    paths = [READABLE[kind][0]() for kind in ("litert, partly", "pte", "zip")]
    script = """
import sys
from pathlib import Path
sys.modules.update(dict.fromkeys(["onnx", "google", "tflite", "onnxruntime", "onnxruntime_qnn"]))
from pytest_qnnval.artifacts.packages import read_package
for path in sys.argv[1:]:
    print(next(iter(read_package(Path(path), lambda sha256: False).pieces[0].contexts.values())))
"""
    shown = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True).stdout
    assert shown.split() == [hashlib.sha256(A).hexdigest()] * 3
