"""Axis names that are arithmetic on other axes' names, such as `past + sequence` or `floor(height/2)`."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

_LONGEST = 200
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"floor": math.floor, "ceiling": math.ceil, "min": min, "max": max}


def _parse(text: str) -> ast.expr | None:
    if len(text) > _LONGEST:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None


def variables(text: str) -> list[str]:
    """The axis names that an expression uses. A plain name uses itself, and text that does not parse uses none."""
    tree = _parse(text)
    if tree is None:
        return []
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return [name for name in names if name.lower() not in _FUNCTIONS]


def _value(node: ast.expr | None, sizes: Mapping[str, int]) -> Fraction:
    """The exact value of an expression. Raises `LookupError` for a name or a construct that is not known."""
    match node:
        case ast.Constant(value=int(number)):
            return Fraction(number)
        case ast.Name(id=name):
            return Fraction(sizes[name])
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand, sizes)
        case ast.BinOp(left=left, op=op, right=right):
            return Fraction(_OPERATORS[type(op)](_value(left, sizes), _value(right, sizes)))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return Fraction(_FUNCTIONS[name.lower()](*(_value(argument, sizes) for argument in arguments)))
    raise LookupError(node)


def evaluate(text: str, sizes: Mapping[str, int]) -> int | None:
    """The size that an axis's name works out to with these sizes, or None unless that is a whole number above 0."""
    try:
        value = _value(_parse(text), sizes)
    except (LookupError, TypeError, ZeroDivisionError):
        return None
    return int(value) if value > 0 and value.denominator == 1 else None
