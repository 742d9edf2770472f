"""Checking what a runner returned, and turning it into plain Python values that a record can hold."""

import hashlib
import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..scalars import plain
from ..targets.files import RemoteFile
from ..wording import counted, some
from .protocol import Job, Launch

_LARGEST = 1e18  # far beyond any duration or count, and far from overflowing a sum or a square


class BadReturn(Exception):
    """A runner returned something that cannot be used. The text finishes the sentence "The runner ..."."""


def _wrong(what: str, value: Any, wanted: str) -> BadReturn:
    return BadReturn(f"gave {reprlib.repr(value)} as {what}, which must be {wanted}")


def text(value: Any, what: str) -> str:
    """A runner's value as a plain string. Raise `BadReturn`, which calls it `what`, if it is not text."""
    if not isinstance(value, str):
        raise _wrong(what, value, "text")
    return value.encode(errors="replace").decode()  # JSON can hold neither a lone surrogate nor a subclass


def _amount(value: Any, what: str) -> float:
    number = plain(value)
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < _LARGEST:
        raise _wrong(what, value, "a finite number, not below 0")
    return float(number)


def _whole(value: Any, what: str) -> int:
    if not _amount(value, what).is_integer():
        raise _wrong(what, value, "a whole number")
    return int(value)


def _items(value: Any, what: str) -> Sequence[Any]:
    if value is None:
        return ()
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(items, str | bytes) or not isinstance(items, Sequence):
        raise _wrong(what, value, "a list")
    return items


def _by_name(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise _wrong(what, value, "a mapping by name")
    return {text(name, f"a name in {what}"): item for name, item in value.items()}


def _durations(value: Any, what: str) -> list[float]:
    return [_amount(item, f"an item of {what}") for item in _items(value, what)]


def verified(launch: Any, job: Job, algorithm: str) -> Launch:
    """Return a launch in plain values, or raise `BadReturn` unless it is a whole answer to the job.

    `algorithm` is that of the target's hashes.
    """
    if not isinstance(launch, Launch):
        raise _wrong("its result", launch, "a Launch")
    completed = _whole(launch.completed, "completed")
    if completed < job.count or (completed > job.count and not job.seconds):
        raise BadReturn(f"exited with 0 after {completed} of {job.count} inferences")
    cycles = {} if launch.op_cycles is None else _by_name(launch.op_cycles, "op_cycles")
    return Launch(
        completed=completed,
        outputs=_outputs(_items(launch.outputs, "outputs"), job, algorithm) if job.keep_outputs else [],
        execute_us=_durations(launch.execute_us, "execute_us"),
        accelerator_us=_durations(launch.accelerator_us, "accelerator_us"),
        load_us=None if launch.load_us is None else _amount(launch.load_us, "load_us"),
        op_cycles={name: round(_amount(count, f"op_cycles[{name!r}]")) for name, count in cycles.items()},
        runtime_build=None if launch.runtime_build is None else text(launch.runtime_build, "runtime_build"),
        log=text(launch.log, "log"),
    )


def _outputs(given: Sequence[Any], job: Job, algorithm: str) -> list[dict[str, RemoteFile]]:
    """The output files, if each input has exactly the graph's outputs, with their sizes and well-formed digests."""
    sizes = {spec.name: spec.nbytes for spec in job.program.graph.outputs}
    hex_digits = 2 * hashlib.new(algorithm, usedforsecurity=False).digest_size
    digest = re.compile(f"[0-9a-f]{{{hex_digits}}}")
    but = "exited with 0, but"

    def checked(file: Any, expected_size: int, what: str) -> RemoteFile:
        if not (isinstance(file, RemoteFile) and isinstance(file.folder, str) and isinstance(file.path, str)):
            raise _wrong(what, file, "a RemoteFile whose folder and path are text")
        size = _whole(file.size, f"the size of {what}")
        if size != expected_size:
            raise BadReturn(f"{but} {what} has {size:,} bytes, not {expected_size:,}")
        if not (isinstance(file.digest, str) and digest.fullmatch(file.digest)):
            raise _wrong(f"the digest of {what}", file.digest, f"its {algorithm} in lower-case hex")
        if type(file.size) is int and type(file.digest) is str:
            return file
        return replace(file, size=size, digest=str(file.digest))

    if len(given) != len(job.inputs):
        raise BadReturn(f"{but} left results for {len(given)} of {counted(len(job.inputs), 'input')}")
    outputs = []
    for input_set, of_one_input in zip(job.inputs, given, strict=True):
        files = _by_name(of_one_input, "an item of outputs")
        missing = [name for name in sizes if name not in files]
        if missing:
            raise BadReturn(f"{but} the output {some(missing)} is missing for {input_set.label}")
        extra = [name for name in files if name not in sizes]
        if extra:
            raise BadReturn(f"{but} gave the output {some(extra)}, which the graph does not have")
        for name, file in files.items():
            files[name] = checked(file, sizes[name], f"the output {name!r} for {input_set.label}")
        outputs.append(files)
    return outputs
