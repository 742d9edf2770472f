"""What a compiler is given and gives back, and the built-in one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from ..artifacts.info import BinaryInfo
from ..artifacts.manifest import BuildOptions, GraphNotes
from ..config.sdk import Sdk
from ..native import child


@dataclass(frozen=True)
class Request:
    source: Path
    """A DLC or a model library."""
    options: BuildOptions
    graph_name: str | None
    """What to call the graph of a converted model, whose own name is a hash."""
    expose: bool | tuple[str, ...]
    timeout: float


class Compiled(msgspec.Struct, frozen=True):
    info: BinaryInfo
    graphs: dict[str, GraphNotes]


class Compiler(Protocol):
    name: str

    def compile(self, request: Request, output: Path) -> Compiled:
        """Raises `ChildError` if the vendor's code fails, crashes or runs out of time."""


class BuiltinCompiler:
    """The HTP backend's own compiler, through its C API."""

    name = "builtin"

    def __init__(self, sdk: Sdk) -> None:
        self._sdk = sdk

    def compile(self, request: Request, output: Path) -> Compiled:
        message = {
            "action": "build",
            "backend": str(self._sdk.require_for_host("libQnnHtp.so")),
            "system": str(self._sdk.require_for_host("libQnnSystem.so")),
            "dlc": str(request.source),
            "options": msgspec.to_builtins(request.options),
            "rename": request.graph_name,
            "expose": request.expose,
            "output": str(output),
        }
        return msgspec.convert(child.call(message, request.timeout), Compiled)
