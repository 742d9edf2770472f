"""The models, binaries and tensors in the folder that `qnnval reduce` writes, each with the words that list it."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from ..artifacts.manifest import HTP_CONFIG, Twin
from ..artifacts.programs import Program
from ..artifacts.tensors import Array, file_name
from ..backends.protocol import Build
from ..checks.reduction.contest import Contest, Party
from ..checks.reduction.extras import EXTENSIONS
from ..checks.reduction.search import Reduction
from ..compile.htp_config import HtpConfig, wrapper_for

NATIVE_OUTPUT = "outputs/candidate.raw"


@dataclass(frozen=True)
class TicketFile:
    """One file of the folder, with the words that list it in the README."""

    name: str
    """Relative to the folder."""
    description: str
    content: bytes | Path


@dataclass(frozen=True)
class TicketSide:
    """The baseline or the candidate, with the build that showed the difference and the names of its files."""

    party: Party
    build: Build
    found: Reduction

    @property
    def role(self) -> str:
        return self.party.role

    @property
    def binary(self) -> str:
        return f"{self.role}.bin"

    @property
    def twins(self) -> list[str]:
        """The file names of its twins. The first has no number."""
        return [f"{self.role}.layers{number or ''}.bin" for number in range(len(self.build.twins))]

    @property
    def wrapper(self) -> str:
        """The name of the file that points the SDK's tools at its HTP config."""
        return f"{self.role}.wrapper.json"

    @property
    def program(self) -> Program:
        """The binary or the twin that gives the tensor where the difference starts."""
        return self.found.showing.program(self.build)

    @property
    def program_file(self) -> str:
        """The file name of `program`."""
        for name, twin in zip(self.twins, self.build.twins, strict=True):
            if twin is self.program:
                return name
        return self.binary

    @property
    def input_order(self) -> list[int]:
        """The numbers of the raw files as that program takes them, because qnn-net-run goes by position."""
        names = list(_raw_inputs(self.found))
        return [names.index(spec.name) for spec in self.program.graph.inputs]

    @property
    def input_list(self) -> str:
        """The name of its input list. Only a side that takes the inputs in another order has one of its own."""
        return "input_list.txt" if self.input_order == sorted(self.input_order) else f"{self.role}.input_list.txt"

    @property
    def config(self) -> HtpConfig | None:
        """The HTP config that builds this graph, or None if that is not known."""
        manifest, graph = self.build.manifest, self.build.shipped.graph.name
        if not manifest:
            return None
        if manifest.extras_digest and not (self.party.extras.config.path or self.found.models):
            return None
        own = self.party.extras.for_graph(self.party.build.shipped.graph.name, graph)
        chip = self.build.backend.site.device.chip
        return replace(own, content=own.varied(manifest.options, chip, {graph: graph}))


def sides_of(contest: Contest, found: Reduction) -> list[TicketSide]:
    """The sides of a ticket, with the candidate last."""
    pairs = zip(contest.parties, found.showing.builds, strict=True)
    return [TicketSide(party, build, found) for party, build in pairs]


def model_name(found: Reduction, role: str) -> str:
    """The file name of a role's cut. One file serves all roles whose cuts are the same."""
    own = found.models[role].path
    candidates = found.models["candidate"].path
    return "model.onnx" if own.read_bytes() == candidates.read_bytes() else f"{role}.onnx"


def _raw_inputs(found: Reduction) -> dict[str, Path]:
    """The files of the inputs by name, in the order of the candidate's program."""
    program = found.showing.program(found.showing.builds[-1])
    return {spec.name: found.input_set.files[spec.name] for spec in program.graph.inputs}


def _npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _npz(arrays: Mapping[str, Array]) -> bytes:
    """The bytes of an .npz file. np.savez would take a tensor that is called `file` for its own argument."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy(array))
    return file.getvalue()


def _files_of_side(side: TicketSide) -> Iterator[TicketFile]:
    build, role, config = side.build, side.role, side.config
    yield TicketFile(side.binary, f"the {role}'s context binary", build.shipped.path)
    for name, twin in zip(side.twins, build.twins, strict=True):
        yield TicketFile(name, "the same build, which also outputs intermediate tensors", twin.path)
    if build.manifest:
        twins = tuple(Twin(name, twin.sha256) for name, twin in zip(side.twins, build.twins, strict=True))
        manifest = msgspec.structs.replace(build.manifest, twins=twins, source=None)
        description = "its options, hashes and estimates, its ops, and the names of their nodes and tensors"
        yield TicketFile(f"{side.binary}.json", description, manifest.encode())
    if config:
        name = f"{role}.{HTP_CONFIG}"
        yield TicketFile(name, "its HTP config", json.dumps(config.content, indent=2).encode())
        wrapper = wrapper_for(EXTENSIONS, name, config.wrapper)
        yield TicketFile(side.wrapper, "what points the SDK's tools at that config", wrapper.encode())
    listed = " ".join(f"raw/{number}.raw" for number in side.input_order)
    yield TicketFile(side.input_list, "the raw inputs, as qnn-net-run takes them", f"{listed}\n".encode())


def _tensor_files(contest: Contest, found: Reduction) -> Iterator[TicketFile]:
    yield TicketFile("inputs.npz", "the inputs", _npz(found.inputs))
    for number, (name, file) in enumerate(_raw_inputs(found).items()):
        yield TicketFile(f"raw/{number}.raw", f"the input {name!r}, in its native type", file)
    for name, array in found.layer_inputs.items():
        description = "a tensor that reaches the first layer that differs"
        yield TicketFile(f"layer_inputs/{file_name(name)}.npy", description, _npy(array))
    for role, array in found.outputs.items():
        yield TicketFile(f"outputs/{role}.npy", f"what the {role} gives for {found.showing.layers[0]!r}", _npy(array))
    if contest.reference:
        yield TicketFile(NATIVE_OUTPUT, "the candidate's values in their native type", found.native_output)


def data_files(contest: Contest, found: Reduction) -> list[TicketFile]:
    """The ticket's models, binaries, configs and tensors."""
    files = []
    for role, (path, _) in found.models.items():
        files.append(TicketFile(model_name(found, role), "the nodes that show it, cut out of a larger model", path))
    for side in sides_of(contest, found):
        files += _files_of_side(side)
    files += _tensor_files(contest, found)
    return list({file.name: file for file in files}.values())  # the sides may share a model and an input list
