"""Files and folders that pytest skipped or could not collect, whose tests therefore have no entry."""

from pathlib import Path

import pytest

from ..config.project import mentions
from ..records.recorder import valid_text
from ..session.stories import Uncollected

_USES_QNN = r"""pytest_qnnval|[(,]\s*qnn\s*[,):]|fixture\w*\([^)]*["']qnn["']"""


def may_use_qnn(config: pytest.Config, report: pytest.CollectReport) -> bool:
    """Whether the source imports the plugin or asks for its fixture. The tests themselves are not known."""
    for place in _places_of(config, report):
        files = place.rglob("*.py") if place.is_dir() else [place]
        if any(mentions(file, _USES_QNN) for file in files):
            return True
    return False


def _places_of(config: pytest.Config, report: pytest.CollectReport) -> list[Path]:
    """Where the file or folder that a report is about may lie."""
    written = report.nodeid.partition("::")[0]
    if written and (config.rootpath / written).exists():
        return [config.rootpath / written]
    # Outside pytest's root folder, an id begins at one of the paths that pytest was given.
    return [config.invocation_params.dir / argument.partition("::")[0] / written for argument in config.args]


def as_uncollected(config: pytest.Config, report: pytest.CollectReport) -> Uncollected:
    """What the run's account is told of a collection that failed or was skipped."""
    text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    last_line = "".join(text.strip().splitlines()[-1:])
    return Uncollected(
        name=valid_text(report.nodeid or "a file"),
        reason=valid_text(last_line.removeprefix("E ").strip()),
        has_failed=report.failed,
        may_use_qnn=may_use_qnn(config, report),
    )
