"""Why the HTP refuses an op, read from the converter's verbose log."""

import re
from collections.abc import Iterable, Sequence

from ..wording import some

_ENTRY = re.compile(r"(?m)^(?:\x1b\[[\d;]*m)?\d{4}-\d\d-\d\d [\d:.]+ \[[^\]\n]*\] ")
_NEXT_NODE = re.compile(r"Onnx node name: \[(.*)\] onnx node type")
_REFUSED = re.compile(r"backendValidateOpConfig\(\) failed for node `(.*)` of type")
_NO_REASON = re.compile(r"validateOpConfig failed|Failed to validate op|Supported I/O|Please refer to|option 66")
_PLAIN_WORDS = (
    (r"has incorrect Value (6[89]|[789]\d), expected >= (6[89]|[789]\d)\b", r"needs v\2 or later, and this SoC is v\1"),
    (r"has incorrect Rank (\d+)", r"it does not take a tensor of rank \1"),
    (r"Unsupported input/output datatypes.*", "it does not take this combination of types"),
    (r"Requested I/O datatype set: (.*)", r"given \1"),
)
_LONGEST = 300


def _in_plain_words(error: str) -> str:
    text = re.sub(r"^\[\d+\] ", "", " ".join(error.split())).replace("QNN_DATATYPE_", "")
    for pattern, words in _PLAIN_WORDS:
        match = re.search(pattern, text)
        if match:
            return match.expand(words)
    return text.rstrip(".")


def reasons_in(log: str) -> dict[str, str]:
    """The backend's errors for each node that it refused. They stand in the log before the refusal itself."""
    reasons: dict[str, str] = {}
    errors: list[str] = []
    node = None
    for entry in _ENTRY.split(log):
        started, refused = _NEXT_NODE.search(entry), _REFUSED.search(entry)
        if started:
            node, errors = started[1], []
        elif refused:
            if errors:
                reasons[node or refused[1]] = "; ".join(dict.fromkeys(errors))[:_LONGEST]
            node, errors = None, []
        elif "<E>" in entry and not _NO_REASON.search(entry):
            errors.append(_in_plain_words(entry.partition("<E>")[2]))
    return reasons


def source_node(name: str, names: Iterable[str]) -> str | None:
    """The node that a name stands for. The converter adds to the name of a node that it rewrites."""
    candidates = [each for each in names if name == each or name.startswith(f"{each}_")]
    return max(candidates, key=len, default=None)


def refusal_lines(ops: Sequence[tuple[str, str]], reasons: dict[str, str]) -> list[str]:
    """One line for each reason, with the ops that it holds for."""
    by_reason: dict[str, list[str]] = {}
    for name, kind in ops:
        if name in reasons:
            by_reason.setdefault(reasons[name], []).append(f"{kind} ({name})")
    return [f"{some(refused, 3)}: {reason}" for reason, refused in by_reason.items()]
