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


def parse_benchmark_log(text: str) -> BenchmarkLog:
    coverage = re.findall(r"(\d{1,9}) nodes delegated out of (\d{1,9}) nodes with (\d{1,9}) partitions", text)
    # A model with several subgraphs has a line for each.
    delegated, nodes, islands = (sum(int(row[n]) for row in coverage) if coverage else None for n in range(3))
    if not coverage and "will not be executed by the delegate" in text:
        delegated = islands = 0
    measured = "".join(re.findall(r"(?m)\bcount=\d.*", text)[1:2])  # the first such line is the warm-up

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
