"""What the generator's log says about a build, which its exit status does not."""

import re

from ..config.sdk import Sdk
from ..errors import UsageError
from .compiler import GENERATOR, Request
from .conversion import converter_versions

_UNLISTED_GRAPH = re.compile(r"unable to find graphName:(.*) in provided graphsConfigInfo")
# The tool's own lines about its config. The backend's lines have <E>, and are about ops.
_REFUSED_SETTING = re.compile(
    r"(?m)^.*\[ *(?:ERROR|WARNING) *\] (?!.*<[EW]>)"
    r"(.*(?:unsupported|not supported)\.?|.*(?:invalid Option|Invalid \w+ .* passed|does not adhere to schema).*)\r?$"
)
_WAY_OUT = 'Build with a newer SDK, or set compiler = "builtin" in devices.toml.'


def unlisted_graph(log: str) -> str | None:
    """The graph of a model library that graph_names did not hold."""
    match = _UNLISTED_GRAPH.search(log)
    return match[1] if match else None


def refuse_what_it_cannot_do(log: str, request: Request, sdk: Sdk) -> None:
    """Raise `UsageError` for a dropped setting or an unreadable DLC, so that neither is held against a P point."""
    tool = f"The {GENERATOR} of {sdk.root}"
    config = request.config.path or "the build's HTP config"
    for source in request.sources:
        if f"Failed to open dlc {source.path}" in log:
            dlc = f"{source.path}, which is damaged or newer than the tool"
            if source.conversion:
                converter = f"onnxruntime-qnn {converter_versions()[0]}"
                dlc = f"the DLC that {converter} wrote for {source.name}, most likely because the tool is older"
            raise UsageError(f"{tool} cannot open {dlc}. {_WAY_OUT}")
    for line in log.splitlines():
        if "Unknown Key" in line:
            raise UsageError(f"{GENERATOR} ignored part of {config}: {' '.join(line.split())}")
    if request.options.p and "finalizeConfig unsupported" in log:
        raise UsageError(
            f"{tool} cannot set P={request.options.p} (finalizeConfig unsupported), and would build without it. "
            f"{_WAY_OUT}"
        )
    refused = _REFUSED_SETTING.search(log)
    if refused:
        raise UsageError(
            f"{tool} does not take a setting of {config}: {refused[1].strip()[:300]}. Correct it, or use a newer SDK."
        )
