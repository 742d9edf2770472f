"""Hashes of the libraries and tools that make what is cached. A patched one states the same version as before."""

import functools
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..config.sdk import Sdk
from ..host.cache import Cache, key_of
from ..host.digests import file_digest, file_identity

HTP_LIBRARIES = ("libQnnHtp.so", "libHtpPrepare.so", "libQnnHtpPrepare.so", "libQnnSystem.so")
_WORTH_REMEMBERING_BYTES = 1 << 20
_WORTH_A_THREAD_BYTES = 1 << 25
_CLOCK_TICK_SECONDS = 2  # on the coarsest file systems, a second change within this leaves the same dates


def sdk_digest(sdk: Sdk, names: Iterable[str], cache: Cache) -> str:
    """A hash of those of the named files that the SDK has for this host, and of the C++ runtime that they load."""
    present = list(filter(None, map(sdk.find_for_host, names)))
    return tools_digest([*present, *sdk.companions()], cache)


def tools_digest(paths: Iterable[Path], cache: Cache) -> str:
    """A hash of files' names and contents, so that a copy elsewhere has the same.

    A large file is read once for all processes.
    """
    files = list(paths)
    large = [path for path in files if file_identity(path).size >= _WORTH_A_THREAD_BYTES]
    if len(large) > 1:
        # Hash these side by side first. The results are remembered, so the last line finds them.
        with ThreadPoolExecutor(len(large)) as pool:
            list(pool.map(lambda path: _digest(path, cache), large))
    return key_of([(path.name, _digest(path, cache)) for path in files])


def _digest(path: Path, cache: Cache) -> str:
    """A file's hash. That of a large file comes from the cache, unless the file has only just changed."""
    identity = file_identity(path)
    is_settled = abs(time.time() - identity.changed_ns / 1e9) > _CLOCK_TICK_SECONDS
    if identity.size >= _WORTH_REMEMBERING_BYTES and is_settled:
        return _remembered(path, key_of(str(path.resolve()), identity), cache)
    return file_digest(path)


@functools.lru_cache(maxsize=256)
def _remembered(path: Path, key: str, cache: Cache) -> str:
    return cache.entry("digests", key, str, lambda folder: file_digest(path))[1]
