"""What can be known to go wrong before anything is pushed."""

from ..artifacts.programs import Program
from ..config.device import DeviceConfig
from ..config.sdk import Runtime, release_of, short_version
from ..config.socs import describe_soc_model, socs_named_in
from ..errors import EmulatorLimit, UsageError
from ..host.digests import file_digest
from .probe import Facts


def check_soc(device: DeviceConfig, facts: Facts) -> None:
    """By name only: the kernel numbers SoCs differently from QNN."""
    reported = [] if facts.emulated else socs_named_in(facts.reported_soc)
    if reported and not any(device.chip.has_model(soc.model) for soc in reported):
        raise UsageError(
            f"Device {device.name!r} is configured as {device.chip.name}, but it reports {reported[0].name}. "
            "Correct its soc, or its address."
        )


def check_program(program: Program, device: DeviceConfig, is_emulated: bool, runtime: Runtime) -> list[str]:
    """Raises for what cannot work, and returns warnings."""
    if file_digest(program.path) != program.sha256:
        raise UsageError(f"{program.path} changed while it was being used.")
    built, running = release_of(program.info.sdk_build), release_of(runtime.build_id)
    if built and running and built > running:
        raise UsageError(
            f"{program.label} was built with SDK {short_version(program.info.sdk_build)}, which is newer than the "
            f"runtime {short_version(runtime.build_id)} of device {device.name!r}, so it cannot be loaded. "
            "Use a runtime at least as new, or build with the older SDK."
        )
    chip, info = device.chip, program.info
    if is_emulated and info.shares_weights:
        raise EmulatorLimit(
            f"{program.label} was not run: its graphs share weights, and the emulator cannot load such a context. "
            "Check it on a board, or build it without weight sharing."
        )
    misfit = None
    if info.arch and info.arch != chip.arch:
        misfit = f"was built for HTP v{info.arch}, but device {device.name!r} is a {chip.name} with v{chip.arch}"
    elif (program.graph.vtcm_mb or 0) > chip.vtcm_mb:
        misfit = (
            f"needs {program.graph.vtcm_mb} MB of VTCM, but device {device.name!r} ({chip.name}) has {chip.vtcm_mb}"
        )
    # The local emulator runs binaries for any chip, and is where people try them without a devices.toml.
    if misfit and not (is_emulated and device.transport == "local"):
        raise UsageError(f"{program.label} {misfit}. Build it for {chip.name}.")
    if not misfit and info.soc_model and not chip.has_model(info.soc_model):
        misfit = f"was built for {describe_soc_model(info.soc_model)}, but device {device.name!r} is a {chip.name}"
    return [f"{program.label} {misfit}."] if misfit else []
