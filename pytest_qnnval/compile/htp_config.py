"""The HTP backend's config file."""

from collections.abc import Sequence
from typing import Any

from ..artifacts.manifest import BuildOptions
from ..config.socs import Soc


def config_for(options: BuildOptions, soc: Soc, graph_names: Sequence[str]) -> dict[str, Any]:
    graph = {
        "graph_names": list(graph_names),
        "O": options.o,
        "vtcm_mb": options.vtcm_mb,
        "hvx_threads": options.hvx_threads,
        "finalize_config": {"P": options.p} if options.p else None,
    }
    return {
        "graphs": [{key: value for key, value in graph.items() if value is not None}],
        "devices": [{"soc_model": soc.model, "dsp_arch": f"v{soc.arch}"}],
    }
