"""A record as one HTML file that needs no network and runs no script."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jinja2

from ..errors import Verdict, is_failure
from ..records.evidence import Evidence
from ..records.other_runs import OtherRuns
from ..records.record import Record
from ..records.results import BinaryFacts, Closeness, Result, Sweep, WaiverUse
from ..records.standing import Standing, caveats_of_run, objection_to_run, standing_of_context
from ..records.waivers import unneeded_waivers
from . import plot
from .charts import plots_of
from .terminal import tally

_VERDICT_OF_STATUS = {
    "differs": Verdict.FAIL,
    "does not build": Verdict.FAIL,
    "does not run": Verdict.FAIL,
    "not checked": Verdict.NOT_JUDGED,
    "duplicate": Verdict.NOT_JUDGED,
}
_UNKNOWN_P = -1


class _Row(NamedTuple):
    """A row of the matrix of models, P points and devices."""

    model: str
    p: int


@dataclass(frozen=True)
class _Cell:
    """A badge in the matrix. It links to the test whose number is `anchor`."""

    verdict: Verdict
    text: str
    anchor: int


def _row_of(binary: BinaryFacts | None) -> _Row:
    if binary is None:
        return _Row("(no model)", _UNKNOWN_P)
    return _Row(binary.model, _UNKNOWN_P if binary.p is None else binary.p)


def _cells(check: Result, anchor: int) -> Iterator[tuple[_Row, _Cell]]:
    """A result's badge or, for a sweep, one for each point."""
    row = _row_of(check.binary)
    if isinstance(check, Sweep):
        for point in check.points:
            name = f"sweep {point.options}".strip()
            best = ", best" if point is check.best_point else ""
            verdict = _VERDICT_OF_STATUS.get(point.status, Verdict.PASS)
            yield _Row(row.model, point.p), _Cell(verdict, f"{name}: {point.status}{best}", anchor)
    else:
        kind = "layers alone" if isinstance(check, Closeness) and check.alone else check.kind.replace("_", " ")
        yield row, _Cell(check.verdict, f"{kind}: {check.verdict.label.lower()}", anchor)


def _matrix(record: Record) -> dict[_Row, dict[str, dict[_Cell, None]]]:
    """The badges by row and then by device, each once and in order."""
    matrix: dict[_Row, dict[str, dict[_Cell, None]]] = {}
    for anchor, entry in enumerate(record.tests):
        for check in entry.results:
            for row, cell in _cells(check, anchor):
                by_device = matrix.setdefault(row, {})
                by_device.setdefault(entry.device.name, {})[cell] = None
    return matrix


def _waiver_uses(record: Record) -> list[WaiverUse]:
    """Each use of a waiver once, and then the waivers that the whole run did not need."""
    uses = []
    for entry in record.tests:
        for check in entry.checks:
            uses += [use for use in check.waivers if use.state != "unneeded"]
    return [*dict.fromkeys(uses), *unneeded_waivers(record)]


def _provenance(check: Result) -> dict[str, object]:
    """What is known of how a result's binary was built and run, by the words for each fact."""
    facts: dict[str, object] = {}
    binary, baseline, setup = check.binary, getattr(check, "baseline", None), check.setup
    if binary:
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
    if baseline:
        facts["baseline"] = baseline.sha256
    if setup:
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
    """One of this package's HTML templates, which escapes what it is given."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template(name)


def render_html(record: Record, others: OtherRuns | None = None) -> str:
    """The report of a run. Without `others`, it says that what other runs found is not known."""
    others = others or OtherRuns(is_known=False)
    return template("report.html").render(
        record=record,
        tally=tally(record),
        standings=_standings(record, others),
        objection_to_run=objection_to_run(record),
        caveats=caveats_of_run(record, others),
        matrix=sorted(_matrix(record).items()),
        columns={entry.device.name: entry.device for entry in record.tests},
        devices=list(dict.fromkeys(entry.device for entry in record.tests if entry.device.member)),
        waivers=_waiver_uses(record),
        first_failure=next((entry for entry in record.tests if is_failure(entry.verdict)), None),
        plots_of=plots_of,
        provenance=_provenance,
        frame=plot,
    )
