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
    """Which binary a result is about, and how it was built."""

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
    """Whether its graphs share weights. It is None for one graph, and if that is unknown."""
    model_sha256: str | None = None
    converter: str | None = None
    compiler: str | None = None
    estimate: Estimate | None = None
    graphs: tuple[str, ...] = ()
    """All that its context holds, if that is more than one."""
    own_graphs: tuple[str, ...] = ()
    """Those that its container runs, if the others belong to models that share the context."""
    files: tuple[str, ...] = ()
    """Where it lay during the run, or its container did, and then where its twins did."""
    file_hashes: dict[str, str] = {}
    """The SHA-256 of that whole file and of each that goes with it, by its path from the folder that they lay in."""
    dims: dict[str, int] = {}
    shapes: tuple[str, ...] = ()
    """Those of its graph's inputs, such as "image 1x3x224x224"."""
    op_packages: tuple[str, ...] = ()
    extras_digest: str | None = None
    """Stands for the user's own HTP config and op packages. It is empty if there are none, and None if unknown."""
    sizes: Sizes | None = None
    """Those of its whole context."""

    @property
    def dims_text(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in self.dims.items())

    @property
    def file_identity(self) -> str:
        """What the contexts and graphs of one file have in common. It covers the files that a container names."""
        hashes = list(self.file_hashes.values())
        if not hashes or hashes[0] == self.sha256:
            return self.sha256
        return hashes[0] if len(hashes) == 1 else key_of(sorted(hashes))

    @property
    def label(self) -> str:
        return f"{self.model} P={self.p}" if self.p else self.model


class Judgement(NamedTuple):
    """What a result says of one binary."""

    binary: BinaryFacts
    verdict: Verdict
    is_chosen: bool = True
    """False for a build that a sweep tried and did not recommend."""


class Setup(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a binary was run, and on what inputs."""

    runner: str
    runtime_build: str | None
    perf_profile: str | None
    inputs_digest: str
    input_count: int
    plain_digest: str | None = None
    """If random data was fitted to the model's ranges, the digest of the plain random data that stands beside it."""
    loop: LoopTrace | None = None
    """Set if the inputs are steps of a loop. It has all of the loop's steps, on whichever graph."""
    is_fed_back: bool = False
    """Whether an input was, byte for byte, an output of an earlier run of the same test."""

    @property
    def as_plain(self) -> str:
        return self.plain_digest or self.inputs_digest

    def with_inputs_of(self, parts: Sequence["Setup"]) -> Self:
        """For a result that is made of several runs."""
        has_plain = any(part.plain_digest for part in parts)
        return msgspec.structs.replace(
            self,
            inputs_digest=key_of([part.inputs_digest for part in parts]),
            input_count=sum(part.input_count for part in parts),
            plain_digest=key_of([part.as_plain for part in parts]) if has_plain else None,
        )

    @property
    def inputs_text(self) -> str:
        return counted(self.input_count, "step" if self.loop else "input")


class Waiver(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A change that the user accepts, within a tolerance, for one model and SDK release."""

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
    """Whether a loop may return something else when it runs freely."""

    @property
    def tolerance(self) -> str:
        limits = ((key, getattr(self, key)) for key in TOLERANCES)
        return ", ".join(f"{key} {limit:g}" for key, limit in limits if limit is not None)


class WaiverUse(msgspec.Struct, frozen=True):
    """What came of a waiver in one check."""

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
    """What one check found. It is true if it passed, and prints as it is reported."""

    has_no_diff_because: ClassVar[str | None] = None
    """A kind either says this or has its own `diff`."""

    verdict: Verdict
    summary: str
    details: list[str] = []
    warnings: list[str] = []
    hollow: list[str] = []
    """Why a pass shows less than it seems to. Each reason is a warning too, and fails the release gate."""
    waivers: list[WaiverUse] = []
    asserted: bool = True
    """False for `compare`, `measure` and `sweep`, whose verdict is not the test's."""
    is_refusal: bool = False
    """Whether it failed only because the release gate does not let a release rest on it."""
    binary: BinaryFacts | None = None
    setup: Setup | None = None
    case: str | None = None
    """For a failure that `qnnval reduce` can take, where in the run's folder it finds what it needs."""

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS

    def __str__(self) -> str:
        return "\n  ".join([f"{self.verdict.label}: {self.summary}", *self.details, *self.notices])

    def mark_hollow(self, reason: str) -> None:
        self.hollow.append(reason)
        self.warnings.append(reason)

    @property
    def notices(self) -> list[str]:
        """What every report shows beside the summary. Only a whole run can tell that a waiver is unneeded."""
        uses = (str(use) for use in self.waivers if use.state != "unneeded")
        return [*(f"warning: {warning}" for warning in self.warnings), *uses]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.verdict.label}: {self.summary}>"

    @property
    def first_format(self) -> int:
        """The oldest record format whose readers would not misread this result."""
        return 1

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def passed_something(self) -> bool:
        return bool(self)

    @property
    def verdict_on_bytes(self) -> Verdict:
        return Verdict.NOT_JUDGED if self.is_refusal else self.verdict

    @property
    def has_mismatch(self) -> bool:
        """Whether what it holds against a binary is that it did not do as its baseline does."""
        return False

    @property
    def failing_step(self) -> int | None:
        """The first step of a loop in which it fails."""
        return None

    @property
    def ran_binary(self) -> bool:
        """Whether the binaries that it judges were run themselves, and not only a twin or the compiler."""
        return self.setup is not None

    @property
    def judgements(self) -> list[Judgement]:
        """The binaries that this result judges, which is what a release rests on."""
        return [Judgement(self.binary, self.verdict_on_bytes)] if self.binary else []

    @property
    def baselines(self) -> list[BinaryFacts]:
        """The binaries that served as yardsticks."""
        return []

    @property
    def subject(self) -> str:
        """What pairs this result with one of its kind in another record. Another P or SDK is what a diff is for."""
        return self.binary.model if self.binary else ""

    @property
    def title(self) -> str:
        point = f" P={self.binary.p}" if self.binary and self.binary.p else ""
        return f"{self.kind.replace('_', ' ')} of {self.binary.model if self.binary else 'results'}{point}"

    @property
    def limits(self) -> object:
        """What it held its binary to, in a form that can be compared with another result's."""
        return None

    def repeats(self, failure: Self) -> bool:
        """Whether it asks again all that an earlier result of its title failed, though maybe with other limits."""
        if self.setup is None or failure.setup is None:
            return True
        return self.setup.inputs_digest == failure.setup.inputs_digest

    def diff(self, old: Self, records: "RecordPair") -> "Change":
        """What has changed since the same check in an earlier record."""
        raise NotImplementedError(f"{type(self).__name__} has no diff")

    def figures(self) -> dict[str, object]:
        """Its numbers by name, for JUnit."""
        return {}


class Problem(Result, tag="problem"):
    """An error that ended a check."""

    has_no_diff_because = "it found nothing; a diff reports the results that are missing in its place"

    fault: Fault | None = None
    """How `binary` failed, if it did: by a crash or hang, by differing from its baseline, in another check, or in
    the test's own assertion."""

    @property
    def title(self) -> str:
        titles = {
            "crash": "a run that crashed or hung",
            "mismatch": "bit accuracy",
            "assertion": "the test's own assertion",
        }
        return titles.get(self.fault or "", "a check")


class Change(Result, kw_only=True, tag="change"):
    """One check against the same check in an earlier record."""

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
        return False  # being as before does not make up for a check that was not judged

    @property
    def judgements(self) -> list[Judgement]:
        return []

    @classmethod
    def refused(cls, reason: str) -> Self:
        return cls(verdict=Verdict.ERROR, summary=f"these records cannot be compared: {reason}")

    @classmethod
    def not_comparable(cls, reason: str, is_loss: bool = True) -> Self:
        """`is_loss` is false where nothing was run, so that there is nothing to warn of."""
        warnings = [f"Tensors were not compared with the old record: {reason}."] if is_loss else []
        return cls(verdict=Verdict.NOT_JUDGED, summary=f"not comparable: {reason}", warnings=warnings)


class Golden(msgspec.Struct, frozen=True):
    """Where a tensor's values are kept."""

    spec: TensorSpec
    sha256: list[str]
    """One file in the results folder's golden store for each input."""


class TwinGap(msgspec.Struct, frozen=True):
    """How far a twin's final output is from the shipped binary's, since exposing layers changes the program."""

    equal: bool
    sqnr_db: float | None = None


class Hashed(Result, kw_only=True):
    """The result of running a binary, with hashes of what it gave for a later diff."""

    hash_algorithm: str | None = None
    hashes: dict[Pair, dict[str, str]] = {}
    """For each of the binary's tensors, in graph order, a hash of its description and its bytes for all inputs."""
    golden: dict[Pair, dict[str, Golden]] = {}
    twin_gaps: dict[str, TwinGap] = {}
    """For each final output that the twin has too."""
    plain_hashes: dict[Pair, dict[str, str]] = {}
    plain_golden: dict[Pair, dict[str, Golden]] = {}
    """The same for plain random data, which a record with other random data has too."""

    @property
    def on_plain_inputs(self) -> Self:
        if self.setup and self.setup.plain_digest:
            return msgspec.structs.replace(self, hashes=self.plain_hashes, golden=self.plain_golden)
        return self

    def graph_of(self, tensor: str) -> str:
        """The name of the graph that a key of `hashes` belongs to."""
        return self.binary.graph if self.binary else ""

    @property
    def twin_gap_line(self) -> str | None:
        apart = {name: gap.sqnr_db for name, gap in self.twin_gaps.items() if not gap.equal}
        if not apart:
            return "the twin's final outputs equal the shipped binary's" if self.twin_gaps else None
        furthest = min(apart, key=lambda name: apart[name] or 0)
        size = "" if apart[furthest] is None else f", SQNR {apart[furthest]:.1f} dB"
        return f"the twin's final outputs are not the shipped binary's (furthest: {furthest!r}{size})"


class RecordPair(Protocol):
    """What a result's `diff` can ask of the two records that are being compared."""

    is_emulated: bool

    def tensors(self, old: Hashed, new: Hashed) -> Change:
        """The tensors that changed, with their sizes if both runs kept them, and with waivers applied."""
