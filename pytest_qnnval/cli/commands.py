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
_MARKS_OF_STEPS = {Verdict.PASS: "ok", Verdict.NOT_JUDGED: "not checked"}


def _model(arguments: Namespace) -> Model:
    """The model that a command's arguments declare."""
    options = _given(arguments, "inputs", "name", "vtcm_mb", "hvx_threads", "htp_config", "op_packages", "encodings")
    options |= _given(arguments, "share_weights")
    paths = [arguments.model, *getattr(arguments, "more_models", ())]
    return Model(paths, dims=_dims(arguments.dims or ()), **options)


def _is_whole_number(word: str) -> bool:
    """Whether a word is all digits, and few enough for a size or a count."""
    return word.isdecimal() and len(word) < 10


def _dims(written: Sequence[str]) -> dict[str, int]:
    """The sizes of axes, from each `--dims AXIS=N[,AXIS=N]`."""
    dims: dict[str, int] = {}
    for item in ",".join(written).split(","):
        if not item.strip():
            continue
        name, _, size = map(str.strip, item.rpartition("="))
        if not (name and _is_whole_number(size)):
            raise UsageError(f"--dims takes sizes by name, such as batch_size=1,sequence_length=32, not {item!r}.")
        if dims.setdefault(name, int(size)) != int(size):
            raise UsageError(f"--dims gives {name!r} two sizes, {dims[name]} and {size}.")
    return dims


def _binary(path: str, graph: str | None, layers: list[str] | None = None) -> Binary | str:
    """A binary as the checks take it. A plain path is left to the backends: it may be a model that runs as it is."""
    return Binary(path, layers=layers, graph=graph) if graph or layers else path


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that the command has and that were given, by name."""
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _plan(arguments: Namespace) -> dict[str, Any] | None:
    """The keys of `--plan`, whose values are still text, or None if there are none."""
    plan = {}
    for item in (arguments.plan or "").split(","):
        if item.strip():
            key, _, value = item.partition("=")
            plan[key.strip()] = value.strip()
    return plan or None


def _timing(arguments: Namespace) -> dict[str, Any]:
    """The keyword arguments for a latency check."""
    return {**_given(arguments, "inputs", *_BUDGETS, *_REGIME), "plan": _plan(arguments)}


def inspect(arguments: Namespace) -> Verdict:
    """`qnnval inspect`: show what a context binary states about itself."""
    path = locate(arguments.binary, [Path.cwd()], "binary")
    manifest, mismatch = own_manifest(path)
    if mismatch and not arguments.json:
        print(f"warning: {mismatch}")
    contexts = inspect_binary(settings_of(arguments), path, arguments.graph)
    if arguments.json:
        p = manifest.options.p if manifest else None
        described = [{"node": context.node, "p": p, **binary_fields(context.info)} for context in contexts]
        fields: dict[str, Any] = {"contexts": described}
        if mismatch:
            fields["warning"] = mismatch
        print_json(fields)
        return Verdict.PASS
    for context in contexts:
        if context.node:
            print(f"context {context.node}")
        print(*binary_lines(context.info, manifest), sep="\n")
    return Verdict.PASS


def build(arguments: Namespace) -> Verdict:
    """`qnnval build`: compile a model into a file, with its manifest."""
    settings = settings_of(arguments)
    output = as_path(arguments.output)
    device = _device_to_build_for(settings, arguments)
    recipe = Recipe(_model(arguments), p=arguments.p, o=arguments.o, layers=_layers(arguments.layers))
    with progress() as tell:
        written = build_to_file(settings, device, recipe, output, tell)
    manifest = read_manifest(output)
    assert manifest
    if arguments.json:
        print_json({"files": written, "manifest": manifest})
    else:
        lines = [f"wrote {path}" for path in written]
        for notes in manifest.graphs.values():
            lines += estimate_lines(notes.estimate)
        print(*lines, sep="\n")
    return Verdict.PASS


def _device_to_build_for(settings: Settings, arguments: Namespace) -> DeviceConfig:
    """The selected device, with the SoC of `--soc` if that is given. `--soc` alone needs no device."""
    if arguments.soc and not arguments.device:
        return DeviceConfig(name=arguments.soc, transport="local", soc=arguments.soc)
    device = only_group(settings, arguments).members[0]
    return msgspec.structs.replace(device, **_given(arguments, "soc"))


def _layers(patterns: list[str] | None) -> bool | tuple[str, ...]:
    """What `--layers` asks a twin to expose: nothing if it is left out, and all if it has no patterns."""
    if patterns is None:
        return False
    if not patterns:
        return True
    return tuple(patterns)


def run(arguments: Namespace) -> Verdict:
    """`qnnval run`: run a binary on one device, and write its outputs into a folder."""

    def work(qnn: CommandBench) -> Verdict:
        folder = as_path(arguments.output)
        device = qnn.device
        ran = qnn.write_outputs(_binary(arguments.binary, arguments.graph), arguments.inputs, folder)
        assert ran.setup
        if not arguments.json:
            covered = f"{counted(len(ran.hashes['outputs']), 'tensor')} for {counted(ran.setup.input_count, 'input')}"
            chip = f"{device.soc}, emulated" if device.emulated else device.soc
            print(f"wrote {covered} to {folder}, on {device.name} ({chip})")
            for warning in ran.warnings:
                print(f"warning: {warning}")
        return Verdict.PASS

    return on_each_device(arguments, arguments.binary, work, just_one=True)


def compare(arguments: Namespace) -> Verdict:
    """`qnnval compare`: check two binaries, or two result folders, for bit accuracy."""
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

    # A folder that holds an ONNX file is a container of binaries, and not one of results.
    if all(path.is_dir() and not onnx_files_in(path) for path in (baseline, candidate)):
        return on_each_device(arguments, arguments.candidate, folders, needs_device=False)
    return on_each_device(arguments, arguments.candidate, binaries)


def accuracy(arguments: Namespace) -> Verdict:
    """`qnnval accuracy`: check that a binary is close to a reference."""

    def work(qnn: CommandBench) -> None:
        options = _given(arguments, "reference", "inputs", "min_sqnr_db", "min_cosine", "max_steps", "exclude", "alone")
        if arguments.encodings is not None:
            options["reference"] = Model(arguments.reference, encodings=arguments.encodings)
        qnn.assert_close(_binary(arguments.binary, arguments.graph), layers=not arguments.outputs_only, **options)

    return on_each_device(arguments, arguments.binary, work)


def partitions(arguments: Namespace) -> Verdict:
    """`qnnval partitions`: check how much of a model the HTP takes."""

    def work(qnn: CommandBench) -> None:
        qnn.assert_delegated(_model(arguments), max_islands=arguments.max_islands)

    return on_each_device(arguments, arguments.model, work)


def measure(arguments: Namespace) -> Verdict:
    """`qnnval measure`: measure a binary's latency, and hold it to any budgets and any baseline."""
    binary = _binary(arguments.binary, arguments.graph)
    has_budget = bool(_given(arguments, *_BUDGETS))
    regime = list(_given(arguments, *_REGIME))
    if arguments.margin is not None and not arguments.baseline:
        raise UsageError("--margin is how much slower than --baseline the binary may be, so it needs one.")
    if arguments.baseline and regime and not has_budget:
        raise UsageError(f"--{regime[0].replace('_', '-')} applies to budgets, and not to --baseline.")

    def only_measure(qnn: CommandBench) -> Verdict:
        result = qnn.measure(binary, **_timing(arguments), ops=arguments.ops)
        # Nothing was asked but a measurement, and an estimate is not one.
        return Verdict.PASS if result.source == "measured" else result.verdict

    def judge(qnn: CommandBench) -> Verdict:
        if arguments.ops:
            qnn.measure(binary, **_given(arguments, "inputs"), plan=_plan(arguments), ops=True)
        verdicts = []
        if has_budget:
            verdicts.append(qnn.assert_latency(binary, **_timing(arguments)).verdict)
        if arguments.baseline:
            baseline = _binary(arguments.baseline, arguments.graph)
            options = _given(arguments, "inputs", "margin")
            verdicts.append(qnn.assert_not_slower(binary, baseline=baseline, plan=_plan(arguments), **options).verdict)
        return worst(verdicts)

    work = judge if has_budget or arguments.baseline else only_measure
    return on_each_device(arguments, arguments.binary, work)


def sweep(arguments: Namespace) -> Verdict:
    """`qnnval sweep`: build, check and rank P points, and other compile options with them."""
    points = None
    if arguments.p is not None:
        points = parse_p_list(arguments.p, settings_of(arguments).p_points)
    options = {
        "p": points,
        "graph": arguments.graph,
        "max_ddr_mb": arguments.max_ddr_mb,
        "plan": _plan(arguments),
        "max_memory_mb": arguments.max_memory_mb,
    }
    for name, written in _given(arguments, "vtcm_mb", "o", "hvx_threads").items():
        numbers = _whole_numbers(name, written)
        # A list is searched. One number sets the model's own value, which `_model` reads from the arguments.
        if name == "o" or not written.strip().isdecimal():
            options[name] = numbers
            setattr(arguments, name, None)
        else:
            options[name] = None
            setattr(arguments, name, numbers[0])

    def work(qnn: CommandBench) -> None:
        qnn.assert_sweep(_model(arguments), **options)

    return on_each_device(arguments, arguments.model, work)


def _whole_numbers(name: str, written: str) -> list[int]:
    """The numbers in the value of the option `name`."""
    words = written.replace(",", " ").split()
    if not words or not all(_is_whole_number(word) for word in words):
        raise UsageError(f"--{name.replace('_', '-')} takes whole numbers with commas between them, not {written!r}.")
    return [int(word) for word in words]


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
    """`qnnval upgrade`: find what a new SDK changes in a model's build."""
    recipe = Recipe(_model(arguments), p=0, o=None, layers=not arguments.outputs_only, graph=arguments.graph)
    shipped = arguments.shipped
    if shipped:
        shipped = Binary(shipped, layers=arguments.shipped_layers, graph=arguments.graph)
    budgets = _timing(arguments) if _given(arguments, *_BUDGETS) else None

    settings = settings_of(arguments)
    releases = _releases(settings, arguments)

    def work(qnn: CommandBench) -> None:
        old_sdk = settings.sdk(arguments.old_sdk)
        model = qnn.upgrade(old_sdk, recipe, p=arguments.p, shipped=shipped, budgets=budgets, releases=releases)
        if arguments.sweep:
            plan = _plan(arguments) or {}
            plan.pop("launches", None)  # a sweep's rounds are fixed
            qnn.sweep(model, max_ddr_mb=arguments.max_ddr_mb, plan=plan)

    return on_each_device(arguments, arguments.model, work)


def reduce(arguments: Namespace) -> Verdict:
    """`qnnval reduce`: cut a recorded failure down to a small model, by default on the device where it failed."""
    if not arguments.time_limit_s >= 0:  # so written to refuse NaN too
        raise UsageError(f"--time-limit-s takes a number of seconds, not {arguments.time_limit_s:g}.")
    stored = Stored.at(as_path(arguments.record))
    entry, case = pick_failure(stored, arguments.test, arguments.device)
    with open_session(arguments) as session:
        if not arguments.device:
            failed_on = entry.device.member or entry.device.name
            arguments.device = [failed_on]
            if not session.settings.is_default(failed_on):
                session.settings.require_named(failed_on)
        group = only_group(session.settings, arguments)
        with closing(TestRun(session, group, "qnnval reduce", [Path.cwd()])) as test_run:
            output = as_path(arguments.output)
            verdict, lines = CommandBench(test_run).reduce(stored, case, output, arguments.time_limit_s)
    print(*valid_text(lines), sep="\n")
    return verdict


def doctor(arguments: Namespace) -> Verdict:
    """`qnnval doctor`: check that devices are fit to validate on."""
    found: dict[str, list[Step]] = {}
    with open_session(arguments) as session:
        for name in _to_examine(session.settings, arguments.device):
            found[name] = _examine(session, name)
            if not arguments.json:
                print(name, *map(_line_of_step, found[name]), sep="\n", flush=True)
    if arguments.json:
        print_json(found)
    verdicts = []
    for steps in found.values():
        verdicts += [step.verdict for step in steps]
    return worst(verdicts)


def _line_of_step(step: Step) -> str:
    mark = _MARKS_OF_STEPS.get(step.verdict, "PROBLEM")
    return f"  {mark:7} {step.name}: {step.text}"


def _to_examine(settings: Settings, wanted: list[str] | None) -> list[str]:
    """The names of the wanted devices, or else of all but the hosted ones that are not a default."""
    if wanted:
        names = []
        for group in settings.select(wanted):
            names += [member.name for member in group.members]
        return names
    hosted = [name for name in settings.device_names if settings.is_hosted(name)]
    named = [name for name in hosted if settings.is_default(name)]
    if named:
        settings.select(named)  # a hosted device may be used only once it has been selected
    left_out = [name for name in hosted if name not in named]
    if left_out:
        print(f"qnnval: left out, since a hosted device needs --device: {some(left_out)}", file=sys.stderr)
    return [name for name in settings.device_names if name not in left_out]


def _examine(session: Session, name: str) -> list[Step]:
    try:
        group = DeviceGroup(name, (session.settings.device(name),))
    except UsageError as error:
        return [Step("configuration", error.verdict, str(error))]
    with closing(TestRun(session, group, "qnnval doctor", [Path.cwd()])) as test_run:
        return CommandBench(test_run).examine()
