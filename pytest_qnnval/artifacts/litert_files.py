"""LiteRT's compiled .tflite files, in which each partition is a custom op that points at a context binary."""

import importlib.util
from pathlib import Path

from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from ..errors import UsageError
from .container_layout import Layout, Span, layout_of, parsing
from .flat_tables import FlatTable

IDENTIFIER = b"TFL3"
_DISPATCH = "DISPATCH_OP"
_STAMP, _STAMP_FIELD_SIZE = "LiteRtStamp", 125

# Field numbers in TFLite's schema.fbs.
_MODEL_CODES, _MODEL_SUBGRAPHS, _MODEL_BUFFERS, _MODEL_METADATA = 1, 2, 4, 6
_CODE_OLD_BUILTIN, _CODE_CUSTOM, _CODE_BUILTIN = 0, 1, 3
_SUBGRAPH_OPS = 3
_OP_CODE, _OP_CUSTOM_OPTIONS = 0, 5
_METADATA_NAME, _METADATA_BUFFER = 0, 1
_BUFFER_DATA = 0


def _damaged(path: Path) -> str:
    return f"{path} is a truncated or damaged TFLite model"


def is_compiled_tflite(path: Path) -> bool:
    """Whether LiteRT has compiled some of a model ahead of time, for any vendor."""
    if not (path.is_file() and path.stat().st_size):
        return False
    with parsing(path, _damaged(path)) as data:
        return data[4:8] == IDENTIFIER and any(
            code.text(_CODE_CUSTOM) == _DISPATCH for code in FlatTable(data).items(_MODEL_CODES)
        )


def _builtin_name(number: int) -> str:
    names = importlib.import_module("tflite").BUILTIN_OPCODE2NAME if importlib.util.find_spec("tflite") else {}
    return str(names.get(number, f"builtin op {number}"))


def _require_qualcomm(path: Path, model: FlatTable) -> None:
    for entry in model.items(_MODEL_METADATA):
        if entry.text(_METADATA_NAME) != _STAMP:
            continue
        stamp = model.item(_MODEL_BUFFERS, entry.number(_METADATA_BUFFER, "Uint32")).text(_BUFFER_DATA)
        vendor, soc = (stamp[start:].partition("\0")[0] for start in (0, _STAMP_FIELD_SIZE))
        if vendor and vendor.casefold() != "qualcomm":
            raise UsageError(
                f"{path} was compiled by LiteRT for {vendor} {soc}, so it holds no QNN context binary. "
                "Compile its source model for Qualcomm."
            )


def litert_layout(path: Path) -> Layout:
    contexts: list[tuple[str, Span]] = []
    graphs: list[tuple[str, Span]] = []
    others: list[str | int] = []
    with parsing(path, _damaged(path)) as data:
        model = FlatTable(data)
        codes = [
            code.text(_CODE_CUSTOM) or max(code.number(_CODE_OLD_BUILTIN, "Int8"), code.number(_CODE_BUILTIN, "Int32"))
            for code in model.items(_MODEL_CODES)
        ]
        _require_qualcomm(path, model)
        for op in (op for subgraph in model.items(_MODEL_SUBGRAPHS) for op in subgraph.items(_SUBGRAPH_OPS)):
            if (code := codes[op.number(_OP_CODE, "Uint32")]) != _DISPATCH:
                others.append(code)
                continue
            options = flexbuffers.GetRoot(op.short_bytes(_OP_CUSTOM_OPTIONS)).AsMap
            span = Span(path, options["bytecode_offset"].AsInt, options["bytecode_size"].AsInt)
            name = options["name"].AsString
            contexts.append((name or str(len(contexts)), span))
            if name:
                graphs.append((name, span))
    if not contexts:
        raise UsageError(
            f"{path} holds no compiled context, so it is a model and not a binary. The delegate compiles TFLite "
            "models on the device: give it as a Model, or as a plain path with no graph or twins."
        )
    names = {code: code if isinstance(code, str) else _builtin_name(code) for code in set(others)}
    return layout_of(path, contexts, map(names.__getitem__, others)).with_choices(graphs)
