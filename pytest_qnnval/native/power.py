"""The power vote: asking the HTP for the clocks of a perf_profile, with the values that ONNX Runtime uses."""

from __future__ import annotations

from ctypes import Structure, addressof, byref, c_uint32, c_void_p

from . import abi
from .library import Backend, FunctionTable, NativeError

_NO_CORNER, _SVS2, _SVS, _SVS_PLUS, _NOMINAL, _NOMINAL_PLUS, _TURBO = 0x10, 0x30, 0x40, 0x50, 0x60, 0x70, 0x80
_HIGHEST = 0xA0
_SAVE_POWER, _PERFORM = 0x4, 0x10
_BURST_POLLING_US = 9999
# The voltage corner, whether the DSP may scale its clocks, how it does so, and the microseconds it may take to wake.
_VOTES = {
    "burst": (_HIGHEST, False, _PERFORM, 40),
    "sustained_high_performance": (_HIGHEST, False, _PERFORM, 40),
    "high_performance": (_TURBO, False, _PERFORM, 100),
    "balanced": (_NOMINAL_PLUS, True, _PERFORM, 1000),
    "low_balanced": (_NOMINAL, True, _PERFORM, 1000),
    "high_power_saver": (_SVS_PLUS, True, _PERFORM, 1000),
    "power_saver": (_SVS, True, _PERFORM, 1000),
    "low_power_saver": (_SVS2, True, _PERFORM, 1000),
    "extreme_power_saver": (_NO_CORNER, True, _SAVE_POWER, 1000),
}
_NO_VOTE = ("default", "system_settings")


def power_configs(profile: str, client: int) -> list[Structure]:
    corner, scales, mode, wake_us = _VOTES[profile]
    corners = abi.Corners(True, corner, corner, corner)
    dcvs = abi.DcvsConfig(abi.DCVS_V3, client, True, scales, mode, True, wake_us, bus=corners, core=corners)
    return [dcvs, abi.PollingConfig(abi.RPC_POLLING_TIME, _BURST_POLLING_US)] if profile == "burst" else [dcvs]


def _power_functions(backend: Backend) -> FunctionTable:
    found = c_void_p()
    backend.call("deviceGetInfrastructure", byref(found))
    if not found.value or c_uint32.from_address(found.value).value != abi.POWER_INFRASTRUCTURE:
        raise NativeError("the backend has no functions for power")
    return FunctionTable(found.value + abi.POWER_TABLE_OFFSET, abi.POWER_SLOTS)


def cast_vote(backend: Backend, profile: str | None) -> None:
    """The vote stands until the backend is freed. Timings would mislead without it, so a rejection is an error."""
    if profile is None or profile in _NO_VOTE:
        return
    if not backend.is_htp:
        raise NativeError(f"perf_profile is {profile}, but only the HTP takes a power vote")
    try:
        power, client = _power_functions(backend), c_uint32()
        power.call("createPowerConfigId", 0, 0, byref(client))  # the first device and its first core
        backend.stack.callback(power.function("destroyPowerConfigId"), client)
        configs = power_configs(profile, client.value)
        power.call("setPowerConfig", client, (c_void_p * (len(configs) + 1))(*map(addressof, configs)))
    except NativeError as error:
        raise NativeError(f"the power vote for {profile} was rejected: {error}", error.step) from None
