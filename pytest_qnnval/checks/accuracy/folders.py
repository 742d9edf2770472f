"""Are two folders of results, from `qnnval run` or qnn-net-run, equal byte for byte?"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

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


def _tensor_name(relative: str) -> str:
    return relative.removesuffix(".raw").removesuffix("_native")


class _Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.specs: dict[str, TensorSpec] = {}
        names_of_stems: dict[str, str] = {}
        self._only_native = (root / DESCRIPTION).exists()
        if self._only_native:
            try:
                specs = msgspec.json.decode(read_text(root / DESCRIPTION, 256), type=list[TensorSpec])
            except msgspec.DecodeError as error:
                raise UsageError(f"{root / DESCRIPTION} is damaged: {error}.") from None
            self.specs = {file_name(spec.name): spec for spec in specs}
        elif (root / metadata.FILE_NAME).exists():
            described = metadata.parse_metadata(read_text(root / metadata.FILE_NAME, 256))
            self.specs = {spec.name.lstrip("/"): spec for spec in described.outputs}
            names_of_stems = {metadata.result_stem(spec.name): spec.name.lstrip("/") for spec in described.outputs}
        self.files: dict[tuple[str, str], str] = {}
        for folder, _, names in os.walk(root):
            relative = Path(folder).relative_to(root).as_posix()
            if match := re.fullmatch(r"((?:.*/)?Result_\d+)(?:/(.*))?", relative):
                for name in (name for name in names if name.endswith(".raw")):
                    tensor = f"{match[2]}/{name}" if match[2] else name
                    known = tensor[:-4] in self.specs or tensor[:-4] in names_of_stems
                    stem = tensor[:-4] if known else _tensor_name(tensor)
                    self.files[match[1], names_of_stems.get(stem, stem)] = os.path.join(folder, name)
        if not self.files:
            raise UsageError(f"{root} holds no Result_N/*.raw files, so there is nothing to compare.")
        for result in {result for result, _ in self.files if "/" not in result}:
            if missing := [name for name in self.specs if (result, name) not in self.files]:
                raise UsageError(f"{root / result} has no file for {missing[0]!r}, so that run is incomplete.")

    def spec(self, key: tuple[str, str]) -> TensorSpec:
        """What a file holds. Without native output files, qnn-net-run writes float32; undescribed data is bytes."""
        path, spec = self.files[key], self.specs.get(key[1])
        size = os.path.getsize(path)
        if spec and not self._only_native and not path.endswith("_native.raw"):
            spec = msgspec.structs.replace(spec, dtype="float32")
        if not size or (spec and size != spec.nbytes):
            raise UsageError(
                f"{path} has {size:,} bytes{f', not {spec.nbytes:,}' if spec else ''}: that run is incomplete."
            )
        return spec or TensorSpec(key[1], "uint8", (size,))

    def likely_spec(self, key: tuple[str, str]) -> TensorSpec:
        """The same, but undescribed data that could be float32 is taken for it."""
        spec = self.spec(key)
        is_float = key[1] not in self.specs and not spec.nbytes % 4 and not self.files[key].endswith("_native.raw")
        return TensorSpec(key[1], "float32", (spec.nbytes // 4,)) if is_float else spec

    def flatness(self, key: tuple[str, str]) -> Flatness | None:
        spec = self.likely_spec(key)
        with open(self.files[key], "rb", buffering=0) as file:
            head = file.read(_HEAD)
        start = msgspec.structs.replace(spec, shape=(min(spec.size, len(head) * 8 // spec.bits),))
        return flatness(start, head) and flatness(spec, mapped(Path(self.files[key])))


def _same_bytes(left: str, right: str) -> bool:
    with open(left, "rb", buffering=0) as first, open(right, "rb", buffering=0) as second:
        while (data := first.read(_CHUNK)) == second.read(_CHUNK):
            if not data:
                return True
    return False


def _in_bytes(baseline: Path, candidate: Path) -> str:
    differs = mapped(baseline) != mapped(candidate)
    return (
        f"{differs.sum():,} of {differs.size:,} bytes differ, first at offset {differs.argmax():,}; neither folder "
        f"says what type they have ({metadata.FILE_NAME} or {DESCRIPTION} would), so the error has no size"
    )


def _mark_if_hollow(result: Comparison, folder: _Folder, order: Sequence[str]) -> None:
    """A folder does not say which tensors are final, so each must be alive for some input, and the last for all."""
    by_name: dict[str, list[tuple[str, str]]] = {name: [] for name in order}
    for key in sorted(folder.files):
        by_name[key[1]].append(key)
    flat = {name: keys for name, keys in by_name.items() if all(map(folder.flatness, keys))}
    suspects = (key for keys in {**flat, order[-1]: by_name[order[-1]]}.values() for key in keys)
    if spoilt := {key: f"{key[1]!r} for {key[0]}" for key in suspects if folder.flatness(key) == "not finite"}:
        result.mark_hollow(f"There is nothing but NaN or infinity in the output {some(spoilt.values())}.")

    def is_unmoved(keys: Sequence[tuple[str, str]]) -> bool:
        return all(_same_bytes(folder.files[keys[0]], folder.files[key]) for key in keys[1:])

    finite = (keys for keys in flat.values() if keys[0] not in spoilt and should_vary(folder.likely_spec(keys[0])))
    for reason in constant_outputs([keys[0][1] for keys in finite if is_unmoved(keys)]):
        result.mark_hollow(reason)
    if (count := max(map(len, by_name.values()))) > 1 and all(map(is_unmoved, by_name.values())):
        result.ignores_inputs = True
        result.mark_hollow(f"The outputs are the same for all {count} inputs: the model may be ignoring them.")


def compare_folders(baseline: Path, candidate: Path, evidence: Path) -> Comparison:
    if baseline.samefile(candidate):
        raise UsageError(f"{baseline} and {candidate} are one folder, so comparing them would prove nothing.")
    old, new = _Folder(baseline), _Folder(candidate)
    keys = sorted(old.files.keys() | new.files.keys(), key=lambda key: (len(key[0]), key[0]))

    def problem_of(key: tuple[str, str]) -> str | None:
        """None if the files are equal, and empty if only their values differ."""
        if key not in old.files or key not in new.files:
            return f"{'is missing from' if key in old.files else 'exists only in'} the candidate ({key[0]})"
        expected, observed = old.spec(key), new.spec(key)
        if (key[1] in old.specs) != (key[1] in new.specs) and expected.nbytes == observed.nbytes:
            observed = expected
        if key[1] not in old.specs and key[1] not in new.specs and expected.nbytes != observed.nbytes:
            return f"has {observed.nbytes:,} bytes, expected {expected.nbytes:,}"
        if disagreement := expected.disagreement(observed):
            return f"has {disagreement}"
        return None if _same_bytes(old.files[key], new.files[key]) else ""

    shares = [keys[start :: cores()] for start in range(cores())]
    done = in_parallel(lambda share: {key: problem_of(key) for key in share}, shares, cores())
    problems = {key: problem for share in done for key, problem in share.items() if problem is not None}
    ids = {name: spec.id for name, spec in {**new.specs, **old.specs}.items()}
    order = sorted({name for _, name in keys}, key=lambda name: (ids.get(name, 0), natural_order(name)))
    positions = {name: position for position, name in enumerate(order, 1)}
    found: dict[str, Divergence] = {}
    for key in (key for key in keys if key in problems):
        blank = Divergence(
            layer=key[1], pair="layers", position=positions[key[1]], input=key[0], problem=problems[key] or None
        )
        found.setdefault(key[1], blank).inputs_affected += 1
    divergences = sorted(found.values(), key=lambda divergence: divergence.position)
    covered = f"{counted(len(order), 'tensor')}, {counted(len({result for result, _ in keys}), 'input')}"
    result = Comparison(
        verdict=Verdict.PASS, summary=f"{candidate} equals {baseline}: {covered}", layers_compared=len(order)
    )
    if not divergences:
        _mark_if_hollow(result, new if new.specs else old, order)
        return result
    undescribed = []
    for divergence in (d for d in divergences[:_MEASURED_LAYERS] if not d.problem):
        key = (divergence.input or "", divergence.layer)
        files = Path(old.files[key]), Path(new.files[key])
        spec = next((side.spec(key) for side in (old, new) if key[1] in side.specs), None)
        if spec:
            divergence.difference = measure_difference(spec, *map(mapped, files))
        if divergence is divergences[0] and spec:
            result.files = save_tensors(spec, *files, evidence)
        elif divergence is divergences[0]:
            result.files, undescribed = list(map(str, files)), [_in_bytes(*files)]
    result.verdict, result.divergences = Verdict.FAIL, divergences
    result.summary = (
        f"{candidate} differs from {baseline} in {len(divergences):,} of {covered}, first in {divergences[0].layer!r}"
    )
    result.details = [*explain(divergences[0]), *undescribed, *overview(divergences)]
    result.details += [f"tensor: {path}" for path in result.files]
    result.details.append(
        f"the order is inferred from tensor {'ids' if ids else 'names'}: compare the binaries for graph order"
    )
    return result
