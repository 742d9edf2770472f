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
    """What a mapping by device can call a device."""

    name: str
    tags: tuple[str, ...]
    soc: str | Soc


class DeviceConfig(msgspec.Struct, frozen=True, kw_only=True):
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
    """The keys of a third-party transport, or of AI Hub."""
    pool_members: tuple[Member, ...] = ()
    """Every member of its pool, selected or not."""

    def __repr__(self) -> str:
        return f"<device {self.name!r}>"  # never the password

    @property
    def chip(self) -> Soc:
        return find_soc(self.soc)

    @property
    def secrets(self) -> list[str]:
        """The password, and the values of variables and options that are named like a secret."""
        named = {**self.env, **self.options, "password": self.password}
        return [str(value) for name, value in named.items() if value and _SECRET_NAME.search(name)]


_KEYS = set(DeviceConfig.__struct_fields__) - {"name", "options", "pool_members"}


def _transport_of(table: dict[str, Any]) -> str:
    return str(table.get("transport", "")).strip().lower()


def check_keys(table: dict[str, Any], where: str) -> None:
    """What can be checked without environment variables, and so for devices that are not selected too."""
    transport = _transport_of(table)
    if transport == HOSTED:
        if misplaced := sorted(_KEYS.intersection(table) - _HOSTED_KEYS):
            raise UsageError(f"{where} is hosted by AI Hub, which has no use for the key {misplaced[0]!r}.")
        refuse_unknown_keys(table, _HOSTED_KEYS, where)
        return
    if transport and transport not in _TRANSPORT_KEYS:
        near_misses = {key: 0 for key in table if difflib.get_close_matches(key, _KEYS, cutoff=0.85)}
        refuse_unknown_keys(near_misses, _KEYS, where)
        return
    refuse_unknown_keys(table, _KEYS, where)
    for other, keys in _TRANSPORT_KEYS.items():
        if transport and other != transport and (misplaced := sorted(keys & set(table))):
            raise UsageError(f"{where} uses the {transport} transport, but {misplaced[0]!r} is a key of {other}.")


def read_device(name: str, table: dict[str, Any], folder: Path, where: str) -> DeviceConfig:
    values = {
        key: value.strip() if isinstance(value, str) and key != "password" else value
        for key, value in expand(table, where).items()
    }
    values.update({key: values[key].lower() for key in _ANY_CASE if isinstance(values.get(key), str)})
    values.update({key: [values[key]] for key in ("tags", "extra_files") if isinstance(values.get(key), str)})
    if "soc" in values:
        try:
            values["soc"] = described_soc(values["soc"]) if isinstance(values["soc"], dict) else str(values["soc"])
            find_soc(values["soc"])
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None
    options = {key: values.pop(key) for key in set(values) - _KEYS}
    device = convert({**values, "name": name, "options": options}, DeviceConfig, where)
    _check_values(device, where)

    def beside(path: str) -> str:
        return str(folder / as_path(path))

    return msgspec.structs.replace(
        device,
        key_file=device.key_file and beside(device.key_file),
        known_hosts=device.known_hosts and beside(device.known_hosts),
        extra_files=tuple(map(beside, device.extra_files)),
        workdir=beside(device.workdir) if device.workdir and device.transport == "local" else device.workdir,
    )


def _check_hosted(device: DeviceConfig, where: str) -> None:
    """No message here shows a value, which may be a token in the wrong place."""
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
