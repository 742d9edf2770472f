"""What a context binary states about itself, read through the vendor's API. None means that it does not say."""

from pathlib import Path

import msgspec

from ..config.sdk import INSTALL_HINT, Sdk
from ..errors import UsageError
from ..host import child
from ..host.cache import Cache, key_of
from ..host.digests import file_digest
from ..wording import counted, some
from .tensors import TensorSpec
from .tool_digests import tools_digest
from .zip_files import is_dlc


class GraphInfo(msgspec.Struct, frozen=True):
    """What a context binary states about one of its graphs: its tensors, its build options and its memory."""

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    o: int | None = None
    vtcm_mb: int | None = None
    hvx_threads: int | None = None
    spill_fill_bytes: int | None = None
    io_bytes: int | None = None
    op_data_bytes: int | None = None
    weights_bytes: int | None = None
    """The size of the weights that are the graph's own."""
    shared_weights_bytes: int | None = None
    """The size of the whole context's shared weights. Each graph states it, so it is not to be added up."""


class BinaryInfo(msgspec.Struct, frozen=True):
    """What a context binary states about itself: its backend, its graphs, and the SDK and SoC of its build."""

    backend: int
    graphs: tuple[GraphInfo, ...]
    sdk_build: str | None = None
    soc_model: int | None = None
    arch: int | None = None
    other_ops: tuple[tuple[str, int], ...] = ()
    """The type and number of the ops that its container has outside all contexts."""

    @property
    def shares_weights(self) -> bool:
        """Whether it states that its graphs share weights."""
        return any(graph.shared_weights_bytes for graph in self.graphs)

    def describe_other_ops(self) -> str:
        """The ops outside all contexts in words, such as "3 ops outside QNN: 2 x ADD, TANH"."""
        total = sum(count for _, count in self.other_ops)
        kinds = [kind if count == 1 else f"{count:,} x {kind}" for kind, count in self.other_ops]
        return f"{counted(total, 'op')} outside QNN: {some(kinds)}"


def _likely_cause(path: Path) -> str:
    """A sentence on what a file probably is, if it is no context binary."""
    with path.open("rb") as file:
        head = file.read(262)
    if head[257:] == b"ustar":
        return "It is a tar archive, like the weights file that a converter writes."
    if head.startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer: run git lfs pull."
    if path.suffix.lower() != ".dlc" and is_dlc(path):
        return "It is a DLC: a model, which has to be built first, or the context of a multi-SoC EPContext model."
    if path.suffix.lower() in (".dlc", ".so"):
        return "It looks like a model, which has to be built first."
    return "It is truncated, damaged or another kind of file."


def _readers(sdk: Sdk) -> list[Path]:
    """The system libraries to try: the SDK's, and then the wheel's, since an old SDK may not read a newer binary."""
    sdks = dict.fromkeys(filter(None, [sdk, Sdk.of_wheel()]))
    libraries = [each.find_for_host("libQnnSystem.so") for each in sdks]
    return [library for library in libraries if library]


def _key(path: Path, sdk: Sdk, cache: Cache) -> str:
    return key_of(file_digest(path), tools_digest(_readers(sdk), cache))


def read_info(path: Path, sdk: Sdk, cache: Cache, shown: str | None = None) -> BinaryInfo:
    """What a context binary states, from the cache or else read in a child process.

    `shown` is what messages call a binary that came out of a container.
    """

    def inspect(folder: Path) -> BinaryInfo:
        libraries = _readers(sdk)
        if not libraries:
            raise UsageError(f"Reading {path} needs a libQnnSystem.so that runs on this host. {INSTALL_HINT}.")
        for library in libraries:
            try:
                reply = child.call({"action": "inspect", "system": str(library), "binary": str(path)}, timeout=120)
                return msgspec.convert(reply, BinaryInfo)
            except child.ChildError as error:
                failure = error
        if failure.step == "load":
            raise UsageError(f"Cannot read {path}: {failure}.")
        raise UsageError(f"{shown or path} is not a usable QNN context binary ({failure}). {_likely_cause(path)}")

    key = _key(path, sdk, cache)
    if not path.stat().st_size:
        raise UsageError(f"{shown or path} is empty, so it is not a QNN context binary.")
    _, info = cache.entry("info", key, BinaryInfo, inspect)
    return info


def remember_info(path: Path, info: BinaryInfo, sdk: Sdk, cache: Cache) -> None:
    """Cache what the compiler has already read back from a binary, which spares `read_info` a process."""
    cache.entry("info", _key(path, sdk, cache), BinaryInfo, lambda folder: info)
