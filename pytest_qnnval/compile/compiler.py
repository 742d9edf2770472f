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
    """One file of a model as a compiler takes it, with its conversion if it was an ONNX file."""

    path: Path
    """A DLC, a recording or a model library."""
    conversion: Conversion | None = None
    name: str | None = None
    """What to call the graph of a converted model, whose own name is a hash."""

    def why_no_dlc(self) -> str | None:
        """Why this source is a recording, which the SDK's tools cannot read. None if it is not one."""
        if not (self.conversion and self.path.suffix == recording.SUFFIX):
            return None
        ops = some(f"{kind} ({name})" for name, kind in self.conversion.recorded_for) or "some ops"
        return f"the SDK cannot read back the DLC that the converter writes for {ops} in {self.name}"


@dataclass(frozen=True)
class Request:
    """All that a compiler needs to make one context binary."""

    sources: tuple[Source, ...]
    soc: Soc
    options: BuildOptions
    config: HtpConfig
    op_packages: tuple[OpPackage, ...]
    timeout: float
    """In seconds."""
    expose: bool | tuple[str, ...] = False
    """The layers to output besides the model's own outputs: all, none, or those of these names."""

    def why_no_dlc(self) -> str | None:
        """The reason of the first source that is a recording, or None if there is no such source."""
        for source in self.sources:
            reason = source.why_no_dlc()
            if reason:
                return reason
        return None

    def conversion_of(self, graph: str) -> Conversion | None:
        """The conversion of the source that gave a graph. An only source gave them all."""
        for source in self.sources:
            if len(self.sources) == 1 or source.name == graph:
                return source.conversion
        return None


class Compiled(msgspec.Struct, frozen=True):
    """What a compiler reports of a binary: what that states about itself, and each graph's ops and estimate."""

    info: BinaryInfo
    graphs: dict[str, GraphNotes]
    aliases: dict[str, str] = {}
    """The names of the models' files, by those of their graphs, if the compiler could not call them so."""


class Compiler(Protocol):
    """Makes context binaries. It is either the built-in compiler or the SDK's generator."""

    name: str

    def digest(self, cache: Cache) -> str:
        """A hash of the SDK's files that do the work."""

    def compile(self, request: Request, output: Path) -> Compiled:
        """Write a binary to `output`. Raises `ChildError` if the vendor's code fails, crashes or runs out of time."""


def compose_message(sdk: Sdk, backend: str, sources: tuple[Source, ...]) -> dict[str, object]:
    """The part of a request to the native worker that says which libraries to load and which graphs to compose."""
    return {
        "backend": str(sdk.require_for_host(backend)),
        "system": str(sdk.require_for_host("libQnnSystem.so")),
        "dlcs": [(str(source.path), source.name) for source in sources],
    }


def outline(sdk: Sdk, backend: str, sources: tuple[Source, ...], expose: bool, timeout: float) -> Compiled:
    """The graphs and ops of DLCs, without compiling them."""
    message = {**compose_message(sdk, backend, sources), "action": "outline", "expose": expose}
    return msgspec.convert(child.call(message, timeout), Compiled)


def _generator_settings(request: Request) -> list[str]:
    """What a request asks for that only the generator can do, in words."""
    config = request.config
    settings = []
    if config.is_mcp:
        settings.append("the MCP backend")
    if request.op_packages:
        settings.append("op packages")
    for source in request.sources:
        if source.path.suffix == ".so":
            settings.append(f"the model library {source.path.name}")
    for key in config.beyond_built_in(request.options.shares_weights):
        settings.append(f"{key} in {config.path}")
    for key in ("vtcm_mb", "hvx_threads"):
        if getattr(request.options, key) is None and len(config.graph_values(key, None)) > 1:
            settings.append(f"a {key} that differs between graphs")
    return settings


class BuiltinCompiler:
    """The HTP backend's own compiler, through its C API."""

    name = "builtin"

    def __init__(self, sdk: Sdk) -> None:
        self._sdk = sdk

    def digest(self, cache: Cache) -> str:
        return sdk_digest(self._sdk, HTP_LIBRARIES, cache)

    def compile(self, request: Request, output: Path) -> Compiled:
        self._refuse_generator_settings(request)
        message = {
            **compose_message(self._sdk, "libQnnHtp.so", request.sources),
            "action": "build",
            "options": msgspec.to_builtins(request.options),
            "expose": request.expose,
            "output": str(output),
        }
        compiled = msgspec.convert(child.call(message, request.timeout, writes_in=[output.parent]), Compiled)
        request.config.require_covers(list(compiled.graphs))
        return compiled

    def _refuse_generator_settings(self, request: Request) -> None:
        settings = _generator_settings(request)
        if not settings:
            return
        problem = f"The built-in compiler cannot honour {some(settings)}."
        why_no_dlc = request.why_no_dlc()
        if why_no_dlc:
            raise UsageError(
                f"{problem} {GENERATOR} needs a DLC, and {why_no_dlc}. "
                "Do without those settings, or convert the model with the SDK's own converter and build its DLC."
            )
        if self._sdk.find_for_host(GENERATOR):
            raise UsageError(f'{problem} Remove compiler = "builtin" to build with {GENERATOR}.')
        raise UsageError(f"{problem} That takes an SDK with {GENERATOR}, which {self._sdk.root} does not have.")
