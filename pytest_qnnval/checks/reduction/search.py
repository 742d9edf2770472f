"""Finding the smallest cut of a model that still shows a failed check's difference."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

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


@dataclass
class Reduction:
    """What shows the difference: a cut or, failing that, the whole binaries."""

    showing: Showing
    layer: str
    """Where it starts in the whole model."""
    input_set: InputSet
    inputs: dict[str, Array]
    models: dict[str, tuple[Path, CutFacts]] = field(default_factory=dict)
    """By role: the candidate's cut, and the baseline's or the reference's."""
    why_whole: str | None = None
    is_unfinished: bool = False
    """Whether there was a source to cut, and no cut showed the difference."""
    refusal: str | None = None
    """Why a cut could not be run. It may name the user's files and devices, so it stays out of the ticket."""
    layer_inputs: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    native_output: bytes = b""
    """The candidate's, as the device gave it."""


def _outputs(contest: Contest, party: Party, build: Build, program: Program, input_set: InputSet) -> Tensors:
    files = contest.context.executor(build, party.runtime).outputs(program, [input_set], pull_everything).files
    return {spec.name: (spec, files[0, spec.name]) for spec in program.graph.outputs}


def _tensors(contest: Contest, party: Party, build: Build, input_set: InputSet) -> Tensors:
    found = {spec.name: (spec, input_set.files[spec.name]) for spec in build.shipped.graph.inputs}
    for program in (build.shipped, *build.twins):
        found.update(_outputs(contest, party, build, program, input_set))
    return found


def _array(tensors: Tensors, name: str) -> Array:
    spec, file = tensors[name]
    return to_array(spec, file.read_bytes())


def _widening(cutter: Cutter, origins: list[str]) -> Iterator[tuple[str, set[str]]]:
    """Each origin alone, and then the first with twice as many layers before it each time, up to all of them."""
    traced = cutter.traced
    feeding = nearest_ancestors(cutter.build.notes.ops, traced)

    def grown(inside: set[str]) -> set[str]:
        """With the layers that only copy a tensor of these, and those from which that is copied."""
        pending = list(inside)
        while pending:
            name = pending.pop()
            for each in feeding[name]:
                is_copy = each in feeding and not set(traced[each].names).isdisjoint(traced[name].names)
                if is_copy and each not in inside:
                    inside = inside | {each}
                    pending.append(each)
        return inside

    def readers(name: str) -> Iterator[str]:
        """A layer without a tensor of its own is inside the piece of the next that has one."""
        reached = nearest_ancestors(cutter.build.notes.ops, {name, *traced})
        return (each for each in traced if each == name or name in reached.get(each, ()))

    lasts = list(dict.fromkeys(filter(None, (next(readers(name), None) for name in origins[:_ORIGINS_TRIED_ALONE]))))
    yield from ((last, grown({last})) for last in lasts)
    inside, steps = grown(set(lasts[:1])), 1
    while True:
        before = inside
        for _ in range(steps):
            inside = grown(inside | {each for name in inside for each in feeding[name] if each in feeding})
        if inside == before:
            return
        yield lasts[0], inside
        steps *= 2


def _try_cut(
    contest: Contest, cutters: list[Cutter], last: str, inside: set[str], end: str | None = None
) -> Reduction | None:
    (folder := contest.context.folders.scratch / secrets.token_hex(8)).mkdir(parents=True)
    sources = [
        (party.role, cutter, Path(cutter.source.path)) for party, cutter in zip(contest.parties, cutters, strict=True)
    ]
    sources += [("reference", cutters[0], contest.reference)] if contest.reference else []
    if not all(last in cutter.traced for cutter in cutters):
        raise UsageError("the two builds do not both have that layer.")
    models, fed = {}, []
    for role, cutter, source in sources:
        facts = cutter.cut(source, last, inside, folder / f"{role}.onnx", end)
        models[role] = (folder / f"{role}.onnx", facts)
        fed.append(cutter.inputs(facts, last, inside))
    if len({tuple((name, array.dtype, array.tobytes()) for name, array in each.items()) for each in fed}) > 1:
        raise UsageError("the cuts of the two models take different inputs.")
    with_twins = bool(contest.reference) or min(len(inside), len(models["candidate"][1].ops)) > 1
    builds = [contest.build(party, models[party.role][0], with_twins) for party in contest.parties]
    (input_set,) = read_inputs(contest.context, fed[0], *builds)
    reference, output = models.get("reference", [None])[0], builds[0].shipped.graph.outputs[0].name
    showing = contest.run(builds, input_set, reference, output)
    return Reduction(showing, last, input_set, fed[0], models) if showing else None


def _trimmed(contest: Contest, cutters: list[Cutter], found: Reduction) -> Reduction:
    """One float layer may be several ONNX ops, such as a MatMul and its bias, of which the first may be enough."""
    facts = found.models["candidate"][1]
    is_float = not any(kind.endswith("uantizeLinear") for kind, _ in facts.nodes)
    for end in facts.inner[:1] if is_float else ():
        with suppress(UsageError, BuildError, CheckFailed):
            return _try_cut(contest, cutters, found.layer, {found.layer}, end) or found
    return found


def _search(contest: Contest, whole: Reduction, tensors: Tensors, time_limit_s: float) -> Reduction:
    context, deadline, tried = contest.context, time.monotonic() + time_limit_s, 0
    as_floats = contest.reference is not None  # a float reference has no integers to begin with
    cutters = [Cutter(context, each.build, each.source, tensors, as_floats) for each in contest.parties if each.source]
    ending = "only the whole model shows it"
    for last, inside in _widening(cutters[-1], whole.showing.layers):
        if tried and time.monotonic() > deadline:
            ending = f"the time limit of {time_limit_s:g} s was reached, and so far {ending}"
            break
        context.progress(f"cut {tried + 1}: {counted(len(inside), 'layer')}, up to {last}")
        try:
            if found := _try_cut(contest, cutters, last, inside):
                found = _trimmed(contest, cutters, found) if len(inside) == 1 else found
                if (facts := found.models["candidate"][1]).is_whole and len(facts.ops) > 1:
                    break
                return found
        except (UsageError, BuildError, CheckFailed) as error:
            whole.refusal = str(error)
        tried += 1
    refusal = "; one could not be run" if whole.refusal else ""
    attempts = f" ({counted(tried, 'cut')} did not{refusal})" if tried else ""
    whole.why_whole, whole.is_unfinished = ending + attempts, True
    return whole


def _add_outputs(contest: Contest, found: Reduction) -> None:
    layer, builds = found.showing.layers[0], found.showing.builds
    for party, build in zip(contest.parties, builds, strict=True):
        tensors = _outputs(contest, party, build, found.showing.program(build), found.input_set)
        found.native_output = tensors[layer][1].read_bytes()
        found.outputs[party.role] = real_tensor(*tensors[layer]) if contest.reference else _array(tensors, layer)
    if contest.reference:
        path = found.models["reference"][0] if found.models else contest.reference
        found.outputs["reference"] = from_onnx(contest.context, path, builds[0], [found.input_set]).values(
            0, layer, True
        )


def reduce_case(contest: Contest, folder: Path, time_limit_s: float) -> Reduction:
    """`folder` is the case's, with the input that failed."""
    case, first, scratch = contest.case, contest.parties[0], contest.context.folders.scratch
    scratch.mkdir(parents=True, exist_ok=True)
    files = {name: folder / str(number) for number, name in enumerate(case.inputs)}
    for number, file in enumerate(files.values()):
        sha256 = case.input_sha256[number] if case.input_sha256 else None
        contest.recorded.require(file, sha256, "the input that failed")
    input_set = InputSet(case.input, {name: shutil.copyfile(f, scratch / file_digest(f)) for name, f in files.items()})
    showing = contest.run([party.build for party in contest.parties], input_set, contest.reference, case.layer)
    if showing is None:
        raise CheckFailed(
            f"The difference did not show when the whole model ran again on {case.input}, {contest.context.place}. "
            "It may be rare, or belong to another device or runtime."
            + "".join(f" Also, {caveat}." for caveat in contest.recorded.caveats),
            Verdict.INCONCLUSIVE,
        )
    tensors, layer = _tensors(contest, first, first.build, input_set), showing.layers[0]
    found = Reduction(showing, layer, input_set, {name: _array(tensors, name) for name in files})
    found.why_whole = next((party.why_no_cut for party in contest.parties if party.why_no_cut), None)
    if not found.why_whole:
        found = _search(contest, found, tensors, time_limit_s)
    if not found.models:
        feeding = nearest_ancestors(first.build.notes.ops, tensors).get(layer, ())
        found.layer_inputs = {name: _array(tensors, name) for name in feeding}
    _add_outputs(contest, found)
    contest.recorded.require_still_the_same()
    return found
