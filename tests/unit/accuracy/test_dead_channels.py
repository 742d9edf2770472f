"""Channels that are dead only on the device."""

import numpy as np
import pytest

from pytest_qnnval.accuracy.dead_channels import ChannelWatch, DeadChannels
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec


def dead(pairs, step, is_output):
    spec = TensorSpec("t", "ufixed8", pairs[0][0].shape, Quantization((step,), (0,)))
    watch = ChannelWatch(spec, len(pairs), is_output)
    for _, observed in pairs:
        watch.add(observed)
    return watch.dead(lambda: pairs)


def test_scores_that_share_a_scale_with_boxes():
    expected = np.random.default_rng(0).random((1, 12, 16)) * np.repeat([640, 1], [4, 8])[:, None]
    assert dead([(expected, np.round(expected / 2.5) * 2.5)], 2.5, True) == DeadChannels(axis=1, count=8, first=4)


def test_a_channel_must_be_dead_for_every_input():
    expected = np.maximum(np.random.default_rng(0).normal(size=(1, 6, 6, 4)), 0)
    killed = expected * [1, 1, 0, 1]
    assert dead([(expected, killed)] * 2, 0.02, False) == DeadChannels(axis=3, count=1, first=2)
    assert dead([(expected, killed), (expected, expected)], 0.02, False) is None


@pytest.mark.parametrize("is_output", [False, True])
def test_channels_that_barely_clear_a_relu_draw_no_warning(is_output):
    rng = np.random.default_rng(0)
    before = rng.normal(size=(1, 7, 7, 512)) * rng.random(512) + rng.normal(-1, 1, 512)
    observed = np.round(np.maximum(before + rng.normal(0, 0.1, 512), 0) / 0.05) * 0.05
    expected = np.maximum(before, 0)
    assert (expected.any(axis=(0, 1, 2)) & ~observed.any(axis=(0, 1, 2))).any()
    assert dead([(expected, observed)], 0.05, is_output) is None
