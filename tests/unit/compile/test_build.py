import pytest

from pytest_qnnval.artifacts.info import BinaryInfo, GraphInfo
from pytest_qnnval.artifacts.manifest import BuildOptions
from pytest_qnnval.compile.options import confirm_options
from pytest_qnnval.errors import BuildError


def test_an_option_that_did_not_take_effect_is_an_error():
    info = BinaryInfo(6, (GraphInfo("g", (), (), o=None, vtcm_mb=4),), soc_model=52, arch=73)
    with pytest.raises(BuildError, match="o should be 3"):
        confirm_options(BuildOptions(52, 3, 6, 4), info, "m")
