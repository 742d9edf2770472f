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
    """Where the files of a launch are on the target."""

    named: dict[str, str]
    """The paths of the SDK's libraries and tools, by name. Those on the board keep their bare names."""
    files: dict[Path, str]
    """The paths of the other files, by their paths on the host."""
    exports: str
    """Lines of shell that set the search paths and the device's env."""


def skel_name(device: DeviceConfig) -> str:
    """The file name of the skel, the DSP's side of calls to the device's HTP."""
    return f"libQnnHtpV{device.chip.arch}Skel.so"


def _stub_name(device: DeviceConfig) -> str:
    """The file name of the stub, the CPU's side of calls to the device's HTP."""
    return f"libQnnHtpV{device.chip.arch}Stub.so"


def _suitable_folders(device: DeviceConfig, facts: Facts) -> list[str]:
    """The names of the SDK folders whose programs can run on a system, best first."""
    if device.target:
        return [device.target]
    if facts.emulated:
        return [EMULATOR_TARGET]
    if facts.os == "android":
        return ["aarch64-android"]
    if facts.os == "qnx":
        return ["aarch64-qnx800"] if facts.release.startswith("8") else ["aarch64-qnx"]
    if facts.distribution == "ubuntu":
        return ["aarch64-ubuntu-gcc9.4", "aarch64-ubuntu-gcc7.5", _OE_11, _OE_9]
    is_automotive = device.chip.name.startswith(("SA", "SRV"))
    if is_automotive and device.chip.model not in _PRIMARY_VM_SOC_MODELS:
        return [_OE_9, "aarch64-linux-oe-gcc9.3", _OE_11]
    return [_OE_11, _OE_9, "aarch64-oe-linux-gcc8.2"]


def target_folder(sdk: Sdk, device: DeviceConfig, facts: Facts) -> str:
    """The name of the SDK's folder for a device: of those that suit its system, the first with its arch's stub.

    Not every folder has every stub. If none has this one, it is the first that the SDK has at all.
    """
    choices = _suitable_folders(device, facts)
    if device.backend == "htp":
        with_stub = [folder for folder in choices if sdk.find(_stub_name(device), folder)]
        if with_stub:
            choices = with_stub
    for folder in choices:
        if sdk.has_target(folder):
            return folder
    present = sorted(path.name for path in sdk.root.glob("lib*/*") if not path.name.startswith("hexagon"))
    raise UsageError(
        f"The SDK at {sdk.root} has no {choices[0]} folder for device {device.name!r}. "
        f"It has {some(present, 12)}; set the device's target to the right one."
    )


def _require_new_enough(sdk: Sdk, device: DeviceConfig) -> None:
    """Raise if the device's HTP is newer than any that the SDK knows. An SDK has a stub for each that it knows."""
    pattern = "libQnnHtpV*Stub.so" if sdk.flat else "lib*/*/libQnnHtpV*Stub.so"
    archs: set[int] = set()
    for stub in sdk.root.glob(pattern):
        archs.update(int(number) for number in re.findall(r"V(\d+)", stub.name))
    if archs and device.chip.arch > max(archs):
        served = ", ".join(f"v{arch}" for arch in sorted(archs))
        raise UsageError(
            f"The SoC of device {device.name!r}, {device.chip.name}, is newer than the runtime at {sdk.root}, which "
            f"has no {_stub_name(device)}. It serves HTP {served}. Set the device's runtime to a newer SDK."
        )


def _stub_and_skel(sdk: Sdk, device: DeviceConfig, folder: str) -> Bundle:
    """The two libraries through which the HTP backend reaches a board's DSP. A skel in extra_files comes first."""
    _require_new_enough(sdk, device)
    stub, skel = _stub_name(device), skel_name(device)
    if not sdk.find(stub, folder):
        others = sorted(path.parent.name for path in sdk.root.glob(f"lib*/*/{stub}"))
        if others:
            raise UsageError(
                f"The SDK at {sdk.root} has no {stub} for {folder}, only for {some(others, 12)}. "
                f"If device {device.name!r} can run one of those, set its target to that."
            )
    return {
        stub: sdk.require(stub, folder),
        skel: extra_bundle(device).get(skel) or sdk.require(skel, f"hexagon-v{device.chip.arch}/unsigned"),
    }


def sdk_bundles(sdk: Sdk, device: DeviceConfig, facts: Facts, names: Sequence[str]) -> list[Bundle]:
    """The SDK's files that a device needs in order to use `names`, with a bundle for each name.

    The first name is the backend, which shares its bundle with the libraries that it loads itself.
    """
    backend, *others = names
    folder = target_folder(sdk, device, facts)
    core = {name: sdk.require(name, folder) for name in (backend, "libQnnSystem.so")}
    if backend == "libQnnHtp.so" and not facts.emulated:
        core.update(_stub_and_skel(sdk, device, folder))
    core.update({path.name: path for path in sdk.companions()})
    bundles: list[Bundle] = [core]
    bundles += [{name: sdk.require(name, folder)} for name in others]
    return bundles


def extra_bundle(device: DeviceConfig) -> Bundle:
    """The device's extra_files, by name. A folder stands for the files directly in it."""
    bundle: dict[str, Path] = {}
    for written in map(Path, device.extra_files):
        if not written.exists():
            raise UsageError(f"{written}, in the extra_files of device {device.name!r}, does not exist.")
        files = [written]
        if written.is_dir():
            files = sorted(path for path in written.iterdir() if path.is_file())
        for file in files:
            if bundle.setdefault(file.name, file) != file:
                raise UsageError(f"Two extra_files of device {device.name!r} are called {file.name!r}.")
    return bundle


def exports(device: DeviceConfig, facts: Facts, folders: list[str], system_folders: Sequence[str] = ()) -> str:
    """Lines of shell that set the search paths and the device's env.

    A search path has our `folders`, then the device's env, then the system's. Other variables in env are set as given.
    """
    env = {name: str(value) for name, value in device.env.items()}
    lines = []
    path = env.pop("PATH", None)
    if path:
        lines.append(f"export PATH={quote(path)}:$PATH")
    library_path = _search_path(":", [*folders, env.pop("LD_LIBRARY_PATH", ""), *system_folders])
    if library_path:
        lines.append(f'export LD_LIBRARY_PATH={quote(library_path)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
    adsp_path = env.get("ADSP_LIBRARY_PATH", "")  # it also serves for the DSP variables that env lacks
    if not facts.emulated and (folders or adsp_path):
        for name in _DSP_VARIABLES:
            dsp_path = _search_path(";", [*folders, env.pop(name, adsp_path), *_DSP_FOLDERS[facts.os]])
            lines.append(f'export {name}={quote(dsp_path)}"${{{name}:+;${name}}}"')
    lines += [f"export {name}={quote(value)}" for name, value in env.items()]
    return "\n".join(lines)


def _search_path(separator: str, folders: list[str]) -> str:
    return separator.join(folder for folder in folders if folder)


def runner_exports(device: DeviceConfig, facts: Facts, folders: list[str]) -> str:
    """`exports` for a program that loads the backend, with the system's folders of vendor libraries.

    Nothing else may run under them, since the target's own tools may then not link.
    """
    return exports(device, facts, folders, _HOST_FOLDERS[facts.os])


@contextmanager
def deployed(
    target: Target, runtime: Runtime, names: Sequence[str], files: dict[Path, str], libraries: Bundle | None = None
) -> Iterator[Deployment]:
    """Have a launch's files in the target's store for the block.

    The SDK's `names`, the device's extra_files and other `libraries` go on the search paths. `files` maps the rest to
    the harmless names under which they are stored.
    """
    device, facts = target.config, target.facts
    from_sdk = sdk_bundles(runtime.sdk, device, facts, names) if runtime.sdk else []
    skel = skel_name(device)
    extras = dict(extra_bundle(device))
    own_skel = None
    if from_sdk and skel in from_sdk[0]:
        own_skel = extras.pop(skel, None)  # it is in the backend's bundle already
    searched = [*from_sdk, extras, libraries or {}]
    single_files = [{name: file} for file, name in files.items()]
    with target.store.holding([*searched, *single_files]) as stored:
        paths_by_name: dict[str, str] = {}
        for bundle in stored[: len(searched)]:
            paths_by_name.update(bundle)
        paths_by_file = {}
        for (file, name), bundle in zip(files.items(), stored[len(searched) :], strict=True):
            paths_by_file[file] = bundle[name]

        search_order = list(paths_by_name.values())
        if own_skel:  # where files are used in place, the SDK's skel is on the path too
            search_order.insert(0, paths_by_name[skel])
        folders = list(dict.fromkeys(posixpath.dirname(path) for path in search_order))
        bare_names = {name: name for name in (*names, "libQnnSystem.so")}
        yield Deployment(
            named=bare_names | paths_by_name, files=paths_by_file, exports=runner_exports(device, facts, folders)
        )
