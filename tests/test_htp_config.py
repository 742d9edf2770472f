import shutil
from pathlib import Path

import pytest

from pytest_qnnval import Model
from pytest_qnnval.artifacts.manifest import BuildOptions
from pytest_qnnval.compile.htp_config import read_htp_config
from pytest_qnnval.config.socs import find_soc
from pytest_qnnval.errors import UsageError

from .environment import DIGITS, sample

UNTIDY = """\ufeff{
  // tuned for the bench\r
  "graphs": {"graph_names": ["digits"], "O": 3.0, "vtcm_mb": 4, "hvx_threads": 2, "finalize_config": {"P": 2},},
  "devices": [{"soc_id": 52, "dsp_arch": "V73", "pd_session": "unsigned", /* default */ "device_id": 0},],
}"""
WRAPPER = (
    '{"backend_extensions": {"shared_library_path": "libQnnHtpNetRunExtensions.so", "config_file_path": "htp.json"}}'
)


def test_a_config_gives_the_same_bytes_as_the_arguments(emulator, digits):
    Path("htp.json").write_text(UNTIDY)
    Path("wrapper.json").write_text(WRAPPER)
    variants = [{"vtcm_mb": 4, "hvx_threads": 2}, {"htp_config": "htp.json"}, {"htp_config": "wrapper.json"}, {}]
    *same, default = (
        emulator.build(Model(DIGITS, **options), p=6, layers=False).path.read_bytes() for options in variants
    )
    assert len(set(same)) == 1
    assert default != same[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"O": 3.0', '"O": 3, "dlbc": 1', "cannot honour graphs.dlbc"),
        ('"unsigned"', '"signed"', "cannot honour devices.pd_session"),
        ('"O": 3.0', '"O": 2', "P=6 needs O=3"),
        ('"O": 3.0', '"O": 3, "O": 2', "Duplicate key"),
        ('"digits"', '"qnn_model"', "called 'digits'.*would be ignored"),
        ('"digits"', '"*"', "no wildcard"),
        ("52", "57", "is for SM8650"),
        ('"vtcm_mb": 4', '"vtcm_mb": "4"', "whole number"),
        ("{", "[" * 50, "over the limits"),
    ],
)
def test_nothing_is_dropped(emulator, digits, old, new, message):
    Path("htp.json").write_text(UNTIDY.replace(old, new))
    with pytest.raises(UsageError, match=message):
        emulator.build(Model(DIGITS, htp_config="htp.json"), p=6)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("wrong_zyx7k_mixed_levels", "mixes two levels"), ("wrong_lemonzamong_invented_keys", "but has 'htp'")],
)
def test_wrong_samples_are_refused(name, cause):
    with pytest.raises(UsageError, match=cause):
        read_htp_config(sample(f"htp_config/{name}.json"))


def test_the_other_samples_are_read_and_only_p_is_varied():
    shutil.copy(sample("htp_config/tristanqiu8_naf_v79.json"), "vtcm_config.json")
    configs = {path.stem: read_htp_config(path) for path in sample("htp_config").iterdir() if "wrong" not in path.name}
    assert len(configs) == 5
    assert configs["tristanqiu8_wrapper"].content == configs["tristanqiu8_naf_v79"].content
    config = configs["vinc-lin_sa8797_v81"]
    varied = config.varied(BuildOptions(72, 3, 6, 16, 4), find_soc(72), {})
    assert (varied["graphs"][0].pop("finalize_config"), varied["devices"][0]["soc_model"]) == ({"P": 6}, 72)
    varied["devices"][0]["soc_model"] = 0
    assert varied == config.content


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"' + "k" * 200_000 + '": 1}', "more than 1,000 characters"),
        ("{" + "k" * 200_000 + ": 1}", "more than 1,000 characters"),
        ('{"a": "' + "]" * 500 + '", "b": ' + "[" * 400, "nested too deeply"),
        ('{"devices": [{"soc_id": 1' + "0" * 100 + "}]}", "more than 64 bits"),
    ],
    ids=["long key", "long bare key", "nesting behind a string", "huge integer"],
)
def test_an_absurd_config_is_refused(text, message):
    Path("htp.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_htp_config(Path("htp.json"))


def test_brackets_in_strings_and_comments_are_no_nesting():
    name = "[" * 30
    Path("htp.json").write_text(f'// it\'s {name}\n{{/* {name} */ "graphs": [{{"graph_names": ["{name}"]}}]}}')
    assert read_htp_config(Path("htp.json")).graph_names == [name]
