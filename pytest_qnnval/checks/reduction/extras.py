"""What shaped a build besides its options: the user's own HTP config and op packages."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...artifacts.manifest import HTP_CONFIG
from ...artifacts.op_packages import OpPackage
from ...backends.protocol import Build
from ...compile.builder import extras_digest
from ...compile.compiler import Request
from ...compile.htp_config import HtpConfig, read_htp_config
from ...errors import UsageError

EXTENSIONS = "libQnnHtpNetRunExtensions.so"


@dataclass(frozen=True)
class Extras:
    """The HTP config and op packages of one build."""

    config: HtpConfig = field(default_factory=HtpConfig)
    op_packages: tuple[OpPackage, ...] = ()

    def for_graph(self, graph: str, name: str) -> HtpConfig:
        """The config of one graph under another name, with nothing of other graphs."""
        content, wrapper = dict(self.config.content), dict(self.config.wrapper)
        own = [block for block in content.get("graphs", ()) if graph in block["graph_names"]]
        content["graphs"] = [{**block, "graph_names": [name]} for block in own]
        if isinstance(wrapper.get("graph_configs"), list):
            named = [block for block in wrapper["graph_configs"] if _graph_of(block) == graph]
            wrapper["graph_configs"] = [{**block, "graph_name": name} for block in named]
        return replace(self.config, content=content, wrapper=wrapper)


def _graph_of(block: Any) -> Any:
    return block.get("graph_name") if isinstance(block, dict) else None


def config_beside(build: Build) -> Path:
    """Where the builder leaves a binary's HTP config."""
    return build.files[0].with_name(HTP_CONFIG)


def is_config_by_manifest(build: Build) -> bool:
    """Whether the manifest shows that the config beside a binary made it. The file may be any other's."""
    if not (build.manifest and build.manifest.extras_digest and config_beside(build).is_file()):
        return False
    try:
        config = read_htp_config(config_beside(build))
    except UsageError:
        return False
    request = Request((), build.backend.site.device.chip, build.manifest.options, config, op_packages=(), timeout=0)
    return extras_digest(request) == build.manifest.extras_digest
