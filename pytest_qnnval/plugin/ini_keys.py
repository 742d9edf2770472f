"""Refusing keys in pytest's configuration that look like ours and would be ignored."""

import difflib

import pytest

from ..errors import UsageError

_KEYS = ("qnn_config", "qnn_device", "qnn_results")


def refuse_ignored_keys(config: pytest.Config) -> None:
    """pytest only warns of them, so a gate with `qnn_devices = phone` would pass on the emulator."""
    options = [name for name in vars(config.option) if name.startswith("qnn_")]
    # pytest has no public way to list the keys of its file.
    for key in sorted(getattr(config, "_get_unknown_ini_keys", tuple)()):
        spelt = key.lower().replace("-", "_").lstrip("_").replace("qnnval_", "qnn_")
        if spelt.startswith("qnn") and (near := difflib.get_close_matches(spelt, options, n=1, cutoff=0.85)):
            remedy = (
                f"Did you mean {near[0]}?" if near[0] in _KEYS else f"Put --{near[0].replace('_', '-')} in addopts."
            )
            raise UsageError(f"{key} in pytest's configuration is not a key, so it would be ignored. {remedy}")
