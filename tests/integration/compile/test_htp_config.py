from pathlib import Path

import pytest

from pytest_qnnval import Model
from pytest_qnnval.errors import UsageError
from tests.environment import DIGITS
from tests.htp_configs import UNTIDY, WRAPPER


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
