"""What a loop returns, in a form that a record can keep and compare."""

import hashlib
from typing import Any

import msgspec
import numpy as np

from ...host.cache import key_of

_LONGEST_TEXT = 400
_SHOWN_ELEMENTS = 64


def _as_plain(value: Any) -> Any:
    """An array as a list or, if it is large, as words with its hash. Anything else is a `TypeError`."""
    if not hasattr(value, "__array__"):
        raise TypeError(type(value).__name__)
    array = np.asarray(value)
    if array.dtype.kind not in "fiubU":
        raise TypeError(str(array.dtype))
    if array.size <= _SHOWN_ELEMENTS:
        return array.tolist()
    digest = hashlib.sha256(array.tobytes()).hexdigest()
    return f"{array.dtype} array {list(array.shape)} with the hash {digest[:16]}"


def fingerprint(result: Any) -> tuple[str | None, str]:
    """A hash of a loop's result, and its beginning as text. There is no hash of None, or of an arbitrary object."""
    if result is None:
        return None, "None"
    try:
        plain = msgspec.to_builtins(result, enc_hook=_as_plain, order="deterministic")
    except (TypeError, RecursionError):
        return None, f"a {type(result).__name__}"
    text = repr(plain)
    digest = key_of(text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}..."
    return digest, text
