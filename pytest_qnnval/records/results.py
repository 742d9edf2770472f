"""The typed result of each kind of check. These classes are the record format: see docs/records.md."""

from typing import Annotated, Any, Literal

import msgspec

from ..accuracy.closeness import Distance, Thresholds
from ..accuracy.difference import Difference
from ..artifacts.manifest import Estimate
from ..artifacts.tensors import TensorSpec
from ..errors import Verdict
from ..latency.steady import Series
from ..latency.verdicts import Budget

Filled = Annotated[str, msgspec.Meta(min_length=1)]
Pair = Literal["outputs", "layers"]
"""The shipped binaries' final outputs, or their twins' layers."""


class BinaryFacts(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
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
    model_sha256: str | None = None
    converter: str | None = None
    compiler: str | None = None
    estimate: Estimate | None = None


class Setup(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    runner: str
    runtime_build: str | None
    perf_profile: str | None
    inputs_digest: str
    input_count: int


class Waiver(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: Filled
    layers: Filled = "*"
    sdk: str
    reason: Filled
    max_steps: Annotated[int, msgspec.Meta(ge=0)] | None = None
    max_ulps: Annotated[int, msgspec.Meta(ge=0)] | None = None
    min_sqnr_db: Annotated[float, msgspec.Meta(ge=-300, le=300)] | None = None
    min_cosine: Annotated[float, msgspec.Meta(ge=-1, le=1)] | None = None

    @property
    def tolerance(self) -> str:
        limits = ((key, getattr(self, key)) for key in ("max_steps", "max_ulps", "min_sqnr_db", "min_cosine"))
        return ", ".join(f"{key} {limit:g}" for key, limit in limits if limit is not None)


class WaiverUse(msgspec.Struct, frozen=True):
    waiver: Waiver
    state: Literal["applied", "exceeded", "lapsed", "unneeded"]
    note: str

    def __str__(self) -> str:
        waiver = self.waiver
        scope = f"{waiver.model}, layers {waiver.layers}, SDK {waiver.sdk}, {waiver.tolerance}"
        return f"waiver {self.state} ({scope}): {self.note}. Its reason: {waiver.reason}"


class Result(msgspec.Struct, kw_only=True, tag_field="kind"):
    verdict: Verdict
    summary: str
    details: list[str] = []
    warnings: list[str] = []
    hollow: list[str] = []
    """Why a pass shows less than it seems to. Each reason is a warning too, and fails the release gate."""
    waivers: list[WaiverUse] = []
    asserted: bool = True
    """False for `compare`, `measure` and `sweep`, whose verdict is not the test's."""
    binary: BinaryFacts | None = None
    setup: Setup | None = None

    def __bool__(self) -> bool:
        return self.verdict is Verdict.PASS

    def __str__(self) -> str:
        return "\n  ".join([f"{self.verdict.label}: {self.summary}", *self.details, *self.notices])

    def mark_hollow(self, reason: str) -> None:
        self.hollow.append(reason)
        self.warnings.append(reason)

    @property
    def notices(self) -> list[str]:
        """What every report shows beside the summary."""
        return [*(f"warning: {warning}" for warning in self.warnings), *map(str, self.waivers)]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.verdict.label}: {self.summary}>"

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def passed_something(self) -> bool:
        return bool(self)


class Problem(Result, tag="problem"):
    """An error that ended a check."""


class Divergence(msgspec.Struct, kw_only=True, omit_defaults=True):
    layer: str
    pair: Pair
    position: int
    """In graph order, from 1."""
    op: str | None = None
    source: str | None = None
    problem: str | None = None
    """Why the bytes could not be compared at all."""
    input: str | None = None
    inputs_affected: int = 0
    origin: bool | None = None
    """Whether it diverges although its inputs match. None if the graph's edges are not known."""
    difference: Difference | None = None
    waiver: str | None = None


class Golden(msgspec.Struct, frozen=True):
    spec: TensorSpec
    sha256: list[str]
    """One file in the results folder's golden store for each input."""


class Hashed(Result, kw_only=True):
    """The result of running a binary, with hashes of what it gave for a later diff."""

    hash_algorithm: str | None = None
    hashes: dict[Pair, dict[str, str]] = {}
    """For each of the binary's tensors, in graph order, a hash of its description and its bytes for all inputs."""
    golden: dict[Pair, dict[str, Golden]] = {}


class Run(Hashed, kw_only=True, tag="run"):
    """A binary that was run for its outputs. It asserts nothing."""

    asserted: bool = False


class Comparison(Hashed, kw_only=True, tag="bit_accuracy"):
    baseline: BinaryFacts | None = None
    layers_compared: int = 0
    layers_total: int | None = None
    order: Literal["recorded", "inferred"] = "inferred"
    divergences: list[Divergence] = []
    ignores_inputs: bool = False
    files: list[str] = []


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    before_launch: int
    celsius: dict[str, float] = {}
    android_status: int | None = None


class Latency(Hashed, kw_only=True, tag="latency"):
    source: Literal["measured", "estimated"]
    timer: str = "execute"
    budgets: list[Budget] = []
    launches: list[Series] = []
    soak_s: float = 0
    background: str | None = None
    thermal: list[Reading] = []
    costliest_ops: dict[str, int] = {}

    def _observed(self, name: str) -> float | None:
        measured = self.budgets if self.source == "measured" else []
        return next((budget.observed for budget in measured if budget.name == name), None)

    @property
    def median_ms(self) -> float | None:
        return self._observed("median")

    @property
    def p99_ms(self) -> float | None:
        return self._observed("p99")

    @property
    def passed_something(self) -> bool:
        return any(budget.verdict is Verdict.PASS for budget in self.budgets)

    def unlike(self, other: "Latency") -> str | None:
        """Why two measurements cannot be compared, if so."""

        def conditions(result: Latency) -> dict[str, object]:
            setup = result.setup
            return {
                "source": result.source,
                "timer": result.timer,
                "runner": setup and setup.runner,
                "perf profile": setup and setup.perf_profile,
                "soak": result.soak_s,
                "background": result.background,
            }

        mine, theirs = conditions(self), conditions(other)
        return next(
            (f"the {key} was {mine[key]!r} and is {theirs[key]!r}" for key in mine if mine[key] != theirs[key]), None
        )


class Relative(Hashed, kw_only=True, tag="not_slower"):
    baseline: BinaryFacts | None = None
    margin: float
    slowdown: float | None = None
    """As a fraction of the baseline's time, like its two bounds and the margin."""
    lower: float | None = None
    upper: float | None = None
    launches: list[Series] = []
    baseline_launches: list[Series] = []


class Point(msgspec.Struct, kw_only=True, omit_defaults=True):
    p: int
    status: Literal["baseline", "bit-accurate", "same as baseline", "differs", "does not build", "does not run"]
    note: str = ""
    sha256: str | None = None
    estimate: Estimate | None = None
    launch_medians_us: list[float] = []
    median_ms: float | None = None
    gain: float | None = None
    pareto: bool = False
    over_limit: bool = False
    resumed: bool = False

    @property
    def is_ranked(self) -> bool:
        return self.status in ("baseline", "bit-accurate")


class Sweep(Result, kw_only=True, tag="sweep"):
    source: Literal["measured", "estimated"]
    max_ddr_mb: float | None = None
    points: list[Point] = []
    best: int | None = None
    """None if the baseline should be kept."""
    ties: list[int] = []
    htp_config: dict[str, Any] | None = None
    accuracy: Comparison | None = None
    """One passed comparison, whose hashes are those of every bit-accurate point."""


class Upgrade(Result, kw_only=True, tag="upgrade"):
    from_sdk: str | None
    to_sdk: str | None
    runtime: Comparison | None = None
    """The old binary, on the old runtime against the new one."""
    compiler: Comparison | None = None
    """The old binary against the new one, on the new runtime."""
    total: Comparison | None = None
    """Old on old against new on new."""


class Change(Result, kw_only=True, tag="change"):
    """One check against the same check in an earlier record."""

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


class LayerDistance(msgspec.Struct, frozen=True, kw_only=True):
    layer: str
    pair: Pair
    position: int
    reference: str
    """What the reference calls it."""
    source: str | None
    distance: Distance
    """The worst over all inputs."""
    within: bool | None


class Closeness(Hashed, kw_only=True, tag="closeness"):
    reference: str
    thresholds: Thresholds
    layers: list[LayerDistance] = []
    unmapped: list[str] = []
    entry: str | None = None


class Delegation(Hashed, kw_only=True, tag="delegation"):
    islands: int
    max_islands: int = 1
    delegated: int
    nodes: int
    on_cpu: list[tuple[str, str]] = []


AnyResult = Problem | Comparison | Latency | Relative | Sweep | Upgrade | Change | Closeness | Delegation
