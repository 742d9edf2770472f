"""What a target is and which tools it has, asked once per connection."""

import hashlib
import re
import tempfile
from dataclasses import dataclass

from ..config.device import DeviceConfig
from ..config.sdk import EMULATOR_TARGET
from ..errors import InfrastructureError, UsageError
from ..transports.shell import Shell

_HASHERS = {"sha256sum": "sha256", "openssl dgst -sha256 -r": "sha256", "sha1sum": "sha1", "md5sum": "md5"}
_QUOTED_HASHERS = " ".join(f"'{hasher}'" for hasher in _HASHERS)
_TOOLS = (
    "setsid python3 getprop logcat dmesg slog2info dumpsys qnn-net-run qnn-profile-viewer benchmark_model "
    "android_aarch64_benchmark_model android_aarch64_benchmark_model_plus_flex "
    "linux_aarch64_benchmark_model linux_aarch64_benchmark_model_plus_flex "
    "linux_x86-64_benchmark_model linux_x86-64_benchmark_model_plus_flex"
)
# Qualcomm Linux can have getprop too. getprop succeeds for a property that is not set.
_SCRIPT = rf"""
exec 2>/dev/null
say() {{ printf '%s=%s\n' "$1" "$2"; }}
say system "$(uname -s)"; say machine "$(uname -m)"; say release "$(uname -r)"; say uid "$(id -u)"
serial=$(getprop ro.serialno); say identity "${{serial:-$(cat /sys/devices/soc0/serial_number || uname -n)}}"
say android_api "$(getprop ro.build.version.sdk)"
say build "$(getprop ro.build.fingerprint)"
say soc "$(getprop ro.soc.model) $(cat /sys/devices/soc0/machine)"
say distribution "$(. /etc/os-release && printf %s "$ID")"
for tool in {_TOOLS}; do command -v $tool >/dev/null && say tool $tool; done
for tool in {_QUOTED_HASHERS}; do say "$tool" "$(printf abc | $tool)"; done
stat -c %s / >/dev/null && say tool stat
[ -d /data/local/tmp ] && say shared /data/local/tmp
for folder in /data/local/tmp /var/tmp /data /tmp "$HOME"; do
  [ "$folder" -ef /dev/shmem ] && continue  # QNX's shared memory, which can hold no folders
  [ -d "$folder" ] && [ -w "$folder" ] && say folder "$folder"
done
printf compatible=; cat /proc/device-tree/compatible
exit 0
"""


@dataclass(frozen=True)
class Hasher:
    """A hash tool on a target: its command, and hashlib's name for its algorithm."""

    command: str
    algorithm: str


@dataclass(frozen=True)
class Facts:
    """What a target said of itself when it was probed."""

    os: str
    """One of "android", "qnx" and "linux"."""
    machine: str
    release: str
    """The kernel's."""
    distribution: str
    build: str
    """Android's build fingerprint. It is empty elsewhere."""
    identity: str
    """The serial number, or else the host name."""
    reported_soc: str
    """All the text in which the system may name its SoC."""
    emulated: bool
    tools: frozenset[str]
    hashers: tuple[Hasher, ...]
    """The hash tools that gave the right answer, strongest first."""
    root: str
    """The plugin's own folder. Nothing outside it is ever removed."""
    lease_folder: str


def probe(shell: Shell, device: DeviceConfig) -> Facts:
    """Ask a target what it is, in one command, and choose its work folder."""
    said: dict[str, str] = {}
    tools = set()
    for line in shell.run(_SCRIPT).text.replace("\0", " ").splitlines():
        key, _, value = line.partition("=")
        said.setdefault(key, value)  # of several folders, the first is the best
        if key == "tool":
            tools.add(value)
    if "compatible" not in said:
        raise InfrastructureError(f"Device {device.name!r} does not answer like a POSIX shell.")
    local_folder = tempfile.gettempdir() if device.transport == "local" else None
    workdir = device.workdir or local_folder or said.get("folder")
    if not workdir:
        raise InfrastructureError(
            f"Device {device.name!r} has no writable folder in the usual places. Set its workdir."
        )
    if not workdir.startswith("/") or re.search(r"[:;\n]", workdir):
        raise UsageError(f"The workdir of device {device.name!r} must be an absolute path without ':' or ';'.")
    is_x86 = bool(re.match(r"x86|amd64|i.86", said["machine"]))
    user = said["uid"] or "user"
    shared_folder = local_folder or said.get("shared", "/tmp")
    return Facts(
        os=device.os or _operating_system(said),
        machine=said["machine"],
        release=said["release"],
        distribution=said["distribution"],
        build=said["build"],
        identity=said["identity"],
        reported_soc=" ".join((said["soc"], said["compatible"], said["machine"])).strip(),
        emulated=is_x86 or device.target == EMULATOR_TARGET,
        tools=frozenset(tools),
        hashers=_working_hashers(said),
        root=f"{workdir.rstrip('/')}/qnnval-{user}",
        lease_folder=f"{shared_folder}/qnnval-lease",
    )


def _operating_system(said: dict[str, str]) -> str:
    if said["system"] == "QNX":
        return "qnx"
    has_android_api = len(said["android_api"].split()) == 1
    return "android" if has_android_api else "linux"


def _working_hashers(said: dict[str, str]) -> tuple[Hasher, ...]:
    """The hash tools that gave the right digest for "abc"."""
    hashers = []
    for command, algorithm in _HASHERS.items():
        expected = hashlib.new(algorithm, b"abc", usedforsecurity=False).hexdigest()
        if said[command].startswith(expected):
            hashers.append(Hasher(command, algorithm))
    return tuple(hashers)
