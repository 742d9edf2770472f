"""A record as one HTML file that needs no network and runs no script."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ..errors import Verdict, is_failure
from ..records.evidence import Evidence
from ..records.other_runs import OtherRuns
from ..records.record import Entry, Record
from ..records.results import BinaryFacts, Closeness, Result, Sweep
from ..records.standing import Standing, caveats_of_run, objection_to_run, standing_of_context
from ..records.waivers import unneeded_waivers
from . import plot
from .charts import plots_of
from .terminal import tally

_OF_POINT = dict.fromkeys(("differs", "does not build", "does not run"), Verdict.FAIL)
_OF_POINT |= dict.fromkeys(("not checked", "duplicate"), Verdict.NOT_JUDGED)
_NO_MODEL = ("(no model)", -1)


@dataclass(frozen=True)
class _Cell:
    verdict: Verdict
    text: str
    anchor: int


def _cells(entry: Entry, anchor: int) -> Iterator[tuple[tuple[str, int], _Cell]]:
    for check in entry.results:
        row = (check.binary.model, -1 if check.binary.p is None else check.binary.p) if check.binary else _NO_MODEL
        if isinstance(check, Sweep):
            for point in check.points:
                text = f"sweep {point.options}".strip() + f": {point.status}{', best' * (point is check.best_point)}"
                yield (row[0], point.p), _Cell(_OF_POINT.get(point.status, Verdict.PASS), text, anchor)
        else:
            kind = "layers alone" if isinstance(check, Closeness) and check.alone else check.kind.replace("_", " ")
            yield row, _Cell(check.verdict, f"{kind}: {check.verdict.label.lower()}", anchor)


def _provenance(check: Result) -> dict[str, object]:
    facts: dict[str, object] = {}
    if binary := check.binary:
        options = {
            "O": binary.o,
            "P": binary.p,
            "VTCM MB": binary.vtcm_mb,
            "HVX threads": binary.hvx_threads,
            "share_weights": binary.share_weights,
            "soc_model": binary.soc_model,
        }
        facts |= {
            "model": f"{binary.model} {binary.model_sha256 or '(as declared)'}",
            "binary": binary.sha256,
            "dims": binary.dims_text,
            "stated by the binary": binary.sizes,
            "twins": " ".join(binary.twins),
            "options": ", ".join(f"{key} {value}" for key, value in options.items() if value is not None),
            "converter": binary.converter,
            "compiler": binary.compiler,
            "build SDK": binary.sdk_build,
        }
    if baseline := getattr(check, "baseline", None):
        facts["baseline"] = baseline.sha256
    if setup := check.setup:
        facts |= {
            "runtime SDK": setup.runtime_build or "unknown",
            "runner": setup.runner,
            "perf profile": setup.perf_profile,
            "inputs": f"{setup.input_count}, {setup.inputs_digest}",
        }
    return {key: value for key, value in facts.items() if value}


def _standings(record: Record, others: OtherRuns) -> list[tuple[BinaryFacts, Standing]]:
    """Each binary that the run judged, less the points that a sweep only tried."""
    evidence = Evidence(record)
    standings = []
    for binary in evidence.chosen():
        standings.append((binary, standing_of_context(evidence, others, binary.sha256, binary.own_graphs)))
    return standings


def template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template(name)


def render_html(record: Record, others: OtherRuns | None = None) -> str:
    others = others or OtherRuns(is_known=False)
    matrix: dict[tuple[str, int], dict[str, dict[_Cell, None]]] = {}
    for anchor, entry in enumerate(record.tests):
        for row, cell in _cells(entry, anchor):
            matrix.setdefault(row, {}).setdefault(entry.device.name, {})[cell] = None
    uses = (use for entry in record.tests for check in entry.checks for use in check.waivers if use.state != "unneeded")
    return template("report.html").render(
        record=record,
        tally=tally(record),
        standings=_standings(record, others),
        objection_to_run=objection_to_run(record),
        caveats=caveats_of_run(record, others),
        matrix=sorted(matrix.items()),
        columns={entry.device.name: entry.device for entry in record.tests},
        devices=list({entry.device: None for entry in record.tests if entry.device.member}),
        waivers=[*dict.fromkeys(uses), *unneeded_waivers(record)],
        first_failure=next((e for e in record.tests if is_failure(e.verdict)), None),
        plots_of=plots_of,
        provenance=_provenance,
        frame=plot,
    )
