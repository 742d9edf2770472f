"""The SDK's qnn-context-binary-generator. It drops options in silence, so its work is read back."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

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


class _Generated(NamedTuple):
    """What one run of the generator gave."""

    info: BinaryInfo
    estimates: list[Estimate]


class Generator:
    """The `Compiler` that runs the SDK's generator.

    In its methods, `known` has the ops of each graph that could be outlined, and `names` maps the graphs' names as the
    user knows them to the tool's.
    """

    name = GENERATOR

    def __init__(self, sdk: Sdk, cache: Cache) -> None:
        self._sdk = sdk
        self._cache = cache

    def digest(self, cache: Cache) -> str:
        image = self._sdk.find(*_MCP_IMAGE)
        return key_of(sdk_digest(self._sdk, _FILES, cache), tools_digest([image] if image else [], cache))

    def compile(self, request: Request, output: Path) -> Compiled:
        known, names = self._graphs(request)
        if known:
            request.config.require_covers(list(names))
        names, generated = self._generate_learning_names(request, names, known, output)
        found = [graph.name for graph in generated.info.graphs]
        if not set(found) <= set(names.values()):
            # For a DLC that could not be outlined, only the finished binary tells what its graphs are called.
            request.config.require_covers(found)
            generated = self._generate(request, {name: name for name in found}, known, output)
        _require_exposed(request.expose, generated.info)
        if not found:  # an MCP binary is not read back
            found = list(names.values())
        aliases = {}
        if len(request.sources) > 1:
            aliases = {graph: alias for alias, graph in names.items() if graph != alias and graph in found}
        return Compiled(generated.info, _notes(found, known, generated.estimates), aliases)

    def _graphs(self, request: Request) -> tuple[dict[str, GraphNotes], dict[str, str]]:
        """Outline the sources for `known` and `names`, since the generator does not report ops."""
        known: dict[str, GraphNotes] = {}
        names: dict[str, str] = {}
        for source in request.sources:
            graphs = {}
            if source.path.suffix != ".so":
                with suppress(child.ChildError):  # custom ops do not compose without their package
                    graphs = outline(self._sdk, "libQnnHtp.so", (Source(source.path),), False, request.timeout).graphs
            if graphs:
                known |= graphs
                names |= {source.name or name: name for name in graphs}
            else:
                guessed = request.config.graph_names or [source.path.stem.removeprefix("lib")]
                names |= {name: name for name in guessed}
        return known, names

    def _generate_learning_names(
        self, request: Request, names: dict[str, str], known: dict[str, GraphNotes], output: Path
    ) -> tuple[dict[str, str], _Generated]:
        """Run the generator until its config lists every graph. Gives the names that worked, and the result.

        A model library stops at the first graph that the config does not list, and so reveals one name per run.
        """
        revealed: dict[str, str] = {}
        while True:
            tried = revealed or names
            try:
                return tried, self._generate(request, tried, known, output)
            except child.ChildError as error:
                name = unlisted_graph(error.log)
                if name is None or name in revealed:
                    raise
                request.config.require_covers([name])
                revealed[name] = name

    def _generate(
        self, request: Request, names: dict[str, str], known: dict[str, GraphNotes], output: Path
    ) -> _Generated:
        """Run the generator once in a scratch folder, move its binary to `output`, and read that back."""
        stem = _library_stem(request)
        backend = self._sdk.require_for_host(f"{stem}.so")
        search = os.pathsep.join(filter(None, [str(backend.parent), os.environ.get("LD_LIBRARY_PATH")]))
        environment = {**os.environ, "LD_LIBRARY_PATH": search}
        with tempfile.TemporaryDirectory(dir=output.parent) as name:
            folder = Path(name)
            wrapper = self._write_configs(request, names, folder)
            command = [
                str(self._sdk.require_for_host(GENERATOR)),
                *("--backend", str(backend)),
                *self._model_arguments(request),
                *("--binary_file", "context"),
                *("--output_dir", "output"),
                *("--config_file", wrapper),
                *("--profiling_level", "basic"),
                *_exposing_arguments(request.expose, list(names.values()), known),
                *_package_arguments(request),
            ]
            self._run(command, request, folder, environment).replace(output)
            estimates = self._estimates(folder, f"{stem}ProfilingReader.so", environment, request.timeout)
        return _Generated(self._read_back(request, output), estimates)

    def _write_configs(self, request: Request, names: dict[str, str], folder: Path) -> str:
        """Write the backend's config, its wrapper and what else the tool reads. Gives the wrapper's file name."""
        if request.config.is_mcp:
            wrapper, config = "graph_prepare.json", "graph_prepare.conf"
        else:
            wrapper, config = "wrapper.json", "htp_context.json"
        extensions = str(self._sdk.require_for_host(f"{_library_stem(request)}NetRunExtensions.so"))
        (folder / wrapper).write_text(wrapper_for(extensions, config, request.config.wrapper), encoding="utf-8")
        (folder / config).write_text(json.dumps(request.config.varied(request.options, request.soc, names)))
        if request.config.is_mcp:
            shutil.copyfile(self._sdk.require(*_MCP_IMAGE), folder / "network.elf")
        return wrapper

    def _run(self, command: list[str], request: Request, folder: Path, environment: dict[str, str]) -> Path:
        """Run the tool and give the binary that it wrote. Its log may show a failure that its status does not."""
        status, log = child.run_program(command, request.timeout, folder, environment)
        refuse_what_it_cannot_do(log, request, self._sdk)
        require_room(folder)  # even after a status of 0, or a truncated binary would be kept
        if status in _CANNOT_START:
            raise InfrastructureError(f"{GENERATOR} does not start on this host: {' '.join(log.split())[-300:]}")
        binary = folder / "output/context.bin"
        if status or not binary.is_file():
            child.require_sound_host(log)
            problem = f"{GENERATOR} {child.describe_exit(status)}"
            if not status:
                problem += " and wrote nothing"
            raise child.ChildError(problem, log)
        return binary

    def _read_back(self, request: Request, binary: Path) -> BinaryInfo:
        try:
            return read_info(binary, self._sdk, self._cache)
        except UsageError:
            if request.config.is_mcp:  # the system library is not known to read these
                return BinaryInfo(backend=0, graphs=(), sdk_build=self._sdk.build_id(self._cache))
            raise

    def _model_arguments(self, request: Request) -> list[str]:
        paths = [str(source.path) for source in request.sources]
        libraries = [source for source in request.sources if source.path.suffix == ".so"]
        is_mixed = 0 < len(libraries) < len(paths)
        if is_mixed or any("," in path for path in paths):
            raise UsageError(f"{GENERATOR} takes model libraries or DLCs, not both, and no path with a comma: {paths}.")
        if libraries:
            return ["--model", ",".join(paths)]
        return ["--model", str(self._sdk.require_for_host("libQnnModelDlc.so")), "--dlc_path", ",".join(paths)]

    def _estimates(self, folder: Path, reader: str, environment: dict[str, str], timeout: float) -> list[Estimate]:
        """The estimates in the generator's profiling log. There are none if the SDK lacks the viewer or its reader."""
        viewer, library = self._sdk.find_for_host(_VIEWER), self._sdk.find_for_host(reader)
        logs = sorted(folder.glob("output/qnn-profiling-data*.log"))
        if not (viewer and library and logs):
            return []
        command = [str(viewer), "--input_log", str(logs[0].relative_to(folder)), "--reader", str(library)]
        _, log = child.run_program(command, timeout, folder, environment)
        require_room(Path(tempfile.gettempdir()))  # where the log went; one that was cut short would be cached
        return parse_estimates(log)


def _library_stem(request: Request) -> str:
    """How the names of the backend's library and of its plugins begin."""
    return "libQnnHtpMcp" if request.config.is_mcp else "libQnnHtp"


def _notes(graphs: list[str], known: dict[str, GraphNotes], estimates: list[Estimate]) -> dict[str, GraphNotes]:
    """Each graph's ops and estimate. Estimates name no graph, so they count only if there is one for each."""
    notes = {}
    for number, name in enumerate(graphs):
        ops = known[name].ops if name in known else ()
        estimate = estimates[number] if len(estimates) == len(graphs) else None
        notes[name] = GraphNotes(ops, estimate)
    return notes


def _require_exposed(expose: bool | tuple[str, ...], info: BinaryInfo) -> None:
    """Refuse a partial twin that lacks a layer which was asked for. The tool passes over a name it does not find."""
    outputs: set[str] = set()
    for graph in info.graphs:
        outputs.update(spec.name for spec in graph.outputs)
    if not outputs or not isinstance(expose, tuple):
        return
    missing = [name for name in expose if name not in outputs]
    if missing:
        raise UsageError(f"{GENERATOR} did not expose {some(missing)}. Give layers the exact names of tensors.")


def _exposing_arguments(expose: bool | tuple[str, ...], graphs: list[str], known: dict[str, GraphNotes]) -> list[str]:
    """The arguments that make a twin. A graph whose ops are not known is asked for all of the named layers."""
    if isinstance(expose, bool):
        return ["--enable_intermediate_outputs"] if expose else []
    for name in expose:
        if set(name) & set(",;*?"):
            raise UsageError(f"{GENERATOR} needs plain tensor names for this model, and cannot take {name!r}.")
    parts = []
    for graph in graphs:
        chosen = list(expose)
        if graph in known:
            own = set(chain.from_iterable(op.outputs for op in known[graph].ops))
            chosen = [name for name in expose if name in own]
        if chosen:
            parts.append(f"{graph}:{','.join(chosen)}")
    return ["--set_output_tensors", ";".join(parts)]


def _package_arguments(request: Request) -> list[str]:
    """The arguments that load the x86 builds of the op packages."""
    packages = [package.argument(package.library) for package in request.op_packages if not package.target]
    return ["--op_packages", ",".join(packages)] if packages else []
