"""Which of an SDK's files a target needs, and the variables under which it finds them."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..config.device import DeviceConfig
from ..config.sdk import EMULATOR_TARGET, Runtime, Sdk
from ..errors import UsageError
from ..transports.shell import quote
from ..wording import some
from .probe import Facts
from .store import Bundle
from .target import Target

_OE_9, _OE_11 = "aarch64-oe-linux-gcc9.3", "aarch64-oe-linux-gcc11.2"
_PRIMARY_VM_SOC_MODELS = (72, 114)
_HOST_FOLDERS = {"android": ["/vendor/lib64"], "qnx": ["/mnt/lib64/dll", "/mnt/usr/lib64"], "linux": []}
_DSP_FOLDERS = {
    "android": ["/vendor/dsp/cdsp", "/vendor/lib/rfsa/adsp", "/system/lib/rfsa/adsp", "/dsp"],
    "qnx": ["/dsplib/image/dsp", "/dsplib/image/dsp/cdsp0", "/mnt/etc/images/dsp"],
    "linux": ["/usr/lib/rfsa/adsp", "/usr/lib/dsp", "/dsp"],
}
# DSP_LIBRARY_PATH overrides the first one where an image sets it, and boards with several NSPs read the rest.
_DSP_VARIABLES = [f"{prefix}_LIBRARY_PATH" for prefix in ("ADSP", "DSP", "CDSP", "CDSP0", "CDSP1", "CDSP2", "CDSP3")]


@dataclass(frozen=True)
class Deployment:
    named: dict[str, str]
    """The SDK's libraries and tools. Those on the board keep their bare names."""
    files: dict[Path, str]
    exports: str


def skel_name(device: DeviceConfig) -> str:
    return f"libQnnHtpV{device.chip.arch}Skel.so"


def _stub_name(device: DeviceConfig) -> str:
    return f"libQnnHtpV{device.chip.arch}Stub.so"


def target_folder(sdk: Sdk, device: DeviceConfig, facts: Facts) -> str:
    """Of the folders that suit the system, the first with this arch's stub. Not every folder has every stub."""
    if device.target:
        choices = [device.target]
    elif facts.emulated:
        choices = [EMULATOR_TARGET]
    elif facts.os == "android":
        choices = ["aarch64-android"]
    elif facts.os == "qnx":
        choices = ["aarch64-qnx800"] if facts.release.startswith("8") else ["aarch64-qnx"]
    elif facts.distribution == "ubuntu":
        choices = ["aarch64-ubuntu-gcc9.4", "aarch64-ubuntu-gcc7.5", _OE_11, _OE_9]
    elif device.chip.name.startswith(("SA", "SRV")) and device.chip.model not in _PRIMARY_VM_SOC_MODELS:
        choices = [_OE_9, "aarch64-linux-oe-gcc9.3", _OE_11]
    else:
        choices = [_OE_11, _OE_9, "aarch64-oe-linux-gcc8.2"]
    if device.backend == "htp":
        choices = [folder for folder in choices if sdk.find(_stub_name(device), folder)] or choices
    if found := next(filter(sdk.has_target, choices), None):
        return found
    present = sorted(path.name for path in sdk.root.glob("lib*/*") if not path.name.startswith("hexagon"))
    raise UsageError(
        f"The SDK at {sdk.root} has no {choices[0]} folder for device {device.name!r}. "
        f"It has {some(present, 12)}; set the device's target to the right one."
    )


def _require_new_enough(sdk: Sdk, device: DeviceConfig) -> None:
    """An SDK has a stub for each HTP that it knows."""
    stubs = sdk.root.glob("libQnnHtpV*Stub.so" if sdk.flat else "lib*/*/libQnnHtpV*Stub.so")
    served = sorted({int(number) for stub in stubs for number in re.findall(r"V(\d+)", stub.name)})
    if served and device.chip.arch > served[-1]:
        raise UsageError(
            f"The SoC of device {device.name!r}, {device.chip.name}, is newer than the runtime at {sdk.root}, which "
            f"has no {_stub_name(device)}. It serves HTP {', '.join(f'v{arch}' for arch in served)}. "
            "Set the device's runtime to a newer SDK."
        )


def sdk_bundles(sdk: Sdk, device: DeviceConfig, facts: Facts, names: Sequence[str]) -> list[Bundle]:
    """The first name is the backend, which shares a folder with the libraries that it loads itself."""
    folder, arch = target_folder(sdk, device, facts), device.chip.arch
    core = {name: sdk.require(name, folder) for name in (names[0], "libQnnSystem.so")}
    if names[0] == "libQnnHtp.so" and not facts.emulated:
        _require_new_enough(sdk, device)
        stub, skel = _stub_name(device), skel_name(device)
        if not sdk.find(stub, folder) and (others := sorted(p.parent.name for p in sdk.root.glob(f"lib*/*/{stub}"))):
            raise UsageError(
                f"The SDK at {sdk.root} has no {stub} for {folder}, only for {some(others, 12)}. "
                f"If device {device.name!r} can run one of those, set its target to that."
            )
        core[stub] = sdk.require(stub, folder)
        core[skel] = extra_bundle(device).get(skel) or sdk.require(skel, f"hexagon-v{arch}/unsigned")
    core.update({path.name: path for path in sdk.companions()})
    return [core, *({name: sdk.require(name, folder)} for name in names[1:])]


def extra_bundle(device: DeviceConfig) -> Bundle:
    bundle: dict[str, Path] = {}
    for written in map(Path, device.extra_files):
        if not written.exists():
            raise UsageError(f"{written}, in the extra_files of device {device.name!r}, does not exist.")
        for file in sorted(filter(Path.is_file, written.iterdir())) if written.is_dir() else [written]:
            if bundle.setdefault(file.name, file) != file:
                raise UsageError(f"Two extra_files of device {device.name!r} are called {file.name!r}.")
    return bundle


def exports(device: DeviceConfig, facts: Facts, folders: list[str], system_folders: Sequence[str] = ()) -> str:
    """Search paths are ours, then the device's env, then the system's. Other variables in env are set as given."""
    env = {name: str(value) for name, value in device.env.items()}
    lines = []
    if path := env.pop("PATH", None):
        lines.append(f"export PATH={quote(path)}:$PATH")
    if host := ":".join(filter(None, [*folders, env.pop("LD_LIBRARY_PATH", ""), *system_folders])):
        lines.append(f'export LD_LIBRARY_PATH={quote(host)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
    common = env.get(_DSP_VARIABLES[0], "")
    for name in _DSP_VARIABLES if not facts.emulated and (folders or common) else ():
        search = ";".join(filter(None, [*folders, env.pop(name, common), *_DSP_FOLDERS[facts.os]]))
        lines.append(f'export {name}={quote(search)}"${{{name}:+;${name}}}"')
    return "\n".join([*lines, *(f"export {name}={quote(value)}" for name, value in env.items())])


def runner_exports(device: DeviceConfig, facts: Facts, folders: list[str]) -> str:
    """For a program that loads the backend, and for nothing after it: the target's own tools may not link under it."""
    return exports(device, facts, folders, _HOST_FOLDERS[facts.os])


@contextmanager
def deployed(
    target: Target, runtime: Runtime, names: Sequence[str], files: dict[Path, str], libraries: Bundle | None = None
) -> Iterator[Deployment]:
    """Put the SDK's `names` and other `libraries` on the search paths, and store `files` under harmless names."""
    device, facts = target.config, target.facts
    from_sdk = sdk_bundles(runtime.sdk, device, facts, names) if runtime.sdk else []
    skel, extras = skel_name(device), dict(extra_bundle(device))
    own_skel = extras.pop(skel, None) if from_sdk and skel in from_sdk[0] else None
    searched = [*from_sdk, extras, libraries or {}]
    with target.store.holding([*searched, *({name: file} for file, name in files.items())]) as stored:
        named = {name: path for bundle in stored[: len(searched)] for name, path in bundle.items()}
        first = [named[skel]] if own_skel else []  # where files are used in place, the SDK's skel is on the path too
        folders = list(dict.fromkeys(map(posixpath.dirname, [*first, *named.values()])))
        yield Deployment(
            named={**{name: name for name in (*names, "libQnnSystem.so")}, **named},
            files={
                file: bundle[name] for (file, name), bundle in zip(files.items(), stored[len(searched) :], strict=True)
            },
            exports=runner_exports(device, facts, folders),
        )
