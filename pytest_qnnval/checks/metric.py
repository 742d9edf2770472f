"""Is a number that the test worked out from its runs within its limits?"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import msgspec

from ..config.per_device import for_device
from ..errors import UsageError, Verdict
from ..host.cache import key_of
from ..records.results import Metric, Run
from ..scalars import finite_number, plain
from .context import Context


def check_metric(context: Context, runs: Sequence[Run], name: Any, value: Any, at_least: Any, at_most: Any) -> Metric:
    if not (isinstance(name, str) and name.strip()):
        raise UsageError(f"A metric needs a name, such as 'top-1', not {name!r}.")
    if isinstance(value := plain(value), bool) or not isinstance(value, Real):
        raise UsageError(f"The metric {name!r} must be one number, not {type(value).__name__}.")
    if at_least is None and at_most is None:
        raise UsageError(f"The metric {name!r} has no limit to assert. Give at_least or at_most.")
    low, high = (_limit(context, limit, key) for key, limit in (("at_least", at_least), ("at_most", at_most)))
    if low is not None and high is not None and low > high:
        raise UsageError(f"No value of {name!r} can be at least {low:g} and at most {high:g}.")
    if not runs:
        raise UsageError(
            f"The metric {name!r} is not about any binary, because this test has run none. Call qnn.run before it."
        )
    number, setups = float(value), [run.setup for run in runs if run.setup]
    is_within = math.isfinite(number) and (low is None or number >= low) and (high is None or number <= high)
    binaries = list({(run.binary.sha256, run.binary.graph): run.binary for run in runs if run.binary}.values())
    result = Metric(
        verdict=Verdict.FAIL if not is_within else Verdict.NOT_JUDGED if low is high is None else Verdict.PASS,
        summary="",
        name=name,
        value=number if math.isfinite(number) else None,
        at_least=low,
        at_most=high,
        binary=binaries[0] if len(binaries) == 1 else None,
        binaries=binaries,
        setup=msgspec.structs.replace(
            setups[-1],
            inputs_digest=key_of([setup.inputs_digest for setup in setups]),
            input_count=sum(setup.input_count for setup in setups),
        ),
    )
    result.hollow = list(dict.fromkeys(reason for run in runs for reason in run.hollow))  # the runs warn of these
    result.describe(context.place, len(runs))
    return result


def _limit(context: Context, written: Any, key: str) -> float | None:
    limit = for_device(written, context.device, key)
    return None if limit is None else finite_number(limit, key)
