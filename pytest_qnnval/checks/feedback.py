"""Telling whether a test gives a binary's outputs back to it as inputs."""

import hashlib
from collections.abc import Mapping, Sequence

from ..artifacts.inputs import InputSet
from ..artifacts.tensors import Array

_KEPT_INFERENCES = 64


class GivenOutputs:
    """The tensors that `qnn.run` has given to one test, by their hashes."""

    def __init__(self) -> None:
        self._hashes: set[str] = set()

    def keep(self, inferences: Sequence[Mapping[str, Array]]) -> None:
        """Remember a run's outputs. A step of a loop is a small run, so the last few inferences of each are enough."""
        for outputs in inferences[-_KEPT_INFERENCES:]:
            for tensor in outputs.values():
                if tensor.any():  # an input of zeros can come from anywhere
                    self._hashes.add(hashlib.sha256(tensor.tobytes()).hexdigest())

    def feed(self, input_sets: Sequence[InputSet]) -> bool:
        """Whether a remembered output is, byte for byte, among these inputs."""
        hashes: set[str] = set()
        for input_set in input_sets:
            hashes.update(file.name for file in input_set.files.values())  # each file is named by its hash
        return not hashes.isdisjoint(self._hashes)
