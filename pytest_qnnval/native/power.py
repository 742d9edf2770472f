"""The power vote: asking the HTP for the clocks of a perf_profile, with the values that ONNX Runtime uses."""

from __future__ import annotations

import sys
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


def clock_config(profile: str, client: int) -> Structure:
    """The power config that asks for a perf_profile's clocks. `client` is the id that the HTP gave us."""
    corner, scales, mode, wake_us = _VOTES[profile]
    corners = abi.Corners(True, corner, corner, corner)
    return abi.DcvsConfig(abi.DCVS_V3, client, True, scales, mode, True, wake_us, bus=corners, core=corners)


def polling_config() -> Structure:
    """The power config that has the CPU poll for the DSP's answers, as burst does."""
    return abi.PollingConfig(abi.RPC_POLLING_TIME, _BURST_POLLING_US)


def _set(power: FunctionTable, client: c_uint32, config: Structure) -> None:
    power.call("setPowerConfig", client, (c_void_p * 2)(addressof(config), None))


def _ask_for_polling(power: FunctionTable, client: c_uint32) -> None:
    """Ask for RPC polling. A refusal only prints a line, which becomes a warning.

    Not every board can poll, and one that cannot refuses the whole call.
    """
    try:
        _set(power, client, polling_config())
    except NativeError as error:
        effect = "The clocks are those of burst, but each call may take longer"
        print(f"[ ERROR ] RPC polling was refused ({error}). {effect}.", file=sys.stderr, flush=True)


def _power_functions(backend: Backend) -> FunctionTable:
    found = c_void_p()
    backend.call("deviceGetInfrastructure", byref(found))
    if not found.value or c_uint32.from_address(found.value).value != abi.POWER_INFRASTRUCTURE:
        raise NativeError("the backend has no functions for power")
    return FunctionTable(found.value + abi.POWER_TABLE_OFFSET, abi.POWER_SLOTS)


def cast_vote(backend: Backend, profile: str | None) -> None:
    """Ask the HTP for a perf_profile's clocks, unless there is none or it leaves them to the system.

    The vote stands until the backend is freed. Timings would mislead without it, so a rejection is an error.
    """
    if not profile or profile in _NO_VOTE:
        return
    if not backend.is_htp:
        raise NativeError(f"perf_profile is {profile}, but only the HTP takes a power vote")
    try:
        power, client = _power_functions(backend), c_uint32()
        power.call("createPowerConfigId", 0, 0, byref(client))  # the first device and its first core
        backend.stack.callback(power.function("destroyPowerConfigId"), client)
        _set(power, client, clock_config(profile, client.value))
    except NativeError as error:
        raise NativeError(f"the power vote for {profile} was rejected: {error}", error.step) from None
    if profile == "burst":
        _ask_for_polling(power, client)
