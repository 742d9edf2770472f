"""Writing the binaries that passed into a folder, with all that shows it."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..errors import CheckFailed, UsageError
from ..host.digests import file_digest
from ..host.files import new_folder
from ..records.evidence import Mention
from ..records.lookup import Stored
from ..records.other_runs import EXPORTED_NAME, SUMS_NAME
from ..records.record import FILE_NAME
from ..records.results import BinaryFacts, Sweep
from ..records.standing import Standing, objection_to_run, standing_of_context
from ..reports.export_readme import NOT_TO_SHIP, README_NAME, REPORT_NAME, SHIP, render_readme
from ..reports.html import render_html
from ..wording import some
from .export_files import Source, copy_binary, copy_twins, files_added_since, find_source
from .export_names import folder_name, marks_of
from .verifying import SignOff


def export_run(stored: Stored, output: Path) -> list[str]:
    """Write the binaries that passed into `output`, which appears whole or not at all.

    Returns a line for each binary and each caveat.
    """
    objection = objection_to_run(stored.record)
    if objection:
        raise CheckFailed(f"Nothing was exported from {stored.path}, because {objection.rstrip('.')}.")
    with new_folder(output) as folder:
        return _Export(stored, folder).write()


def _by_file(binaries: Sequence[BinaryFacts]) -> list[list[BinaryFacts]]:
    """Group binaries by their file, in the order of first mention. In a group, those with the most twins come first.

    Older records know a container only by its path.
    """
    groups: dict[str, list[BinaryFacts]] = {}
    file_of_path: dict[tuple[str, ...], str] = {}
    for binary in sorted(binaries, key=lambda each: -len(each.twins)):
        file = binary.file_identity
        if binary.files and not binary.file_hashes:
            file = file_of_path.setdefault(binary.files[:1], file)
        groups.setdefault(file, []).append(binary)
    return sorted(groups.values(), key=lambda group: min(map(binaries.index, group)))


def _through(binary: BinaryFacts, mentions: Sequence[Mention]) -> list[Mention]:
    """The mentions of a binary's context, less those that came through another model that shares it."""
    return [mention for mention in mentions if mention.binary.own_graphs == binary.own_graphs]


def _any_on_hardware(mentions: Sequence[Mention]) -> bool:
    return any(mention.is_on_hardware for mention in mentions)


def _kinds_of(mentions: Sequence[Mention]) -> list[str]:
    """The kinds of check among mentions, in words, each only once."""
    return list(dict.fromkeys(mention.result.kind.replace("_", " ") for mention in mentions))


class _Export:
    """One export, as it is written."""

    def __init__(self, stored: Stored, folder: Path) -> None:
        self._stored = stored
        self._folder = folder
        self._sign_off = SignOff(stored)
        self._evidence = self._sign_off.evidence
        self._lines: list[str] = []
        self._shipped: set[str] = set()

    def write(self) -> list[str]:
        """Write the whole export, and return the lines that describe it."""
        files = _by_file([mention.binary for mention in self._passes_to_ship()])
        firsts = [binaries[0] for binaries in files]
        for binaries in files:
            self._ship(binaries, firsts)
        self._note_sweeps_without_winner()
        if not self._shipped:
            raise CheckFailed(" ".join([f"No binary passed a check in {self._stored.path}.", *self._lines]))
        self._keep_baselines()
        self._lines += self._sign_off.caveats
        self._write_papers()
        return self._lines

    def _passes_to_ship(self) -> list[Mention]:
        """The passes of every binary that has no objection. Each other binary gets a line."""
        passes = []
        for binary in self._evidence.chosen():
            standing = standing_of_context(self._evidence, self._sign_off.others, binary.sha256, binary.own_graphs)
            if standing.objections:
                self._lines.append(f"left out: {binary.label}, because {standing.objections[0]}")
                continue
            mentions = _through(binary, self._evidence.mentions[binary.sha256])
            with_file = [mention for mention in _through(binary, standing.passes) if mention.binary.files]
            # A sweep keeps no file of a point that did not win, but a test that ran the same bytes names one.
            if not with_file:
                with_file = [mention for mention in mentions if mention.binary.files]
            passes += with_file or standing.passes
        return passes

    def _note_sweeps_without_winner(self) -> None:
        """Add a line for each sweep that no point won, unless its baseline is shipped for another check.

        A sweep's points are checked against its baseline, which shows nothing of the baseline itself.
        """
        for entry in self._stored.record.tests:
            for sweep in entry.checks:
                if not isinstance(sweep, Sweep) or sweep.best_binary:
                    continue
                if sweep.binary and sweep.binary.sha256 not in self._shipped:
                    self._lines.append(
                        f"left out: the sweep of {sweep.binary.model}, because no point won. To ship the build "
                        "without P, give it a check of its own, such as assert_close"
                    )

    def _find(self, binaries: Sequence[BinaryFacts]) -> Source:
        """The first place where the file is still whole. `binaries` are all the mentions of that one file."""
        errors = []
        for binary in binaries:
            try:
                return find_source(self._stored.path.parent.parent, binary)
            except UsageError as error:
                errors.append(error)
        raise errors[0]

    def _ship(self, binaries: Sequence[BinaryFacts], firsts: Sequence[BinaryFacts]) -> None:
        """Copy one file into the folder to ship, unless something stands against it. `firsts` has one binary a file."""
        try:
            source = self._find(binaries)
        except UsageError as error:
            raise UsageError(
                f"{binaries[0].label} passed, but {error}. Export needs the whole results folder of the run. Run the "
                "tests again, or check your own copy with qnnval verify."
            ) from None
        name = folder_name(binaries[0], firsts)
        copy = copy_binary(source, self._folder / SHIP / name)
        # A file is judged where it lay, beside the manifest of any build whose twin it is. The copy has its hash.
        standing = self._sign_off.standing_of(source.path if source.path.is_file() else copy)
        if standing.objections:
            shutil.rmtree(self._folder / SHIP / name)
            self._lines.append(f"left out: {source.path.name} ({standing.objections[0]})")
            return
        self._shipped.update(context.sha256 for context in standing.contexts)
        self._lines.append(self._line(copy, marks_of(binaries[0], firsts), standing))
        self._lines += [f"  {caveat}" for caveat in standing.caveats]
        if source.binary.op_packages:
            self._lines.append(
                f"  warning: it needs op packages that are not exported: {some(source.binary.op_packages)}"
            )
        added = files_added_since(source)
        if added:
            self._lines.append(f"  warning: left out, because they were not there during the run: {some(added, 20)}")
        self._keep_twins(source, name)

    def _line(self, copy: Path, marks: Sequence[str], standing: Standing) -> str:
        """The line for a shipped file: which checks it passed, and whether on hardware."""
        kinds = _kinds_of(standing.passes)
        on_hardware = _kinds_of([mention for mention in standing.passes if mention.is_on_hardware])
        only_emulated = [kind for kind in kinds if kind not in on_hardware]
        if not on_hardware:
            where = "never on hardware"
        elif not all(_any_on_hardware(context.passes) for context in standing.contexts):
            where = "only partly on hardware"
        elif only_emulated:
            where = f"on hardware, except {', '.join(only_emulated)}"
        else:
            where = "on hardware"
        which = f" ({', '.join(marks)})" if marks else ""
        return f"{copy.relative_to(self._folder).as_posix()}{which}: passed {', '.join(kinds)}; {where}"

    def _keep_twins(self, source: Source, name: str) -> None:
        for twin in copy_twins(source, self._folder / NOT_TO_SHIP / name):
            self._lines.append(f"warning: the twin {twin} is left out, because it is gone or has changed")

    def _keep_baselines(self) -> None:
        """Copy the baselines that are not shipped themselves into the folder that is not to ship."""
        files = _by_file([binary for binary in self._evidence.baselines if binary.sha256 not in self._shipped])
        firsts = [binaries[0] for binaries in files]
        for binaries in files:
            try:
                source = self._find(binaries)
            except UsageError as error:
                self._lines.append(f"warning: the baseline of {binaries[0].model} is left out, because {error}")
                continue
            name = folder_name(binaries[0], firsts, "baseline")
            copy_binary(source, self._folder / NOT_TO_SHIP / name)
            self._keep_twins(source, name)

    def _write_papers(self) -> None:
        """Write the record, the report, the README and, last, the checksums of all files."""
        folder, record, others = self._folder, self._stored.record, self._sign_off.others
        shutil.copyfile(self._stored.path, folder / FILE_NAME)
        (folder / EXPORTED_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(others)))
        (folder / REPORT_NAME).write_bytes(render_html(record, others).encode())
        readme = render_readme(record, self._lines, [*self._files_written(), README_NAME, SUMS_NAME])
        (folder / README_NAME).write_bytes(readme.encode(errors="backslashreplace"))
        sums = [f"{file_digest(folder / name)}  {name}\n" for name in self._files_written()]
        (folder / SUMS_NAME).write_bytes("".join(sums).encode(errors="surrogateescape"))

    def _files_written(self) -> list[str]:
        files = sorted(file for file in self._folder.rglob("*") if file.is_file())
        return [file.relative_to(self._folder).as_posix() for file in files]
