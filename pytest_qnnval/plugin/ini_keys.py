"""Refusing keys in pytest's configuration that look like ours and would be ignored."""

import difflib

import pytest

from ..errors import UsageError

_KEYS = ("qnn_config", "qnn_device", "qnn_results")


def refuse_ignored_keys(config: pytest.Config) -> None:
    """Raise `UsageError` for an unknown key that is close to one of our keys or options.

    pytest only warns of unknown keys, so a gate with `qnn_devices = phone` would pass on the emulator.
    """
    options = [name for name in vars(config.option) if name.startswith("qnn_")]
    # pytest has no public way to list the keys of its file.
    for key in sorted(getattr(config, "_get_unknown_ini_keys", tuple)()):
        spelt = key.lower().replace("-", "_").lstrip("_").replace("qnnval_", "qnn_")
        if not spelt.startswith("qnn"):
            continue
        near = difflib.get_close_matches(spelt, options, n=1, cutoff=0.85)
        if near:
            remedy = _remedy(near[0])
            raise UsageError(f"{key} in pytest's configuration is not a key, so it would be ignored. {remedy}")


def _remedy(meant: str) -> str:
    if meant in _KEYS:
        return f"Did you mean {meant}?"
    return f"Put --{meant.replace('_', '-')} in addopts."
