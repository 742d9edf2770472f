"""The latency check: is a binary within its budgets?

`launches.py` times it on the device, `latency/steady.py` drops each launch's warm-up, and `latency/verdicts.py` holds
the rest to the budgets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...artifacts.declarations import Binary
from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...config.p_points import P_WITH_OWN_CLOCK
from ...errors import UsageError, Verdict
from ...latency.plan import Plan, read_plan
from ...latency.verdicts import Budget, overall
from ...records.results import Latency
from ...scalars import plain
from ..blame import held_against
from ..clipping import clipping_warnings
from ..context import Context
from ..inputs import timing_inputs
from ..provenance import caption_of, facts_of, setup_of, why_no_estimate
from .arguments import positive, read_background, read_soak, read_timer
from .companion import Companion
from .jobs import hash_outputs
from .profiles import add_time_by_node
from .summaries import launches_for

_ARGUMENTS = {"median": "median_ms", "p99": "p99_ms", "first": "first_ms", "load": "load_ms", "ddr": "max_ddr_mb"}
"""For each budget, the argument that gives its limit."""


@dataclass(frozen=True)
class Timing:
    """The arguments of a latency check, as the user gave them."""

    inputs: Any = None
    median_ms: Any = None
    p99_ms: Any = None
    first_ms: Any = None
    load_ms: Any = None
    max_ddr_mb: Any = None
    timer: str = "execute"
    soak_s: Any = 0
    background: Any = None
    plan: Mapping[str, Any] | None = None
    ops: Any = False

    @property
    def has_budget(self) -> bool:
        return any(getattr(self, argument) is not None for argument in _ARGUMENTS.values())


def check_latency(context: Context, binary: Any, timing: Timing) -> Latency:
    """Hold a binary to its budgets, by timing it or, where nothing is timed, by the compiler's estimates."""
    limits = _read_limits(context, timing)
    wants_ops = plain(timing.ops)
    if not isinstance(wants_ops, bool):
        raise UsageError(f"ops is True or False, not {wants_ops!r}.")
    plan = read_plan(timing.plan)
    build = context.load(binary)
    has_only_ddr_budget = limits.keys() == {"ddr"}  # which the compiler's figure answers, without any timing
    is_estimated = context.is_estimated or has_only_ddr_budget
    result = Latency(
        verdict=Verdict.NOT_JUDGED,
        summary="",
        source="estimated" if is_estimated else "measured",
        timer=read_timer(timing.timer),
        soak_s=read_soak(context, timing.soak_s),
        binary=facts_of(build),
    )
    companion = _note_background(context, timing.background, limits, result)
    input_sets = timing_inputs(context, timing.inputs, build)
    executor = context.executor(build)
    executor.check(build.shipped)
    result.warnings += clipping_warnings(input_sets)

    if is_estimated:
        result.budgets = [_judge_by_estimate(build, name, limit) for name, limit in limits.items() if name != "ddr"]
        if companion:
            result.warnings.append("Nothing was timed, so the background binary was not run.")
    else:
        if companion:
            companion.prepare()
        with held_against(build):
            _measure(context, build, input_sets, plan=plan, limits=limits, companion=companion, result=result)
    if "ddr" in limits:
        result.budgets.append(_judge_traffic(build, limits["ddr"]))

    result.verdict = overall(result.budgets)
    result.setup = setup_of(executor, input_sets)
    result.describe(caption_of(context, build), why_no_estimate(build))
    _explain_time(context, build, input_sets, wants_ops, result)
    if not is_estimated:
        hash_outputs(context, executor, build.shipped, input_sets, result)
    return result


def _read_limits(context: Context, timing: Timing) -> dict[str, float]:
    """The limits that are given for this device, by the names of their budgets."""
    limits = {}
    for name, argument in _ARGUMENTS.items():
        limit = positive(context, getattr(timing, argument), argument)
        if limit is not None:
            limits[name] = limit
    return limits


def _explain_time(
    context: Context, build: Build, input_sets: Sequence[InputSet], wants_ops: bool, result: Latency
) -> None:
    """Add the time by node if it was asked for or the binary is too slow, and in that case the next step."""
    if not result.launches:
        if wants_ops:
            result.details.append("there is no time by node, since nothing was timed launch by launch")
        return
    is_too_slow = any(each.verdict is Verdict.FAIL and each.name in ("median", "p99") for each in result.budgets)
    if is_too_slow or wants_ops:
        add_time_by_node(context, build, input_sets, result)
    if is_too_slow:
        result.details.append("next: look for a faster P with qnnval sweep, or work on the slowest nodes")


def _note_background(context: Context, given: Any, limits: dict[str, float], result: Latency) -> Companion | None:
    """Name the background load in the result, and return it if it is a binary.

    A binary is read at once, so that a build host has it before a device is needed.
    """
    background = read_background(context, given)
    if not isinstance(background, Binary):
        result.background = background
        return None
    if limits.keys() == {"ddr"}:
        raise UsageError(
            "max_ddr_mb alone times nothing, so the background binary would never run. "
            "Add a budget such as median_ms, or leave out background."
        )
    companion = Companion(context, background)
    result.background, result.background_sha256 = companion.title, companion.program.sha256
    return companion


def _measure(
    context: Context,
    build: Build,
    input_sets: Sequence[InputSet],
    *,
    plan: Plan,
    limits: dict[str, float],
    companion: Companion | None,
    result: Latency,
) -> None:
    """Time the build, and put its launches, budgets and sensor readings in the result."""

    def baseline() -> Program | None:
        found = build.baseline()
        return found.shipped if found else None

    launches_class = launches_for(build.backend, context.executor(build))
    timed = launches_class(context, build, input_sets, timer=result.timer, plan=plan, baseline=baseline)
    timed.companion = companion
    timed.measure(build.shipped, limits, result)
    if companion:
        result.background_inferences = companion.inferences
    result.thermal = timed.thermal


def _judge_by_estimate(build: Build, name: str, limit: float) -> Budget:
    """Judge a time budget by the compiler's estimate.

    An estimate never passes a budget. It fails one that even its lower figure exceeds.
    """
    estimate = build.notes.estimate
    if name == "load" or not (estimate and estimate.us is not None and estimate.us_lower is not None):
        return Budget(name, limit, Verdict.NOT_JUDGED)
    if build.manifest and build.manifest.options.p == P_WITH_OWN_CLOCK:
        note = f"the estimated time of P={P_WITH_OWN_CLOCK} rests on another clock than that of the other points"
        return Budget(name, limit, Verdict.NOT_JUDGED, note=note)
    verdict = Verdict.FAIL if estimate.us_lower / 1e3 > limit else Verdict.NOT_JUDGED
    upper = estimate.us_upper or estimate.us
    return Budget(name, limit, verdict, observed=estimate.us / 1e3, lower=estimate.us_lower / 1e3, upper=upper / 1e3)


def _judge_traffic(build: Build, limit: float) -> Budget:
    """Judge the budget for DDR traffic, in MB, by the compiler's figure."""
    traffic = build.notes.estimate.ddr_mb if build.notes.estimate else None
    if traffic is None:
        return Budget("ddr", limit, Verdict.NOT_JUDGED, note=why_no_estimate(build))
    verdict = Verdict.PASS if traffic <= limit else Verdict.FAIL
    return Budget("ddr", limit, verdict, observed=traffic)
