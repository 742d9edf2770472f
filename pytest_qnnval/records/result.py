"""What every kind of result shares. With the kinds, these classes are the record format: see docs/records.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple, Protocol, Self

import msgspec

from ..artifacts.loops import LoopTrace
from ..artifacts.manifest import Estimate
from ..artifacts.sizes import Sizes
from ..artifacts.tensors import TensorSpec
from ..errors import Verdict
from ..host.cache import key_of
from ..wording import counted
from .divergences import Divergence, Pair

Filled = Annotated[str, msgspec.Meta(min_length=1)]
Fault = Literal["crash", "mismatch", "check", "assertion"]
TOLERANCES = ("max_steps", "max_ulps", "max_fp16_steps", "min_sqnr_db", "min_cosine")


class BinaryFacts(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which binary a result is about, and how it was built. Unless it says otherwise, None means "not known".

    Attributes:
        model: The model's name.
        sha256: The hash of the context binary, or of the model file if no binary was made.
        graph: The graph that was checked.
        twins: The hashes of its twins, which are the builds that also output its layers.
        sdk_build: The build of the SDK that compiled it.
        soc_model: Qualcomm's number for the SoC that it was built for.
        arch: The HTP's architecture, such as 73 for v73.
        o: The optimization level.
        p: The P point, with 0 for none. Only a manifest states it.
        vtcm_mb: The VTCM that it was built for, in MB.
        hvx_threads: The number of HVX threads that it was built for.
        share_weights: Whether its graphs share weights. It is also None for a single graph.
        model_sha256: The hash of the source model.
        converter: The tool that converted the source model.
        compiler: The tool that compiled it.
        estimate: The compiler's estimate of its cycles, time and DDR traffic.
        graphs: All the graphs that its context holds. It is empty if there is only one.
        own_graphs: The graphs that its container runs, if the others belong to models that share the context.
        files: Where it or its container lay during the run, and then where its twins did.
        file_hashes: The SHA-256 of that whole file and of each file that goes with it, by its path from the folder
            that they lay in.
        dims: The sizes that were given to the model's open axes, by name.
        shapes: The shapes of its graph's inputs, such as "image 1x3x224x224".
        op_packages: The file names of the op packages that it needs.
        extras_digest: A hash of the user's own HTP config and op packages. It is empty if there are none.
        sizes: The file size and stated memory of its whole context, in bytes.
    """

    model: str
    sha256: str
    graph: str
    twins: tuple[str, ...] = ()
    sdk_build: str | None = None
    soc_model: int | None = None
    arch: int | None = None
    o: int | None = None
    p: int | None = None
    vtcm_mb: int | None = None
    hvx_threads: int | None = None
    share_weights: bool | None = None
    model_sha256: str | None = None
    converter: str | None = None
    compiler: str | None = None
    estimate: Estimate | None = None
    graphs: tuple[str, ...] = ()
    own_graphs: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    file_hashes: dict[str, str] = {}
    dims: dict[str, int] = {}
    shapes: tuple[str, ...] = ()
    op_packages: tuple[str, ...] = ()
    extras_digest: str | None = None
    sizes: Sizes | None = None

    @property
    def dims_text(self) -> str:
        """`dims` in words, such as "batch=1, sequence=128"."""
        return ", ".join(f"{name}={size}" for name, size in self.dims.items())

    @property
    def file_identity(self) -> str:
        """A hash that all contexts and graphs of one file share. It covers the files that a container names."""
        hashes = list(self.file_hashes.values())
        if not hashes or hashes[0] == self.sha256:
            return self.sha256
        return hashes[0] if len(hashes) == 1 else key_of(sorted(hashes))

    @property
    def label(self) -> str:
        """The model's name and any P point, such as "digits P=6"."""
        return f"{self.model} P={self.p}" if self.p else self.model


class Judgement(NamedTuple):
    """One result's verdict on one binary."""

    binary: BinaryFacts
    verdict: Verdict
    is_chosen: bool = True
    """False for a build that a sweep tried and did not recommend."""


class Setup(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a binary was run, and on what inputs.

    Attributes:
        runner: The name of the program that ran it on the device.
        runtime_build: The build of the SDK whose runtime ran it, or None if that is not known.
        perf_profile: The device's performance profile, or None if none was set.
        inputs_digest: A hash of all the inputs.
        input_count: How many inputs were run, or how many steps of a loop.
        plain_digest: If random data was fitted to the model's ranges, the hash of the plain random data that stands
            beside it. Otherwise None.
        loop: All the steps of the loop that gave the inputs, on whichever graph. None if there was no loop.
        is_fed_back: Whether an input was, byte for byte, an output of an earlier run of the same test.
    """

    runner: str
    runtime_build: str | None
    perf_profile: str | None
    inputs_digest: str
    input_count: int
    plain_digest: str | None = None
    loop: LoopTrace | None = None
    is_fed_back: bool = False

    @property
    def as_plain(self) -> str:
        """The hash of the plain random data if there is any, and otherwise that of the inputs."""
        return self.plain_digest or self.inputs_digest

    def with_inputs_of(self, parts: Sequence["Setup"]) -> Self:
        """A copy whose inputs are those of all `parts`, for a result that is made of several runs."""
        has_plain = any(part.plain_digest for part in parts)
        return msgspec.structs.replace(
            self,
            inputs_digest=key_of([part.inputs_digest for part in parts]),
            input_count=sum(part.input_count for part in parts),
            plain_digest=key_of([part.as_plain for part in parts]) if has_plain else None,
        )

    @property
    def inputs_text(self) -> str:
        """The number of inputs in words, such as "4 inputs" or "32 steps"."""
        return counted(self.input_count, "step" if self.loop else "input")


class Waiver(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A change that the user accepts, within a tolerance, for one model and SDK release. A limit of None is not set.

    Attributes:
        model: A glob pattern for the model's name.
        layers: A glob pattern for the names of tensors or of their nodes.
        sdk: The new release, or a range such as "2.48..2.51".
        reason: Why the change is acceptable.
        max_steps: The largest error of an integer or quantized tensor, in its own steps.
        max_ulps: The largest error of a float tensor, in units in the last place.
        max_fp16_steps: The largest error of a float tensor, in fp16's spacing.
        min_sqnr_db: The lowest signal to quantization noise ratio, in dB.
        min_cosine: The lowest cosine similarity.
        allow_result_change: Whether a loop may return something else when it runs freely.
    """

    model: Filled
    layers: Filled = "*"
    sdk: str
    reason: Filled
    max_steps: Annotated[int, msgspec.Meta(ge=0)] | None = None
    max_ulps: Annotated[int, msgspec.Meta(ge=0)] | None = None
    max_fp16_steps: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    min_sqnr_db: Annotated[float, msgspec.Meta(ge=-300, le=300)] | None = None
    min_cosine: Annotated[float, msgspec.Meta(ge=-1, le=1)] | None = None
    allow_result_change: bool = False

    @property
    def tolerance(self) -> str:
        """The limits that are set, in words. It is empty if there are none."""
        limits = {key: getattr(self, key) for key in TOLERANCES}
        return ", ".join(f"{key} {limit:g}" for key, limit in limits.items() if limit is not None)


class WaiverUse(msgspec.Struct, frozen=True):
    """What came of a waiver in one check.

    Attributes:
        waiver: The waiver.
        state: "applied" if it accepted every change that it names, "exceeded" if it did not, "lapsed" if it does not
            hold for these two runs, and "unneeded" if nothing that it names has changed.
        note: The same in words.
    """

    waiver: Waiver
    state: Literal["applied", "exceeded", "lapsed", "unneeded"]
    note: str

    def __str__(self) -> str:
        waiver = self.waiver
        scope = f"{waiver.model}, layers {waiver.layers}, SDK {waiver.sdk}, {waiver.tolerance}"
        return f"waiver {self.state} ({scope}): {self.note}. Its reason: {waiver.reason}"


@dataclass(frozen=True)
class Caption:
    """How a result's words name the build and the device. The record keeps only the words."""

    label: str
    """Such as "digits P=6"."""
    place: str
    """Such as "on bench-1 (SA8650)"."""
    graphs: str = ""
    """The end of a summary's coverage: empty unless a graph was left out."""
    is_emulated: bool = False


class Result(msgspec.Struct, kw_only=True, tag_field="kind"):
    """What one check found. It is true only if it passed, and prints as it is reported.

    Attributes:
        verdict: The outcome.
        summary: The finding in one line.
        details: Further lines. For a failure, they usually end with what to try next.
        warnings: What the reader should know, whatever the verdict.
        hollow: Why a pass shows less than it seems to. Each reason is a warning too, and fails the release gate.
        waivers: What came of each waiver that was considered.
        asserted: False for `compare`, `measure` and `sweep`, whose verdict is not the test's.
        is_refusal: Whether it failed only because the release gate does not let a release rest on it.
        binary: The binary that it is about, or None if there is no single one.
        setup: How that binary was run, or None if the check had no inputs.
        case: For a failure that `qnnval reduce` can take, where in the run's folder that finds what it needs.
            Otherwise None.
        has_no_diff_because: Of the class, why it has no `diff` of its own. None if it has one.
    """

    has_no_diff_because: ClassVar[str | None] = None

    verdict: Verdict
    summary: str
    details: list[str] = []
    warnings: list[str] = []
    hollow: list[str] = []
    waivers: list[WaiverUse] = []
    asserted: bool = True
    is_refusal: bool = False
    binary: BinaryFacts | None = None
    setup: Setup | None = None
    case: str | None = None

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS

    def __str__(self) -> str:
        return "\n  ".join([f"{self.verdict.label}: {self.summary}", *self.details, *self.notices])

    def mark_hollow(self, reason: str) -> None:
        """Note a reason why a pass shows less than it seems to, in `hollow` and in `warnings`."""
        self.hollow.append(reason)
        self.warnings.append(reason)

    @property
    def notices(self) -> list[str]:
        """The warnings and waivers that every report shows beside the summary."""
        warnings = [f"warning: {warning}" for warning in self.warnings]
        # Only a whole run can tell that a waiver is unneeded.
        waivers = [str(use) for use in self.waivers if use.state != "unneeded"]
        return warnings + waivers

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.verdict.label}: {self.summary}>"

    @property
    def first_format(self) -> int:
        """The oldest record format whose readers would not misread this result."""
        return 1

    @property
    def kind(self) -> str:
        """The name of this kind of result in a record, such as "bit_accuracy"."""
        return str(self.__struct_config__.tag)

    @property
    def passed_something(self) -> bool:
        """Whether it passed, in whole or in part."""
        return bool(self)

    @property
    def verdict_on_bytes(self) -> Verdict:
        """The verdict on the binary itself. A refusal by the release gate does not judge that."""
        return Verdict.NOT_JUDGED if self.is_refusal else self.verdict

    @property
    def has_mismatch(self) -> bool:
        """Whether its failure means that a binary does not do as its baseline does."""
        return False

    @property
    def failing_step(self) -> int | None:
        """The first step of a loop in which it fails, or None."""
        return None

    @property
    def ran_binary(self) -> bool:
        """Whether the binaries that it judges were run themselves, and not only a twin or the compiler."""
        return self.setup is not None

    @property
    def judgements(self) -> list[Judgement]:
        """Its verdict on each binary that it judges, which is what a release rests on."""
        return [Judgement(self.binary, self.verdict_on_bytes)] if self.binary else []

    @property
    def baselines(self) -> list[BinaryFacts]:
        """The binaries that others were compared with."""
        return []

    @property
    def subject(self) -> str:
        """The name that pairs it with a result of its kind in another record, whatever their P or SDK."""
        return self.binary.model if self.binary else ""

    @property
    def title(self) -> str:
        """The check in a few words, such as "bit accuracy of digits P=6"."""
        kind = self.kind.replace("_", " ")
        return f"{kind} of {self.binary.label}" if self.binary else f"{kind} of results"

    @property
    def limits(self) -> object:
        """The limits that it held its binary to, in a form that can be compared with another result's."""
        return None

    def repeats(self, failure: Self) -> bool:
        """Whether it checks again all that an earlier `failure` of the same title failed, maybe with other limits."""
        if self.setup is None or failure.setup is None:
            return True
        return self.setup.inputs_digest == failure.setup.inputs_digest

    def diff(self, old: Self, records: "RecordPair") -> "Change":
        """What has changed since `old`, the same check in an earlier record."""
        raise NotImplementedError(f"{type(self).__name__} has no diff")

    def figures(self) -> dict[str, object]:
        """Its numbers by name, for JUnit."""
        return {}


class Problem(Result, tag="problem"):
    """An error that ended a check.

    Attributes:
        fault: How `binary` failed. That is "crash" for a crash or a hang, "mismatch" for differing from its baseline,
            "check" for another check, and "assertion" for the test's own. None if no binary is to blame.
    """

    has_no_diff_because = "it found nothing; a diff reports the results that are missing in its place"

    fault: Fault | None = None

    @property
    def title(self) -> str:
        """What failed, in a few words."""
        titles = {
            "crash": "a run that crashed or hung",
            "mismatch": "bit accuracy",
            "assertion": "the test's own assertion",
        }
        return titles.get(self.fault or "", "a check")


class Change(Result, kw_only=True, tag="change"):
    """One check against the same check in an earlier record, or a finding of a diff about the whole run.

    Attributes:
        divergences: The tensors that have changed.
        only_before: The tensors that only the old record has.
        only_after: The tensors that only the new record has or, for the whole run, the tests.
        slowdown: How much the median has grown, as a fraction of the old one. None unless both runs timed it.
        lower: The lower confidence bound of `slowdown`, or None if there is none.
        upper: The upper confidence bound of `slowdown`, or None if there is none.
        vanished: The tests of the old record that the new one lacks.
    """

    has_no_diff_because = "it is itself a diff"

    divergences: list[Divergence] = []
    only_before: list[str] = []
    only_after: list[str] = []
    slowdown: float | None = None
    lower: float | None = None
    upper: float | None = None
    vanished: list[str] = []

    @property
    def passed_something(self) -> bool:
        """False, since being as before does not make up for a check that was not judged."""
        return False

    @property
    def judgements(self) -> list[Judgement]:
        """Nothing, since a change vouches for no binary and counts against none."""
        return []

    @classmethod
    def refused(cls, reason: str) -> Self:
        """The error for two results that were made too differently to be compared."""
        return cls(verdict=Verdict.ERROR, summary=f"these records cannot be compared: {reason}")

    @classmethod
    def not_comparable(cls, reason: str, is_loss: bool = True) -> Self:
        """The unjudged change for two results whose tensors could not be compared.

        `is_loss` is false where nothing was run, so that there is nothing to warn of.
        """
        warnings = [f"Tensors were not compared with the old record: {reason}."] if is_loss else []
        return cls(verdict=Verdict.NOT_JUDGED, summary=f"not comparable: {reason}", warnings=warnings)


class Golden(msgspec.Struct, frozen=True):
    """Where a tensor's values are kept, with `--qnn-keep-golden`.

    Attributes:
        spec: The tensor's name, type, shape and quantization.
        sha256: For each input, the name of a file in the results folder's golden store.
    """

    spec: TensorSpec
    sha256: list[str]


class TwinGap(msgspec.Struct, frozen=True):
    """How far a twin's final output is from the shipped binary's, since exposing layers changes the program.

    Attributes:
        equal: Whether their bytes are the same.
        sqnr_db: How near they are otherwise, in dB. None if they are equal, or if that was not measured.
    """

    equal: bool
    sqnr_db: float | None = None


class Hashed(Result, kw_only=True):
    """A result that ran a binary, with hashes of its tensors for a later diff.

    The tables of tensors have the key "outputs" for the shipped binary, and "layers" if a twin ran.

    Attributes:
        hash_algorithm: What the device hashed with, or None if nothing was hashed.
        hashes: For each of the binary's tensors, in graph order, a hash of its description and its bytes for all
            inputs.
        golden: For each tensor whose values were kept, where they are.
        twin_gaps: For each final output that the twin has too, how far the two are apart.
        plain_hashes: The `hashes` for plain random data, which a record with other random data has too.
        plain_golden: The `golden` for plain random data.
    """

    hash_algorithm: str | None = None
    hashes: dict[Pair, dict[str, str]] = {}
    golden: dict[Pair, dict[str, Golden]] = {}
    twin_gaps: dict[str, TwinGap] = {}
    plain_hashes: dict[Pair, dict[str, str]] = {}
    plain_golden: dict[Pair, dict[str, Golden]] = {}

    @property
    def on_plain_inputs(self) -> Self:
        """This result with the tensors of plain random data as its `hashes` and `golden`, if it ran any."""
        if self.setup and self.setup.plain_digest:
            return msgspec.structs.replace(self, hashes=self.plain_hashes, golden=self.plain_golden)
        return self

    def graph_of(self, tensor: str) -> str:
        """The name of the graph that a key of `hashes` belongs to."""
        return self.binary.graph if self.binary else ""

    @property
    def twin_gap_line(self) -> str | None:
        """A line that says whether the twin's final outputs equal the shipped binary's. None without `twin_gaps`."""
        if not self.twin_gaps:
            return None
        apart = {name: gap.sqnr_db for name, gap in self.twin_gaps.items() if not gap.equal}
        if not apart:
            return "the twin's final outputs equal the shipped binary's"
        furthest = min(apart, key=lambda name: apart[name] or 0)
        size = "" if apart[furthest] is None else f", SQNR {apart[furthest]:.1f} dB"
        return f"the twin's final outputs are not the shipped binary's (furthest: {furthest!r}{size})"

    def _twin_gap_lines(self) -> list[str]:
        line = self.twin_gap_line
        return [line] if line else []


class RecordPair(Protocol):
    """What a result's `diff` can ask of the two records that are being compared."""

    is_emulated: bool

    def tensors(self, old: Hashed, new: Hashed) -> Change:
        """The tensors that changed, with their sizes if both runs kept them, and with waivers applied."""
