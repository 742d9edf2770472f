"""The record of a pytest run that ended before it could check anything."""

from contextlib import suppress

import pytest

from ..errors import QnnvalError
from ..session.run_record import leave_refusal
from .setup import Setup

_NOT_MEANT_TO_CHECK = ("qnn_build_only", "collectonly", "showfixtures", "show_fixtures_per_test", "help")


def record_refusal(config: pytest.Config, shared: dict[str, str], cause: str) -> None:
    """Leave a record that says why the run was refused, unless it was never meant to check anything."""
    # pytest may not have read all its arguments yet, and then this goes by those that it knows.
    option = config.option if hasattr(config.option, "file_or_dir") else config.known_args_namespace
    if any(getattr(option, name, False) for name in _NOT_MEANT_TO_CHECK):
        return
    with suppress(QnnvalError, pytest.UsageError):
        setup = Setup(config, shared, option)
        leave_refusal(setup.run_folder, setup.root, cause)
