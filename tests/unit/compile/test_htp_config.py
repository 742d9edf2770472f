import shutil
from pathlib import Path

import pytest

from pytest_qnnval.artifacts.manifest import BuildOptions
from pytest_qnnval.compile.htp_config import read_htp_config
from pytest_qnnval.config.socs import find_soc
from pytest_qnnval.errors import UsageError
from tests.environment import sample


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
