"""Whether the files that are about to ship are those that passed. It needs no SDK or device."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..artifacts.manifest import manifest_of_twin, read_manifest
from ..artifacts.unpacking import Contents, contents_of
from ..config.sdk import short_version
from ..config.socs import describe_soc_model
from ..errors import UsageError
from ..host.digests import file_digest
from ..records.evidence import Evidence
from ..records.results import Run
from ..wording import counted, some


@dataclass
class Standing:
    """What a record shows of one file. It has passed if there is no objection."""

    objections: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    contents: Contents = field(default_factory=lambda: Contents({}))


def _contents(evidence: Evidence, path: Path) -> Contents:
    """A model that runs as it is, such as a TFLite file, is known by the hash of the whole file."""
    if path.is_file() and evidence.knows(digest := file_digest(path)):
        return Contents({None: digest})
    return contents_of(path)


def standing_of(evidence: Evidence, path: Path, require_hardware: bool = False) -> Standing:
    """Every context in a container has to have passed."""
    try:
        standing = Standing(contents=_contents(evidence, path))
    except UsageError as error:
        return Standing([f"the record has no binary with these bytes, and none can be found in them: {error}"])
    for name, sha256 in standing.contents.digests.items():
        lead = "" if name is None else f"context {name!r}: "
        if objection := evidence.objection(sha256, require_hardware):
            standing.objections.append(lead + objection)
        elif _is_twin(evidence, path, sha256):
            standing.objections.append(f"{lead}it is a twin, which outputs a build's layers and is not to be shipped")
        if mentions := evidence.mentions.get(sha256):
            binary = mentions[0].judgement.binary
            made = f" for {describe_soc_model(binary.soc_model)}" if binary.soc_model else ""
            made += f", built with SDK {short_version(binary.sdk_build)}" if binary.sdk_build else ""
            checks = dict.fromkeys(str(mention) for mention in mentions if not isinstance(mention.result, Run))
            standing.lines += [f"{lead}{binary.label}{made}", f"sha256 {sha256}", *checks]
        else:
            standing.lines += [f"{lead}sha256 {sha256}", *([] if evidence.knows(sha256) else _clues(evidence, path))]
    if count := sum(count for _, count in standing.contents.other_ops):
        standing.lines.append(f"warning: it has {counted(count, 'op')} outside QNN, which no check runs")
    return standing


def _is_twin(evidence: Evidence, path: Path, sha256: str) -> bool:
    """A test may run a twin as a binary of its own, to work out a metric from its layers."""
    with suppress(UsageError):
        if manifest_of_twin(path, sha256):
            return True
    return any(sha256 in binary.twins for binary in evidence.binaries())


def _clues(evidence: Evidence, path: Path) -> list[str]:
    """What bytes that the record does not know may be."""
    passed = dict.fromkeys(each.judgement.binary.label for sha in evidence.mentions for each in evidence.passes(sha))
    clues = [f"what passed: {some(passed, 10) or 'nothing'}"]
    with suppress(UsageError):
        if path.is_file() and (manifest := read_manifest(path)):
            if manifest.sha256 != file_digest(path):
                return ["it does not match its manifest, so it was changed or replaced after the build", *clues]
            built = f"{describe_soc_model(manifest.options.soc_model)}, SDK {short_version(manifest.sdk_build)}"
            return [f"by its manifest it is {manifest.model} P={manifest.options.p} for {built}", *clues]
    return clues
