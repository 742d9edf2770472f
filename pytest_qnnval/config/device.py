"""One [devices.NAME] table."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ..errors import UsageError
from ..host.files import as_path
from ..wording import did_you_mean
from .socs import Soc, described_soc, find_soc
from .tables import convert, expand, refuse_unknown_keys

Seconds = Annotated[float, Meta(gt=0, le=1e6)]
PERF_PROFILES = (
    "burst",
    "sustained_high_performance",
    "high_performance",
    "balanced",
    "low_balanced",
    "default",
    "high_power_saver",
    "power_saver",
    "low_power_saver",
    "extreme_power_saver",
    "system_settings",
)
_TRANSPORT_KEYS = {
    "local": set(),
    "adb": {"serial", "server"},
    "ssh": {"host", "port", "user", "key_file", "password", "known_hosts", "accept_new_host_key"},
}
HOSTED = "ai-hub"
"""The transport whose devices are a service's, so that whatever runs on them leaves the user's premises."""
_HOSTED_KEYS = {"transport", "soc", "tags", "hub_device", "api_url", "token", "runtime", "perf_profile"}
_HOSTED_KEYS |= {"timeout", "lease_timeout"}
_SECRET_NAME = re.compile(r"pass(word|wd|phrase)|secret|token|credential|auth|key", re.IGNORECASE)
_ANY_CASE = ("transport", "os", "backend", "runner", "latency", "perf_profile", "pd_session")


class Member(msgspec.Struct, frozen=True):
    """The names by which a mapping by device can call a device."""

    name: str
    tags: tuple[str, ...]
    soc: str | Soc


class DeviceConfig(msgspec.Struct, frozen=True, kw_only=True):
    """One device as its `[devices.NAME]` table in devices.toml describes it. Hooks receive it, and cannot change it.

    Environment variables have been expanded, and paths on the host made absolute. A key that the table leaves out is
    None or empty here, unless a default is given below. Its `repr` shows only its name, and never a password.

    Attributes:
        name: The NAME of its table.
        transport: How it is reached: `"local"`, `"adb"`, `"ssh"`, `"ai-hub"`, or a third party's name.
        soc: The SoC's name or `soc_model` number as text, or the facts of one that the table describes. `chip` gives
            the facts in each case.
        tags: Further names to select it by.
        os: Its operating system. None means that it is probed.
        serial: For adb, a USB serial or `host:port`. None means `ANDROID_SERIAL`, or else the only device.
        server: For adb, the `host:port` of an adb server. None means the local one.
        host: For SSH, the host's name or address. `~/.ssh/config` applies to it.
        port: For SSH, the port. None leaves it to `~/.ssh/config`.
        user: For SSH, the user. None leaves it to `~/.ssh/config`.
        key_file: For SSH, the path of a private key. None leaves it to `~/.ssh/config`. The agent is tried too.
        password: For SSH, the password. It reaches no log or record.
        known_hosts: For SSH, the path of a file of host keys. None leaves it to `~/.ssh/config`.
        accept_new_host_key: For SSH, whether an unknown or changed host key is accepted. False by default.
        backend: The QNN backend: `"htp"`, which is the default, or `"cpu"`.
        use_qmx: For the CPU backend, whether all graphs use the Qualcomm Matrix Extension. None leaves it unset.
        graph_use_qmx: Overrides of `use_qmx`, by the name of a graph.
        runtime: The SDK that runs binaries there, as a name under `[sdks]` or a folder as it was written, or `"board"`
            for the one that is installed. On AI Hub it is a release, such as `"2.51"`. None means the build SDK.
        runner: The name of what runs a binary there. None means `"net-run"` on hardware, and else `"builtin"`.
        latency: Whether latency is `"measured"`, or `"estimated"` by the compiler. None means measured on hardware,
            and else estimated.
        target: The SDK's folder name for it, such as `"aarch64-android"`. None means that its system decides.
        workdir: The folder on the device under which the plugin makes its own. None means the first writable of
            `/data/local/tmp`, `/var/tmp`, `/data`, `/tmp` and the home folder, or `TMPDIR` for a local device.
        env: Variables for the runner. `PATH` and the library paths are merged, not replaced.
        extra_files: Paths of files or folders on the host, to push and put on the library paths.
        perf_profile: The HTP's performance profile, such as `"burst"`. None means the vendor's default, or burst on
            AI Hub.
        device_id: Which NPU of the board to use. None means the vendor's default.
        pd_session: The protection domain, `"signed"` or `"unsigned"`. None means the vendor's default.
        timeout: Seconds for one launch. 600 by default.
        store_limit_mb: The size in MB of the device's store of pushed files. 8192 by default.
        pool: The name of its pool, whose members share the tests instead of repeating them.
        lease: The name of another device to lease along with this one.
        lease_timeout: Seconds to wait for the device. 1800 by default.
        labgrid_place: The labgrid place that stands for it.
        options: The keys of a third-party transport, or those of AI Hub: `hub_device`, `api_url` and `token`.
        pool_members: The `name`, `tags` and `soc` of every member of its pool, selected or not.

    Example:
        ::

            # conftest.py
            def pytest_qnn_transport(device):
                if device.transport == "console":
                    return ConsoleTransport(device.options["tty"], timeout=device.timeout)
    """

    name: str
    transport: str
    soc: str | Soc
    tags: tuple[str, ...] = ()
    os: Literal["android", "linux", "qnx"] | None = None
    serial: str | None = None
    server: str | None = None
    host: str | None = None
    port: Annotated[int, Meta(gt=0, lt=65536)] | None = None
    user: str | None = None
    key_file: str | None = None
    password: str | None = None
    known_hosts: str | None = None
    accept_new_host_key: bool = False
    backend: Literal["htp", "cpu"] = "htp"
    use_qmx: bool | None = None
    graph_use_qmx: dict[str, bool] = {}
    runtime: str | None = None
    runner: str | None = None
    latency: Literal["measured", "estimated"] | None = None
    target: str | None = None
    workdir: str | None = None
    env: dict[str, str | int] = {}
    extra_files: tuple[str, ...] = ()
    perf_profile: str | None = None
    device_id: Annotated[int, Meta(ge=0)] | None = None
    pd_session: Literal["signed", "unsigned"] | None = None
    timeout: Seconds = 600
    store_limit_mb: Annotated[float, Meta(gt=0, le=1e9)] = 8192
    pool: str | None = None
    lease: str | None = None
    lease_timeout: Annotated[float, Meta(ge=0, le=1e6)] = 1800
    labgrid_place: str | None = None
    options: dict[str, Any] = {}
    pool_members: tuple[Member, ...] = ()

    def __repr__(self) -> str:
        return f"<device {self.name!r}>"  # never the password

    @property
    def chip(self) -> Soc:
        """The facts of its SoC: `name`, `model` (QNN's `soc_model`), `arch` (73 for HTP v73) and `vtcm_mb`."""
        return find_soc(self.soc)

    @property
    def secrets(self) -> list[str]:
        """The texts to keep out of logs: the password, and any variable or option that is named like a secret."""
        named = {**self.env, **self.options, "password": self.password}
        return [str(value) for name, value in named.items() if value and _SECRET_NAME.search(name)]


_KEYS = set(DeviceConfig.__struct_fields__) - {"name", "options", "pool_members"}


def check_keys(table: dict[str, Any], where: str) -> None:
    """Refuse keys that are unknown, or that belong to another transport. `where` names the table in errors.

    This needs no environment variables, and so is done for devices that are not selected too.
    """
    transport = str(table.get("transport", "")).strip().lower()
    if transport == HOSTED:
        misplaced = sorted(_KEYS.intersection(table) - _HOSTED_KEYS)
        if misplaced:
            raise UsageError(f"{where} is hosted by AI Hub, which has no use for the key {misplaced[0]!r}.")
        refuse_unknown_keys(table, _HOSTED_KEYS, where)
        return
    if transport and transport not in _TRANSPORT_KEYS:
        # A third party's transport has keys of its own, so only what looks like a misspelling of ours is refused.
        near_misses = [key for key in table if difflib.get_close_matches(key, _KEYS, cutoff=0.85)]
        refuse_unknown_keys(near_misses, _KEYS, where)
        return
    refuse_unknown_keys(table, _KEYS, where)
    for other, keys in _TRANSPORT_KEYS.items():
        misplaced = sorted(keys.intersection(table))
        if misplaced and transport and other != transport:
            raise UsageError(f"{where} uses the {transport} transport, but {misplaced[0]!r} is a key of {other}.")


def read_device(name: str, table: dict[str, Any], folder: Path, where: str) -> DeviceConfig:
    """Turn a device's table into a checked `DeviceConfig`. Paths on the host are relative to `folder`."""
    values = {key: _normalised(key, value) for key, value in expand(table, where).items()}
    if "soc" in values:
        values["soc"] = _read_soc(values["soc"], where)
    options = {key: values.pop(key) for key in set(values) - _KEYS}
    device = convert({**values, "name": name, "options": options}, DeviceConfig, where)
    _check_values(device, where)
    return _with_paths_from(folder, device)


def _normalised(key: str, value: Any) -> Any:
    """A value without the freedoms of writing it: spaces around it, its case, or one text in place of a list."""
    if not isinstance(value, str) or key == "password":
        return value
    text = value.strip()
    if key in _ANY_CASE:
        return text.lower()
    if key in ("tags", "extra_files"):
        return [text]
    return text


def _read_soc(written: Any, where: str) -> str | Soc:
    try:
        soc = described_soc(written) if isinstance(written, dict) else str(written)
        find_soc(soc)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    return soc


def _with_paths_from(folder: Path, device: DeviceConfig) -> DeviceConfig:
    """The device with its paths on the host joined to `folder`."""

    def joined(path: str) -> str:
        return str(folder / as_path(path))

    def joined_if_set(path: str | None) -> str | None:
        return joined(path) if path else path

    return msgspec.structs.replace(
        device,
        key_file=joined_if_set(device.key_file),
        known_hosts=joined_if_set(device.known_hosts),
        extra_files=tuple(map(joined, device.extra_files)),
        workdir=joined_if_set(device.workdir) if device.transport == "local" else device.workdir,
    )


def _check_hosted(device: DeviceConfig, where: str) -> None:
    """Check the values of a device on AI Hub. No message shows a value, which may be a token in the wrong place."""
    for key, value in device.options.items():
        if not (isinstance(value, str) and value):
            raise UsageError(f"{where}: {key} must be text, and not empty. Is a variable not set?")
    if not re.fullmatch(r"https?://[^\s/@]+/?", device.options.get("api_url", "https://default")):
        raise UsageError(f"{where}: api_url must be https://HOST, without a path or a login.")
    if device.runtime and not re.fullmatch(r"v?\d{1,4}\.\d{1,4}(\.\d+){0,2}", device.runtime):
        raise UsageError(f'{where}: on AI Hub, runtime is one of the service\'s releases, such as "2.51".')
    if device.perf_profile in ("default", "system_settings"):
        raise UsageError(f"{where}: AI Hub needs a definite perf_profile. Leave it out for burst.")


def _check_values(device: DeviceConfig, where: str) -> None:
    if device.transport == "ssh" and not (device.host or device.labgrid_place):
        raise UsageError(f"{where} uses ssh, so it needs a host.")
    if device.transport == HOSTED:
        _check_hosted(device, where)
    if device.server and not re.fullmatch(r".+:[0-9]{1,5}", device.server):
        raise UsageError(f"{where}: server must be host:port, not {device.server!r}.")
    if device.perf_profile and device.perf_profile not in PERF_PROFILES:
        hint = did_you_mean(device.perf_profile, PERF_PROFILES)
        raise UsageError(f"{where}: {device.perf_profile!r} is not a perf_profile. {hint}")
    if device.backend != "cpu" and (device.use_qmx is not None or device.graph_use_qmx):
        raise UsageError(f'{where}: QMX is a setting of the CPU backend, so it needs backend = "cpu".')
    for variable in device.env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise UsageError(f"{where}: {variable!r} in env is not a variable name.")
