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
_PREBUILT_FOR = ("android_aarch64", "linux_aarch64", "linux_x86-64")
_TOOLS = " ".join(
    [
        "setsid python3 getprop logcat dmesg slog2info dumpsys qnn-net-run qnn-profile-viewer benchmark_model",
        *(f"{system}_benchmark_model{kind}" for system in _PREBUILT_FOR for kind in ("", "_plus_flex")),
    ]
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
for tool in {" ".join(f"'{hasher}'" for hasher in _HASHERS)}; do say "$tool" "$(printf abc | $tool)"; done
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
    command: str
    algorithm: str


@dataclass(frozen=True)
class Facts:
    os: str
    machine: str
    release: str
    distribution: str
    build: str
    identity: str
    reported_soc: str
    emulated: bool
    tools: frozenset[str]
    hashers: tuple[Hasher, ...]
    """Those that gave the right answer, strongest first."""
    root: str
    """The plugin's own folder. Nothing outside it is ever removed."""
    lease_folder: str


def probe(shell: Shell, device: DeviceConfig) -> Facts:
    pairs = [line.partition("=")[::2] for line in shell.run(_SCRIPT).text.replace("\0", " ").splitlines()]
    said = dict(reversed(pairs))
    if "compatible" not in said:
        raise InfrastructureError(f"Device {device.name!r} does not answer like a POSIX shell.")
    tools = frozenset(value for key, value in pairs if key == "tool")
    local_folder = tempfile.gettempdir() if device.transport == "local" else None
    workdir = device.workdir or local_folder or said.get("folder")
    if not workdir:
        raise InfrastructureError(
            f"Device {device.name!r} has no writable folder in the usual places. Set its workdir."
        )
    if not workdir.startswith("/") or re.search(r"[:;\n]", workdir):
        raise UsageError(f"The workdir of device {device.name!r} must be an absolute path without ':' or ';'.")
    is_android = len(said["android_api"].split()) == 1
    return Facts(
        os=device.os or ("qnx" if said["system"] == "QNX" else "android" if is_android else "linux"),
        machine=said["machine"],
        release=said["release"],
        distribution=said["distribution"],
        build=said["build"],
        identity=said["identity"],
        reported_soc=" ".join((said["soc"], said["compatible"], said["machine"])).strip(),
        emulated=bool(re.match(r"x86|amd64|i.86", said["machine"])) or device.target == EMULATOR_TARGET,
        tools=tools,
        hashers=tuple(
            Hasher(command, algorithm)
            for command, algorithm in _HASHERS.items()
            if said[command].startswith(hashlib.new(algorithm, b"abc", usedforsecurity=False).hexdigest())
        ),
        root=f"{workdir.rstrip('/')}/qnnval-{said['uid'] or 'user'}",
        lease_folder=f"{local_folder or said.get('shared', '/tmp')}/qnnval-lease",
    )
