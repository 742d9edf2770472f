"""The commands that build or run something. Each returns the verdict that the process exits with."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from ..artifacts.declarations import Binary, Model, Recipe
from ..artifacts.manifest import read_manifest
from ..artifacts.unpacking import onnx_files_in
from ..config.device import DeviceConfig
from ..config.p_points import parse_p_list
from ..config.sdk import Sdk
from ..config.settings import DeviceGroup, Settings
from ..errors import UsageError, Verdict, worst
from ..host.files import as_path, locate
from ..records.lookup import Stored
from ..records.recorder import valid_text
from ..reports.binary import binary_fields, binary_lines, estimate_lines
from ..session.command_bench import CommandBench, Step, in_release_order
from ..session.host_work import build_to_file, inspect_binary, own_manifest
from ..session.reducing import pick_failure
from ..session.session import Session
from ..session.test_run import TestRun
from ..wording import counted, some
from .running import on_each_device, only_group, open_session, print_json, progress, settings_of

_BUDGETS = ("median_ms", "p99_ms", "first_ms", "load_ms", "max_ddr_mb")
_REGIME = ("timer", "soak_s", "background")


def _model(arguments: Namespace) -> Model:
    options = _given(arguments, "inputs", "name", "vtcm_mb", "hvx_threads", "htp_config", "op_packages", "encodings")
    options |= _given(arguments, "share_weights")
    return Model([arguments.model, *getattr(arguments, "more_models", ())], dims=_dims(arguments.dims or ()), **options)


def _dims(written: Sequence[str]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for item in filter(str.strip, ",".join(written).split(",")):
        name, _, size = map(str.strip, item.rpartition("="))
        if not (name and size.isdecimal() and len(size) < 10):
            raise UsageError(f"--dims takes sizes by name, such as batch_size=1,sequence_length=32, not {item!r}.")
        if dims.setdefault(name, int(size)) != int(size):
            raise UsageError(f"--dims gives {name!r} two sizes, {dims[name]} and {size}.")
    return dims


def _binary(path: str, graph: str | None, layers: list[str] | None = None) -> Binary | str:
    """A plain path is left to the backends, since it may be a model that runs as it is."""
    return Binary(path, layers=layers, graph=graph) if graph or layers else path


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _plan(arguments: Namespace) -> dict[str, Any] | None:
    pairs = [item.partition("=") for item in (arguments.plan or "").split(",") if item.strip()]
    return {key.strip(): value.strip() for key, _, value in pairs} or None


def _timing(arguments: Namespace) -> dict[str, Any]:
    return {**_given(arguments, "inputs", *_BUDGETS, *_REGIME), "plan": _plan(arguments)}


def inspect(arguments: Namespace) -> Verdict:
    path = locate(arguments.binary, [Path.cwd()], "binary")
    manifest, mismatch = own_manifest(path)
    if mismatch and not arguments.json:
        print(f"warning: {mismatch}")
    contexts = inspect_binary(settings_of(arguments), path, arguments.graph)
    if arguments.json:
        p = manifest.options.p if manifest else None
        described = [{"node": context.node, "p": p, **binary_fields(context.info)} for context in contexts]
        print_json({"contexts": described, **({"warning": mismatch} if mismatch else {})})
        return Verdict.PASS
    for context in contexts:
        if context.node:
            print(f"context {context.node}")
        print(*binary_lines(context.info, manifest), sep="\n")
    return Verdict.PASS


def build(arguments: Namespace) -> Verdict:
    settings, output = settings_of(arguments), as_path(arguments.output)
    if arguments.soc and not arguments.device:
        device = DeviceConfig(name=arguments.soc, transport="local", soc=arguments.soc)
    else:
        device = msgspec.structs.replace(only_group(settings, arguments).members[0], **_given(arguments, "soc"))
    layers = False if arguments.layers is None else tuple(arguments.layers) or True
    with progress() as tell:
        written = build_to_file(
            settings, device, Recipe(_model(arguments), arguments.p, arguments.o, layers), output, tell
        )
    manifest = read_manifest(output)
    assert manifest
    if arguments.json:
        print_json({"files": written, "manifest": manifest})
    else:
        estimates = (line for notes in manifest.graphs.values() for line in estimate_lines(notes.estimate))
        print(*(f"wrote {path}" for path in written), *estimates, sep="\n")
    return Verdict.PASS


def run(arguments: Namespace) -> Verdict:
    def work(qnn: CommandBench) -> Verdict:
        folder, device = as_path(arguments.output), qnn.device
        ran = qnn.write_outputs(_binary(arguments.binary, arguments.graph), arguments.inputs, folder)
        assert ran.setup
        if not arguments.json:
            covered = f"{counted(len(ran.hashes['outputs']), 'tensor')} for {counted(ran.setup.input_count, 'input')}"
            print(f"wrote {covered} to {folder}, on {device.name} ({device.soc}{', emulated' * device.emulated})")
            print(*(f"warning: {warning}\n" for warning in ran.warnings), sep="", end="")
        return Verdict.PASS

    return on_each_device(arguments, arguments.binary, work, just_one=True)


def compare(arguments: Namespace) -> Verdict:
    baseline, candidate = as_path(arguments.baseline), as_path(arguments.candidate)
    if arguments.outputs_only and (arguments.baseline_layers or arguments.candidate_layers):
        raise UsageError("--outputs-only compares no layers, so it cannot be given together with twins.")

    def folders(qnn: CommandBench) -> None:
        qnn.compare_folders(baseline, candidate)

    def binaries(qnn: CommandBench) -> None:
        qnn.assert_bit_accurate(
            _binary(arguments.candidate, arguments.graph, arguments.candidate_layers),
            baseline=_binary(arguments.baseline, arguments.graph, arguments.baseline_layers),
            inputs=arguments.inputs,
            layers=not arguments.outputs_only,
            repeats=arguments.repeats,
        )

    if all(path.is_dir() and not onnx_files_in(path) for path in (baseline, candidate)):
        return on_each_device(arguments, arguments.candidate, folders, needs_device=False)
    return on_each_device(arguments, arguments.candidate, binaries)


def accuracy(arguments: Namespace) -> Verdict:
    def work(qnn: CommandBench) -> None:
        options = _given(arguments, "reference", "inputs", "min_sqnr_db", "min_cosine", "max_steps", "exclude", "alone")
        if arguments.encodings is not None:
            options["reference"] = Model(arguments.reference, encodings=arguments.encodings)
        qnn.assert_close(_binary(arguments.binary, arguments.graph), layers=not arguments.outputs_only, **options)

    return on_each_device(arguments, arguments.binary, work)


def partitions(arguments: Namespace) -> Verdict:
    def work(qnn: CommandBench) -> None:
        qnn.assert_delegated(_model(arguments), max_islands=arguments.max_islands)

    return on_each_device(arguments, arguments.model, work)


def measure(arguments: Namespace) -> Verdict:
    binary, has_budget = _binary(arguments.binary, arguments.graph), bool(_given(arguments, *_BUDGETS))
    if arguments.margin is not None and not arguments.baseline:
        raise UsageError("--margin is how much slower than --baseline the binary may be, so it needs one.")
    if arguments.baseline and not has_budget and (regime := _given(arguments, *_REGIME)):
        raise UsageError(f"--{next(iter(regime)).replace('_', '-')} applies to budgets, and not to --baseline.")

    def work(qnn: CommandBench) -> Verdict | None:
        if arguments.ops and (has_budget or arguments.baseline):
            qnn.measure(binary, **_given(arguments, "inputs"), plan=_plan(arguments), ops=True)
        if not (has_budget or arguments.baseline):
            # Nothing was asked but a measurement, and an estimate is not one.
            result = qnn.measure(binary, **_timing(arguments), ops=arguments.ops)
            return Verdict.PASS if result.source == "measured" else result.verdict
        verdicts = [qnn.assert_latency(binary, **_timing(arguments)).verdict] if has_budget else []
        if arguments.baseline:
            options = {**_given(arguments, "inputs", "margin"), "plan": _plan(arguments)}
            verdicts.append(
                qnn.assert_not_slower(binary, baseline=_binary(arguments.baseline, arguments.graph), **options).verdict
            )
        return worst(verdicts)

    return on_each_device(arguments, arguments.binary, work)


def sweep(arguments: Namespace) -> Verdict:
    points = None if arguments.p is None else parse_p_list(arguments.p, settings_of(arguments).p_points)
    options = {"p": points, "graph": arguments.graph, "max_ddr_mb": arguments.max_ddr_mb, "plan": _plan(arguments)}
    options["max_memory_mb"] = arguments.max_memory_mb
    for name, written in _given(arguments, "vtcm_mb", "o", "hvx_threads").items():
        words = written.replace(",", " ").split()
        if not words or not all(word.isdecimal() and len(word) < 10 for word in words):
            raise UsageError(
                f"--{name.replace('_', '-')} takes whole numbers with commas between them, not {written!r}."
            )
        is_searched = name == "o" or not written.strip().isdecimal()
        options[name] = list(map(int, words)) if is_searched else None
        setattr(arguments, name, None if is_searched else int(written))

    def work(qnn: CommandBench) -> None:
        qnn.assert_sweep(_model(arguments), **options)

    return on_each_device(arguments, arguments.model, work)


def _releases(settings: Settings, arguments: Namespace) -> list[Sdk]:
    """All the SDKs of an upgrade with --through, oldest first. The newest of them becomes the new SDK."""
    if arguments.through is None:
        return []
    through = [settings.sdk(name.strip()) for name in arguments.through.split(",") if name.strip()]
    if not through:
        raise UsageError("--through takes SDKs with commas between them: folders, or names under [sdks].")
    target = settings.build_sdk()
    releases = in_release_order(settings.sdk(arguments.old_sdk), [*through, target], settings.cache)
    if releases[-1].build_id(settings.cache) != target.build_id(settings.cache):
        if arguments.sdk:
            raise UsageError("--through has an SDK that is newer than that of --to.")
        arguments.sdk = str(releases[-1].root)
    return releases


def upgrade(arguments: Namespace) -> Verdict:
    recipe = Recipe(_model(arguments), 0, None, not arguments.outputs_only, arguments.graph)
    shipped = arguments.shipped and Binary(arguments.shipped, layers=arguments.shipped_layers, graph=arguments.graph)
    budgets = _timing(arguments) if _given(arguments, *_BUDGETS) else None

    settings = settings_of(arguments)
    releases = _releases(settings, arguments)

    def work(qnn: CommandBench) -> None:
        model = qnn.upgrade(settings.sdk(arguments.old_sdk), recipe, arguments.p, shipped, budgets, releases)
        if arguments.sweep:
            plan = {key: value for key, value in (_plan(arguments) or {}).items() if key != "launches"}
            qnn.sweep(model, max_ddr_mb=arguments.max_ddr_mb, plan=plan)

    return on_each_device(arguments, arguments.model, work)


def reduce(arguments: Namespace) -> Verdict:
    if not arguments.time_limit_s >= 0:
        raise UsageError(f"--time-limit-s takes a number of seconds, not {arguments.time_limit_s:g}.")
    stored = Stored.at(as_path(arguments.record))
    entry, case = pick_failure(stored, arguments.test, arguments.device)
    with open_session(arguments) as session:
        if not arguments.device:
            arguments.device = [entry.device.member or entry.device.name]
            if not session.settings.is_default(arguments.device[0]):
                session.settings.require_named(arguments.device[0])
        group = only_group(session.settings, arguments)
        with closing(TestRun(session, group, "qnnval reduce", [Path.cwd()])) as test_run:
            verdict, lines = CommandBench(test_run).reduce(
                stored, case, as_path(arguments.output), arguments.time_limit_s
            )
    print(*valid_text(lines), sep="\n")
    return verdict


def doctor(arguments: Namespace) -> Verdict:
    found: dict[str, list[Step]] = {}
    with open_session(arguments) as session:
        for name in _to_examine(session.settings, arguments.device):
            found[name] = _examine(session, name)
            if not arguments.json:
                marks = {Verdict.PASS: "ok", Verdict.NOT_JUDGED: "not checked"}
                lines = (f"  {marks.get(step.verdict, 'PROBLEM'):7} {step.name}: {step.text}" for step in found[name])
                print(name, *lines, sep="\n", flush=True)
    if arguments.json:
        print_json(found)
    return worst(step.verdict for steps in found.values() for step in steps)


def _to_examine(settings: Settings, wanted: list[str] | None) -> list[str]:
    if wanted:
        return [member.name for group in settings.select(wanted) for member in group.members]
    hosted = list(filter(settings.is_hosted, settings.device_names))
    if named := list(filter(settings.is_default, hosted)):
        settings.select(named)
    if left_out := [name for name in hosted if name not in named]:
        print(f"qnnval: left out, since a hosted device needs --device: {some(left_out)}", file=sys.stderr)
    return [name for name in settings.device_names if name not in left_out]


def _examine(session: Session, name: str) -> list[Step]:
    try:
        group = DeviceGroup(name, (session.settings.device(name),))
    except UsageError as error:
        return [Step("configuration", error.verdict, str(error))]
    with closing(TestRun(session, group, "qnnval doctor", [Path.cwd()])) as test_run:
        return CommandBench(test_run).examine()
