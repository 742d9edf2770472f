"""A host that fails is infrastructure, and neither bad usage nor the model's fault."""

import errno
import os
import tempfile
from pathlib import Path

import pytest

from pytest_qnnval.errors import InfrastructureError, UsageError
from pytest_qnnval.host import child
from pytest_qnnval.host.cache import Cache
from pytest_qnnval.host.digests import file_digest
from pytest_qnnval.host.files import read_text, write_atomically


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(
    ("number", "kind"),
    [
        (errno.ENOSPC, InfrastructureError),
        (errno.EDQUOT, InfrastructureError),
        (errno.EIO, InfrastructureError),
        (errno.EACCES, UsageError),
    ],
)
@pytest.mark.parametrize("use", [lambda path: write_atomically(path, b"new"), read_text, file_digest])
def test_a_file_error_goes_by_its_cause(tmp_path, monkeypatch, use, number, kind):
    (path := tmp_path / "file").write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing(number))
        with pytest.raises(kind, match=os.strerror(number)):
            use(path)
    assert path.read_text() == "old"


def test_an_entry_that_filled_the_disk_is_removed(tmp_path):
    def produce(folder):
        (folder / "half.bin").touch()
        failing(errno.ENOSPC)()

    with pytest.raises(InfrastructureError, match="No space left"):
        Cache(tmp_path).entry("shelf", "key", str, produce)
    assert not list(tmp_path.rglob("half.bin"))


@pytest.fixture
def worker(tmp_path, monkeypatch):
    def call(code, **options):
        (tmp_path / "failing_worker.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        return child.call({}, 60, "failing_worker", **options)

    return call


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_child_that_is_killed_did_not_crash(worker, name):
    with pytest.raises(InfrastructureError, match=f"ended from outside with {name}"):
        worker(f"import signal; signal.raise_signal(signal.{name})")


def test_a_child_that_fails_in_silence_is_excused_only_by_a_full_disk(worker, tmp_path, monkeypatch):
    with pytest.raises(child.ChildError, match="exited with status 1"):
        worker("raise SystemExit(1)", writes_in=[tmp_path])
    make = tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda dir=None: (failing(errno.EDQUOT) if dir == tmp_path else make)(dir=dir)
    )
    with pytest.raises(InfrastructureError, match=os.strerror(errno.EDQUOT)):
        worker("raise SystemExit(1)", writes_in=[tmp_path])


def test_a_program_that_cannot_start(tmp_path):
    with pytest.raises(InfrastructureError, match="could not start"):
        child.run_program([str(tmp_path / "missing")], 60, tmp_path)
