"""How many launches and samples a measurement takes, fixed before any of them is judged."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ..config.tables import convert, refuse_unknown_keys
from ..errors import UsageError
from ..scalars import plain
from .bounds import fewest_samples
from .steady import least_warmup

LAUNCHES, SAMPLES = 20, 320
FEWEST_LAUNCHES, FEWEST_SAMPLES = fewest_samples(0.5), 4
_COMFORTABLE_SAMPLES = 40
P99_SAMPLES = fewest_samples(0.99)


class Plan(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `plan` argument of a timing check. Launches and samples that it leaves out are fitted to its time limit."""

    launches: Annotated[int, Meta(ge=FEWEST_LAUNCHES, le=10_000)] | None = None
    samples: Annotated[int, Meta(ge=FEWEST_SAMPLES, le=1_000_000)] | None = None
    time_limit_s: Annotated[float, Meta(gt=0)] = 120
    cool_to_c: float | None = None
    cool_timeout_s: Annotated[float, Meta(ge=0)] = 600


def read_plan(written: Mapping[str, Any] | None) -> Plan:
    """Check a user's `plan` argument, and give it as a `Plan`."""
    if not isinstance(written, Mapping | None):
        raise UsageError(f'plan must be a mapping such as {{"launches": 10, "samples": 400}}, not {written!r}.')
    table = written or {}
    refuse_unknown_keys(table, Plan.__struct_fields__, "The plan")
    plan = convert({key: plain(value) for key, value in table.items()}, Plan, "The plan")
    if plan.cool_to_c is not None and not math.isfinite(plan.cool_to_c):
        raise UsageError(f"The plan's cool_to_c must be a temperature, not {plan.cool_to_c}.")
    return plan


def fit(
    plan: Plan, inference_s: float, overhead_s: float, launches: int = LAUNCHES, samples: int = SAMPLES
) -> tuple[int, int]:
    """The numbers of launches, and of samples in each, that fit the plan's time limit.

    `launches` and `samples` are what is wanted. Samples give way first, and what a plan states never does.
    """
    limit = plan.time_limit_s
    if plan.launches and plan.samples:
        return plan.launches, plan.samples

    def affordable_samples(launch_count: int) -> int:
        return int(min(samples, (limit / launch_count - overhead_s) / inference_s))

    per_launch = plan.samples or max(affordable_samples(launches), min(samples, _COMFORTABLE_SAMPLES))
    affordable_launches = int(min(launches, limit / (overhead_s + per_launch * inference_s)))
    launch_count = plan.launches or max(FEWEST_LAUNCHES, affordable_launches)
    sample_count = plan.samples or max(FEWEST_SAMPLES, affordable_samples(launch_count))
    return launch_count, sample_count


def require_enough_for_p99(launches: int, samples: int, advice: str) -> None:
    """Refuse a plan that cannot leave enough samples after warm-up for a bound on the p99."""
    kept = launches * (samples - least_warmup(samples))
    if kept < P99_SAMPLES:
        raise UsageError(
            f"Too few samples for a p99: {launches} launches of {samples} keep at most {kept} after warm-up, "
            f"and a bound needs {P99_SAMPLES}. {advice}"
        )
