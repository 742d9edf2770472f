"""The HTP backend's config file: read as people write it, and written back with only the build options changed."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..artifacts.manifest import BuildOptions
from ..config.limits import DEPTH, check_key, check_parsed, over_the_limit, too_deep
from ..config.socs import Soc, describe_soc_model
from ..errors import UsageError
from ..host.files import locate, read_text
from ..wording import did_you_mean, some

LIMIT_CHARACTERS = 1 << 18
# A string, a comment, a word or a mark.
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|//[^\r\n]*|/\*.*?(?:\*/|\Z)|\w+|\S""", re.DOTALL)
_WRAPPER_ONLY = {"backend_extensions", "context_configs", "graph_configs", "profile_configs"}
_BUILT_IN_GRAPH_KEYS = {"graph_names", "O", "vtcm_mb", "hvx_threads", "finalize_config"}
_BUILT_IN_DEVICE_KEYS = {"soc_id", "soc_model", "dsp_arch"}
_DEFAULT_DEVICE_VALUES = {"device_id": 0, "pd_session": "unsigned"}
_RUN_TIME_DEVICE_KEYS = {"device_id", "cores", "core_id", "perf_profile", "rpc_control_latency", "rpc_polling_time"}
_RUN_TIME_SECTIONS = {
    "memory": {"mem_type"},
    "context_configs": {"context_priority", "cache_compatibility_mode"},
    "graph_configs": {"graph_name", "graph_priority"},
    "profile_configs": {"num_max_events"},
}
_WEIGHT_SHARING = "weight_sharing_enabled"
_KNOWN_KEYS = {"graphs", "devices", "context", "memory", "groupContext"}


def _as_list(section: Any) -> list[Any]:
    return section if isinstance(section, list) else [section]


def _is_run_time_section(key: str, section: Any) -> bool:
    """Whether a section holds nothing but settings for running a binary."""
    if key not in _RUN_TIME_SECTIONS:
        return False
    return all(isinstance(block, dict) and block.keys() <= _RUN_TIME_SECTIONS[key] for block in _as_list(section))


def _set_p(graph: dict[str, Any], p: int) -> None:
    """Replace the P in a graph's block. For 0 there is none, nor a `finalize_config` that would be empty."""
    finalize = graph.pop("finalize_config", {})
    finalize.pop("P", None)
    if p:
        finalize["P"] = p
    if finalize:
        graph["finalize_config"] = finalize


@dataclass(frozen=True)
class HtpConfig:
    """The user's HTP config, which is the base of each build. Without arguments it stands for having none."""

    path: Path | None = None
    content: dict[str, Any] = field(default_factory=dict)
    """`graphs` and `devices` are always lists of objects here."""
    wrapper: dict[str, Any] = field(default_factory=dict)
    """The content of the `backend_extensions` file that pointed at the config, if one did."""

    @property
    def is_mcp(self) -> bool:
        """Whether the wrapper selects the multi-core backend."""
        library = self.wrapper.get("backend_extensions", {}).get("shared_library_path", "")
        return "mcp" in str(library).lower()

    @property
    def graph_names(self) -> list[str]:
        """The names that all the blocks under `graphs` list."""
        names = []
        for graph in self.content.get("graphs", ()):
            names += graph["graph_names"]
        return names

    def graph_values(self, key: str, names: Sequence[str] | None) -> set[Any]:
        """What the blocks for these graphs, or for all, set a key to. None stands for silence, or for no block."""
        values = set()
        for graph in self.content.get("graphs", ()):
            if names is None or set(graph["graph_names"]) & set(names):
                values.add(graph.get(key))
        return values or {None}

    def require_covers(self, names: Sequence[str]) -> None:
        """Refuse a config whose graph_names misses one of these. The vendor's tools would drop it, and exit with 0."""
        if not self.graph_names:
            return
        for name in names:
            if name not in self.graph_names:
                raise UsageError(
                    f"The model's graph is called {name!r}, which graph_names in {self.path} does not hold "
                    f"({some(self.graph_names)}), so its options would be ignored. "
                    "Add it, or for ONNX set the Model's name."
                )

    def require_for(self, soc: Soc) -> None:
        """Refuse a config that names another SoC or arch than this one."""
        for device in self.content.get("devices", ()):
            for model in (device.get("soc_model"), device.get("soc_id")):
                if model and not soc.has_model(model):
                    raise UsageError(
                        f"{self.path} is for {describe_soc_model(model)}, and this build is for {soc.name}."
                    )
            if str(device.get("dsp_arch", f"v{soc.arch}")).strip().lower() != f"v{soc.arch}":
                raise UsageError(f"{self.path} has dsp_arch {device['dsp_arch']!r}, and {soc.name} has v{soc.arch}.")

    def _run_time_sections(self) -> list[str]:
        sections = {**self.wrapper, **self.content}
        return [key for key, section in sections.items() if _is_run_time_section(key, section)]

    def _device_settings(self) -> list[str]:
        """The keys of `devices` that ask for more than the SoC and the defaults."""
        keys = []
        for device in self.content.get("devices", ()):
            for key, value in device.items():
                is_default = (key, value) in _DEFAULT_DEVICE_VALUES.items()
                if not is_default and key not in _BUILT_IN_DEVICE_KEYS:
                    keys.append(key)
        return list(dict.fromkeys(keys))

    def run_time_keys(self) -> list[str]:
        """The keys that say how to run a binary, and are no part of it."""
        of_devices = (f"devices.{key}" for key in self._device_settings() if key in _RUN_TIME_DEVICE_KEYS)
        return [*of_devices, *self._run_time_sections()]

    def beyond_built_in(self, shares_weights: bool = False) -> Iterator[str]:
        """The keys that only the vendor's generator can honour."""
        run_time = self._run_time_sections()
        honoured = ["graphs", "devices", *run_time]
        if shares_weights and all(block.keys() <= {_WEIGHT_SHARING} for block in self._context_blocks(self.content)):
            honoured.append("context")
        yield from (key for key in self.wrapper if key not in ("backend_extensions", *run_time))
        yield from (key for key in self.content if key not in honoured)
        for graph in self.content.get("graphs", ()):
            yield from (f"graphs.{key}" for key in graph if key not in _BUILT_IN_GRAPH_KEYS)
            yield from (f"graphs.finalize_config.{key}" for key in graph.get("finalize_config", ()) if key != "P")
        yield from (f"devices.{key}" for key in self._device_settings() if key not in _RUN_TIME_DEVICE_KEYS)

    def _context_blocks(self, content: dict[str, Any]) -> list[dict[str, Any]]:
        """The objects under `context`. That is one for some releases and a list for others, so its form is kept."""
        blocks = _as_list(content.get("context", []))
        if not all(isinstance(block, dict) for block in blocks):
            raise UsageError(f"context in {self.path} must be an object or a list of objects.")
        return blocks

    def varied(self, options: BuildOptions, soc: Soc, names: dict[str, str]) -> dict[str, Any]:
        """The config for one build. `names` maps the graphs' names as the user knows them to the compiler's."""
        content = copy.deepcopy(self.content)
        content["graphs"] = content.get("graphs") or [{"graph_names": list(names)}]
        chosen = {"O": options.o, "vtcm_mb": options.vtcm_mb, "hvx_threads": options.hvx_threads}
        for graph in content["graphs"]:
            graph["graph_names"] = [names.get(name, name) for name in graph["graph_names"]]
            graph.update({key: value for key, value in chosen.items() if value is not None})
            _set_p(graph, options.p)
        if options.shares_weights:
            content["context"] = content.get("context") or {}
            for block in self._context_blocks(content):
                block[_WEIGHT_SHARING] = True
        if not self.is_mcp:
            content["devices"] = content.get("devices") or [{}]
            for device in content["devices"]:
                spelling = "soc_id" if "soc_id" in device else "soc_model"
                device[spelling] = soc.model
                device["dsp_arch"] = f"v{soc.arch}"
        return content


def _check_size(text: str, path: Path) -> None:
    """Refuse a text that is too large, too deep or has too long a key.

    This comes before parsing, which takes many seconds for a file of the largest size.
    """
    if len(text) > LIMIT_CHARACTERS:
        raise over_the_limit(path, f"it is larger than {LIMIT_CHARACTERS >> 10} KB")
    level, before = 0, ""
    for token in _TOKEN.findall(text):
        if token in ("[", "{"):
            level += 1
        elif token in ("]", "}"):
            level -= 1
        if level > DEPTH:
            raise too_deep(path)
        if token == ":":
            check_key(before.strip("\"'"), path)
        before = token


def _read_object(path: Path) -> dict[str, Any]:
    """Parse a file that holds one JSON object, with comments and trailing commas allowed."""
    import json5

    text = read_text(path)
    _check_size(text, path)
    try:
        content = json5.loads(text, allow_duplicate_keys=False)
        json.dumps(content, allow_nan=False, ensure_ascii=False).encode()  # fails on what plain JSON cannot hold
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON, even with comments and trailing commas: {error}.") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} must hold one JSON object.")
    check_parsed(content, path)
    return content


def _normalize_blocks(content: dict[str, Any], key: str, path: Path) -> list[dict[str, Any]]:
    """Make `graphs` or `devices` a list of objects whose numbers are integers, in place, and give that list."""
    blocks = content.get(key, [])
    if isinstance(blocks, dict):
        blocks = [blocks]
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise UsageError(f"{key} in {path} must be an object or a list of objects.")
    for block in blocks:
        for name in block.keys() & {"O", "vtcm_mb", "hvx_threads", "soc_id", "soc_model"}:
            value = block[name]
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if not is_number or value % 1 != 0:
                raise UsageError(f"{name} in {path} must be a whole number, not {value!r}.")
            block[name] = int(value)
    if key in content:
        content[key] = blocks
    return blocks


def _check_content(content: dict[str, Any], path: Path) -> None:
    """Refuse what the vendor's tools would ignore, and bring the rest into one form, in place."""
    if not content.keys() & _KNOWN_KEYS:
        hint = did_you_mean(next(iter(content), ""), _KNOWN_KEYS)
        raise UsageError(f"{path} has neither graphs nor devices, so it is not an HTP config. {hint}")
    _normalize_blocks(content, "devices", path)
    for graph in _normalize_blocks(content, "graphs", path):
        if isinstance(graph.get("graph_names"), str):
            graph["graph_names"] = [graph["graph_names"]]
        names = graph.get("graph_names")
        if not (isinstance(names, list) and names and all(isinstance(name, str) and name for name in names)):
            raise UsageError(f"A graphs block in {path} has no graph_names, so it would be ignored.")
        if "*" in names:
            raise UsageError(f"graph_names in {path} holds '*', which is no wildcard: the block would be ignored.")
        if not isinstance(graph.get("finalize_config", {}), dict):
            raise UsageError(f'finalize_config in {path} must be an object, such as {{"P": 6}}.')


def _wrapped_file(wrapper: dict[str, Any], path: Path) -> Path:
    """Check the wrapper that was read from `path`, and find the config that it points at."""
    misplaced = sorted(wrapper.keys() & {"graphs", "devices"})
    if misplaced:
        raise UsageError(
            f"{path} mixes two levels: {misplaced[0]} belongs in the file that config_file_path names, "
            "and beside backend_extensions it is ignored."
        )
    extensions = wrapper.get("backend_extensions")
    if not (isinstance(extensions, dict) and isinstance(extensions.get("config_file_path"), str)):
        found = some(map(repr, extensions)) if isinstance(extensions, dict) else "nothing"
        raise UsageError(
            f"backend_extensions in {path} needs shared_library_path and config_file_path, but has {found}."
        )
    return locate(extensions["config_file_path"], [path.parent, Path.cwd()], f"config_file_path of {path.name},")


def read_htp_config(path: Path) -> HtpConfig:
    """Read and check an HTP config. `path` is the config itself, or the wrapper that points at it."""
    content = _read_object(path)
    wrapper = {}
    if content.keys() & _WRAPPER_ONLY:
        wrapper = content
        path = _wrapped_file(wrapper, path)
        content = _read_object(path)
    _check_content(content, path)
    return HtpConfig(path, content, wrapper)


def wrapper_for(library: str, config_file: str, base: dict[str, Any] | None = None) -> str:
    """The text of a `backend_extensions` file, with the other sections of `base`.

    Without this around it, a backend's config is ignored in silence.
    """
    extensions = {"shared_library_path": library, "config_file_path": config_file}
    return json.dumps({**(base or {}), "backend_extensions": extensions})
