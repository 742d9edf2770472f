"""The texts in the folder that `qnnval reduce` writes: the description for a support ticket, and the replay."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

import jinja2

from ..backends.protocol import Build
from ..checks.reduction.contest import Contest, Party
from ..checks.reduction.search import Reduction
from ..config.sdk import Sdk, short_version
from ..wording import counted, some

_ONLY_MOVE_VALUES = ("Reshape", "Transpose", "Quantize", "Dequantize")


def uses_own_device(contest: Contest) -> bool:
    """Whether the replay runs on an emulator that the folder describes. No address or login goes into the folder."""
    return contest.context.is_emulated and contest.context.device.transport == "local"


def own_devices_file(contest: Contest) -> str:
    chip, compiler = contest.context.device.chip, contest.context.settings.compiler
    soc = f'{{ model = {chip.model}, arch = "v{chip.arch}", vtcm_mb = {chip.vtcm_mb} }}'
    return f'compiler = "{compiler}"\n' * bool(compiler) + f'[devices.emulator]\ntransport = "local"\nsoc = {soc}\n'


def model_name(found: Reduction, role: str) -> str:
    """One file serves all roles whose cuts are the same."""
    is_same = found.models[role][0].read_bytes() == found.models["candidate"][0].read_bytes()
    return "model.onnx" if is_same else f"{role}.onnx"


def _sdk_variables(contest: Contest, found: Reduction) -> dict[str, Sdk]:
    """The SDKs that the replay has to be told of, which is all but the installed wheel."""
    sdks = {f"{party.role.upper()}_SDK": party.sdk for party in contest.parties if found.models}
    sdks |= {f"{party.role.upper()}_RUNTIME": party.runtime for party in contest.parties}
    if uses_own_device(contest) and not contest.parties[0].runtime:
        sdks["RUNTIME"] = contest.context.executor(found.showing.builds[0]).runtime.sdk
    return {name: sdk for name, sdk in sdks.items() if sdk and sdk != Sdk.of_wheel()}


def paths_in_replay(contest: Contest, found: Reduction) -> dict[str, str]:
    paths = {name: str(sdk.root) for name, sdk in _sdk_variables(contest, found).items()}
    if contest.reference and not found.models:
        paths["REFERENCE"] = str(contest.reference)
    if not uses_own_device(contest):
        paths |= {"DEVICES": str(contest.context.settings.path), "DEVICE": contest.context.device.name}
    return paths


def _replay_steps(contest: Contest, found: Reduction) -> list[str]:
    """Only the last step may exit with 1."""
    paths, builds, steps = paths_in_replay(contest, found), found.showing.builds, []
    device = '--config "$DEVICES" --device "$DEVICE"' if "DEVICES" in paths else "--config devices.toml"

    def sdk(variable: str) -> str:
        return f' --sdk "${variable}"' if variable in paths else ""

    def binary(role: str, ending: str = "bin") -> str:
        return f'"$work/{role}.{ending}"' if found.models else f"{role}.{ending}"

    def twins(party: Party, build: Build) -> list[str]:
        return [binary(party.role, f"layers{number or ''}.bin") for number in range(len(build.twins))]

    sides = list(zip(contest.parties, builds, strict=True))
    for party, build in sides if found.models else ():
        assert build.recipe
        options = f"--name cut --htp-config {party.role}.htp_context.json --p {build.recipe.p}"
        options += " --layers" * bool(build.twins) + sdk(f"{party.role.upper()}_SDK")
        steps.append(
            f"qnnval build {model_name(found, party.role)} -o {binary(party.role)} {options} {device} || exit 2"
        )
    # The only graph of a binary needs no name, and the two sides may call it differently.
    chosen = [build.shipped.graph.name for build in builds if len(build.shipped.info.graphs) > 1]
    graph = f" --graph {shlex.quote(chosen[-1])}" if chosen else ""
    on_device = f'--inputs inputs.npz{graph} --results "$work/results" {device}'
    if contest.case.thresholds:
        limits = {name: getattr(contest.case.thresholds, name) for name in ("min_sqnr_db", "min_cosine", "max_steps")}
        asked = " ".join(f"--{name.replace('_', '-')}={limit!r}" for name, limit in limits.items() if limit is not None)
        reference = model_name(found, "reference") if found.models else '"$REFERENCE"'
        return [
            *steps,
            f"qnnval accuracy {binary('candidate')} --reference {reference} {asked} {on_device}{sdk('RUNTIME')}",
        ]
    if contest.case.kind == "bit accuracy":
        layers = " ".join(f"--{party.role}-layers {twin}" for party, build in sides for twin in twins(party, build))
        pair = f"{binary('baseline')} {binary('candidate')} {layers or '--outputs-only'}"
        return [*steps, f"qnnval compare {pair} {on_device}{sdk('RUNTIME')}"]
    is_final = any(spec.name == found.showing.layers[0] for spec in builds[-1].shipped.graph.outputs)
    for party, build in sides:
        file = binary(party.role) if found.showing.is_in_shipped and is_final else twins(party, build)[0]
        steps.append(
            f'qnnval run {file} -o "$work/{party.role}" {on_device}{sdk(f"{party.role.upper()}_RUNTIME")} || exit 2'
        )
    return [*steps, 'qnnval compare "$work/baseline" "$work/candidate" --results "$work/results"']


def replay_script(contest: Contest, found: Reduction) -> str:
    paths = paths_in_replay(contest, found)
    lines = [
        "#!/bin/sh",
        "# Exits with 1 while the difference stands, with 0 once it is gone, and otherwise if it could not be checked.",
        'cd "$(dirname "$0")" && work=$(mktemp -d) || exit 2',
        """trap 'rm -rf "$work"' EXIT""",
        "unset QNN_SDK_ROOT QAIRT_SDK_ROOT" if uses_own_device(contest) else "",
        *(f'[ -n "${name}" ] || {name}={shlex.quote(path)}' for name, path in paths.items()),
        *_replay_steps(contest, found),
    ]
    return "\n".join(filter(None, lines)) + "\n"


def headline(contest: Contest, found: Reduction) -> str:
    if not found.models:
        return f"not reduced: {found.why_whole}"
    ops = found.models["candidate"][1].ops
    nodes = some(f"{kind} ({name})" if name else kind for kind, name in ops)
    compiled = [op.type for op in found.showing.builds[-1].notes.ops if op.type not in _ONLY_MOVE_VALUES]
    if len(compiled) == 1 < len(ops):
        return f"reduced to 1 op: {compiled[0]}, which the converter makes of {nodes}"
    return f"reduced to {counted(len(ops), 'op')}: {nodes}"


def disclosures(contest: Contest, found: Reduction) -> list[str]:
    label = json.dumps(contest.case.input, ensure_ascii=False)
    if found.models:
        facts = [facts for _, facts in found.models.values()]
        constants = dict.fromkeys(f"{name} {shape}" for each in facts for name, shape in each.constants)
        lines = [
            f"the types, names and attributes of {counted(len(facts[-1].nodes), 'node')}, and their tensors' names",
            f"{counted(len(constants), 'constant')}, in the models and compiled into the binaries:",
            *(f"  {constant}" for constant in constants),
            f"the values that reach those nodes for the input {label}, and what they make of them",
        ]
    else:
        lines = [
            "THE WHOLE MODEL: the binaries hold all of its weights, and name all of its layers",
            f"the input {label}, and the values at that layer",
        ]
    paths = paths_in_replay(contest, found)
    return [*lines, *([f"in replay.sh: {some(dict.fromkeys(paths.values()), 9)}"] if paths else [])]


def _versions(contest: Contest, party: Party, build: Build) -> str:
    manifest, graph = build.manifest, build.shipped.graph
    facts: Sequence[object] = [
        f"built with SDK {build.shipped.info.sdk_build}",
        f"run on {contest.context.executor(build, party.runtime).runtime_build}",
        graph.o and f"O={graph.o}",
        manifest and f"P={manifest.options.p}",
        graph.vtcm_mb and f"VTCM {graph.vtcm_mb} MB",
        manifest and manifest.converter and f"converted by {manifest.converter}",
    ]
    return f"{party.role}: {', '.join(map(str, filter(None, facts)))}"


def description(contest: Contest, found: Reduction) -> str:
    context, sides = contest.context, list(zip(contest.parties, found.showing.builds, strict=True))
    releases = [short_version(context.executor(build, party.runtime).runtime_build) for party, build in sides]
    titles = {
        "bit accuracy": "Two HTP builds that should be bit-accurate give different results",
        "upgrade": f"HTP results change from SDK {releases[0]} to {releases[-1]}",
        "closeness": "An HTP result is far from ONNX Runtime's on the CPU",
    }
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["line"] = lambda text: " ".join(str(text).splitlines())
    return environment.get_template("ticket.md").render(
        title=titles[contest.case.kind],
        device=context.device.chip,
        is_emulated=context.is_emulated,
        findings=[headline(contest, found), *found.showing.lines],
        versions=[_versions(contest, party, build) for party, build in sides],
        disclosures=disclosures(contest, found),
        variables=paths_in_replay(contest, found),
        models={party.role: model_name(found, party.role) for party, _ in sides if found.models},
        roles=[party.role for party, _ in sides],
        has_twins=bool(sides[-1][1].twins),
        has_layer_inputs=bool(found.layer_inputs),
    )
