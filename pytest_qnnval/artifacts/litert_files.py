"""LiteRT's compiled .tflite files, in which each partition is a custom op that points at a context binary."""

import importlib.util
from collections.abc import Iterator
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
        if data[4:8] != IDENTIFIER:
            return False
        return any(code.text(_CODE_CUSTOM) == _DISPATCH for code in FlatTable(data).items(_MODEL_CODES))


def _op_code(code: FlatTable) -> str | int:
    """The name of a custom op, or the number of a built-in one."""
    custom = code.text(_CODE_CUSTOM)
    if custom:
        return custom
    return max(code.number(_CODE_OLD_BUILTIN, "Int8"), code.number(_CODE_BUILTIN, "Int32"))


def _op_name(code: str | int) -> str:
    """What to call an op. The names of built-in ones are known only if the tflite package is installed."""
    if isinstance(code, str):
        return code
    names = importlib.import_module("tflite").BUILTIN_OPCODE2NAME if importlib.util.find_spec("tflite") else {}
    return str(names.get(code, f"builtin op {code}"))


def _ops(model: FlatTable) -> Iterator[FlatTable]:
    for subgraph in model.items(_MODEL_SUBGRAPHS):
        yield from subgraph.items(_SUBGRAPH_OPS)


def _require_qualcomm(path: Path, model: FlatTable) -> None:
    """Refuse a model whose stamp names another vendor."""
    for entry in model.items(_MODEL_METADATA):
        if entry.text(_METADATA_NAME) != _STAMP:
            continue
        stamp = model.item(_MODEL_BUFFERS, entry.number(_METADATA_BUFFER, "Uint32")).text(_BUFFER_DATA)
        vendor = stamp.partition("\0")[0]
        soc = stamp[_STAMP_FIELD_SIZE:].partition("\0")[0]
        if vendor and vendor.casefold() != "qualcomm":
            raise UsageError(
                f"{path} was compiled by LiteRT for {vendor} {soc}, so it holds no QNN context binary. "
                "Compile its source model for Qualcomm."
            )


def litert_layout(path: Path) -> Layout:
    """The contexts and other ops of a compiled .tflite file. Contexts are named after their partitions."""
    contexts: list[tuple[str, Span]] = []
    graphs: list[tuple[str, Span]] = []
    others: list[str | int] = []
    with parsing(path, _damaged(path)) as data:
        model = FlatTable(data)
        codes = [_op_code(entry) for entry in model.items(_MODEL_CODES)]
        _require_qualcomm(path, model)
        for op in _ops(model):
            code = codes[op.number(_OP_CODE, "Uint32")]
            if code != _DISPATCH:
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
    names = {code: _op_name(code) for code in set(others)}
    return layout_of(path, contexts, [names[code] for code in others]).with_choices(graphs)
