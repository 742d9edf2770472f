"""A ticket's replay.sh, which takes its settings from its arguments and never from the caller's environment."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass

from ..checks.reduction.contest import CUT, Contest
from ..checks.reduction.search import Reduction
from ..config.sdk import Sdk
from ..errors import UsageError
from ..host.files import read_text
from .ticket_files import TicketSide, model_name, sides_of

# The variables by which qnnval, adb or labgrid choose a device or an SDK.
_SDK_VARIABLES = ("QNN_SDK_ROOT", "QAIRT_SDK_ROOT")
_ADB_SERVER = ("ANDROID_ADB_SERVER_HOST", "ANDROID_ADB_SERVER_PORT")
_ADDRESS_VARIABLES = ("ANDROID_SERIAL", *_ADB_SERVER, "LG_COORDINATOR")
# And those by which the SDK finds its libraries.
_LIBRARY_VARIABLES = (
    "LD_PRELOAD",
    *(f"{dsp}_LIBRARY_PATH" for dsp in ("ADSP", "DSP", "CDSP", "CDSP0", "CDSP1", "CDSP2", "CDSP3")),
)
_THRESHOLDS = ("min_sqnr_db", "min_cosine", "max_steps")


@dataclass(frozen=True)
class Setting:
    """What replay.sh takes as NAME=value."""

    name: str
    default: str = ""
    """Empty for an address, which stays out of the ticket and has to be given."""
    is_path: bool = True

    @property
    def is_exported(self) -> bool:
        """Whether replay.sh passes it on as an environment variable."""
        return self.name in (*_SDK_VARIABLES, *_ADDRESS_VARIABLES)


def uses_own_device(contest: Contest) -> bool:
    """Whether the replay runs on an emulator that the folder describes. No address or login goes into the folder."""
    return contest.context.is_emulated and contest.context.device.transport == "local"


def own_devices_file(contest: Contest) -> str:
    """The text of a devices.toml that holds only an emulator of the same SoC."""
    chip, compiler = contest.context.device.chip, contest.context.settings.compiler
    soc = f'{{ model = {chip.model}, arch = "v{chip.arch}", vtcm_mb = {chip.vtcm_mb} }}'
    top = f'compiler = "{compiler}"\n' if compiler else ""
    return f'{top}[devices.emulator]\ntransport = "local"\nsoc = {soc}\n'


def _sdk_settings(contest: Contest, found: Reduction) -> list[Setting]:
    """The SDKs that the replay has to be told of, which is all but the one that it would take anyway."""
    context, sdks = contest.context, dict[str, Sdk | None]()
    for party in contest.parties:
        if found.models:
            sdks[f"{party.role.upper()}_SDK"] = party.sdk
        sdks[f"{party.role.upper()}_RUNTIME"] = party.runtime
    if contest.case.kind != "upgrade" and uses_own_device(contest):
        sdks["RUNTIME"] = context.executor(found.showing.builds[0]).runtime.sdk
    elif contest.case.kind != "upgrade":
        with suppress(UsageError):  # a host that only runs binaries need not have one
            sdks["RUNTIME"] = context.settings.build_sdk()
    may_name_another = context.settings.names_build_sdk and not uses_own_device(contest)
    implied = None if may_name_another else Sdk.of_wheel()
    return [Setting(name, str(sdk.root)) for name, sdk in sdks.items() if sdk and sdk != implied]


def _board_settings(contest: Contest) -> list[Setting]:
    """The user's devices.toml, the board in it, and the variables that helped to choose that board or its SDK."""
    device, file = contest.context.device, contest.context.settings.path
    text = read_text(file) if file.exists() else ""
    used = {name for name in (*_SDK_VARIABLES, *_ADDRESS_VARIABLES) if f"${{{name}}}" in text}
    if device.transport == "adb" and not device.serial:
        used.add("ANDROID_SERIAL")
    server_host, _, _ = (device.server or "").rpartition(":")
    if device.transport == "adb" and not server_host:
        used.update(_ADB_SERVER)
    if device.labgrid_place:
        used.add("LG_COORDINATOR")
    settings = [Setting("DEVICES", str(file)), Setting("DEVICE", device.name, is_path=False)]
    for name in sorted(filter(os.environ.get, used)):
        if name in _SDK_VARIABLES:
            settings.append(Setting(name, os.path.abspath(os.environ[name])))
        else:
            settings.append(Setting(name, is_path=False))
    return settings


def _package_settings(side: TicketSide) -> list[Setting]:
    packages = enumerate(side.party.extras.op_packages)
    return [Setting(f"{side.role.upper()}_OP_PACKAGE_{number}", str(each.library)) for number, each in packages]


class Replay:
    """The settings and the commands of one replay.sh."""

    def __init__(self, contest: Contest, found: Reduction) -> None:
        self._contest, self._found, self._sides = contest, found, sides_of(contest, found)
        self.settings = _sdk_settings(contest, found)
        if found.models:
            for side in self._sides:
                self.settings += _package_settings(side)
        elif contest.given_reference:
            self.settings.append(Setting("REFERENCE", str(contest.given_reference.path)))
            if contest.given_reference.encodings:
                self.settings.append(Setting("ENCODINGS", str(contest.given_reference.encodings)))
        self._device = "--config devices.toml"
        if not uses_own_device(contest):
            self.settings += _board_settings(contest)
            self._device = '--config "$given_DEVICES" --device="$given_DEVICE"'

    @property
    def unset(self) -> list[str]:
        """The environment variables that replay.sh clears."""
        return [*_SDK_VARIABLES, *_ADDRESS_VARIABLES, *_LIBRARY_VARIABLES]

    def steps(self) -> list[str]:
        """The script's commands: any builds, and then the check. Only the last comparison may exit with 1."""
        builds = [self._build(side) for side in self._sides] if self._found.models else []
        if self._contest.case.kind == "closeness":
            return [*builds, self._closeness()]
        if self._contest.case.kind == "bit accuracy":
            return [*builds, self._bit_accuracy()]
        return [*builds, *self._upgrade()]

    def _has_setting(self, name: str) -> bool:
        return any(setting.name == name for setting in self.settings)

    def _sdk(self, name: str) -> str:
        """The --sdk option that passes a setting on, or nothing if there is no such setting."""
        return f' --sdk "$given_{name}"' if self._has_setting(name) else ""

    def _binary(self, name: str) -> str:
        """Where the script finds a binary. A cut is built again, outside the folder."""
        return f'"$work/{name}"' if self._found.models else name

    def _on_device(self, sdk: str) -> str:
        """The options of a command that runs something. `sdk` names the setting for its runtime."""
        # The only graph of a binary needs no name, and the two sides may call it differently.
        programs = [side.build.shipped for side in self._sides if len(side.build.shipped.info.graphs) > 1]
        graph = f" --graph={shlex.quote(programs[-1].graph.name)}" if programs else ""
        return f'--inputs inputs.npz{graph} --results "$work/results" {self._device}{self._sdk(sdk)}'

    def _build(self, side: TicketSide) -> str:
        assert side.build.recipe
        options = f"--name {CUT} --htp-config {side.wrapper} --p {side.build.recipe.p}"
        if side.twins:
            options += " --layers"
        for setting, package in zip(_package_settings(side), side.party.extras.op_packages, strict=True):
            argument = package.argument(f"$given_{setting.name}")
            options += f' --op-packages "{argument}"'
        options += self._sdk(f"{side.role.upper()}_SDK")
        model, binary = model_name(self._found, side.role), self._binary(side.binary)
        return f'"$qnnval" build {model} -o {binary} {options} {self._device} || exit 2'

    def _closeness(self) -> str:
        options = []
        for name in _THRESHOLDS:
            limit = getattr(self._contest.case.thresholds, name)
            if limit is not None:
                options.append(f"--{name.replace('_', '-')}={limit!r}")
        if not self._sides[0].twins:
            options.append("--outputs-only")
        if self._has_setting("ENCODINGS"):
            options.append('--encodings "$given_ENCODINGS"')
        reference = model_name(self._found, "reference") if self._found.models else '"$given_REFERENCE"'
        binary, on_device = self._binary(self._sides[0].binary), self._on_device("RUNTIME")
        return f'"$qnnval" accuracy {binary} --reference {reference} {" ".join(options)} {on_device}'

    def _bit_accuracy(self) -> str:
        binaries, layers = [], []
        for side in self._sides:
            binaries.append(self._binary(side.binary))
            layers += [f"--{side.role}-layers {self._binary(twin)}" for twin in side.twins]
        options = layers or ["--outputs-only"]
        arguments = " ".join(binaries + options)
        return f'"$qnnval" compare {arguments} {self._on_device("RUNTIME")}'

    def _upgrade(self) -> list[str]:
        steps = []
        for side in self._sides:
            on_device = self._on_device(f"{side.role.upper()}_RUNTIME")
            steps.append(
                f'"$qnnval" run {self._binary(side.program_file)} -o "$work/{side.role}" {on_device} || exit 2'
            )
        # Folders are compared on the host, where the waivers and the release gate of a lab's file have no say.
        steps.append("""echo 'compiler = "builtin"' > "$work/host.toml" || exit 2""")
        compare = '"$qnnval" compare "$work/baseline" "$work/candidate" --results "$work/results"'
        compare += ' --config "$work/host.toml"'
        if uses_own_device(self._contest) or not self._contest.context.device.runtime:
            return [*steps, compare]
        why = "Both sides ran on the runtime that the device names, so a change of runtime was not checked."
        return [*steps, f"{compare} || exit", f"refuse {shlex.quote(why)}"]
