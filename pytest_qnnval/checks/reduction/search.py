"""Finding the smallest cut of a model that still shows a failed check's difference."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...accuracy.locate import nearest_ancestors
from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...artifacts.tensors import Array, to_array
from ...backends.protocol import Build
from ...errors import BuildError, CheckFailed, UsageError, Verdict
from ...host.digests import file_digest
from ...runners.executor import pull_everything
from ...wording import counted
from ..accuracy.onnx_source import from_onnx
from ..accuracy.references import real_tensor
from ..inputs import read_inputs
from .contest import Contest, Party, Showing
from .cuts import CutFacts, Cutter, Tensors

_ORIGINS_TRIED_ALONE = 3


class Cut(NamedTuple):
    """An ONNX file that was cut out of a model."""

    path: Path
    facts: CutFacts


@dataclass
class Reduction:
    """What shows the difference: a cut or, failing that, the whole binaries."""

    showing: Showing
    layer: str
    """Where it starts in the whole model."""
    input_set: InputSet
    inputs: dict[str, Array]
    models: dict[str, Cut] = field(default_factory=dict)
    """By role: the candidate's cut, and the baseline's or the reference's."""
    why_whole: str | None = None
    """Why it is the whole binaries, if it is."""
    is_unfinished: bool = False
    """Whether there was a source to cut, and no cut showed the difference."""
    refusal: str | None = None
    """Why a cut could not be run. It may name the user's files and devices, so it stays out of the ticket."""
    layer_inputs: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    native_output: bytes = b""
    """The candidate's output, as the device gave it."""


def _outputs(contest: Contest, party: Party, build: Build, program: Program, input_set: InputSet) -> Tensors:
    """Run one program of a party's build, and pull all its outputs."""
    files = contest.context.executor(build, party.runtime).outputs(program, [input_set], pull_everything).files
    return {spec.name: (spec, files[0, spec.name]) for spec in program.graph.outputs}


def _tensors(contest: Contest, party: Party, build: Build, input_set: InputSet) -> Tensors:
    """Every input, layer and output of a build for one input."""
    found = {spec.name: (spec, input_set.files[spec.name]) for spec in build.shipped.graph.inputs}
    for program in (build.shipped, *build.twins):
        found.update(_outputs(contest, party, build, program, input_set))
    return found


def _array(tensors: Tensors, name: str) -> Array:
    spec, file = tensors[name]
    return to_array(spec, file.read_bytes())


def _widening(cutter: Cutter, origins: list[str]) -> Iterator[tuple[str, set[str]]]:
    """The cuts to try, smallest first, each as its last layer and all the layers inside it.

    First comes each origin alone, and then the first with twice as many layers before it each time, up to all of them.
    """
    ops, traced = cutter.build.notes.ops, cutter.traced
    feeding = nearest_ancestors(ops, traced)

    def layers_before(name: str) -> list[str]:
        """The nearest traced tensors that feed a layer, without the graph's inputs."""
        return [each for each in feeding[name] if each in feeding]

    def with_copies(layers: set[str]) -> set[str]:
        """These layers, and all those before them that hold the same ONNX tensor as one of them."""
        inside, pending = set(layers), list(layers)
        while pending:
            name = pending.pop()
            for each in layers_before(name):
                is_copy = not set(traced[each].names).isdisjoint(traced[name].names)
                if is_copy and each not in inside:
                    inside.add(each)
                    pending.append(each)
        return inside

    def first_traced_from(name: str) -> str | None:
        """The layer at which to cut for an origin. One without a tensor of its own is inside the next that has one."""
        reached = nearest_ancestors(ops, {name, *traced})
        return next((each for each in traced if each == name or name in reached.get(each, ())), None)

    lasts: list[str] = []
    for origin in origins[:_ORIGINS_TRIED_ALONE]:
        last = first_traced_from(origin)
        if last and last not in lasts:
            lasts.append(last)
    for last in lasts:
        yield last, with_copies({last})
    inside = with_copies(set(lasts[:1]))
    steps = 1
    while True:
        before = inside
        for _ in range(steps):
            parents: set[str] = set()
            for name in inside:
                parents.update(layers_before(name))
            inside = with_copies(inside | parents)
        if inside == before:
            return
        yield lasts[0], inside
        steps *= 2


def _fingerprint(inputs: dict[str, Array]) -> tuple[object, ...]:
    """Equal for inputs that have the same names, types and bytes, in the same order."""
    return tuple((name, array.dtype, array.tobytes()) for name, array in inputs.items())


def _try_cut(
    contest: Contest, cutters: list[Cutter], last: str, inside: set[str], end: str | None = None
) -> Reduction | None:
    """Cut the same layers out of each side's model, build the cuts and run them. None if no difference shows."""
    folder = contest.context.folders.scratch / secrets.token_hex(8)
    folder.mkdir(parents=True)
    sources = [
        (party.role, cutter, Path(cutter.source.path)) for party, cutter in zip(contest.parties, cutters, strict=True)
    ]
    if contest.reference:
        sources.append(("reference", cutters[0], contest.reference))
    if not all(last in cutter.traced for cutter in cutters):
        raise UsageError("the two builds do not both have that layer.")
    cuts, fed = {}, []
    for role, cutter, source in sources:
        file = folder / f"{role}.onnx"
        facts = cutter.cut(source, last, inside, file, end)
        cuts[role] = Cut(file, facts)
        fed.append(cutter.inputs(facts, last, inside))
    if len({_fingerprint(inputs) for inputs in fed}) > 1:
        raise UsageError("the cuts of the two models take different inputs.")
    has_inner_layers = len(inside) > 1 and len(cuts["candidate"].facts.ops) > 1
    with_twins = bool(contest.reference) or has_inner_layers
    builds = [contest.build(party, cuts[party.role].path, with_twins) for party in contest.parties]
    (input_set,) = read_inputs(contest.context, fed[0], *builds)
    reference = cuts["reference"].path if contest.reference else None
    showing = contest.run(builds, input_set, reference, builds[0].shipped.graph.outputs[0].name)
    if showing is None:
        return None
    return Reduction(showing, layer=last, input_set=input_set, inputs=fed[0], models=cuts)


def _trimmed(contest: Contest, cutters: list[Cutter], found: Reduction) -> Reduction:
    """A cut of one layer, shortened to its first ONNX op if that still shows the difference.

    One float layer may be several ONNX ops, such as a MatMul and its bias.
    """
    facts = found.models["candidate"].facts
    is_quantized = any(kind.endswith("uantizeLinear") for kind, _ in facts.nodes)
    if is_quantized or not facts.inner:
        return found
    with suppress(UsageError, BuildError, CheckFailed):
        return _try_cut(contest, cutters, found.layer, {found.layer}, facts.inner[0]) or found
    return found


def _search(contest: Contest, whole: Reduction, tensors: Tensors, time_limit_s: float) -> Reduction:
    """The first of ever wider cuts that shows the difference, or else `whole` with the reason why none did."""
    context = contest.context
    deadline = time.monotonic() + time_limit_s
    tried = 0
    as_floats = contest.reference is not None  # a float reference has no integers to begin with
    cutters = [Cutter(context, each.build, each.source, tensors, as_floats) for each in contest.parties if each.source]
    ending = "only the whole model shows it"
    for last, inside in _widening(cutters[-1], whole.showing.layers):
        if tried and time.monotonic() > deadline:
            ending = f"the time limit of {time_limit_s:g} s was reached, and so far {ending}"
            break
        context.progress(f"cut {tried + 1}: {counted(len(inside), 'layer')}, up to {last}")
        try:
            found = _try_cut(contest, cutters, last, inside)
            if found:
                if len(inside) == 1:
                    found = _trimmed(contest, cutters, found)
                facts = found.models["candidate"].facts
                if facts.is_whole and len(facts.ops) > 1:
                    break
                return found
        except (UsageError, BuildError, CheckFailed) as error:
            whole.refusal = str(error)
        tried += 1
    if tried:
        refusal = "; one could not be run" if whole.refusal else ""
        ending += f" ({counted(tried, 'cut')} did not{refusal})"
    whole.why_whole = ending
    whole.is_unfinished = True
    return whole


def _add_outputs(contest: Contest, found: Reduction) -> None:
    """Add to a reduction what each party, and the reference, gives for the layer that shows the difference."""
    layer, builds = found.showing.layers[0], found.showing.builds
    for party, build in zip(contest.parties, builds, strict=True):
        tensors = _outputs(contest, party, build, found.showing.program(build), found.input_set)
        spec, file = tensors[layer]
        found.native_output = file.read_bytes()
        found.outputs[party.role] = real_tensor(spec, file) if contest.reference else _array(tensors, layer)
    if contest.reference:
        path = found.models["reference"].path if found.models else contest.reference
        reference = from_onnx(contest.context, path, builds[0], [found.input_set])
        found.outputs["reference"] = reference.values(0, layer, True)


def _failed_input(contest: Contest, folder: Path) -> InputSet:
    """The input in a case's folder, verified and copied to files that are named by their hashes."""
    case, scratch = contest.case, contest.context.folders.scratch
    scratch.mkdir(parents=True, exist_ok=True)
    files = {name: folder / str(number) for number, name in enumerate(case.inputs)}
    for number, file in enumerate(files.values()):
        sha256 = case.input_sha256[number] if case.input_sha256 else None
        contest.recorded.require(file, sha256, "the input that failed")
    copies = {name: shutil.copyfile(file, scratch / file_digest(file)) for name, file in files.items()}
    return InputSet(case.input, copies)


def reduce_case(contest: Contest, folder: Path, time_limit_s: float) -> Reduction:
    """Run a failed check again, and find the smallest cut that still shows its difference.

    `folder` is the case's, with the input that failed. After `time_limit_s` no further cut is begun.
    """
    case, first = contest.case, contest.parties[0]
    input_set = _failed_input(contest, folder)
    showing = contest.run([party.build for party in contest.parties], input_set, contest.reference, case.layer)
    if showing is None:
        caveats = "".join(f" Also, {caveat}." for caveat in contest.recorded.caveats)
        raise CheckFailed(
            f"The difference did not show when the whole model ran again on {case.input}, {contest.context.place}. "
            f"It may be rare, or belong to another device or runtime.{caveats}",
            Verdict.INCONCLUSIVE,
        )
    tensors = _tensors(contest, first, first.build, input_set)
    layer = showing.layers[0]
    found = Reduction(showing, layer, input_set, {name: _array(tensors, name) for name in input_set.files})
    found.why_whole = next((party.why_no_cut for party in contest.parties if party.why_no_cut), None)
    if not found.why_whole:
        found = _search(contest, found, tensors, time_limit_s)
    if not found.models:
        feeding = nearest_ancestors(first.build.notes.ops, tensors).get(layer, ())
        found.layer_inputs = {name: _array(tensors, name) for name in feeding}
    _add_outputs(contest, found)
    contest.recorded.require_still_the_same()
    return found
