"""The README of an export, which says what passed and lists every file."""

from collections.abc import Sequence
from textwrap import indent

from ..artifacts.manifest import HTP_CONFIG
from ..records.other_runs import EXPORTED_NAME, SUMS_NAME
from ..records.record import FILE_NAME, Record

SHIP, NOT_TO_SHIP = "ship", "not-to-ship"
README_NAME, REPORT_NAME = "README.md", "report.html"

_PAGE = f"""\
# Validated binaries

From the run that started at {{started}}, with pytest-qnnval {{version}}.

## What passed, and with what caveats

{{lines}}

## What this folder holds

- `{SHIP}/`: the binaries that passed. Beside one may lie its manifest, which names its layers, and `{HTP_CONFIG}`,
  the HTP config that rebuilds it.
- `{NOT_TO_SHIP}/`: their baselines, and the twins that output their layers.
- `{FILE_NAME}`, `{REPORT_NAME}`: the run's record and its report. They hold the names and messages of tests, the
  paths of files on the host, and the names and serial numbers of devices.
- `{EXPORTED_NAME}`: what other runs in the same results folder had found against these binaries.
- `{SUMS_NAME}`: the hash of every other file, for `sha256sum --check`.

{{files}}

To check a file that is about to ship, run `qnnval verify FILE --record THIS_FOLDER`.
"""


def render_readme(record: Record, lines: Sequence[str], files: Sequence[str]) -> str:
    """The README's text, from the lines that say what passed and the names of the export's files."""
    # Users' text is indented as code, which no character in it can end.
    return _PAGE.format(
        started=record.started,
        version=record.version,
        lines=indent("\n".join(lines), "    "),
        files="The files are:\n\n" + indent("\n".join(sorted(files)), "    "),
    )
