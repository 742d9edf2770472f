"""What TFLite's benchmark_model prints. It gives summary figures only: no samples, and so no p99."""

import re
from dataclasses import dataclass

_NUMBER = r"(\d{1,15}(?:\.\d{1,15})?(?:e[+-]?\d{1,2})?)"


@dataclass(frozen=True)
class BenchmarkLog:
    delegated: int | None
    nodes: int | None
    islands: int | None
    count: int
    median_us: float | None
    first_us: float | None
    load_us: float | None


def confirms_delegation(text: str) -> bool:
    """Whether the tool says that the delegate runs any of the model. It does so whatever the delegate's log level."""
    return bool(re.search(r"EXTERNAL delegate, and the model graph will be (completely|partially) executed", text))


def parse_benchmark_log(text: str) -> BenchmarkLog:
    coverage = re.findall(r"(\d{1,9}) nodes delegated out of (\d{1,9}) nodes with (\d{1,9}) partitions", text)
    # A model with several subgraphs has a line for each.
    delegated, nodes, islands = (sum(int(row[n]) for row in coverage) if coverage else None for n in range(3))
    if not coverage and "will not be executed by the delegate" in text:
        delegated = islands = 0
    # The first such line is the warm-up's. A long log may have lost it, but then the summary follows the right one.
    before_summary, *summary = re.split(r"[Ii]nference timings in us", text)
    statistics = re.findall(r"(?m)\bcount=\d.*", before_summary)
    measured = "".join(statistics[-1:] if summary else statistics[1:2])

    def figure(label: str, within: str) -> float | None:
        match = re.search(rf"{label}{_NUMBER}", within)
        return float(match[1]) if match else None

    return BenchmarkLog(
        delegated,
        nodes,
        islands,
        count=int(figure("count=", measured) or 0),
        median_us=figure("median=", measured),
        first_us=figure("First inference: ", text),
        load_us=figure("Init: ", text),
    )
