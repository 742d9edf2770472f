"""The words of each power vote. The emulator takes any values, so only this holds them to ONNX Runtime's."""

import struct
from types import SimpleNamespace

import pytest

from pytest_qnnval.native.power import cast_vote, clock_config, polling_config


@pytest.mark.parametrize(
    ("profile", "dcvs", "mode", "wake_us", "corner"),
    [
        ("burst", 0, 0x10, 40, 0xA0),
        ("sustained_high_performance", 0, 0x10, 40, 0xA0),
        ("high_performance", 0, 0x10, 100, 0x80),
        ("balanced", 1, 0x10, 1000, 0x70),
        ("low_balanced", 1, 0x10, 1000, 0x60),
        ("high_power_saver", 1, 0x10, 1000, 0x50),
        ("power_saver", 1, 0x10, 1000, 0x40),
        ("low_power_saver", 1, 0x10, 1000, 0x30),
        ("extreme_power_saver", 1, 0x4, 1000, 0x10),
    ],
)
def test_the_words_of_a_vote(profile, dcvs, mode, wake_us, corner):
    clocks = struct.unpack("17I", bytes(clock_config(profile, 7)))
    assert clocks == (1, 7, 1, dcvs, mode, 1, wake_us, 0, 0, *[1, corner, corner, corner] * 2)


def test_the_words_of_polling():
    assert struct.unpack("17I", bytes(polling_config()))[:2] == (3, 9999)


def test_an_empty_perf_profile_casts_no_vote():
    calls = []
    cast_vote(SimpleNamespace(is_htp=True, call=lambda name, *arguments: calls.append(name)), "")
    assert calls == []
