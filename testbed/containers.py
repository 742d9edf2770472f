"""Other runtimes' files, written around any bytes that stand for context binaries."""

import struct
import zipfile
from pathlib import Path

import flatbuffers
from flatbuffers import flexbuffers

_PAYLOAD_AT = 4096


def _flat(root, identifier):
    """A FlatBuffer. A table is a dict by field number, and a number is a pair such as ("Uint32", 7)."""
    builder = flatbuffers.Builder()

    def write(value):
        if isinstance(value, str | bytes):
            return builder.CreateString(value)
        if isinstance(value, list):
            items = [write(item) for item in value]
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()
        fields = {n: f if isinstance(f, tuple) else ("UOffsetTRelative", write(f)) for n, f in value.items()}
        builder.StartObject(max(fields, default=0) + 1)
        for number, (kind, content) in fields.items():
            getattr(builder, f"Prepend{kind}Slot")(number, content, 0)
        return builder.EndObject()

    builder.Finish(write(root), identifier)
    return bytes(builder.Output())


def _offsets(blobs, start):
    """Where each distinct blob lies when they are joined."""
    offsets = {}
    for blob in dict.fromkeys(blobs):
        offsets[blob], start = start, start + len(blob)
    return offsets


def litert(path, partitions, builtins=(), vendor="Qualcomm", **stated):
    """`partitions` has each graph's binary, and `builtins` the codes of ops for the CPU. `stated` falsifies options."""
    offsets = _offsets(partitions.values(), _PAYLOAD_AT)
    options = [
        {"bytecode_offset": offsets[blob], "bytecode_size": len(blob), "name": name, **stated}
        for name, blob in partitions.items()
    ]
    codes = [{1: "DISPATCH_OP"}] * bool(partitions) + [{3: ("Int32", code)} for code in builtins]
    ops = [{5: bytes(flexbuffers.Dumps(each))} for each in options]
    ops += [{0: ("Uint32", number + bool(partitions))} for number in range(len(builtins))]
    stamp = vendor.encode().ljust(125, b"\0") + b"X1".ljust(125, b"\0")
    model = {1: codes, 2: [{3: ops}], 4: [{}, {0: stamp}], 6: [{0: "LiteRtStamp", 1: ("Uint32", 1)}]}
    Path(path).write_bytes(_flat(model, b"TFL3").ljust(_PAYLOAD_AT, b"\0") + b"".join(offsets))
    return Path(path)


def qnn_blob(binary, at=256):
    return struct.pack("<IqQ", 0x5678ABCD, 7, len(binary)).ljust(at, b"\0") + binary


def qnn_table(binary):
    """A blob as ExecuTorch 0.5 wraps it."""
    return _flat({0: "1738000000", 1: binary}, None)


def qnn_graph():
    """A graph that is not compiled, as ExecuTorch up to 0.5 describes one."""
    return _flat({0: [{0: "forward"}]}, None)


def executorch(path, methods, kernels=(), inline=False, options=None):
    """`methods` has the backend and blob of each delegate, by method. Each method also calls `kernels`.

    `options` are those of the export, by field number.
    """
    specs = [{0: "qnn_compile_spec", 1: _flat(options, None)}] if options else []
    offsets = _offsets([blob for delegates in methods.values() for _, blob in delegates], 0)
    calls = [{0: ("Uint8", 1), 1: {0: ("Int32", number)}} for number in range(len(kernels))]
    plans = [
        {
            0: method,
            5: [{2: [*calls, *({0: ("Uint8", 2), 1: {0: ("Int32", n)}} for n in range(len(delegates)))]}],
            6: [{0: kernel} for kernel in kernels],
            7: [
                {0: backend, 1: {0: ("Int8", int(not inline)), 1: ("Uint32", list(offsets).index(blob))}, 2: specs}
                for backend, blob in delegates
            ],
        }
        for method, delegates in methods.items()
    ]
    if inline:
        data = _flat({1: plans, 3: [{0: blob} for blob in offsets]}, b"ET12")
    else:
        segments = [{0: ("Uint64", offset), 1: ("Uint64", len(blob))} for blob, offset in offsets.items()]
        flat = _flat({1: plans, 4: segments}, b"ET12")
        header = struct.pack(
            "<I4s4sIQQ8x", int.from_bytes(flat[:4], "little") + 32, b"ET12", b"eh00", 24, 0, _PAYLOAD_AT
        )
        data = (header + flat[8:]).ljust(_PAYLOAD_AT, b"\0") + b"".join(offsets)
    Path(path).write_bytes(data)
    return Path(path)


def ep_context(*contexts, others=()):
    """The bytes of an ONNX model with an EPContext node for each dict of attributes, and nodes of `others` types."""
    from onnx import helper

    nodes = [helper.make_node("EPContext", [], [], **{"name": "ctx", **attributes}) for attributes in contexts]
    nodes += [helper.make_node(kind, [], []) for kind in others]
    return helper.make_model(helper.make_graph(nodes, "g", [], [])).SerializeToString()


def archive(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as written:
        for name, content in files.items():
            written.writestr(name, content)
    return Path(path)


def hub_files(binary, folder="job_x_optimized_onnx/", **options):
    """The files of a precompiled model from AI Hub."""
    model = ep_context({"embed_mode": 0, "ep_cache_context": "./model.bin", "source": "Qnn"}, **options)
    return {f"{folder}model.onnx": model, f"{folder}model.bin": binary}
