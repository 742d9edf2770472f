"""The commands for the SDK's own tools in a ticket's README. They write only into folders of their own."""

import shlex

from ..checks.reduction.contest import CUT, Contest
from ..config.sdk import EMULATOR_TARGET
from ..runners.metadata import result_stem
from .ticket_files import NATIVE_OUTPUT, TicketSide, model_name

RERUN, REBUILT = "rerun", "rebuilt"
_SQNR = (
    "import numpy as np; "
    "r, c = (np.load(f'outputs/{role}.npy').astype(float).ravel() for role in ('reference', 'candidate')); "
    "print(f'SQNR {10 * np.log10(np.sum(r**2) / np.sum((r - c)**2)):.1f} dB')"
)


class SdkCommands:
    """The shell commands that show a ticket's difference with the SDK's tools alone."""

    def __init__(self, contest: Contest, sides: list[TicketSide], has_two_releases: bool) -> None:
        self._contest, self._sides, self._has_two_releases = contest, sides, has_two_releases

    def _tool(self, name: str, side: TicketSide, target: str = EMULATOR_TARGET) -> str:
        """The words that start a tool, which name the side's own SDK if the two sides have different ones."""
        if not self._has_two_releases:
            return name
        root = f"${side.role.upper()}_SDK"
        return f'LD_LIBRARY_PATH="{root}/lib/{target}" "{root}/bin/{target}/{name}"'

    def _net_run(self, side: TicketSide, binary: str, output: str) -> str:
        program, is_emulated = side.program, self._contest.context.is_emulated
        tool = self._tool("qnn-net-run", side, EMULATOR_TARGET if is_emulated else "$TARGET")
        # One input list for each graph, with "__" for those that are not to run.
        lists = [side.input_list if graph.name == program.graph.name else "__" for graph in program.info.graphs]
        return (
            f"{tool} --backend libQnnHtp.so --retrieve_context {binary} --input_list {','.join(lists)} "
            f"--use_native_input_files --use_native_output_files --output_dir {output}{_packages(side, is_emulated)}"
        )

    def as_they_are(self) -> list[str]:
        """Commands that run the binaries that showed the difference, and compare the tensor where it starts."""
        commands = [f"mkdir {RERUN}"]
        commands += [self._net_run(side, side.program_file, f"{RERUN}/{side.role}") for side in self._sides]
        files = " ".join(shlex.quote(f"{RERUN}/{side.role}/{_result_file(side)}") for side in self._sides)
        if self._contest.reference:
            return [*commands, f"cmp {files} {NATIVE_OUTPUT}", f'python3 -c "{_SQNR}"']
        return [*commands, f"cmp {files}"]

    def built_again(self) -> list[str]:
        """Commands that build the cuts and run them. Another converter may rename tensors, so all are compared."""
        folders = [f"{REBUILT}/{side.role}" for side in self._sides]
        commands = [f"mkdir {REBUILT} {' '.join(folders)}"]
        for side, folder in zip(self._sides, folders, strict=True):
            converter = "qairt-converter"
            if self._has_two_releases:
                converter = f'PYTHONPATH="${side.role.upper()}_SDK/lib/python" {self._tool(converter, side)}'
            dlc = f"{folder}/{CUT}.dlc"  # its graph takes the file's name
            generator = (
                f"{self._tool('qnn-context-binary-generator', side)} --backend libQnnHtp.so --model libQnnModelDlc.so "
                f"--dlc_path {dlc} --config_file {side.wrapper} --binary_file {CUT} --output_dir {folder}/binary"
            )
            if side.program_file != side.binary:
                generator += " --enable_intermediate_outputs"
            commands += [
                f"{converter} --input_network {model_name(side.found, side.role)} --output_path {dlc}",
                generator + _packages(side, is_for_host=True),
                self._net_run(side, f"{folder}/binary/{CUT}.bin", f"{folder}/outputs"),
            ]
        if not self._contest.reference:
            commands.append("diff -rq " + " ".join(f"{folder}/outputs/Result_0" for folder in folders))
        return commands


def _packages(side: TicketSide, is_for_host: bool) -> str:
    """The --op_packages option for the host or for the board, or nothing if no package is for that."""
    fitting = [each for each in side.party.extras.op_packages if (each.target is None) == is_for_host]
    written = ",".join(each.argument(each.library.name) for each in fitting)
    return f" --op_packages {shlex.quote(written)}" if written else ""


def _result_file(side: TicketSide) -> str:
    """Where qnn-net-run writes the tensor at which the difference starts."""
    graph, layer = side.program.graph, side.found.showing.layers[0]
    spec = next(spec for spec in graph.outputs if spec.name == layer)
    suffix = ".raw" if spec.dtype == "float32" else "_native.raw"
    file = f"Result_0/{result_stem(layer)}{suffix}"
    return f"{graph.name}/{file}" if len(side.program.info.graphs) > 1 else file
