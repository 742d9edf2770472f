"""`qnnval reduce`: from a failure in a record to a folder that shows it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from ..artifacts.manifest import HTP_CONFIG, Twin, manifest_path
from ..artifacts.tensors import file_name
from ..backends.protocol import Build
from ..checks.context import Context
from ..checks.reduction.case import read_case
from ..checks.reduction.contest import CUT, Contest
from ..checks.reduction.search import Reduction, reduce_case
from ..compile.htp_config import wrapper_for
from ..errors import UsageError, Verdict
from ..host.files import new_folder
from ..records.lookup import Stored
from ..records.record import Entry, case_to_reduce
from ..reports import ticket
from ..wording import did_you_mean, some


def pick_failure(stored: Stored, test: str | None, devices: list[str] | None) -> tuple[Entry, Path]:
    """The entry, and the folder of its case. `test` is a test's id, or a part that only one failure has."""
    cases = ((entry, case_to_reduce(entry.checks)) for entry in stored.record.tests)
    failures = [(entry, stored.path.parent / case) for entry, case in cases if case]
    if not failures:
        raise UsageError(
            f"{stored.path} has nothing to reduce. That takes a failed bit-accuracy or upgrade check, or a closeness "
            "check against ONNX, of an HTP binary. If the record is from an older release, run the check again."
        )
    chosen = [each for each in failures if each[0].test == test] or [e for e in failures if (test or "") in e[0].test]
    chosen = [each for each in chosen if each[0].device.name in (devices or ())] or chosen
    if not chosen:
        hint = did_you_mean(test or "", (entry.test for entry, _ in failures))
        raise UsageError(f"No failure in {stored.path} is of the test {test!r}. {hint}")
    if len(chosen) > 1:
        listed = some((f"{entry.test!r} on {entry.device.name}" for entry, _ in chosen), 10)
        raise UsageError(
            f"{stored.path} has several failures: {listed}. Pick one with --test, and if need be --device."
        )
    return chosen[0]


def reduce_to_folder(
    context: Context, stored: Stored, case_folder: Path, output: Path, time_limit_s: float
) -> tuple[Verdict, list[str]]:
    context = replace(context, folders=replace(context.folders, evidence=context.folders.scratch / "evidence"))
    with new_folder(output) as folder:
        contest = Contest(context, read_case(case_folder), stored.path.parent.parent)
        found = reduce_case(contest, case_folder, time_limit_s)
        _write(contest, found, folder)
    disclosed = (f"  {line}" for line in ticket.disclosures(contest, found))
    lines = [ticket.headline(contest, found), *found.showing.lines, f"{output} discloses:", *disclosed]
    return Verdict.INCONCLUSIVE if found.is_unfinished else Verdict.PASS, lines


def _write(contest: Contest, found: Reduction, folder: Path) -> None:
    for role, (path, _) in found.models.items():
        shutil.copyfile(path, folder / ticket.model_name(found, role))
    for party, build in zip(contest.parties, found.showing.builds, strict=True):
        _write_build(build, folder / f"{party.role}.bin")
    np.savez(folder / "inputs.npz", **found.inputs)  # type: ignore[arg-type]
    (folder / "raw").mkdir()
    files = found.input_set.files
    raw = [shutil.copyfile(files[s.name], folder / f"raw/{n}.raw") for n, s in enumerate(build.shipped.graph.inputs)]
    (folder / "input_list.txt").write_text(" ".join(f"raw/{file.name}" for file in raw) + "\n")
    for name, arrays in (("outputs", found.outputs), ("layer_inputs", found.layer_inputs)):
        for tensor, array in arrays.items():
            (folder / name).mkdir(exist_ok=True)
            np.save(folder / name / f"{file_name(tensor)}.npy", array)
    if ticket.uses_own_device(contest):
        (folder / "devices.toml").write_text(ticket.own_devices_file(contest))
    (folder / "README.md").write_bytes(ticket.description(contest, found).encode(errors="replace"))
    (folder / "replay.sh").write_bytes(ticket.replay_script(contest, found).encode(errors="surrogateescape"))
    (folder / "replay.sh").chmod(0o755)


def _write_build(build: Build, file: Path) -> None:
    shutil.copyfile(build.shipped.path, file)
    twins = [Twin(f"{file.stem}.layers{n or ''}.bin", twin.sha256) for n, twin in enumerate(build.twins)]
    for twin, listed in zip(build.twins, twins, strict=True):
        shutil.copyfile(twin.path, file.with_name(listed.file))
    if build.manifest:
        manifest_path(file).write_bytes(
            msgspec.structs.replace(build.manifest, twins=tuple(twins), source=None).encode()
        )
    config, original = file.with_suffix(f".{HTP_CONFIG}"), build.binary.path.with_name(HTP_CONFIG)
    if build.recipe and build.model_name == CUT:
        config.write_text(json.dumps(build.backend.config_of(build.recipe, [CUT]), indent=2))
        file.with_suffix(".wrapper.json").write_text(wrapper_for("libQnnHtpNetRunExtensions.so", config.name))
    elif build.manifest and original.exists():
        shutil.copyfile(original, config)
