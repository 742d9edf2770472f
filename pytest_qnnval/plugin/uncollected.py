"""Files and folders that pytest skipped or could not collect, whose tests therefore have no entry."""

from pathlib import Path

import pytest

from ..config.project import mentions
from ..records.recorder import valid_text
from ..session.stories import Uncollected

_USES_QNN = r"""pytest_qnnval|[(,]\s*qnn\s*[,):]|fixture\w*\([^)]*["']qnn["']"""


def may_use_qnn(config: pytest.Config, report: pytest.CollectReport) -> bool:
    """Whether the source imports the plugin or asks for its fixture. The tests themselves are not known."""
    written = report.nodeid.partition("::")[0]
    # Outside pytest's root folder, an id begins at one of the paths that pytest was given.
    given = (config.invocation_params.dir / argument.partition("::")[0] for argument in config.args)
    places = [config.rootpath / written] if written else []
    places += [] if any(map(Path.exists, places)) else [path / written for path in given]
    files = (file for place in places for file in (place.rglob("*.py") if place.is_dir() else [place]))
    return any(mentions(file, _USES_QNN) for file in files)


def as_uncollected(config: pytest.Config, report: pytest.CollectReport) -> Uncollected:
    text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    last_line = "".join(text.strip().splitlines()[-1:])
    return Uncollected(
        name=valid_text(report.nodeid or "a file"),
        reason=valid_text(last_line.removeprefix("E ").strip()),
        has_failed=report.failed,
        may_use_qnn=may_use_qnn(config, report),
    )
