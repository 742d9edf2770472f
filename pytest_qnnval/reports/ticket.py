"""The folder that `qnnval reduce` writes: its files, and the README that lists them and what they disclose."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

import jinja2

from ..backends.protocol import Build
from ..checks.reduction.contest import Contest, Party
from ..checks.reduction.search import Reduction
from ..config.sdk import short_version
from ..wording import counted, some
from .ticket_commands import REBUILT, RERUN, SdkCommands
from .ticket_files import TicketFile, TicketSide, data_files, sides_of
from .ticket_replay import Replay, own_devices_file, uses_own_device

_ONLY_MOVE_VALUES = ("Reshape", "Transpose", "Quantize", "Dequantize")
_OUR_CONFIG_KEYS = ("graph_names", "graph_name", "dsp_arch")


def headline(contest: Contest, found: Reduction) -> str:
    """One line that says to which ops the difference was reduced, or why it was not."""
    if not found.models:
        return f"not reduced: {found.why_whole}"
    cut = found.models["candidate"].facts
    ops = cut.ops
    nodes = some(f"{kind} ({name})" if name else kind for kind, name in ops)
    compiled = [op.type for op in found.showing.builds[-1].notes.ops if op.type not in _ONLY_MOVE_VALUES]
    if len(compiled) == 1 and len(ops) > 1:
        return f"reduced to 1 op: {compiled[0]}, which the converter makes of {nodes}"
    return f"reduced to {counted(len(ops), 'op')}: {nodes}"


def findings(contest: Contest, found: Reduction) -> list[str]:
    """The headline, the lines that show the difference, and the caveats."""
    return [headline(contest, found), *found.showing.lines, *contest.recorded.caveats]


def _disclosed_by_cuts(found: Reduction, the_input: str) -> list[str]:
    cuts = [facts for _, facts in found.models.values()]
    constants, functions = dict[str, None](), dict[str, None]()
    for cut in cuts:
        constants |= dict.fromkeys(f"{name} {shape}" for name, shape in cut.constants)
        functions |= dict.fromkeys(cut.functions)
    nodes = counted(max(cut.node_count for cut in cuts), "node")
    lines = [f"the types, names and attributes of {nodes}, and their tensors' names"]
    if functions:
        lines.append(f"the names and bodies of {counted(len(functions), 'function')}: {', '.join(functions)}")
    lines.append(f"{counted(len(constants), 'constant')} (weights), in the models and compiled into the binaries:")
    lines += [f"  {constant}" for constant in constants]
    lines.append(f"the values that reach those nodes for {the_input}, and what they make of them")
    return lines


def _disclosed_by_whole(sides: list[TicketSide], the_input: str) -> list[str]:
    names = dict[str, None]()
    for side in sides:
        if side.build.manifest:
            names[side.build.manifest.model] = None
        names |= dict.fromkeys(graph.name for graph in side.build.shipped.info.graphs)
    return [
        "THE WHOLE MODEL: the binaries hold all of its weights, and name all of its layers",
        "the binaries are unchanged, so they also hold whatever else their compiler put there",
        f"the names of the model and its graphs: {', '.join(names)}",
        f"{the_input}, and the values at that layer",
    ]


def _texts_in(value: object) -> Iterator[str]:
    """The user's own strings in an HTP config, any of which may be a path."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts_in(each)
    elif isinstance(value, dict):
        yield from _texts_in([each for key, each in value.items() if key not in _OUR_CONFIG_KEYS])


def _disclosed_by_extras(side: TicketSide) -> Iterator[str]:
    config, extras = side.config, side.party.extras
    if config and extras.config.path:
        texts = json.dumps(list(_texts_in([config.content, config.wrapper])), ensure_ascii=False)
        yield f"the settings of the {side.role}'s own HTP config, with these texts: {texts}"
    if extras.op_packages:
        names = ", ".join(each.argument(each.library.name) for each in extras.op_packages)
        yield f"the names of the {side.role}'s op packages, which are not in the folder: {names}"


def disclosures(contest: Contest, found: Reduction, the_input: str = "one input") -> list[str]:
    """Lines that list what the folder holds of the user's own.

    `the_input` names the input. An input's label is a file's name, so only the terminal is given it.
    """
    sides = sides_of(contest, found)
    lines = _disclosed_by_cuts(found, the_input) if found.models else _disclosed_by_whole(sides, the_input)
    lines.append("the SoC, the SDK releases and the build options")
    for side in sides:
        lines += _disclosed_by_extras(side)
    for setting in Replay(contest, found).settings:
        if setting.default:
            lines.append(f"in replay.sh: {setting.name} = {setting.default}")
    return lines


def _versions(contest: Contest, party: Party, build: Build) -> str:
    """A line with the SDKs and the options of one side."""
    manifest, graph = build.manifest, build.shipped.graph
    facts = [
        f"built with SDK {build.shipped.info.sdk_build}",
        f"run on {contest.context.executor(build, party.runtime).runtime_build}",
    ]
    if graph.o:
        facts.append(f"O={graph.o}")
    if manifest:
        facts.append(f"P={manifest.options.p}")
    if graph.vtcm_mb:
        facts.append(f"VTCM {graph.vtcm_mb} MB")
    if manifest and manifest.converter:
        facts.append(f"converted by {manifest.converter}")
    return f"{party.role}: {', '.join(facts)}"


def _render(template: str, **values: object) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["line"] = lambda text: " ".join(str(text).splitlines())
    environment.filters["quote"] = shlex.quote
    return environment.get_template(template).render(values)


def _readme(contest: Contest, found: Reduction, replay: Replay, files: list[TicketFile]) -> str:
    context, sides = contest.context, sides_of(contest, found)
    releases = [short_version(context.executor(side.build, side.party.runtime).runtime_build) for side in sides]
    titles = {
        "bit accuracy": "Two HTP builds that should be bit-accurate give different results",
        "upgrade": f"HTP results change from SDK {releases[0]} to {releases[-1]}",
        "closeness": "An HTP result is far from ONNX Runtime's on the CPU",
    }
    compilers = {short_version(side.build.shipped.info.sdk_build) for side in sides}
    needs_two_compilers = bool(found.models) and len(compilers) > 1  # only cuts are built again
    has_two_releases = len(set(releases)) > 1 or needs_two_compilers
    commands = SdkCommands(contest, sides, has_two_releases)
    return _render(
        "ticket.md",
        title=titles[contest.case.kind],
        device=context.device.chip,
        is_emulated=context.is_emulated,
        findings=findings(contest, found),
        versions=[_versions(contest, side.party, side.build) for side in sides],
        files=files,
        disclosures=disclosures(contest, found),
        settings=replay.settings,
        has_own_device=uses_own_device(contest),
        has_reference=bool(contest.reference),
        has_two_releases=has_two_releases,
        rerun=RERUN,
        rebuilt=REBUILT,
        as_they_are=commands.as_they_are(),
        built_again=commands.built_again() if found.models else [],
    )


def all_files(contest: Contest, found: Reduction) -> list[TicketFile]:
    """Everything in the folder. The README lists these very files."""
    files, replay = data_files(contest, found), Replay(contest, found)
    if uses_own_device(contest):
        files.append(TicketFile("devices.toml", "the emulator that replay.sh uses", own_devices_file(contest).encode()))
    script = _render("ticket_replay.sh.jinja", replay=replay).encode(errors="surrogateescape")
    files.append(TicketFile("replay.sh", "shows the difference with pytest-qnnval", script))
    readme = _readme(contest, found, replay, files).encode(errors="replace")
    return [*files, TicketFile("README.md", "this page", readme)]
