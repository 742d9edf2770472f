"""The SDK's qnn-context-binary-generator. It drops options in silence, so its work is read back."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ..artifacts.info import BinaryInfo, read_info
from ..artifacts.manifest import Estimate, GraphNotes
from ..artifacts.tool_digests import HTP_LIBRARIES, sdk_digest, tools_digest
from ..config.sdk import Sdk
from ..errors import InfrastructureError, UsageError
from ..host import child
from ..host.cache import Cache, key_of
from ..host.faults import require_room
from ..wording import some
from .compiler import GENERATOR, Compiled, Request, Source, outline
from .estimate_text import parse_estimates
from .generator_log import refuse_what_it_cannot_do, unlisted_graph
from .htp_config import wrapper_for

_VIEWER = "qnn-profile-viewer"
_PLUGINS = ("NetRunExtensions", "ProfilingReader", "Mcp", "McpNetRunExtensions", "McpProfilingReader")
_FILES = (GENERATOR, _VIEWER, "libQnnModelDlc.so", *HTP_LIBRARIES, *(f"libQnnHtp{name}.so" for name in _PLUGINS))
_MCP_IMAGE = ("libQnnHtpMcpV68.elf", "hexagon-v68/unsigned")
_CANNOT_START = (126, 127)  # the statuses of a shell or the dynamic loader


class Generator:
    name = GENERATOR

    def __init__(self, sdk: Sdk, cache: Cache) -> None:
        self._sdk = sdk
        self._cache = cache

    def digest(self, cache: Cache) -> str:
        image = filter(None, [self._sdk.find(*_MCP_IMAGE)])
        return key_of(sdk_digest(self._sdk, _FILES, cache), tools_digest(image, cache))

    def compile(self, request: Request, output: Path) -> Compiled:
        known, names = self._graphs(request)
        if known:
            request.config.require_covers(list(names))
        names, (info, estimates) = self._learning_names(request, names, known, output)
        found = [graph.name for graph in info.graphs]
        if not set(found) <= set(names.values()):
            # For a DLC that could not be outlined, only the finished binary tells what its graphs are called.
            request.config.require_covers(found)
            info, estimates = self._generate(request, {name: name for name in found}, known, output)
        _require_exposed(request.expose, info)
        found = found or list(names.values())
        per_graph: list[Estimate | None] = [*estimates] if len(estimates) == len(found) else [None] * len(found)
        notes = (
            GraphNotes(known.get(name, GraphNotes()).ops, each) for name, each in zip(found, per_graph, strict=True)
        )
        aliases = {}
        if len(request.sources) > 1:
            aliases = {graph: alias for alias, graph in names.items() if graph != alias and graph in found}
        return Compiled(info, dict(zip(found, notes, strict=True)), aliases)

    def _graphs(self, request: Request) -> tuple[dict[str, GraphNotes], dict[str, str]]:
        """The ops, which the generator does not report, and the graphs' names as the user and the tool know them."""
        known: dict[str, GraphNotes] = {}
        names: dict[str, str] = {}
        for source in request.sources:
            graphs = {}
            if source.path.suffix != ".so":
                with suppress(child.ChildError):  # custom ops do not compose without their package
                    graphs = outline(self._sdk, "libQnnHtp.so", (Source(source.path),), False, request.timeout).graphs
            known |= graphs
            guessed = request.config.graph_names or [source.path.stem.removeprefix("lib")]
            names |= {source.name or name: name for name in graphs} or {name: name for name in guessed}
        return known, names

    def _learning_names(
        self, request: Request, names: dict[str, str], known: dict[str, GraphNotes], output: Path
    ) -> tuple[dict[str, str], tuple[BinaryInfo, list[Estimate]]]:
        """A model library stops at the first graph that the config does not list, and so reveals one name per run."""
        revealed: dict[str, str] = {}
        while True:
            try:
                return revealed or names, self._generate(request, revealed or names, known, output)
            except child.ChildError as error:
                if (name := unlisted_graph(error.log)) is None or name in revealed:
                    raise
                request.config.require_covers([name])
                revealed[name] = name

    def _generate(
        self, request: Request, names: dict[str, str], known: dict[str, GraphNotes], output: Path
    ) -> tuple[BinaryInfo, list[Estimate]]:
        sdk, is_mcp = self._sdk, request.config.is_mcp
        stem = "libQnnHtpMcp" if is_mcp else "libQnnHtp"
        backend = sdk.require_for_host(f"{stem}.so")
        wrapper, config = (
            ("graph_prepare.json", "graph_prepare.conf") if is_mcp else ("wrapper.json", "htp_context.json")
        )
        search = os.pathsep.join(filter(None, [str(backend.parent), os.environ.get("LD_LIBRARY_PATH")]))
        environment = {**os.environ, "LD_LIBRARY_PATH": search}
        with tempfile.TemporaryDirectory(dir=output.parent) as name:
            folder = Path(name)
            extensions = str(sdk.require_for_host(f"{stem}NetRunExtensions.so"))
            (folder / wrapper).write_text(wrapper_for(extensions, config, request.config.wrapper), encoding="utf-8")
            (folder / config).write_text(json.dumps(request.config.varied(request.options, request.soc, names)))
            if is_mcp:
                shutil.copyfile(sdk.require(*_MCP_IMAGE), folder / "network.elf")
            command = [str(sdk.require_for_host(GENERATOR)), "--backend", str(backend), *self._model_arguments(request)]
            command += ["--binary_file", "context", "--output_dir", "output", "--config_file", wrapper]
            command += ["--profiling_level", "basic", *_exposing(request.expose, list(names.values()), known)]
            if packages := [package.argument(package.library) for package in request.op_packages if not package.target]:
                command += ["--op_packages", ",".join(packages)]
            status, log = child.run_program(command, request.timeout, folder, environment)
            refuse_what_it_cannot_do(log, request, sdk)
            require_room(folder)  # even after a status of 0, or a truncated binary would be kept
            if status in _CANNOT_START:
                raise InfrastructureError(f"{GENERATOR} does not start on this host: {' '.join(log.split())[-300:]}")
            if status or not (folder / "output/context.bin").is_file():
                child.require_sound_host(log)
                raise child.ChildError(
                    f"{GENERATOR} {child.describe_exit(status)}{'' if status else ' and wrote nothing'}", log
                )
            (folder / "output/context.bin").replace(output)
            estimates = self._estimates(folder, f"{stem}ProfilingReader.so", environment, request.timeout)
        try:
            return read_info(output, sdk, self._cache), estimates
        except UsageError:
            if is_mcp:  # the system library is not known to read these
                return BinaryInfo(backend=0, graphs=(), sdk_build=sdk.build_id(self._cache)), estimates
            raise

    def _model_arguments(self, request: Request) -> list[str]:
        paths = [str(source.path) for source in request.sources]
        kinds = {source.path.suffix == ".so" for source in request.sources}
        if len(kinds) > 1 or any("," in path for path in paths):
            raise UsageError(f"{GENERATOR} takes model libraries or DLCs, not both, and no path with a comma: {paths}.")
        if kinds == {True}:
            return ["--model", ",".join(paths)]
        return ["--model", str(self._sdk.require_for_host("libQnnModelDlc.so")), "--dlc_path", ",".join(paths)]

    def _estimates(self, folder: Path, reader: str, environment: dict[str, str], timeout: float) -> list[Estimate]:
        viewer, library = self._sdk.find_for_host(_VIEWER), self._sdk.find_for_host(reader)
        logs = sorted(folder.glob("output/qnn-profiling-data*.log"))
        if not (viewer and library and logs):
            return []
        command = [str(viewer), "--input_log", str(logs[0].relative_to(folder)), "--reader", str(library)]
        log = child.run_program(command, timeout, folder, environment)[1]
        require_room(Path(tempfile.gettempdir()))  # where the log went; one that was cut short would be cached
        return parse_estimates(log)


def _require_exposed(expose: bool | tuple[str, ...], info: BinaryInfo) -> None:
    """The tool passes over a name that it does not find."""
    outputs = {spec.name for graph in info.graphs for spec in graph.outputs}
    if outputs and isinstance(expose, tuple) and (missing := [name for name in expose if name not in outputs]):
        raise UsageError(f"{GENERATOR} did not expose {some(missing)}. Give layers the exact names of tensors.")


def _exposing(expose: bool | tuple[str, ...], graphs: list[str], known: dict[str, GraphNotes]) -> list[str]:
    if isinstance(expose, bool):
        return ["--enable_intermediate_outputs"] if expose else []
    if awkward := next((name for name in expose if set(name) & set(",;*?")), None):
        raise UsageError(f"{GENERATOR} needs plain tensor names for this model, and cannot take {awkward!r}.")
    parts = []
    for graph in graphs:
        own = {name for op in known[graph].ops for name in op.outputs} if graph in known else expose
        if chosen := [name for name in expose if name in own]:
            parts.append(f"{graph}:{','.join(chosen)}")
    return ["--set_output_tensors", ";".join(parts)]
