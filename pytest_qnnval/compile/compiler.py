"""What a compiler is given and gives back, and the built-in one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from ..artifacts.info import BinaryInfo
from ..artifacts.manifest import BuildOptions, GraphNotes
from ..artifacts.op_packages import OpPackage
from ..artifacts.tool_digests import HTP_LIBRARIES, sdk_digest
from ..config.sdk import Sdk
from ..config.socs import Soc
from ..errors import UsageError
from ..host import child
from ..host.cache import Cache
from ..native import recording
from ..wording import some
from .conversion import Conversion
from .htp_config import HtpConfig

GENERATOR = "qnn-context-binary-generator"


@dataclass(frozen=True)
class Source:
    path: Path
    """A DLC, a recording or a model library."""
    conversion: Conversion | None = None
    name: str | None = None
    """What to call the graph of a converted model, whose own name is a hash."""

    def why_no_dlc(self) -> str | None:
        """For a recording, which the SDK's tools cannot read."""
        if not (self.conversion and self.path.suffix == recording.SUFFIX):
            return None
        ops = some(f"{kind} ({name})" for name, kind in self.conversion.recorded_for) or "some ops"
        return f"the SDK cannot read back the DLC that the converter writes for {ops} in {self.name}"


@dataclass(frozen=True)
class Request:
    sources: tuple[Source, ...]
    soc: Soc
    options: BuildOptions
    config: HtpConfig
    op_packages: tuple[OpPackage, ...]
    timeout: float
    expose: bool | tuple[str, ...] = False

    def why_no_dlc(self) -> str | None:
        return next(filter(None, map(Source.why_no_dlc, self.sources)), None)

    def conversion_of(self, graph: str) -> Conversion | None:
        named = (source for source in self.sources if len(self.sources) == 1 or source.name == graph)
        return next((source.conversion for source in named), None)


class Compiled(msgspec.Struct, frozen=True):
    info: BinaryInfo
    graphs: dict[str, GraphNotes]
    aliases: dict[str, str] = {}
    """The names of the models' files, by those of their graphs, if the compiler could not call them so."""


class Compiler(Protocol):
    name: str

    def digest(self, cache: Cache) -> str:
        """Stands for the SDK's files that do the work."""

    def compile(self, request: Request, output: Path) -> Compiled:
        """Raises `ChildError` if the vendor's code fails, crashes or runs out of time."""


def compose_message(sdk: Sdk, backend: str, sources: tuple[Source, ...]) -> dict[str, object]:
    return {
        "backend": str(sdk.require_for_host(backend)),
        "system": str(sdk.require_for_host("libQnnSystem.so")),
        "dlcs": [(str(source.path), source.name) for source in sources],
    }


def outline(sdk: Sdk, backend: str, sources: tuple[Source, ...], expose: bool, timeout: float) -> Compiled:
    """The graphs and ops of DLCs, without compiling them."""
    message = {**compose_message(sdk, backend, sources), "action": "outline", "expose": expose}
    return msgspec.convert(child.call(message, timeout), Compiled)


class BuiltinCompiler:
    """The HTP backend's own compiler, through its C API."""

    name = "builtin"

    def __init__(self, sdk: Sdk) -> None:
        self._sdk = sdk

    def digest(self, cache: Cache) -> str:
        return sdk_digest(self._sdk, HTP_LIBRARIES, cache)

    def compile(self, request: Request, output: Path) -> Compiled:
        config = request.config
        beyond = [
            *(["the MCP backend"] if config.is_mcp else []),
            *(["op packages"] if request.op_packages else []),
            *(f"the model library {source.path.name}" for source in request.sources if source.path.suffix == ".so"),
            *(f"{key} in {config.path}" for key in config.beyond_built_in(request.options.shares_weights)),
            *(
                f"a {key} that differs between graphs"
                for key in ("vtcm_mb", "hvx_threads")
                if getattr(request.options, key) is None and len(config.graph_values(key, None)) > 1
            ),
        ]
        why_no_dlc = request.why_no_dlc()
        if beyond and why_no_dlc:
            raise UsageError(
                f"The built-in compiler cannot honour {some(beyond)}. {GENERATOR} needs a DLC, and {why_no_dlc}. "
                "Do without those settings, or convert the model with the SDK's own converter and build its DLC."
            )
        if beyond:
            way_out = (
                f'Remove compiler = "builtin" to build with {GENERATOR}'
                if self._sdk.find_for_host(GENERATOR)
                else f"That takes an SDK with {GENERATOR}, which {self._sdk.root} does not have"
            )
            raise UsageError(f"The built-in compiler cannot honour {some(beyond)}. {way_out}.")
        message = {
            **compose_message(self._sdk, "libQnnHtp.so", request.sources),
            "action": "build",
            "options": msgspec.to_builtins(request.options),
            "expose": request.expose,
            "output": str(output),
        }
        compiled = msgspec.convert(child.call(message, request.timeout, writes_in=[output.parent]), Compiled)
        config.require_covers(list(compiled.graphs))
        return compiled
