"""The command line's grammar."""

import argparse
import sys
from typing import Any, TypeAlias

from ..config.runs import DEFAULT_RESULTS
from ..version import VERSION

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_VERBOSE_HELP = "log every command, with its status and duration"
_SHARED: dict[str, dict[str, Any]] = {
    "config": {"metavar": "FILE", "help": "the devices file (default: the nearest devices.toml)"},
    "device": {"metavar": "NAME", "action": "append", "help": "a device name, tag or pool; may be repeated"},
    "sdk": {"metavar": "SDK", "help": "the build SDK: a folder, or a name under [sdks]"},
    "results": {"metavar": "DIR", "help": f"where the record and evidence go (default: {DEFAULT_RESULTS})"},
    "graph": {"metavar": "NAME", "help": "which graph, if a binary holds several"},
    "json": {"action": "store_true", "help": "print JSON instead of text"},
    "inputs": {"metavar": "X", "action": "append", "help": "an input list, .npy, .npz, .raw, a folder, or 'random'"},
    "keep-golden": {"action": "store_true", "help": "keep every compared tensor in the results folder"},
    "require-hardware": {"action": "store_true", "help": "fail whatever is emulated or not judged"},
    "name": {"help": "the model's and its graph's name (default: the file's)"},
    "vtcm-mb": {"metavar": "MB", "type": int, "help": "default: all that the SoC has"},
    "hvx-threads": {"metavar": "N", "type": int},
    "dims": {"metavar": "AXIS=N[,AXIS=N]", "action": "append", "help": "sizes for the model's open axes"},
    "htp-config": {"metavar": "FILE", "help": "your own HTP config, or its wrapper, as the base of each build"},
    "op-packages": {"metavar": "LIBRARY:PROVIDER[:TARGET]", "action": "append", "help": "may be repeated"},
}
_ON_DEVICE = "config device sdk results graph json inputs require-hardware"
_MODEL = "name dims encodings vtcm-mb hvx-threads htp-config op-packages"

_NAMES_THE_EVIDENCE = ("record", "reference", "baseline", "test")
"""Options for which two values are refused, since dropping one would leave something unchecked."""


class _OneValue(argparse.Action):
    """The action of an option that takes one value.

    If it is given twice the last counts, so that a script's can be overridden, but never in silence.
    """

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: Any, option: str | None = None
    ) -> None:
        given = vars(namespace).setdefault("given", set())
        earlier = getattr(namespace, self.dest, None)
        if self.dest in given and earlier != value:
            if self.dest in _NAMES_THE_EVIDENCE:
                parser.error(f"{option} takes one value. Run the command once for {earlier!r} and once for {value!r}.")
            print(f"qnnval: warning: {option} is given twice, so {earlier!r} is ignored.", file=sys.stderr)
        given.add(self.dest)
        setattr(namespace, self.dest, value)


def parser() -> argparse.ArgumentParser:
    """The parser of `qnnval` and all its commands."""
    top = argparse.ArgumentParser(
        prog="qnnval",
        description="Build, run and validate context binaries for Qualcomm NPUs.",
        epilog="Exit status: 0 pass, 1 fail, 2 bad usage or file, 3 infrastructure, 4 inconclusive or not judged.",
    )
    top.add_argument("--version", action="version", version=f"qnnval {VERSION}")
    top.add_argument("-v", "--verbose", action="store_true", help=_VERBOSE_HELP)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_inspect(commands)
    _add_build(commands)
    _add_run(commands)
    _add_compare(commands)
    _add_accuracy(commands)
    _add_partitions(commands)
    _add_measure(commands)
    _add_sweep(commands)
    _add_upgrade(commands)
    _add_diff(commands)
    _add_report(commands)
    _add_history(commands)
    _add_export(commands)
    _add_verify(commands)
    _add_reduce(commands)
    _add_doctor(commands)
    return top


def _command(commands: _Commands, name: str, summary: str, shared: str, *positionals: str) -> argparse.ArgumentParser:
    """Add a command. `shared` names the options that it has in common with others, with spaces between them."""
    sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    sub.register("action", None, _OneValue)
    sub.add_argument("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=_VERBOSE_HELP)
    for positional in positionals:
        sub.add_argument(positional, metavar=positional.upper())
    for option in shared.split():
        if option == "encodings":
            _add_encodings(sub)
        else:
            sub.add_argument(f"--{option}", **_SHARED[option])
    return sub


def _add_inspect(commands: _Commands) -> None:
    _command(commands, "inspect", "show what a context binary states about itself", "config sdk graph json", "binary")


def _add_build(commands: _Commands) -> None:
    sub = _command(
        commands, "build", "compile a model, and write its manifest", f"config device sdk json {_MODEL}", "model"
    )
    sub.add_argument("-o", "--output", required=True, metavar="OUT.bin")
    _add_graphs(sub)
    sub.add_argument("--soc", help="a SoC name or soc_model (default: the device's)")
    sub.add_argument("--p", type=int, default=0, metavar="N", help="the P point")
    sub.add_argument("--o", type=int, metavar="N", help="the optimization level (default: 3)")
    sub.add_argument(
        "--layers", nargs="*", metavar="PATTERN", help="also write OUT.layers.bin, with all or these layers"
    )


def _add_run(commands: _Commands) -> None:
    sub = _command(commands, "run", "run a binary, and write its outputs in their native types", _ON_DEVICE, "binary")
    sub.add_argument("-o", "--output", required=True, metavar="DIR")


def _add_compare(commands: _Commands) -> None:
    summary = "check two binaries, or two result folders, for bit accuracy"
    sub = _command(commands, "compare", summary, f"{_ON_DEVICE} keep-golden", "baseline", "candidate")
    sub.add_argument("--baseline-layers", action="append", metavar="FILE", help="the baseline's twin; may be repeated")
    sub.add_argument(
        "--candidate-layers", action="append", metavar="FILE", help="the candidate's twin; may be repeated"
    )
    sub.add_argument("--outputs-only", action="store_true", help="compare final outputs alone, without twins")
    sub.add_argument("--repeats", type=int, default=1, metavar="N", help="how often the candidate runs")


def _add_accuracy(commands: _Commands) -> None:
    summary = "check that a binary is close to a reference, layer by layer"
    sub = _command(commands, "accuracy", summary, f"{_ON_DEVICE} keep-golden encodings", "binary")
    sub.add_argument("--reference", required=True, metavar="MODEL.onnx", help="an ONNX model, or a device's name")
    sub.add_argument("--min-sqnr-db", type=float, metavar="N", help="the lowest signal-to-noise ratio of any tensor")
    sub.add_argument("--min-cosine", type=float, metavar="N", help="the lowest cosine similarity of any tensor")
    sub.add_argument("--max-steps", type=float, metavar="N", help="the largest error, in quantization steps")
    sub.add_argument("--exclude", action="append", metavar="PATTERN", help="leave these layers out; may be repeated")
    sub.add_argument("--outputs-only", action="store_true", help="judge final outputs alone, without the twin")
    sub.add_argument("--alone", action="store_true", help="judge only what each layer adds, and rank the layers")


def _add_partitions(commands: _Commands) -> None:
    shared = "config device sdk results json inputs require-hardware name dims encodings"
    sub = _command(commands, "partitions", "check how much of an ONNX or TFLite model the HTP takes", shared, "model")
    sub.add_argument("--max-islands", type=int, default=1, metavar="N", help="default: 1, which is the whole model")


def _add_measure(commands: _Commands) -> None:
    sub = _command(
        commands, "measure", "measure latency, and hold it to budgets or to a baseline", _ON_DEVICE, "binary"
    )
    sub.add_argument("--baseline", metavar="BINARY", help="measure this in turns with it, and fail if it is faster")
    sub.add_argument("--margin", type=float, metavar="F", help="the slowdown that is allowed (default: 0.05)")
    sub.add_argument("--ops", action="store_true", help="also give the time by node, from a separate profiled launch")
    _add_budgets(sub)


def _add_sweep(commands: _Commands) -> None:
    shared = f"{_ON_DEVICE} name dims encodings htp-config op-packages"
    sub = _command(
        commands, "sweep", "build, check and rank P points, and other compile options with them", shared, "model"
    )
    sub.add_argument("--vtcm-mb", metavar="MB[,MB]", help="a list to search, or one size for the baseline too")
    sub.add_argument("--hvx-threads", metavar="N[,N]", help="a list to search, or one number for the baseline too")
    sub.add_argument("--o", metavar="N[,N]", help="optimization levels to search; only 3 has P points")
    sub.add_argument("--p", metavar="P[,P]", help="default: every valid P point")
    sub.add_argument(
        "--max-ddr-mb", type=float, metavar="MB", help="recommend no build with more estimated DDR traffic"
    )
    sub.add_argument("--max-memory-mb", type=float, metavar="MB", help="recommend no build that states more memory")
    _add_plan(sub)


def _add_upgrade(commands: _Commands) -> None:
    shared = f"config device results graph json inputs require-hardware keep-golden {_MODEL}"  # --to names the SDK
    sub = _command(
        commands,
        "upgrade",
        "find what a new SDK changes, and whether the runtime or the compiler does",
        shared,
        "model",
    )
    sub.add_argument("--from", dest="old_sdk", required=True, metavar="SDK", help="a folder, or a name under [sdks]")
    sub.add_argument("--through", metavar="SDK[,SDK]", help="later releases, to find the first that changes the model")
    sub.add_argument("--to", dest="sdk", metavar="SDK", help="default: the build SDK")
    sub.add_argument("--p", type=int, metavar="N", help="the pinned P point (default: the shipped binary's, or 0)")
    _add_graphs(sub)
    sub.add_argument("--shipped", metavar="OLD.bin", help="start from this binary instead of a build with the old SDK")
    sub.add_argument("--shipped-layers", action="append", metavar="FILE", help="its twin, if it has no manifest")
    sub.add_argument("--outputs-only", action="store_true", help="compare final outputs alone, without twins")
    sub.add_argument("--sweep", action="store_true", help="also look for a better P point on the new SDK")
    _add_budgets(sub)


def _add_diff(commands: _Commands) -> None:
    _command(
        commands, "diff", "show what changed between two records", "config results json", "old_record", "new_record"
    )


def _add_report(commands: _Commands) -> None:
    sub = _command(commands, "report", "write a record as HTML, or as Markdown if the name ends in .md", "", "record")
    sub.add_argument("-o", "--output", required=True, metavar="report.html")


def _add_history(commands: _Commands) -> None:
    sub = _command(commands, "history", "follow the figures of a results folder over time, and fail on drift", "json")
    sub.add_argument("folder", metavar="RESULTS")
    sub.add_argument("-o", "--output", metavar="FILE.html", help="also write a page of plots")
    sub.add_argument(
        "--max-drift", type=float, metavar="F", help="fail if a figure is worse by more than this fraction"
    )
    sub.add_argument("--last", type=int, metavar="N", help="only the last N runs")


def _add_export(commands: _Commands) -> None:
    sub = _command(commands, "export", "write the binaries that passed, with the record and its report", "", "record")
    sub.add_argument("-o", "--output", required=True, metavar="DIR")


def _add_verify(commands: _Commands) -> None:
    sub = _command(commands, "verify", "check that these very bytes passed, in a complete and passing run", "")
    sub.add_argument("files", nargs="+", metavar="FILE", help="a context binary, or a container of some")
    sub.add_argument("--record", required=True, metavar="RECORD")
    sub.add_argument("--require-hardware", action="store_true", help="count no pass that is emulated or hollow")


def _add_reduce(commands: _Commands) -> None:
    summary = "cut a failed check down to a small model that can be sent to the vendor"
    sub = _command(commands, "reduce", summary, "config device sdk results", "record")
    sub.add_argument("-o", "--output", required=True, metavar="DIR")
    sub.add_argument("--test", metavar="ID", help="which failure, if there are several: its test's id, or a part of it")
    sub.add_argument("--time-limit-s", type=float, default=600, metavar="S", help="for widening the cut (default: 600)")


def _add_doctor(commands: _Commands) -> None:
    _command(commands, "doctor", "check that devices are fit to validate on", "config device sdk results json")


# Options that several commands add after their own


def _add_graphs(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("more_models", nargs="*", default=(), metavar="MODEL", help="more graphs of the same binary")
    sub.add_argument("--share-weights", action="store_true", help="hold once the weights that graphs have in common")


def _add_encodings(sub: argparse.ArgumentParser) -> None:
    either = sub.add_mutually_exclusive_group()
    either.add_argument("--encodings", metavar="FILE", help="AIMET's encodings, which quantize the float ONNX model")
    ignore = "take the model as it is, although NAME.encodings lies beside it"
    either.add_argument("--no-encodings", dest="encodings", action="store_const", const=False, help=ignore)


def _add_plan(sub: argparse.ArgumentParser) -> None:
    keys = "launches, samples, time_limit_s, cool_to_c, cool_timeout_s"
    sub.add_argument("--plan", metavar="KEY=N[,KEY=N]", help=keys)


def _add_budgets(sub: argparse.ArgumentParser) -> None:
    for budget in ("median-ms", "p99-ms", "first-ms", "load-ms", "max-ddr-mb"):
        unit = budget.rpartition("-")[2]
        sub.add_argument(f"--{budget}", type=float, metavar=unit.upper(), help="a budget")
    sub.add_argument("--timer", help="'execute' (the whole call, the default) or 'accelerator'")
    sub.add_argument("--soak-s", type=float, metavar="S", help="run for this long first, for the sustained regime")
    sub.add_argument("--background", metavar="COMMAND", help="keep this running on the device meanwhile")
    _add_plan(sub)
