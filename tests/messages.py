"""The texts that the package can show, read from its source."""

import ast
from functools import cache
from typing import NamedTuple

from tests.environment import ROOT

PACKAGE = ROOT / "pytest_qnnval"


class Message(NamedTuple):
    module: str
    """A path below the package, such as `checks/metric.py`."""
    text: str
    """Each value that is filled in shows as `{}`."""


def _texts_below(node):
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return  # a docstring
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    children = ast.iter_child_nodes(node)
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        children = [part for part in node.values if not isinstance(part, ast.Constant)]
    for child in children:
        yield from _texts_below(child)


@cache
def messages():
    found = []
    for file in sorted(PACKAGE.rglob("*.py")):
        module = file.relative_to(PACKAGE).as_posix()
        found += [Message(module, text) for text in _texts_below(ast.parse(file.read_text()))]
    return found
