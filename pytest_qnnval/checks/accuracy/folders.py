"""Are two folders of results, from `qnnval run` or qnn-net-run, equal byte for byte?"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...accuracy.difference import measure_difference
from ...accuracy.liveness import Flatness, flatness, should_vary
from ...artifacts.inputs import natural_order
from ...artifacts.tensors import TensorSpec, file_name
from ...errors import UsageError, Verdict
from ...host.files import read_text
from ...host.parallel import cores, in_parallel
from ...records.divergences import explain, overview
from ...records.results import Comparison, Divergence
from ...runners import metadata
from ...wording import counted, some
from ..hollow import constant_outputs
from ..outputs import DESCRIPTION
from .findings import mapped, save_tensors

_CHUNK = 1 << 17  # two of these stay in a core's cache
_HEAD = 512  # bytes, which show that nearly any tensor is alive
_MEASURED_LAYERS = 200


class _Key(NamedTuple):
    """Names one file of a folder of results."""

    result: str
    """The folder of one input, such as Result_0."""
    tensor: str


class _Folder:
    """The raw files of one run, with the specs of their tensors if the folder describes them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.specs: dict[str, TensorSpec] = {}
        self.files: dict[_Key, str] = {}
        self._names_of_stems: dict[str, str] = {}
        self._only_native = (root / DESCRIPTION).exists()
        if self._only_native:
            self._read_description()
        elif (root / metadata.FILE_NAME).exists():
            self._read_metadata()
        self._find_files()
        self._require_complete()

    def _read_description(self) -> None:
        """Take the specs from the file that `qnnval run` writes."""
        try:
            specs = msgspec.json.decode(read_text(self.root / DESCRIPTION, 256), type=list[TensorSpec])
        except msgspec.DecodeError as error:
            raise UsageError(f"{self.root / DESCRIPTION} is damaged: {error}.") from None
        self.specs = {file_name(spec.name): spec for spec in specs}

    def _read_metadata(self) -> None:
        """Take the specs from the file that qnn-net-run writes."""
        described = metadata.parse_metadata(read_text(self.root / metadata.FILE_NAME, 256))
        for spec in described.outputs:
            name = spec.name.lstrip("/")
            self.specs[name] = spec
            self._names_of_stems[metadata.result_stem(spec.name)] = name

    def _find_files(self) -> None:
        for folder, _, names in os.walk(self.root):
            relative = Path(folder).relative_to(self.root).as_posix()
            match = re.fullmatch(r"((?:.*/)?Result_\d+)(?:/(.*))?", relative)
            if not match:
                continue
            result, subfolder = match.groups()
            for name in names:
                if name.endswith(".raw"):
                    tensor = self._tensor_name(f"{subfolder}/{name}" if subfolder else name)
                    self.files[_Key(result, tensor)] = os.path.join(folder, name)

    def _tensor_name(self, file: str) -> str:
        """The tensor in a file, by the file's path inside its Result_N."""
        stem = file.removesuffix(".raw")
        if stem not in self.specs and stem not in self._names_of_stems:
            stem = stem.removesuffix("_native")
        return self._names_of_stems.get(stem, stem)

    def _require_complete(self) -> None:
        if not self.files:
            raise UsageError(f"{self.root} holds no Result_N/*.raw files, so there is nothing to compare.")
        for result in {key.result for key in self.files if "/" not in key.result}:
            for name in self.specs:
                if (result, name) not in self.files:
                    raise UsageError(f"{self.root / result} has no file for {name!r}, so that run is incomplete.")

    def spec(self, key: _Key) -> TensorSpec:
        """What a file holds. Without native output files, qnn-net-run writes float32; undescribed data is bytes."""
        path, spec = self.files[key], self.specs.get(key.tensor)
        size = os.path.getsize(path)
        if spec and not self._only_native and not path.endswith("_native.raw"):
            spec = msgspec.structs.replace(spec, dtype="float32")
        if not size or (spec and size != spec.nbytes):
            expected = f", not {spec.nbytes:,}" if spec else ""
            raise UsageError(f"{path} has {size:,} bytes{expected}: that run is incomplete.")
        return spec or TensorSpec(key.tensor, "uint8", (size,))

    def likely_spec(self, key: _Key) -> TensorSpec:
        """What a file holds, with undescribed data taken for float32 if it could be that."""
        spec = self.spec(key)
        if key.tensor in self.specs or spec.nbytes % 4 or self.files[key].endswith("_native.raw"):
            return spec
        return TensorSpec(key.tensor, "float32", (spec.nbytes // 4,))

    def flatness(self, key: _Key) -> Flatness | None:
        """Whether a file is constant or not finite. It is read whole only if its first bytes are."""
        spec = self.likely_spec(key)
        with open(self.files[key], "rb", buffering=0) as file:
            head = file.read(_HEAD)
        start = msgspec.structs.replace(spec, shape=(min(spec.size, len(head) * 8 // spec.bits),))
        if not flatness(start, head):
            return None
        return flatness(spec, mapped(Path(self.files[key])))

    def all_equal(self, keys: Sequence[_Key]) -> bool:
        """Whether these files have the same bytes."""
        return all(_same_bytes(self.files[keys[0]], self.files[key]) for key in keys[1:])


def _same_bytes(left: str, right: str) -> bool:
    with open(left, "rb", buffering=0) as first, open(right, "rb", buffering=0) as second:
        while True:
            data = first.read(_CHUNK)
            if data != second.read(_CHUNK):
                return False
            if not data:
                return True


def _in_bytes(baseline: Path, candidate: Path) -> str:
    """A line on how two files of unknown type differ."""
    differs = mapped(baseline) != mapped(candidate)
    return (
        f"{differs.sum():,} of {differs.size:,} bytes differ, first at offset {differs.argmax():,}; neither folder "
        f"says what type they have ({metadata.FILE_NAME} or {DESCRIPTION} would), so the error has no size"
    )


def _mark_if_hollow(result: Comparison, folder: _Folder, order: Sequence[str]) -> None:
    """Note each reason why equal folders show less than they seem to.

    A folder does not say which tensors are final, so each must be alive for some input, and the last for all.
    """
    by_name: dict[str, list[_Key]] = {name: [] for name in order}
    for key in sorted(folder.files):
        by_name[key.tensor].append(key)
    flat = {name: keys for name, keys in by_name.items() if all(map(folder.flatness, keys))}

    suspects = flat | {order[-1]: by_name[order[-1]]}
    spoilt = {}
    for keys in suspects.values():
        for key in keys:
            if folder.flatness(key) == "not finite":
                spoilt[key] = f"{key.tensor!r} for {key.result}"
    if spoilt:
        result.mark_hollow(f"There is nothing but NaN or infinity in the output {some(spoilt.values())}.")

    constant = []
    for name, keys in flat.items():
        if keys[0] not in spoilt and should_vary(folder.likely_spec(keys[0])) and folder.all_equal(keys):
            constant.append(name)
    for reason in constant_outputs(constant):
        result.mark_hollow(reason)

    input_count = max(map(len, by_name.values()))
    if input_count > 1 and all(map(folder.all_equal, by_name.values())):
        result.ignores_inputs = True
        result.mark_hollow(f"The outputs are the same for all {input_count} inputs: the model may be ignoring them.")


def _problem_of(old: _Folder, new: _Folder, key: _Key) -> str | None:
    """Why two files cannot be compared. None if they are equal, and empty if only their values differ."""
    if key not in new.files:
        return f"is missing from the candidate ({key.result})"
    if key not in old.files:
        return f"exists only in the candidate ({key.result})"
    expected, observed = old.spec(key), new.spec(key)
    old_describes, new_describes = key.tensor in old.specs, key.tensor in new.specs
    if old_describes != new_describes and expected.nbytes == observed.nbytes:
        observed = expected
    if not (old_describes or new_describes) and expected.nbytes != observed.nbytes:
        return f"has {observed.nbytes:,} bytes, expected {expected.nbytes:,}"
    disagreement = expected.disagreement(observed)
    if disagreement:
        return f"has {disagreement}"
    return None if _same_bytes(old.files[key], new.files[key]) else ""


def _divergences(old: _Folder, new: _Folder, keys: Sequence[_Key], order: Sequence[str]) -> list[Divergence]:
    """Compare the files on all cores. Each tensor that differs gets a divergence, at the first input that shows it."""

    def compare(share: Sequence[_Key]) -> dict[_Key, str | None]:
        return {key: _problem_of(old, new, key) for key in share}

    shares = [keys[start :: cores()] for start in range(cores())]
    problems: dict[_Key, str | None] = {}
    for done in in_parallel(compare, shares, cores()):
        problems |= done
    positions = {name: position for position, name in enumerate(order, 1)}
    found: dict[str, Divergence] = {}
    for key in keys:
        if problems[key] is None:
            continue
        if key.tensor not in found:
            found[key.tensor] = Divergence(
                layer=key.tensor,
                pair="layers",
                position=positions[key.tensor],
                input=key.result,
                problem=problems[key] or None,
            )
        found[key.tensor].inputs_affected += 1
    return sorted(found.values(), key=lambda divergence: divergence.position)


def _measure(result: Comparison, old: _Folder, new: _Folder, evidence: Path) -> list[str]:
    """Give sizes to a result's first divergences, and save the tensors of the very first.

    If neither folder describes that one, this returns a line on its bytes.
    """
    lines = []
    for divergence in result.divergences[:_MEASURED_LAYERS]:
        if divergence.problem:
            continue
        key = _Key(divergence.input or "", divergence.layer)
        expected, observed = Path(old.files[key]), Path(new.files[key])
        spec = next((side.spec(key) for side in (old, new) if key.tensor in side.specs), None)
        if spec:
            divergence.difference = measure_difference(spec, mapped(expected), mapped(observed))
        if divergence is not result.divergences[0]:
            continue
        if spec:
            result.files = save_tensors(spec, expected, observed, evidence)
        else:
            result.files = [str(expected), str(observed)]
            lines.append(_in_bytes(expected, observed))
    return lines


def compare_folders(baseline: Path, candidate: Path, evidence: Path) -> Comparison:
    """Compare two folders of results byte for byte. The first tensors that differ are saved under `evidence`."""
    if baseline.samefile(candidate):
        raise UsageError(f"{baseline} and {candidate} are one folder, so comparing them would prove nothing.")
    old, new = _Folder(baseline), _Folder(candidate)
    keys = sorted(old.files.keys() | new.files.keys(), key=lambda key: (len(key.result), key.result))
    ids = {name: spec.id for name, spec in (new.specs | old.specs).items()}
    order = sorted({key.tensor for key in keys}, key=lambda name: (ids.get(name, 0), natural_order(name)))
    divergences = _divergences(old, new, keys, order)
    input_count = len({key.result for key in keys})
    covered = f"{counted(len(order), 'tensor')}, {counted(input_count, 'input')}"
    result = Comparison(
        verdict=Verdict.PASS, summary=f"{candidate} equals {baseline}: {covered}", layers_compared=len(order)
    )
    if not divergences:
        _mark_if_hollow(result, new if new.specs else old, order)
        return result
    result.verdict = Verdict.FAIL
    result.divergences = divergences
    undescribed = _measure(result, old, new, evidence)
    result.summary = (
        f"{candidate} differs from {baseline} in {len(divergences):,} of {covered}, first in {divergences[0].layer!r}"
    )
    result.details = [*explain(divergences[0]), *undescribed, *overview(divergences)]
    result.details += [f"tensor: {path}" for path in result.files]
    ordered_by = "ids" if ids else "names"
    result.details.append(f"the order is inferred from tensor {ordered_by}: compare the binaries for graph order")
    return result
