"""Finding the context binaries in a file, and one graph among them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..config.sdk import Sdk
from ..errors import UsageError
from ..host.cache import Cache
from ..wording import did_you_mean, some
from .info import BinaryInfo, GraphInfo, read_info
from .onnx_files import ep_contexts


class Contained(NamedTuple):
    """One context binary, which is the file itself or a part of it."""

    node: str | None
    """What its container calls it, such as the name of an EPContext node."""
    file: Path
    info: BinaryInfo


def contexts_in(path: Path, sdk: Sdk, cache: Cache) -> list[Contained]:
    if path.is_dir():
        raise UsageError(f"{path} is a folder, not a context binary.")
    files = ep_contexts(path, cache).items() if path.suffix.lower() == ".onnx" else [(None, path)]
    return [Contained(node, file, read_info(file, sdk, cache)) for node, file in files]


def pick_graph(
    path: Path, contexts: Sequence[Contained], wanted: str | None, or_only: bool = False
) -> tuple[Path, BinaryInfo, GraphInfo]:
    """By a graph's name or its EPContext node's. With `or_only`, a file's only graph serves whatever its name."""
    graphs = [(node, file, info, graph) for node, file, info in contexts for graph in info.graphs]
    names = [graph.name for *_, graph in graphs]
    if wanted is not None and not (or_only and len(graphs) == 1):
        graphs = [g for g in graphs if g[3].name == wanted] or [g for g in graphs if g[0] == wanted]
        if not graphs:
            raise UsageError(f"{path} has no graph {wanted!r}. {did_you_mean(wanted, names)}")
    if len(graphs) != 1:
        raise UsageError(f"{path} holds {len(graphs)} graphs: {some(names, 12)}. Pick one with graph= or --graph.")
    return graphs[0][1:]


def other_graphs(contexts: Sequence[Contained], file: Path, picked: str) -> tuple[str, ...]:
    """The graphs besides the one that was picked, as a message names them."""
    return tuple(
        repr(graph.name) + (f" (context {node!r})" if node not in (None, graph.name) and len(contexts) > 1 else "")
        for node, theirs, info in contexts
        for graph in info.graphs
        if (theirs, graph.name) != (file, picked)
    )
