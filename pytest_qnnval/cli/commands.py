"""The commands that build or run something. Each returns the verdict that the process exits with."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec

from ..artifacts.builds import Loader
from ..artifacts.declarations import Binary, Model, Recipe
from ..artifacts.manifest import read_manifest
from ..bench.lab import Lab
from ..bench.visit import Visit
from ..checks.bit_accuracy import check_bit_accuracy
from ..checks.doctor import Step, examine
from ..checks.folders import compare_folders
from ..checks.latency import Timing, check_latency
from ..checks.outputs import run_to_folder
from ..checks.sweep import run_sweep
from ..checks.upgrade import check_upgrade, old_build
from ..compile.builder import Builder
from ..compile.export import export
from ..compile.shipped import recipe_like
from ..config.p_points import parse_p_list
from ..config.settings import Choice
from ..config.socs import find_soc
from ..errors import BuildError, CheckFailed, UsageError, Verdict, worst
from ..host.digests import file_digest
from ..host.files import as_path, locate
from ..reports.binary import binary_lines, estimate_lines
from ..wording import counted, did_you_mean
from .session import only_choice, open_lab, print_json, progress, settings_of, visit_devices


def _model(arguments: Namespace) -> Model:
    return Model(
        arguments.model,
        inputs=getattr(arguments, "inputs", None),
        name=arguments.name,
        vtcm_mb=arguments.vtcm_mb,
        hvx_threads=arguments.hvx_threads,
        htp_config=arguments.htp_config,
        op_packages=arguments.op_packages or (),
    )


def _plan(arguments: Namespace) -> dict[str, Any] | None:
    pairs = [item.partition("=") for item in (arguments.plan or "").split(",") if item.strip()]
    return {key.strip(): value.strip() for key, _, value in pairs} or None


def _timing(arguments: Namespace) -> Timing:
    given = {
        field.name: value for field in fields(Timing) if (value := getattr(arguments, field.name, None)) is not None
    }
    return Timing(**{**given, "plan": _plan(arguments)})


def inspect(arguments: Namespace) -> Verdict:
    settings = settings_of(arguments)
    path = locate(arguments.binary, [Path.cwd()], "binary")
    contexts = Loader(settings.build_sdk(), settings.cache, []).contexts(path)
    manifest = read_manifest(path)
    if manifest and manifest.sha256 != file_digest(path):
        manifest = None
    described = []
    for node, _, info in contexts:
        if graphs := tuple(graph for graph in info.graphs if arguments.graph in (None, graph.name, node or graph.name)):
            described.append((node, msgspec.structs.replace(info, graphs=graphs)))
    if not described:
        names = [graph.name for *_, info in contexts for graph in info.graphs]
        raise UsageError(f"{path} has no graph {arguments.graph!r}. {did_you_mean(arguments.graph or '', names)}")
    if arguments.json:
        p = manifest.options.p if manifest else None
        print_json({"contexts": [{"node": node, "p": p, **msgspec.structs.asdict(info)} for node, info in described]})
    for node, info in [] if arguments.json else described:
        print(*([f"context {node}"] if node else []), *binary_lines(info, manifest), sep="\n")
    return Verdict.PASS


def build(arguments: Namespace) -> Verdict:
    settings, output = settings_of(arguments), as_path(arguments.output)
    if output.suffix.lower() in (".onnx", ".dlc", ".so"):
        raise UsageError(f"{output} is named like a model, and will not be overwritten. Name the output OUT.bin.")
    soc = find_soc(arguments.soc) if arguments.soc else only_choice(settings, arguments).members[0].chip
    layers = False if arguments.layers is None else tuple(arguments.layers) or True
    with progress() as tell:
        builder = Builder(settings, settings.build_sdk(), soc, [Path.cwd()], tell)
        written = export(builder.build(Recipe(_model(arguments), arguments.p, arguments.o, layers)), output)
    manifest = read_manifest(output)
    assert manifest
    if arguments.json:
        print_json({"files": written, "manifest": manifest})
    else:
        estimates = (line for notes in manifest.graphs.values() for line in estimate_lines(notes.estimate))
        print(*(f"wrote {path}" for path in written), *estimates, sep="\n")
    return Verdict.PASS


def run(arguments: Namespace) -> Verdict:
    def work(visit: Visit) -> Verdict:
        context, folder = visit.context, as_path(arguments.output)
        binary = Binary(arguments.binary, graph=arguments.graph)
        ran = visit.record(lambda: run_to_folder(context, binary, arguments.inputs, folder), asserted=False)
        assert ran.setup
        inputs, tensors = ran.setup.input_count, len(ran.hashes["outputs"])
        if not arguments.json:
            print(f"wrote {counted(tensors, 'tensor')} for {counted(inputs, 'input')} to {folder}, {context.place}")
            print(*(f"warning: {warning}\n" for warning in ran.warnings), sep="", end="")
        return Verdict.PASS

    return visit_devices(arguments, arguments.binary, work, just_one=True)


def compare(arguments: Namespace) -> Verdict:
    baseline, candidate = as_path(arguments.baseline), as_path(arguments.candidate)
    if arguments.outputs_only and (arguments.baseline_layers or arguments.candidate_layers):
        raise UsageError("--outputs-only compares no layers, so it cannot be given together with twins.")

    def folders(visit: Visit) -> None:
        if visit.lab.settings.require_hardware:
            raise CheckFailed("Hardware is required, and result folders cannot show where they were run.")
        visit.record(lambda: compare_folders(baseline, candidate, visit.evidence))

    def binaries(visit: Visit) -> None:
        old = Binary(baseline, layers=arguments.baseline_layers, graph=arguments.graph)
        new = Binary(candidate, layers=arguments.candidate_layers, graph=arguments.graph)
        layers = not arguments.outputs_only
        visit.record(lambda: check_bit_accuracy(visit.context, new, old, arguments.inputs, layers, arguments.repeats))

    if baseline.is_dir() and candidate.is_dir():
        return visit_devices(arguments, arguments.candidate, folders, needs_device=False)
    return visit_devices(arguments, arguments.candidate, binaries)


def measure(arguments: Namespace) -> Verdict:
    timing = _timing(arguments)

    def work(visit: Visit) -> Verdict | None:
        binary = Binary(arguments.binary, graph=arguments.graph)
        result = visit.record(lambda: check_latency(visit.context, binary, timing), asserted=timing.has_budget)
        # Without a budget nothing was asked but a measurement, and an estimate is not one.
        return Verdict.PASS if result.source == "measured" and not timing.has_budget else result.verdict

    return visit_devices(arguments, arguments.binary, work)


def sweep(arguments: Namespace) -> Verdict:
    def work(visit: Visit) -> None:
        points = None if arguments.p is None else parse_p_list(arguments.p, visit.lab.settings.p_points)
        visit.record(
            lambda: run_sweep(visit.context, _model(arguments), points, arguments.max_ddr_mb, _plan(arguments))
        )

    return visit_devices(arguments, arguments.model, work)


def upgrade(arguments: Namespace) -> Verdict:
    model, timing, layers = _model(arguments), _timing(arguments), not arguments.outputs_only
    shipped = (
        Binary(arguments.shipped, layers=arguments.shipped_layers, graph=arguments.graph) if arguments.shipped else None
    )

    def work(visit: Visit) -> None:
        context = visit.context
        old_sdk = context.settings.sdk(arguments.old_sdk)
        recipe, warnings = (
            recipe_like(context.load(shipped), context.builder(), model, arguments.p, layers)
            if shipped
            else (Recipe(model, arguments.p or 0, None, layers, arguments.graph), [])
        )
        old = old_build(context, old_sdk, recipe, shipped)
        with suppress(BuildError), visit.noting_errors():  # a pinned P that no longer builds is a reason to sweep
            binary = context.builder().build(recipe)
            new = context.load(binary, layers)
            visit.record(lambda: check_upgrade(context, old_sdk, old, new, context.samples(None, new)))
            visit.results[-1].warnings += warnings
            if recipe.p:
                visit.record(lambda: check_bit_accuracy(context, binary, None, None, layers, 1))
            if timing.has_budget:
                visit.record(lambda: check_latency(context, binary, timing))
        if arguments.sweep:
            plan = {key: value for key, value in (timing.plan or {}).items() if key != "launches"}
            visit.record(lambda: run_sweep(context, recipe.model, None, arguments.max_ddr_mb, plan), asserted=False)

    return visit_devices(arguments, arguments.model, work)


def doctor(arguments: Namespace) -> Verdict:
    found: dict[str, list[Step]] = {}
    with open_lab(arguments) as lab:
        names = (
            [member.name for choice in lab.settings.select(arguments.device) for member in choice.members]
            if arguments.device
            else lab.settings.device_names
        )
        for name in names:
            found[name] = _examine(lab, name)
            if not arguments.json:
                marks = {Verdict.PASS: "ok", Verdict.NOT_JUDGED: "not checked"}
                lines = (f"  {marks.get(step.verdict, 'PROBLEM'):8}{step.name}: {step.text}" for step in found[name])
                print(name, *lines, sep="\n", flush=True)
    if arguments.json:
        print_json(found)
    return worst(step.verdict for steps in found.values() for step in steps)


def _examine(lab: Lab, name: str) -> list[Step]:
    try:
        visit = Visit(lab, Choice(name, (lab.settings.device(name),)), "qnnval doctor", [Path.cwd()])
    except UsageError as error:
        return [Step("configuration", error.verdict, str(error))]
    try:
        return list(examine(lambda: visit.context))
    finally:
        visit.close()
