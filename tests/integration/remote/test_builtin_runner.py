"""The builtin runner's own files: the archive that carries it, and what it leaves behind."""

import zipfile
from functools import partial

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
    ("damage", "message"),
    [
        ("true >reply.json", "no reply"),
        ("rm reply.json", "no reply"),
        ("truncate -s -9 reply.json", "cut short or damaged"),
        ("echo [] >reply.json", "Expected `object`"),
        ("sed -i s/call_us/other/ reply.json", "missing required field `call_us`"),
        ("""sed -i 's/"call_us": ./&NaN, /' reply.json""", "damaged"),
        ("echo x >out/0/core", "'0/core' among its outputs"),
    ],
)
def test_odd_leavings_are_infrastructure(bench, digits, monkeypatch, damage, message):
    monkeypatch.setattr(builtin, "run_and_collect", partial(builtin.run_and_collect, then={"do damage": damage}))
    qnn = bench()
    with pytest.raises(InfrastructureError, match=message) as failure:
        qnn.run(qnn.build(digits, layers=False))
    assert failure.type is InfrastructureError
