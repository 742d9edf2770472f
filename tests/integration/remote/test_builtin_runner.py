"""The builtin runner's own files: the archive that carries it, and what it leaves behind."""

import zipfile
from pathlib import Path

import pytest

from pytest_qnnval.errors import InfrastructureError
from pytest_qnnval.host.cache import Cache
from pytest_qnnval.runners import builtin


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data.replace(b"import", b"imp0rt")])
def test_a_damaged_archive_is_made_again(tmp_path, damage):
    archive = builtin._native_archive(Cache(tmp_path))
    archive.write_bytes(damage(archive.read_bytes()))
    with zipfile.ZipFile(builtin._native_archive(Cache(tmp_path))) as mended:
        assert mended.testzip() is None


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("reply.json", lambda data: b"", "no reply"),
        ("reply.json", lambda data: data[:-9], "cut short or damaged"),
        ("reply.json", lambda data: b"[]", "Expected `object`"),
        ("reply.json", lambda data: data.replace(b"call_us", b"other"), "missing required field `call_us`"),
        ("reply.json", lambda data: data.replace(b'"call_us": [', b'"call_us": [NaN, '), "damaged"),
        ("out/0/core", lambda data: b"x", "'0/core' among its outputs"),
    ],
)
def test_odd_leavings_are_infrastructure(bench, digits, monkeypatch, name, change, message):
    def run_and_damage(job, *arguments):
        log, file = run_process(job, *arguments), Path(job.folder, name)
        file.write_bytes(change(file.read_bytes() if file.exists() else b""))
        return log

    run_process = builtin.run_process
    monkeypatch.setattr(builtin, "run_process", run_and_damage)
    qnn = bench()
    with pytest.raises(InfrastructureError, match=message) as failure:
        qnn.run(qnn.build(digits, layers=False))
    assert failure.type is InfrastructureError
