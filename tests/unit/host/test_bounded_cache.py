import os
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_qnnval import UsageError
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.host.bounded_cache import BoundedCache
from pytest_qnnval.host.cache import MARKER


def use(cache, name):
    """An entry of 1 MB."""
    return cache.entry("things", name, int, lambda folder: (folder / name).write_bytes(bytes(10**6)))[0]


def kept():
    return "".join(sorted(file.name for file in Path("cache").glob("*/things/*/?")))


def fill(names):
    cache = BoundedCache(Path("cache"), None)
    for age, name in enumerate(names):
        os.utime(use(cache, name) / MARKER, (age, age))
    cache.close()


def test_what_was_used_least_recently_goes_first():
    fill("abcd")
    reader = BoundedCache(Path("cache"), None)
    use(reader, "a")
    reader.close()
    assert kept() == "abcd"
    use(BoundedCache(Path("cache"), 3.5), "e")
    assert kept() == "ade"


def test_a_users_own_folder_is_never_removed():
    (own := Path("cache/v1/resnet/fp16/model.onnx")).parent.mkdir(parents=True)
    own.write_bytes(bytes(10**6))
    os.utime(own.parent, (0, 0))
    fill("ab")
    use(BoundedCache(Path("cache"), 0.5), "c")
    assert (kept(), own.exists()) == ("c", True)


def test_a_run_keeps_all_that_it_uses_until_it_ends():
    cache = BoundedCache(Path("cache"), 1.5)
    for age, name in enumerate("abc"):
        os.utime(use(cache, name) / MARKER, (age, age))
    assert kept() == "abc"
    cache.close()
    assert kept() == "c"


def test_another_process_keeps_its_entries_until_it_is_killed():
    fill("abc")
    script = (
        "from pathlib import Path; from pytest_qnnval.host.bounded_cache import BoundedCache; "
        "cache = BoundedCache(Path('cache'), None); print(cache.entry('things', 'a', int, None), flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        BoundedCache(Path("cache"), 0.5).close()
        assert kept() == "a"
        other.kill()
    BoundedCache(Path("cache"), 0.5).close()
    assert kept() == ""
    assert not list(Path("cache").glob("*/runs/*"))


def test_the_limit_comes_from_the_devices_file(tmp_path):
    fill("abc")
    Path("devices.toml").write_text('cache_dir = "cache"\ncache_limit_mb = 2.5')
    Settings(None, tmp_path).cache.close()
    assert kept() == "bc"
    Path("devices.toml").write_text("cache_limit_mb = 0")
    with pytest.raises(UsageError, match="cache_limit_mb"):
        Settings(None, tmp_path)
