"""The child process that runs ONNX Runtime, whose QNN provider loads the vendor's libraries."""

from typing import Any

from ..native.library import NativeError
from ..native.worker import serve
from .onnx_convert import convert
from .onnx_cut import cut
from .onnx_reference import run_alone, run_reference


def _apply_encodings(request: dict[str, Any]) -> dict[str, Any]:
    from .aimet_qdq import apply_encodings  # it imports the whole onnx package, which takes a second

    return apply_encodings(request)


_ACTIONS = {
    "convert": convert,
    "reference": run_reference,
    "alone": run_alone,
    "cut": cut,
    "encodings": _apply_encodings,
}


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    """Do a request's action. Any error becomes a `NativeError` of one line."""
    try:
        return _ACTIONS[request["action"]](request)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise NativeError(" ".join(str(error).split())[:600].rstrip(".")) from None


if __name__ == "__main__":
    serve(_answer)
