"""What can be known to go wrong before anything is pushed."""

from ..artifacts.programs import Program
from ..config.device import DeviceConfig
from ..config.sdk import Runtime, release_of, short_version
from ..config.socs import describe_soc_model, socs_named_in
from ..errors import EmulatorLimit, UsageError
from ..host.digests import file_digest
from .probe import Facts


def check_soc(device: DeviceConfig, facts: Facts) -> None:
    """Raise `UsageError` if a board reports another SoC than the one that it is configured as."""
    if facts.emulated:
        return
    reported = socs_named_in(facts.reported_soc)  # by name only: the kernel numbers SoCs differently from QNN
    if reported and not any(device.chip.has_model(soc.model) for soc in reported):
        raise UsageError(
            f"Device {device.name!r} is configured as {device.chip.name}, but it reports {reported[0].name}. "
            "Correct its soc, or its address."
        )


def check_program(program: Program, device: DeviceConfig, is_emulated: bool, runtime: Runtime) -> list[str]:
    """Raise if a program cannot run on a device with this runtime, and return warnings if it suits it badly."""
    if file_digest(program.path) != program.sha256:
        raise UsageError(f"{program.path} changed while it was being used.")
    _require_loadable(program, device, runtime)
    chip, info = device.chip, program.info
    if is_emulated and info.shares_weights:
        raise EmulatorLimit(
            f"{program.label} was not run: its graphs share weights, and the emulator cannot load such a context. "
            "Check it on a board, or build it without weight sharing."
        )
    misfit = _misfit(program, device)
    if misfit:
        # The local emulator runs binaries for any chip, and is where people try them without a devices.toml.
        if is_emulated and device.transport == "local":
            return [f"{program.label} {misfit}."]
        raise UsageError(f"{program.label} {misfit}. Build it for {chip.name}.")
    if info.soc_model and not chip.has_model(info.soc_model):
        built_for = describe_soc_model(info.soc_model)
        return [f"{program.label} was built for {built_for}, but device {device.name!r} is a {chip.name}."]
    return []


def _require_loadable(program: Program, device: DeviceConfig, runtime: Runtime) -> None:
    """Raise if the program was built with a newer release than the runtime's."""
    built, running = release_of(program.info.sdk_build), release_of(runtime.build_id)
    if built and running and built > running:
        raise UsageError(
            f"{program.label} was built with SDK {short_version(program.info.sdk_build)}, which is newer than the "
            f"runtime {short_version(runtime.build_id)} of device {device.name!r}, so it cannot be loaded. "
            "Use a runtime at least as new, or build with the older SDK."
        )


def _misfit(program: Program, device: DeviceConfig) -> str | None:
    """Why the device's chip cannot run a program: another HTP arch, or too little VTCM. None if it can."""
    chip, arch, vtcm_mb = device.chip, program.info.arch, program.graph.vtcm_mb
    if arch and arch != chip.arch:
        return f"was built for HTP v{arch}, but device {device.name!r} is a {chip.name} with v{chip.arch}"
    if vtcm_mb and vtcm_mb > chip.vtcm_mb:
        return f"needs {vtcm_mb} MB of VTCM, but device {device.name!r} ({chip.name}) has {chip.vtcm_mb}"
    return None
