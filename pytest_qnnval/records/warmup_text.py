"""The words for the samples that a timing check dropped."""

from collections.abc import Sequence

from ..latency.steady import Series

_NOTABLE_LONG_WARMUP = 0.2


def warmup_share(launches: Sequence[Series]) -> float:
    """The fraction of all samples that were dropped as warm-up."""
    return sum(launch.warmup for launch in launches) / sum(len(launch.samples_us) for launch in launches)


def warmup_warnings(launches: Sequence[Series], label: str) -> list[str]:
    """A warning if much was dropped beyond the fixed cold start, and otherwise nothing."""
    total = sum(len(launch.samples_us) for launch in launches)
    if sum(launch.long_warmup for launch in launches) <= _NOTABLE_LONG_WARMUP * total:
        return []
    dropped_us = []
    for launch in launches:
        dropped_us += launch.untrimmed_us[: launch.long_warmup]
    return [
        f"Long warm-up: {warmup_share(launches):.0%} of the samples of {label} were dropped. Past the cold start, the "
        f"slowest of them took {max(dropped_us) / 1e3:.4g} ms."
    ]
