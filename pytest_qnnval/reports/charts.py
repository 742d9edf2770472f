"""The plots that each kind of result gets."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..records.results import Change, Closeness, Comparison, Divergence, Latency, Result, Sweep, Upgrade
from .plot import Plot


def _depth(title: str, divergences: Sequence[Divergence], depth: int) -> Iterator[Plot]:
    layers = [d for d in divergences if d.pair == "layers"] or divergences
    points = [(d.position, d.difference.sqnr_db, d) for d in layers if d.difference]
    if points:
        depths = [1, depth or 1, *(point[0] for point in points)]
        plot = Plot.around(
            title, ("layer, in graph order", depths), ("SQNR, dB (lower is worse)", [p[1] for p in points]), True
        )
        size = "" if len(points) > 100 else " large"
        plot.dots(f"data{size}", "differing layer", [(x, y) for x, y, d in points if not d.origin])
        plot.dots("alarm large", "origin: its inputs match", [(x, y) for x, y, d in points if d.origin])
        yield plot


def _closeness(title: str, result: Closeness) -> Iterator[Plot]:
    scored = [layer for layer in reversed(result.layers) if layer.scored]
    if not scored:
        return
    points = {layer.layer: (layer.position, min(layer.distance.sqnr_db, 150)) for layer in scored}
    floor = [result.thresholds.min_sqnr_db] if result.thresholds.min_sqnr_db is not None else []
    depths, values = zip(*((row.position, min(row.distance.sqnr_db, 150)) for row in scored), strict=True)
    whole = sorted((row.position, min(row.cumulative.sqnr_db, 150)) for row in scored if row.cumulative)
    heights = [*values, *floor, *(sqnr_db for _, sqnr_db in whole)]
    plot = Plot.around(title, ("layer, in graph order", depths), ("SQNR, dB (lower is worse)", heights), True)
    if whole:
        plot.line("muted", "with all before it", whole)
    plot.line("data", "each layer alone" if result.alone else "against the reference", sorted(points.values()))
    blamed = f"{'worst' if result.alone else 'first'} layer out of bounds"
    plot.dots("alarm large", blamed, [points[result.entry]] if result.entry else [])
    shipped = [(row.position, min(row.distance.sqnr_db, 150)) for row in scored if row.pair == "outputs"]
    plot.dots("muted large", "shipped output", shipped)
    for limit in floor:
        plot.line("limit", "threshold", [(min(depths), limit), (max(depths), limit)])
    yield plot


def _over_time(result: Latency) -> Iterator[Plot]:
    warm_up, steady, starts = [], [], [0]
    for launch in result.launches:
        points = [(starts[-1] + number, sample / 1e3) for number, sample in enumerate(launch.samples_us)]
        warm_up += points[: launch.warmup]
        steady += points[launch.warmup :]
        starts.append(starts[-1] + len(points))
    limits = {b.name: b.limit for b in result.budgets if b.limit and b.name in ("median", "p99")}
    times = [time for _, time in steady]
    ceiling = 2 * max(times)  # a cold first inference would flatten everything else
    shown = [(x, min(time, ceiling)) for x, time in warm_up]
    near = [limit for limit in limits.values() if limit <= 2 * ceiling]
    inferences = ("inference", [0, starts[-1]])
    plot = Plot.around("Latency over time", inferences, ("ms", [*times, *near, *(time for _, time in shown)]), True)
    plot.dots("muted", "warm-up" + (f", clipped at {ceiling:.3g} ms" if shown != warm_up else ""), shown)
    plot.dots("data", "steady", steady)
    for name, limit in limits.items():
        if limit in near:
            plot.line(f"limit {name}", f"{name} budget", [(0, limit), (starts[-1], limit)])
    yield plot
    if degrees := [
        (starts[min(r.before_launch, len(starts) - 1)], max(r.celsius.values())) for r in result.thermal if r.celsius
    ]:
        plot = Plot.around("NPU temperature", inferences, ("hottest zone, °C", [value for _, value in degrees]), True)
        plot.line("alarm", "", degrees)
        yield plot
    plot = Plot.around(
        "Distribution of steady samples", ("ms", [*times, *limits.values()]), ("% at or below", [0, 100])
    )
    shares = np.unique(np.concatenate([np.linspace(0, 100, 201), np.linspace(99, 100, 21)]))
    plot.line("data", "", list(zip(np.percentile(times, shares, method="inverted_cdf"), shares, strict=True)))
    for name, limit in limits.items():
        plot.line(f"limit {name}", f"{name} budget, {limit:g} ms", [(limit, 0), (limit, 100)])
    yield plot


def _sweep(result: Sweep) -> Iterator[Plot]:
    is_measured = result.source == "measured"
    points = [
        (estimate.ddr_mb, cost, point)
        for point in result.points
        if (estimate := point.estimate) and estimate.ddr_mb and (point.is_ranked or point.status == "not checked")
        if (cost := point.median_ms if is_measured else (estimate.cycles or 0) / 1e3)
    ]
    if not points:
        return
    costs, limit = [y for _, y, _ in points], result.max_ddr_mb
    traffic = ("estimated DDR traffic, MB", [*(x for x, _, _ in points), *([limit] if limit else [])])
    plot = Plot.around(
        "Latency and bandwidth by " + "/".join(["P", *result.searched]),
        traffic,
        ("median ms" if is_measured else "estimated kilocycles", costs),
    )
    plot.dots("muted large", "other points", [(x, y) for x, y, point in points if not point.pareto])
    plot.dots("data large", "Pareto set", [(x, y) for x, y, point in points if point.pareto])
    if limit:
        plot.line("limit", "DDR limit", [(limit, min(costs)), (limit, max(costs))])
    clusters: list[tuple[float, float, list[str]]] = []
    for x, y, point in (each for each in points if each[2].is_ranked):
        name = str(point.p) + "".join(f"/{each}" for each in (point.vtcm_mb, point.o, point.hvx_threads) if each)
        near = (c for c in clusters if abs(plot.x(c[0]) - plot.x(x)) < 40 and abs(plot.y(c[1]) - plot.y(y)) < 13)
        if cluster := next(near, None):
            cluster[2].append(name)
        else:
            clusters.append((x, y, [name]))
    for x, y, names in clusters:
        plot.label(x, y, "P" + ",".join(names))
    yield plot


def plots_of(result: Result) -> Iterator[Plot]:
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
        yield from _over_time(result)
    elif isinstance(result, Sweep):
        yield from _sweep(result)
