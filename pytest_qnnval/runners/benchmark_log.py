"""What TFLite's benchmark_model prints. It gives summary figures only: no samples, and so no p99."""

import re
from dataclasses import dataclass
from typing import NamedTuple

_NUMBER = r"(\d{1,15}(?:\.\d{1,15})?(?:e[+-]?\d{1,2})?)"


@dataclass(frozen=True)
class BenchmarkLog:
    """The figures in one run's log. None stands for one that the log lacks."""

    delegated: int | None
    """How many of the model's `nodes` the delegate took."""
    nodes: int | None
    islands: int | None
    """How many separate partitions the delegated nodes form."""
    count: int
    """How many inferences were measured, after the warm-up."""
    median_us: float | None
    first_us: float | None
    load_us: float | None


class _Coverage(NamedTuple):
    """How much of a model was delegated, as in `BenchmarkLog`."""

    delegated: int | None = None
    nodes: int | None = None
    islands: int | None = None


def confirms_delegation(text: str) -> bool:
    """Whether the tool says that the delegate runs any of the model. It does so whatever the delegate's log level."""
    return bool(re.search(r"EXTERNAL delegate, and the model graph will be (completely|partially) executed", text))


def _coverage(text: str) -> _Coverage:
    # A model with several subgraphs has a line for each.
    lines = re.findall(r"(\d{1,9}) nodes delegated out of (\d{1,9}) nodes with (\d{1,9}) partitions", text)
    if lines:
        totals = [sum(map(int, column)) for column in zip(*lines, strict=True)]
        return _Coverage(*totals)
    if "will not be executed by the delegate" in text:
        return _Coverage(delegated=0, islands=0)
    return _Coverage()


def _measured_statistics(text: str) -> str:
    """The line of statistics for the measured inferences, or nothing."""
    # The first such line is the warm-up's. A long log may have lost it, but then the summary follows the right one.
    before_summary, *summary = re.split(r"[Ii]nference timings in us", text)
    lines: list[str] = re.findall(r"(?m)\bcount=\d.*", before_summary)
    if summary and lines:
        return lines[-1]
    return lines[1] if len(lines) > 1 else ""


def _number_after(label: str, text: str) -> float | None:
    match = re.search(rf"{label}{_NUMBER}", text)
    return float(match[1]) if match else None


def parse_benchmark_log(text: str) -> BenchmarkLog:
    """Read the figures from the output of one run of benchmark_model."""
    coverage = _coverage(text)
    measured = _measured_statistics(text)
    return BenchmarkLog(
        delegated=coverage.delegated,
        nodes=coverage.nodes,
        islands=coverage.islands,
        count=int(_number_after("count=", measured) or 0),
        median_us=_number_after("median=", measured),
        first_us=_number_after("First inference: ", text),
        load_us=_number_after("Init: ", text),
    )
