"""Which tests a run has selected and left out, and how that gets from an xdist worker to the main process.

xdist sends only ids, which do not say what fixtures a test uses, so the worker leaves a file.
"""

import shlex
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from ..errors import QnnvalError
from ..host.files import write_atomically
from ..records.record import Entry
from ..records.recorder import valid_text

_NARROWING_OPTIONS = {
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "ignore": "--ignore",
    "ignore_glob": "--ignore-glob",
    "lf": "--last-failed",
    "stepwise": "--stepwise",
    "qnn_p": "--qnn-p",
}
_NARROWING_KEYS = ("python_files", "python_classes", "python_functions", "testpaths", "norecursedirs")


class Selection(msgspec.Struct):
    """The tests that a run has selected, and the ids of those that it has left out."""

    entries: list[tuple[str, Entry]]
    """For each selected test that uses `qnn`, pytest's id for it and its entry before it has run."""
    deselected: list[str] = []


def narrowing_arguments(config: pytest.Config, root: Path) -> list[str]:
    """The arguments by which pytest may have left tests out, whether or not it collected them."""
    words = []
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        for argument in config.args:
            path = (config.invocation_params.dir / argument).resolve()
            covers_project = root.resolve().is_relative_to(path)
            if not covers_project:
                words.append(shlex.quote(argument))
    for name, option in _NARROWING_OPTIONS.items():
        given = getattr(config.option, name, None)
        if given is True:
            words.append(option)
        elif isinstance(given, list):
            words += [shlex.join([option, each]) for each in given]
        elif given:
            words.append(shlex.join([option, given]))
    for override in config.option.override_ini or ():
        if override.partition("=")[0] in _NARROWING_KEYS:
            words.append(shlex.join(["-o", override]))
    return list(valid_text(words))


def hand_over(selection: Selection, file: str) -> None:
    """In an xdist worker, leave the selection in a file for the main process."""
    with suppress(QnnvalError):  # then the main process learns of each test from its first report
        write_atomically(Path(file), msgspec.json.encode(selection))


def take_over(file: str) -> Selection:
    """In the main process, read the selection that a worker has left."""
    return msgspec.json.decode(Path(file).read_bytes(), type=Selection)
