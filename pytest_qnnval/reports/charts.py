"""The plots that each kind of result gets."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..records.divergences import layers_or_outputs
from ..records.results import Change, Closeness, Comparison, Divergence, Latency, Point, Result, Sweep, Upgrade
from .plot import Plot, Span

_HIGHEST_SQNR_DB = 150
_MOST_LARGE_DOTS = 100
_LABEL_WIDTH, _LABEL_HEIGHT = 40, 13  # in pixels


def _sqnr_plot(title: str, positions: Sequence[float], sqnrs_db: Sequence[float]) -> Plot:
    layers, sqnr = Span("layer, in graph order", positions), Span("SQNR, dB (lower is worse)", sqnrs_db)
    return Plot.around(title, layers, sqnr, whole_x=True)


def _depth(title: str, divergences: Sequence[Divergence], depth: int) -> Iterator[Plot]:
    """The SQNR of each differing layer, along a graph of `depth` layers."""
    origins: list[tuple[float, float]] = []
    others: list[tuple[float, float]] = []
    for divergence in layers_or_outputs(divergences):
        if divergence.difference:
            group = origins if divergence.origin else others
            group.append((divergence.position, divergence.difference.sqnr_db))
    points = origins + others
    if not points:
        return
    positions, sqnrs_db = zip(*points, strict=True)
    plot = _sqnr_plot(title, [1, depth or 1, *positions], sqnrs_db)
    style = "data" if len(points) > _MOST_LARGE_DOTS else "data large"
    plot.dots(style, "differing layer", others)
    plot.dots("alarm large", "origin: its inputs match", origins)
    yield plot


def _capped(position: int, sqnr_db: float) -> tuple[float, float]:
    return position, min(sqnr_db, _HIGHEST_SQNR_DB)


def _closeness(title: str, result: Closeness) -> Iterator[Plot]:
    """The SQNR of each layer against the reference."""
    # In reverse, so that the line goes through the twin's value for a tensor that the shipped binary has too.
    scored = [row for row in reversed(result.layers) if row.scored]
    if not scored:
        return
    points = [_capped(row.position, row.distance.sqnr_db) for row in scored]
    by_layer = {row.layer: point for row, point in zip(scored, points, strict=True)}
    shipped = [_capped(row.position, row.distance.sqnr_db) for row in scored if row.pair == "outputs"]
    cumulative = sorted(_capped(row.position, row.cumulative.sqnr_db) for row in scored if row.cumulative)
    threshold = result.thresholds.min_sqnr_db
    positions = [position for position, _ in points]
    heights = [sqnr_db for _, sqnr_db in points + cumulative]
    if threshold is not None:
        heights.append(threshold)
    plot = _sqnr_plot(title, positions, heights)
    if cumulative:
        plot.line("muted", "with all before it", cumulative)
    plot.line("data", "each layer alone" if result.alone else "against the reference", sorted(by_layer.values()))
    if result.entry:
        which = "worst" if result.alone else "first"
        plot.dots("alarm large", f"{which} layer out of bounds", [by_layer[result.entry]])
    plot.dots("muted large", "shipped output", shipped)
    if threshold is not None:
        plot.line("limit", "threshold", [(min(positions), threshold), (max(positions), threshold)])
    yield plot


class _Timeline(NamedTuple):
    """A result's launches end to end. A point is an inference's number and its milliseconds."""

    warm_up: list[tuple[int, float]]
    steady: list[tuple[int, float]]
    starts: list[int]
    """The number of each launch's first inference, and then the total."""

    @property
    def steady_ms(self) -> list[float]:
        return [time for _, time in self.steady]

    @property
    def span(self) -> Span:
        return Span("inference", [0, self.starts[-1]])


def _timeline(result: Latency) -> _Timeline:
    warm_up, steady, starts = [], [], [0]
    for launch in result.launches:
        points = [(number, sample / 1e3) for number, sample in enumerate(launch.samples_us, starts[-1])]
        warm_up += points[: launch.warmup]
        steady += points[launch.warmup :]
        starts.append(starts[-1] + len(points))
    return _Timeline(warm_up, steady, starts)


def _latency(result: Latency) -> Iterator[Plot]:
    timeline = _timeline(result)
    limits = {each.name: each.limit for each in result.budgets if each.limit and each.name in ("median", "p99")}
    yield _over_time(timeline, limits)
    yield from _temperature(timeline, result)
    yield _distribution(timeline.steady_ms, limits)


def _over_time(timeline: _Timeline, limits: dict[str, float]) -> Plot:
    ceiling = 2 * max(timeline.steady_ms)  # a cold first inference would flatten everything else
    warm_up = [(number, min(time, ceiling)) for number, time in timeline.warm_up]
    near_limits = {name: limit for name, limit in limits.items() if limit <= 2 * ceiling}
    heights = [*timeline.steady_ms, *near_limits.values(), *(time for _, time in warm_up)]
    plot = Plot.around("Latency over time", timeline.span, Span("ms", heights), whole_x=True)
    legend = "warm-up" if warm_up == timeline.warm_up else f"warm-up, clipped at {ceiling:.3g} ms"
    plot.dots("muted", legend, warm_up)
    plot.dots("data", "steady", timeline.steady)
    for name, limit in near_limits.items():
        plot.line(f"limit {name}", f"{name} budget", [(0, limit), (timeline.starts[-1], limit)])
    return plot


def _temperature(timeline: _Timeline, result: Latency) -> Iterator[Plot]:
    points = []
    for reading in result.thermal:
        if reading.celsius:
            launch = min(reading.before_launch, len(result.launches))
            points.append((timeline.starts[launch], max(reading.celsius.values())))
    if points:
        degrees = Span("hottest zone, °C", [celsius for _, celsius in points])
        plot = Plot.around("NPU temperature", timeline.span, degrees, whole_x=True)
        plot.line("alarm", "", points)
        yield plot


def _distribution(times_ms: list[float], limits: dict[str, float]) -> Plot:
    times = Span("ms", [*times_ms, *limits.values()])
    plot = Plot.around("Distribution of steady samples", times, Span("% at or below", [0, 100]))
    shares = np.unique(np.concatenate([np.linspace(0, 100, 201), np.linspace(99, 100, 21)]))  # finer in the tail
    percentiles = np.percentile(times_ms, shares, method="inverted_cdf")
    plot.line("data", "", list(zip(percentiles, shares, strict=True)))
    for name, limit in limits.items():
        plot.line(f"limit {name}", f"{name} budget, {limit:g} ms", [(limit, 0), (limit, 100)])
    return plot


class _Dot(NamedTuple):
    """A sweep's build on its plot."""

    ddr_mb: float
    cost: float
    """Its median in ms, or its estimated kilocycles."""
    point: Point


def _dots_of(result: Sweep) -> Iterator[_Dot]:
    """The builds that have both figures, and that are ranked or were never checked."""
    for point in result.points:
        estimate = point.estimate
        if not (estimate and estimate.ddr_mb):
            continue
        cost = point.median_ms if result.source == "measured" else (estimate.cycles or 0) / 1e3
        if cost and (point.is_ranked or point.status == "not checked"):
            yield _Dot(estimate.ddr_mb, cost, point)


def _sweep(result: Sweep) -> Iterator[Plot]:
    """Each build's time against its DDR traffic."""
    dots = list(_dots_of(result))
    if not dots:
        return
    costs, traffic = [dot.cost for dot in dots], [dot.ddr_mb for dot in dots]
    limit = result.max_ddr_mb
    if limit:
        traffic.append(limit)
    title = "Latency and bandwidth by " + "/".join(["P", *result.searched])
    unit = "median ms" if result.source == "measured" else "estimated kilocycles"
    plot = Plot.around(title, Span("estimated DDR traffic, MB", traffic), Span(unit, costs))
    plot.dots("muted large", "other points", [(dot.ddr_mb, dot.cost) for dot in dots if not dot.point.pareto])
    plot.dots("data large", "Pareto set", [(dot.ddr_mb, dot.cost) for dot in dots if dot.point.pareto])
    if limit:
        plot.line("limit", "DDR limit", [(limit, min(costs)), (limit, max(costs))])
    _label_dots(plot, [dot for dot in dots if dot.point.is_ranked])
    yield plot


def _label_dots(plot: Plot, dots: Sequence[_Dot]) -> None:
    """Name each dot. Those whose labels would overlap share one."""
    clusters: list[list[_Dot]] = []
    for dot in dots:
        near = [cluster for cluster in clusters if _would_overlap(plot, cluster[0], dot)]
        if near:
            near[0].append(dot)
        else:
            clusters.append([dot])
    for cluster in clusters:
        names = ",".join(_short_name(dot.point) for dot in cluster)
        plot.label(cluster[0].ddr_mb, cluster[0].cost, f"P{names}")


def _would_overlap(plot: Plot, first: _Dot, second: _Dot) -> bool:
    across = abs(plot.x(first.ddr_mb) - plot.x(second.ddr_mb))
    down = abs(plot.y(first.cost) - plot.y(second.cost))
    return across < _LABEL_WIDTH and down < _LABEL_HEIGHT


def _short_name(point: Point) -> str:
    options = [option for option in (point.vtcm_mb, point.o, point.hvx_threads) if option]
    return "/".join(map(str, [point.p, *options]))


def plots_of(result: Result) -> Iterator[Plot]:
    """The plots of a result. There are none for a kind without any, or if there is nothing to draw."""
    title = "Error along the depth of the network"
    if isinstance(result, Comparison):
        yield from _depth(title, result.divergences, result.layers_total or result.layers_compared)
    elif isinstance(result, Change):
        yield from _depth(title, result.divergences, 0)
    elif isinstance(result, Closeness):
        yield from _closeness(title, result)
    elif isinstance(result, Upgrade):
        for name, share in (("runtime", result.runtime), ("compiler", result.compiler)):
            if share is not None:
                yield from _depth(f"The {name}'s share", share.divergences, share.layers_total or share.layers_compared)
    elif isinstance(result, Latency) and result.launches:
        yield from _latency(result)
    elif isinstance(result, Sweep):
        yield from _sweep(result)
